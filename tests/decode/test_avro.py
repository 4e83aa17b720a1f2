"""Avro, and a schema registry that is not always there."""

import base64
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from streamer.decode import Decoder, Unavailable
from tests.support.decoding import as_avro, avro_schema, decode, messages, readings, settings
from tests.support.registry import Registry

ROWS = readings()
SCHEMA = avro_schema(["flow", "heat"])


def avro(registry, tables=None, login=None, **more):
    registry.add(1, SCHEMA)
    return settings(tables, format="avro", registry={"url": registry.url, **(login or {})}, **more)


def test_fields_are_bound_by_name_when_the_schema_changes_and_each_is_fetched_once(registry):
    newer = avro_schema(["heat", "flow"], ["null", "float"])
    registry.add(2, newer)
    values = [as_avro(1, SCHEMA, row) for row in ROWS] + [as_avro(2, newer, row) for row in ROWS]
    assert decode(values, avro(registry)).records == ROWS * 2
    assert len(registry.requests) == 2


def test_references_logical_types_and_enums_are_read(registry):
    fields = {
        "at": {"type": "long", "logicalType": "timestamp-millis"},
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2},
        "mode": {"type": "enum", "name": "Mode", "symbols": ["idle", "busy"]},
    }

    def outer(inner):
        kinds = {**fields, "pump": inner}
        return avro_schema([]) | {
            "name": "Outer",
            "fields": [{"name": name, "type": kind} for name, kind in kinds.items()],
        }

    registry.add(3, SCHEMA, subject="inner")
    registry.add(4, outer("R"), references=[{"name": "R", "subject": "inner", "version": 1}])
    at = datetime.fromtimestamp(1_700_000_000, UTC)
    record = {"at": at, "price": Decimal("1.25"), "mode": "busy", "pump": {"flow": 1, "heat": 2}}
    given = avro(registry, {"mode": {"kind": "category"}}, time="at")
    result = decode([as_avro(4, outer(SCHEMA), record)], given)
    assert result.records == [{"mode": "busy", "price": 1.25, "pump.flow": 1, "pump.heat": 2}]
    assert result.times == [1_700_000_000]


@pytest.mark.parametrize("failure", [503, 401, 404, "drop"])
def test_an_outage_consumes_nothing_and_the_same_messages_then_succeed(registry, failure):
    registry.add(5, SCHEMA)
    decoder = Decoder(avro(registry))
    decoder.decode(messages([as_avro(1, SCHEMA, row) for row in ROWS[:5]]))
    rest = messages([as_avro(1 + i // 30 * 4, SCHEMA, ROWS[i]) for i in range(5, 40)], start=5)
    registry.failure = failure
    with pytest.raises(Unavailable, match=registry.url):
        decoder.decode(rest)
    registry.failure = None
    decoded = decoder.decode(rest)
    assert (decoded.batch.offsets.tolist(), decoded.rejected) == (list(range(40)), [])


def test_a_password_reaches_the_registry_and_no_message(tmp_path):
    (tmp_path / "password").write_text("s3cret\n")
    values = messages([as_avro(1, SCHEMA, ROWS[0])])
    with Registry() as registry:
        login = {"username": "me", "password_file": tmp_path / "password"}
        Decoder(avro(registry, login=login)).decode(values)
    assert registry.requests[0][1] == "Basic " + base64.b64encode(b"me:s3cret").decode()

    login = {"username": "me", "password": "s3cret"}
    with pytest.raises(Unavailable, match="did not answer") as outage:
        Decoder(avro(registry, login=login)).decode(values)
    assert "s3cret" not in str(outage.value)


def test_bad_messages_and_unusable_schemas_are_dead_letters(registry):
    registry.add(6, "syntax = proto3", schemaType="PROTOBUF")
    registry.add(7, avro_schema(["next"], ["null", "R"]))
    registry.add(8, {"type": "nonsense"})
    registry.add(9, {"type": "array", "items": "null"})
    good = as_avro(1, SCHEMA, ROWS[0])
    endless = b"\xfe" + b"\xff" * 7 + b"\x7f"
    others = [b"\0" + number.to_bytes(4) + endless for number in (99, 6, 7, 8, 9)]
    result = decode([b"{}", good[:-1], good + b"x", *others, good], avro(registry))
    assert list(result.reasons.values()) == [
        *["malformed"] * 3,
        *["unknown_schema", "unknown_schema", "too_deep", "unknown_schema", "unknown_schema"],
    ]
    assert result.places == [(8, 0)]


def refer(name, subject):
    return {"name": name, "subject": subject, "version": 1}


def test_a_union_of_references_gives_each_type_its_fields_and_its_name(registry):
    types = [avro_schema([name.lower()]) | {"name": f"p.{name}"} for name in ("Heat", "Flow")]
    registry.add(20, types[0], subject="heat")
    registry.add(21, types[1], subject="flow")
    references = [refer("p.Heat", "heat"), refer("p.Flow", "flow")]
    registry.add(22, ["p.Heat", "p.Flow"], subject="both", references=references)
    values = [as_avro(22, types, record) for record in ({"flow": 1.5}, {"heat": 2.5})]
    result = decode(values, avro(registry, key="@type", features=["flow", "heat"]))
    assert result.records == [{"flow": 1.5, "heat": None}, {"flow": None, "heat": 2.5}]
    assert result.keys == ["p.Flow", "p.Heat"]


def test_a_soft_deleted_reference_is_read_and_a_purged_one_stalls_nothing(registry):
    registry.add(23, SCHEMA, subject="retired")
    registry.soft_delete("retired")
    registry.add(24, "R", subject="user", references=[refer("R", "retired")])
    registry.add(25, "R", subject="orphan", references=[refer("R", "purged")])
    result = decode([as_avro(25, SCHEMA, ROWS[0]), as_avro(24, SCHEMA, ROWS[1])], avro(registry))
    assert (result.reasons, result.records) == ({(0, 0): "unknown_schema"}, [ROWS[1]])


def test_a_default_that_does_not_fit_its_type_is_no_obstacle(registry):
    registry.add(26, SCHEMA | {"fields": [one | {"default": None} for one in SCHEMA["fields"]]})
    assert decode([as_avro(26, SCHEMA, ROWS[0])], avro(registry)).records == ROWS[:1]
