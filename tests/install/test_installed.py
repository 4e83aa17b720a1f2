"""The package as users get it: installed in a new environment, far from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.pump import PUMP_SETTINGS, comparable, pump_rows
from tests.support.replay import write_csv
from tests.support.tools import require

ROOT = Path(__file__).parents[2]
SOURCES = ["pyproject.toml", "README.md", ".gitignore", "streamer", "config"]
SETTINGS = [f"--set={name}={value}" for name, value in PUMP_SETTINGS.items()]
ENVIRONMENT = os.environ | {"PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": ""}


def call(*command, folder):
    done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel(folder):
    """Built from the source distribution, so a file missing from either shows."""
    call(find_uv_bin(), "build", "--python", sys.executable, "-o", folder, ROOT, folder=folder)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of the files as they are now, committed or not."""
    git, repository = require("git", "git"), folder / "repository"
    repository.mkdir()
    for name in SOURCES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, repository / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=no"]
    for step in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
        call(git, *step, folder=repository)
    return f"git+{repository.as_uri()}"


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """One environment for both sources, so that the dependencies are compiled once."""
    folder = tmp_path_factory.mktemp("installed")
    call(find_uv_bin(), "venv", "--python", sys.executable, "venv", folder=folder)
    return folder / "venv" / "bin"


def reinstall(programs, source, folder):
    """Numba's cache outlives the last installation. It is used only for files that are the same."""
    cache = {file: file.read_bytes() for file in programs.parent.glob("**/streamer/**/*.nb[ci]")}
    install = [find_uv_bin(), "pip", "install", "--python", programs / "python"]
    call(*install, "--reinstall-package", "fend-streamer", source, folder=folder)
    for file, content in cache.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)


@pytest.mark.parametrize("source", [wheel, git_url])
def test_run_replay_and_presets_work_with_no_checkout_or_extra(source, programs, broker, tmp_path):
    reinstall(programs, source(tmp_path), tmp_path)
    streamer, file = programs / "streamer", write_csv(tmp_path / "pump.csv", pump_rows())

    replayed = call(streamer, "replay", file, *SETTINGS, "--report", "out.html", folder=tmp_path)
    assert (tmp_path / "out.html").stat().st_size

    topic = broker.topic()
    kafka = ["--brokers", broker.address, "--topic", topic]
    own = ["--group", topic, "--alerts-topic", broker.topic(name=f"{topic}.alerts")]
    assert "valid" in call(streamer, "check", *kafka, *own, "--preset", "zeek", folder=tmp_path)

    call(streamer, "produce", file, *kafka, folder=tmp_path)
    command = [streamer, "run", *kafka, *own, *SETTINGS, "--http", "127.0.0.1:0"]
    with subprocess.Popen(command, cwd=tmp_path, env=ENVIRONMENT) as daemon:
        try:
            broker.wait_until_consumed(topic, topic, timeout=120)
        finally:
            daemon.terminate()
    assert daemon.returncode == 0
    expected = comparable(map(json.loads, replayed.splitlines()))
    assert expected
    assert comparable(broker.read_json(f"{topic}.alerts")) == expected
