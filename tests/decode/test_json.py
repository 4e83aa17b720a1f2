"""JSON in its many layouts, and messages that hold no record."""

from pathlib import Path

import pytest

from streamer.decode import REASONS, Decoder, limits
from streamer.decode.formats import json as json_format
from tests.support.decoding import as_json, decode, messages, readings, said, settings

ROWS = readings()


def test_fields_in_any_order_give_the_same_columns():
    mixed = [dict(reversed(row.items())) if i % 3 == 0 else row for i, row in enumerate(ROWS)]
    result = decode(mixed)
    assert (result.names, result.records) == (["flow", "heat"], ROWS)


def test_nesting_and_literal_dots_name_the_same_field():
    values = [{"a": {"b": i / 4 % 3}} if i % 2 else {"a.b": i / 4 % 3} for i in range(40)]
    assert decode(values).records == [{"a.b": i / 4 % 3} for i in range(40)]


@pytest.mark.parametrize(
    ("wrap", "given"),
    [
        (lambda rows: rows, {}),
        (lambda rows: {"metrics": rows}, {"records": "metrics"}),
        (lambda rows: b"\n".join(map(as_json, rows)) + b"\n", {}),
        (lambda rows: [list(row.values()) for row in rows], {"columns": ["flow", "heat"]}),
    ],
    ids=["array", "wrapped", "lines", "arrays of values"],
)
def test_many_records_in_a_message_keep_its_offset_and_their_order(wrap, given):
    result = decode([wrap(ROWS[at : at + 4]) for at in range(0, 40, 4)], settings(**given), size=2)
    assert result.records == ROWS
    assert result.places == [divmod(i, 4) for i in range(40)]


def test_an_array_of_values_is_one_record_and_must_fit_its_columns():
    values = [list(row.values()) for row in ROWS]
    assert decode(values).records == [{"0": flow, "1": heat} for flow, heat in values]
    named = decode([*values, [1.0], [1.0, 2.0, 3.0]], settings(columns=["flow", "heat"]))
    assert named.reasons == {(40, 0): "wrong_length", (41, 0): "wrong_length"}


def test_fields_beside_the_wrapper_belong_to_each_record():
    values = [{"device": f"d{i}", "readings": ROWS[:2]} for i in range(20)]
    result = decode(values, settings(records="readings", key="device"))
    assert result.keys == [f"d{i // 2}" for i in range(40)]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('"1.5"', 1.5),
        ("true", 1),
        ('"False"', 0),
        ("1e300", 1e300),
        ("9" * 50, 1e50),
        *((text, None) for text in ("null", "NaN", "-Infinity", "1e999", '"n/a"', '""', "{}")),
    ],
)
def test_an_odd_value_is_read_or_missing_and_its_row_stays(text, value):
    result = decode([*ROWS, b'{"flow": %s, "heat": 2}' % text.encode()])
    assert result.records[-1] == {"flow": value, "heat": 2}
    assert not said(result, "unreadable")


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (None, "empty"),
        (b"", "empty"),
        (b"[]", "empty"),
        (b"null", "malformed"),
        (b"\xff\x00\x01", "malformed"),
        (b'{"flow": 1', "malformed"),
        (b'{"flow": 1} trailing', "malformed"),
        (b"{}", "no_values"),
        (b'{"flow": null, "other": "on"}', "no_values"),
        (b'{"flow": 1%s}' % (b" " * limits.MESSAGE_BYTES), "too_large"),
        (b"[" * 100_000, "too_deep"),
        (b'{"a":' * (limits.DEPTH + 1) + b"1" + b"}" * (limits.DEPTH + 1), "too_deep"),
        ([{"flow": 1}] * (limits.RECORDS + 1), "too_many_records"),
        ({"flow": 1, "wide": [0] * limits.FIELDS}, "too_many_fields"),
        ({"flow": 1, "n" * (limits.NAME_LENGTH + 1): 1}, "name_too_long"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_message_is_set_aside_whole_and_the_next_is_read(value, reason):
    result = decode([*ROWS[:30], value, *ROWS[30:]])
    assert result.reasons == {(30, 0): reason}
    assert result.rejected[0].value == as_json(value)
    assert result.records == ROWS


def test_bad_records_cost_only_themselves_and_their_message_is_kept_once():
    result = decode([*ROWS, [5, ROWS[0], {}]])
    assert result.places[-1] == (40, 1)
    assert [(one.item, one.value) for one in result.rejected] == [
        (0, as_json([5, ROWS[0], {}])),
        (2, None),
    ]


@pytest.mark.parametrize(("value", "hint"), [(b"\0\0\0\0\1x", "avro"), (b"cpu a=1 1", "influx")])
def test_another_format_is_recognised_in_the_reason(value, hint):
    assert f'input.format = "{hint}"' in decode([value]).rejected[0].detail


def test_more_than_a_thousand_features_are_read():
    rows = readings(20, [f"x{i}" for i in range(1500)])
    result = decode(rows)
    assert (result.names, result.records) == (list(rows[0]), rows)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda row: row,
        lambda row: {"tags": {"host": "a"}, "fields": row, "list": [1, None]},
        lambda row: {"metrics": [row, row]},
        lambda row: list(row.values()),
    ],
)
def test_once_the_layout_is_known_no_message_takes_the_slow_path(wrap, monkeypatch):
    values = list(map(wrap, ROWS))
    decoder = Decoder(settings(records="metrics"))
    first = decoder.decode(messages(values))
    monkeypatch.delattr(json_format, "_load")
    assert (decoder.decode(messages(values)).batch.values == first.batch.values).all()


def test_the_manual_explains_every_reason():
    manual = (Path(__file__).parents[2] / "docs" / "input.md").read_text()
    assert [reason for reason in REASONS if f"| `{reason}` |" not in manual] == []
