"""The frozen schema of format 2, against stored parts."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.msgpack import decode, encode

import streamer
from streamer.engine import roster, snapshot, stack
from streamer.state import BadState, format2
from streamer.stream import signals
from tests.upgrade.fixtures import FORMAT_2
from tests.upgrade.write_format_2 import new_engine

PARTS = decode(FORMAT_2.read_bytes())
LAYOUTS = [
    (roster.PRESENCE, format2.PRESENCE),
    (stack.state_layout(3), format2.state_layout(3)),
    (stack.state_layout(3)["history"], format2.state_layout(3)["history"]),
    (stack.row_layout(3), format2.row_layout(3)),
    (signals.limits_layout(3), format2.limits_layout(3)),
    (signals.extremes_layout(3), format2.extremes_layout(3)),
]
_WRITE_AGAIN = """
import sys, msgspec, streamer
from tests.upgrade.write_format_2 import FORMAT_2, new_engine
assert streamer.__file__.startswith(sys.argv[1])
engine = new_engine()
engine.load(msgspec.msgpack.decode(FORMAT_2.read_bytes()))
sys.stdout.buffer.write(msgspec.msgpack.encode(engine.dump(whole=True)))
"""


def test_stored_parts_are_read_and_written_again_byte_for_byte():
    engine = new_engine()
    engine.load(PARTS)
    assert engine.dump(whole=True) == PARTS


def test_the_stored_parts_have_every_struct(monkeypatch):
    met, twin = set(), snapshot._twin
    monkeypatch.setattr(snapshot, "_twin", lambda value: met.add(type(value)) or twin(value))
    new_engine().load(PARTS)
    # These two are in the state that is migrated from format 1.
    assert set(snapshot.STORED.values()) - met <= {format2.KafkaSourceV2, format2.RequestV2}


def test_renaming_live_fields_changes_no_stored_byte(tmp_path):
    package = Path(streamer.__file__).parent
    copy = shutil.copytree(package, tmp_path / "streamer", ignore=shutil.ignore_patterns("*.pyc"))
    names, renamed = "after_hot|compressed|scatter|tallies|count_before_fall|turned_away", set()
    for path in (
        path for part in ("model", "stream", "engine") for path in copy.glob(f"{part}/*.py")
    ):
        renamed.update(re.findall(rf"\b({names})\b", text := path.read_text()))
        path.write_text(re.sub(rf"\b({names})\b", r"\1_renamed", text))
    assert renamed == set(names.split("|"))
    paths = {"PYTHONPATH": f"{tmp_path}{os.pathsep}{Path(__file__).parents[2]}"}
    command = [sys.executable, "-P", "-c", _WRITE_AGAIN, str(tmp_path)]
    output = subprocess.run(command, env=os.environ | paths, stdout=subprocess.PIPE, check=True)
    assert decode(output.stdout) == PARTS


def test_no_live_field_has_moved():
    """Fields are paired in order, so two that changed places would swap their stored values."""
    structs = [(a.__struct_fields__, b.__struct_fields__) for a, b in snapshot.STORED.items()]
    for live, stored in [*structs, *((a.names, b.names) for a, b in LAYOUTS)]:
        for own, other in zip(live, stored, strict=True):
            assert own == other or own not in stored


def test_a_live_record_fits_its_stored_one_without_loss():
    for live, stored in LAYOUTS:
        for own, other in zip(live.names, stored.names, strict=True):
            assert live[own].names or live[own] == stored[other]


@pytest.mark.parametrize(
    "name", {name.split("-")[0].split("/")[0]: name for name in PARTS}.values()
)
def test_a_missing_or_unknown_field_or_a_missing_part_is_an_error(name):
    fields = decode(PARTS[name])
    changed = (
        [[[*fields[0], 1]], [fields[0][:-1]]] if name == "mutes" else [[*fields, 1], fields[:-1]]
    )
    for part in changed:
        with pytest.raises(BadState, match="is not in format 2"):
            new_engine().load(PARTS | {name: encode(part)})
    with pytest.raises(BadState, match="is missing"):
        new_engine().load({other: part for other, part in PARTS.items() if other != name})


def test_an_unknown_part_or_a_short_record_is_an_error():
    with pytest.raises(BadState, match="no part 'weather/daily'"):
        new_engine().load(PARTS | {"weather/daily": b"\x90"})
    *fields, kept = decode(PARTS["live/daily"])
    with pytest.raises(BadState, match="damaged"):
        new_engine().load(PARTS | {"live/daily": encode([*fields, kept + b"\0"])})
