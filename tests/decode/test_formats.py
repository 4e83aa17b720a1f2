"""Line protocol and packed float32."""

import math

import pytest
from pydantic import ValidationError

from streamer.decode import limits
from tests.support.decoding import as_float32, as_influx, decode, readings, settings

ROWS = readings()


def test_line_protocol_with_every_escape_and_type_is_read():
    line = (
        rb"my\ pump,site\=a=north\,\ east "
        rb'a\ b=-1.5e2,i=-3i,u=4u,on=T,note="x=\"1\", \\" 1700000000000000000'
    )
    given = settings(
        {"note": {"kind": "category"}}, format="influx", key=["measurement", "site=a"], time="time"
    )
    result = decode([b"# comment\n\n" + line + b"\r\n"], given)
    assert result.records == [{"a b": -150, "i": -3, "note": 'x="1", \\', "on": 1, "u": 4}]
    assert result.keys == [r"measurement=my pump,site=a=north\, east"]
    assert result.times == [1_700_000_000]


def test_a_tag_that_looks_like_a_number_is_no_feature():
    assert decode([b"cpu,core=3 load=1.5"], settings(format="influx")).names == ["load"]


@pytest.mark.parametrize(
    "line",
    [b"m", b"m a", b"m a=", b"m a=1,", b"m,t a=1", b"m a=x", b"m a=1.5i", b'm a="x', b"m a=1 soon"],
)
def test_a_bad_line_costs_only_itself(line):
    result = decode([b"m a=1\n" + line + b"\nm a=2"], settings(format="influx"))
    assert result.records == [{"a": 1}, {"a": 2}]
    assert result.reasons == {(0, 1): "malformed"}


def test_line_protocol_has_the_limits_of_json():
    wide = as_influx({f"f{i}": 1 for i in range(limits.FIELDS + 1)})
    values = [b"m a=1\n" * (limits.RECORDS + 1), wide, as_influx({"n" * 300: 1}), b"# only"]
    assert list(decode(values, settings(format="influx")).reasons.values()) == [
        "too_many_records",
        "too_many_fields",
        "name_too_long",
        "empty",
    ]


def test_a_packed_message_of_the_wrong_length_shifts_no_other():
    values = [as_float32(*ROWS[:20]), as_float32(ROWS[0])[:-1], None, as_float32(*ROWS[20:])]
    result = decode(values, settings(format="float32", columns=["flow", "heat"]))
    assert result.records == ROWS
    assert result.places == [(offset, item) for offset in (0, 3) for item in range(20)]
    assert result.reasons == {(1, 0): "wrong_length", (2, 0): "empty"}


def test_packed_columns_can_be_keys_or_be_left_unread():
    rows = [{"unit": 7, "z": math.inf, "skip": 0, "a": 1.5}]
    given = settings(format="float32", columns=list(rows[0]), key="unit", features=["a", "z", "no"])
    result = decode([as_float32(*rows)], given)
    assert (result.keys, result.records) == (["7"], [{"a": 1.5, "z": None, "no": None}])


def test_numbered_columns_keep_their_order():
    row = {str(i): i + 0.5 for i in range(12)}
    assert decode([as_float32(row)], settings(format="float32", columns=12)).names == list(row)


@pytest.mark.parametrize(("name", "needs"), [("float32", "columns"), ("avro", "registry.url")])
def test_a_format_names_the_setting_that_it_needs(name, needs):
    with pytest.raises(ValidationError, match=f"needs input.{needs}"):
        settings(format=name)
