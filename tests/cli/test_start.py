import re
import subprocess
import sys

from streamer.cli import main
from tests.support.replay import sensor_rows, write_csv


def run(*words):
    """What the command has written to stdout, and the modules that it has imported."""
    command = [sys.executable, "-v", "-m", "streamer", *words]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    return result.stdout, set(re.findall(r"^import '(\w+)'", result.stderr, re.M))


def test_a_replay_imports_only_what_it_uses(tmp_path):
    events, imported = run("replay", write_csv(tmp_path / "in.csv", sensor_rows()))
    assert '"opened"' in events
    assert "pyarrow" in imported
    assert not imported & {"kafka", "pandas", "plotly", "prometheus_client", "rich"}


def test_help_lists_every_command_and_imports_no_numerical_library():
    shown, imported = run("--help")
    assert set(main.commands) <= set(shown.partition("Commands:")[2].split())
    assert "click" in imported
    assert not imported & {"numpy", "scipy", "sklearn", "river", "plotly", "kafka", "pydantic"}
