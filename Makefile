PYTHON ?= python3
BIN := .venv/bin
# uv fetches and compiles in parallel, which makes a first `make demo` much quicker than with pip.
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable

.PHONY: install install-dev install-bench demo compile test lint kafka

install: .venv/installed

install-dev: install .venv/installed-dev

install-bench: install-dev .venv/installed-bench

demo: install
	$(BIN)/streamer demo

# Fills Numba's cache, or each of the tests' workers would compile the same code.
compile: install-dev
	$(BIN)/python -m tests.support.warm

# More workers than cores, since the tests of the daemon mostly wait for timeouts and rebalances.
# In the order of the files, which begins the longest of those early.
# One thread each for BLAS and OpenMP, whose idle threads would spin on the others' cores.
test: install-bench compile
	OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 \
	$(BIN)/python -m pytest --numprocesses 5 --dist loadfile --no-loadscope-reorder --durations 10

lint: install-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

kafka: install-dev
	$(BIN)/python -m tests.support.broker

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: give one as make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/installed: pyproject.toml | $(BIN)/uv
	$(INSTALL) '.[fast]'
	@touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) '.[dev]'
	@touch $@

.venv/installed-bench: .venv/installed-dev
	$(INSTALL) '.[bench]'
	@touch $@
