import re
import runpy
from pathlib import Path

from streamer.settings.load import load_settings

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "config" / "streamer.toml"


def test_the_reference_is_what_its_script_writes():
    script = runpy.run_path(str(ROOT / "docs" / "scripts" / "settings_page.py"))
    current = script["PAGE"].read_text(encoding="utf-8")
    assert current == script["page"](), "run: python docs/scripts/settings_page.py"


def test_the_example_holds_the_defaults_and_a_topic():
    expected = load_settings(assignments=["kafka.topic=sensors"], environment={})
    assert load_settings(EXAMPLE, environment={}) == expected


def test_the_example_loads_with_every_optional_line_switched_on(tmp_path):
    path = tmp_path / "all.toml"
    path.write_text(re.sub(r"(?m)^#(?=\S)", "", EXAMPLE.read_text()))
    settings = load_settings(path, environment={})
    assert settings.kafka.security.username == "streamer"
    assert settings.features["bytes_sent"].kind == "counter"
