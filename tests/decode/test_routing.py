"""Keys, filters and times."""

import pytest

from streamer.decode import Decoder, limits
from tests.support.decoding import KAFKA_TIME, decode, messages, readings, said, settings

ROWS = readings()
MOMENT = 1_700_000_000.25


def keys_of(records, key, **more):
    return decode([{**one, "x": 1} for one in records], settings(key=key, features="x"), **more)


def test_without_a_key_setting_message_keys_make_no_streams():
    assert set(decode(ROWS, keys=[b"%d" % i for i in range(40)]).keys) == {""}


def test_the_message_key_can_name_the_stream_even_if_binary():
    result = keys_of([{}] * 4, "@key", keys=[b"pump", b"\0\t", b"\0\n", None])
    assert result.keys == ["pump", "0x0009", "0x000a"]
    assert result.reasons == {(3, 0): "no_key"}


def test_several_key_fields_never_run_together():
    records = [{"a": "1", "b": "2"}, {"a": "1,b=2"}, {"b": 2}, {}]
    result = keys_of(records, ["a", "b"])
    assert result.keys == ["a=1,b=2", r"a=1\,b=2", "b=2"]
    assert result.reasons == {(3, 0): "no_key"}


def test_keys_are_kept_exactly_up_to_their_limit():
    keys = ["=1+1", "<script>", "a\nb", "007", 2**63 + 1, "k" * limits.KEY_LENGTH]
    result = keys_of([{"k": key} for key in [*keys, *keys, "k" * (limits.KEY_LENGTH + 1)]], "k")
    assert result.keys == list(map(str, keys)) * 2
    assert result.reasons == {(12, 0): "key_too_long"}


def test_a_key_that_is_not_valid_unicode_can_still_be_written_out():
    assert keys_of([{"k": "a\ud800"}], "k").keys == [r"a\ud800"]


def test_filtered_records_are_no_errors_and_have_no_say_in_the_features():
    mixed = [one for row in ROWS for one in ({"type": "dns", "ttl": 5}, {"type": "flow", **row})]
    result = decode([{}, *mixed], settings(filter={"type": ["fl*", "net"]}))
    assert (result.records, result.filtered, result.rejected) == (ROWS, 41, [])


@pytest.mark.parametrize("alone", [True, False], ids=["alike", "mixed"])
@pytest.mark.parametrize(
    ("cell", "time_format"),
    [
        ("2023-11-14T22:13:20.25Z", None),
        ("2023-11-14 22:13:20.250000000", None),
        ("2023-11-14T23:13:20.25+0100", None),
        ("2023-11-15T03:43:20.25+05:30", None),
        (1_700_000_000.25, None),
        (1_700_000_000_250, None),
        ("1700000000250000", None),
        (1_700_000_000_250_000_000, None),
        (1_700_000_000_250, "ms"),
        ("14/11/23 22:13:20.25", "%d/%m/%y %H:%M:%S.%f"),
        (45244.92592881944, "spreadsheet"),
    ],
)
def test_each_way_to_write_an_instant_gives_the_same_time(cell, time_format, alone):
    records = [{"t": cell, "x": 1}, {"t": cell if alone else None, "x": 1}]
    result = decode(records, settings(time="t", time_format=time_format, features="x"))
    assert result.times == [MOMENT, MOMENT if alone else KAFKA_TIME + 1]


def test_the_kafka_timestamp_is_the_default_time():
    assert decode(ROWS).times == [KAFKA_TIME + i for i in range(40)]


def test_late_and_future_times_pass_and_impossible_ones_are_rejected():
    cells = ["1999-01-01", "2099-01-01", "01/02/2024", 1e30, "2024-13-01"]
    result = decode([{"t": cell, "x": 1} for cell in cells], settings(time="t"))
    assert result.times == [915148800, 4070908800]
    assert result.reasons == {(i, 0): "bad_time" for i in (2, 3, 4)}


@pytest.mark.parametrize("size", [1, 7, 100])
def test_each_stray_time_is_counted_but_not_jitter_or_a_pause(size):
    times = [1_700_000_000 + row + (row >= 50) * 86400 for row in range(60)]
    times[20] -= 86400
    times[27] = 4070908800
    times[40] -= 60
    result = decode([{"t": time, "x": 1} for time in times], settings(time="t"), size=size)
    assert (result.times, result.out_of_order) == (times, 2)
    [message] = said(result, "out_of_order")
    assert "at offset 20" in message


@pytest.mark.parametrize(
    ("values", "kept"),
    [
        ("10.0.0.0/8", ["10.1.2.3", "::ffff:10.0.0.1"]),
        (["2001:db8::/32", "8.8.*"], ["8.8.8.8", "2001:db8::1"]),
        ("private", ["10.1.2.3", "::ffff:10.0.0.1", "192.168.0.9", "2001:db8::1"]),
        ("1..1023", ["22"]),
    ],
)
def test_a_filter_keeps_just_what_the_same_exclusion_drops(values, kept):
    texts = ["10.1.2.3", "::ffff:10.0.0.1", "192.168.0.9", "8.8.8.8", "2001:db8::1", "22", "8080"]
    rows = [{"a": text, "x": 1} for text in texts]
    assert decode(rows, settings(key="a", filter={"a": values})).keys == kept
    rest = decode(rows, settings(key="a", exclude={"a": values}))
    assert (rest.keys, rest.filtered) == ([one for one in texts if one not in kept], len(kept))


def test_a_range_that_is_none_is_refused():
    with pytest.raises(ValueError, match=r"10\.0\.0\.0/33"):
        settings(filter={"a": "10.0.0.0/33"})


def test_context_is_the_bounded_text_of_each_kept_record():
    rows = [{"to": "a" * 500, "port": 80.0, "x": 1}, {"to": "b"}, {"to": "c", "x": 2}]
    decoder = Decoder(settings(context=["to", "port"], features="x"))
    assert list(decoder.decode(messages(rows)).batch.context) == [
        {"to": {"a" * limits.CONTEXT_LENGTH: 1}, "port": {"80": 1}},
        {"to": {"c": 1}},
    ]
