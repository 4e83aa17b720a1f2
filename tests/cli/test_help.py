import subprocess
import sys

import pytest

from streamer.cli import COMMANDS


@pytest.fixture(scope="module")
def shown():
    command = [sys.executable, "-X", "importtime", "-m", "streamer", "--help"]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def test_help_lists_every_command(shown):
    listed = shown.stdout.partition("Commands:")[2].split()
    assert set(COMMANDS) <= set(listed)


def test_help_imports_no_numerical_library(shown):
    imported = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "scipy", "sklearn", "river", "plotly", "kafka", "pydantic"}
