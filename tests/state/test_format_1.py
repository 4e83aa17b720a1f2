"""The frozen schema of format 1, against what the release wrote."""

import ast
from pathlib import Path

import msgspec
import pytest
from msgspec.msgpack import decode, encode

from streamer.state import BadState, format1
from tests.upgrade.fixtures import pickled_parts, topic_parts

TOPIC = topic_parts()
STRUCTS = [kind for name, kind in vars(format1).items() if name.endswith("V1")]


def written_again(partition):
    parts = {"epochs": encode(partition.epochs)}
    for key, stream in partition.streams.items():
        own = {
            "live": (stream.progress, stream.watch),
            "model": stream.model,
            "cases": stream.casebook,
            **{f"segment-{start}": rows for start, rows in stream.segments.items()},
        }
        suffix = "" if key is None else f"/{key}"
        parts |= {kind + suffix: encode(part) for kind, part in own.items() if part is not None}
    return parts


def structs_in(typed, plain):
    """Each struct inside `typed`, with the dict inside `plain` that it was read from."""
    if isinstance(typed, format1.ArrayV1):
        return
    if isinstance(typed, msgspec.Struct):
        yield type(typed), plain
        typed = msgspec.structs.asdict(typed)
    if isinstance(typed, dict):
        for name, value in typed.items():
            yield from structs_in(value, plain[name])
    elif isinstance(typed, list | tuple):
        for pair in zip(typed, plain, strict=True):
            yield from structs_in(*pair)


def one_of_each_struct():
    """By struct: the name of a part that has one, that part as plain data, and its dict there."""
    partition, found = format1.read(TOPIC), {}
    typed = {"epochs": partition.epochs}
    for key, stream in partition.streams.items():
        typed[f"live/{key}"] = stream.progress, stream.watch
        typed[f"model/{key}"], typed[f"cases/{key}"] = stream.model, stream.casebook
    for name in sorted(typed.keys() & TOPIC.keys()):
        plain = decode(TOPIC[name])
        for kind, fields in structs_in(typed[name], plain):
            found.setdefault(kind, (name, plain, fields))
    return found


@pytest.mark.parametrize("parts", [TOPIC, pickled_parts("incident")], ids=["topic", "pickle"])
def test_every_byte_is_read(parts):
    assert written_again(format1.read(parts)) == parts


def test_the_topic_has_every_kind_of_stream_and_every_struct():
    streams = format1.read(TOPIC).streams
    assert streams["young"].progress.warmup
    assert streams["smooth"].model.time
    assert streams[None].model.rarities
    assert streams["faulty"].watch.incident
    assert streams["judged"].casebook.real and streams["judged"].casebook.normal
    assert list(streams["confirmed"].casebook.verdicts.values()) == ["real"]
    assert streams["refitting"].progress.requested_at and streams["refitting"].model
    assert streams["first-fit"].progress.requested_at and not streams["first-fit"].model
    assert len(streams["judged"].progress.past.counts.unpack()) == 1
    not_dicts = {format1.ArrayV1, format1.StreamV1, format1.PartitionV1}
    assert one_of_each_struct().keys() == set(STRUCTS) - not_dicts


def test_any_missing_or_unknown_field_is_an_error():
    for name, plain, fields in one_of_each_struct().values():
        for field in list(fields):
            value = fields.pop(field)
            with pytest.raises(BadState, match=f"missing required field `{field}`"):
                format1.read(TOPIC | {name: encode(plain)})
            fields[field] = value
        fields["novel"] = 1
        with pytest.raises(BadState, match="unknown field `novel`"):
            format1.read(TOPIC | {name: encode(plain)})
        del fields["novel"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"live/judged": None}, "lacks its part 'live'"),
        ({"model/judged": None}, "lacks its part 'model'"),
        ({"calendar/judged": b"\x80"}, "no part 'calendar/judged'"),
        ({"epochs": TOPIC["epochs"][:-3]}, "'epochs' is not in format 1"),
        ({"epochs": encode(decode(TOPIC["epochs"]) | {"partial": ["<f8", [2], b""]})}, "reshape"),
    ],
)
def test_a_missing_unknown_or_damaged_part_is_an_error(change, message):
    parts = {name: data for name, data in (TOPIC | change).items() if data is not None}
    with pytest.raises(BadState, match=message):
        format1.read(parts)


def test_the_schema_imports_no_live_object():
    nodes = ast.walk(ast.parse(Path(format1.__file__).read_text()))
    imports = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    assert [line for line in imports if "streamer" in line and "BadState" not in line] == []
