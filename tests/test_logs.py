import json
import logging
import sys

import pytest
import structlog
from hypothesis import given, seed
from hypothesis import strategies as st

from streamer import logs

HOSTILE = "a\nb\r\x1b[2J\x9b\u202e"


@pytest.fixture(autouse=True)
def restore_logging(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    yield
    structlog.reset_defaults()
    logging.captureWarnings(False)


def test_off_a_terminal_each_entry_is_one_line_of_json(capsys):
    logs.configure()
    structlog.get_logger().info("key evicted", key=HOSTILE)
    logging.getLogger("library").warning("lost %s", "broker")
    lines = capsys.readouterr().err.splitlines()
    own, foreign = map(json.loads, lines)
    assert (own["event"], own["level"], own["key"]) == ("key evicted", "info", HOSTILE)
    assert (foreign["event"], foreign["logger"]) == ("lost broker", "library")
    assert all(line.isprintable() for line in lines)


def test_on_a_terminal_an_entry_is_readable_and_users_text_is_escaped(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    logs.configure()
    structlog.get_logger().info(f"saw {HOSTILE}", key=HOSTILE, keys=[HOSTILE])
    line = capsys.readouterr().err.removesuffix("\n")
    assert r"saw a\nb\r\u001b[2J" in line
    assert not line.startswith("{")
    assert not any(raw in line for raw in ("\n", "\r", "\x1b[2J", "\x9b", "\u202e"))


@pytest.mark.parametrize("style", ["json", "text"])
def test_a_traceback_shows_no_local_variable(capsys, style):
    logs.configure(style=style)
    password = "hunter" + "2"
    try:
        raise RuntimeError(HOSTILE)
    except RuntimeError:
        structlog.get_logger().exception("failed")
    written = capsys.readouterr().err
    assert "RuntimeError" in written
    assert password not in written
    assert "\x1b" not in written


def test_debug_level_leaves_libraries_at_warnings(capsys):
    logs.configure("debug")
    structlog.get_logger().debug("ours")
    logging.getLogger("library").info("theirs")
    assert [json.loads(line)["event"] for line in capsys.readouterr().err.splitlines()] == ["ours"]


@seed(0)
@given(st.text())
def test_escaping_json_text_keeps_its_value(text):
    escaped = logs.printable(json.dumps(text, ensure_ascii=False))
    assert escaped.isprintable()
    assert json.loads(escaped) == text
