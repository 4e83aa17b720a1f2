"""The reader of record batches, on batches that kafka-python builds."""

import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kafka.record.default_records import DefaultRecordBatchBuilder

from streamer.kafka import batches
from streamer.kafka.client import Unreadable

ZSTD = 4
CONTENT = st.none() | st.binary(max_size=300) | st.integers(0, 300_000).map(bytes)


def batch(pairs, first=0, codec=0, producer=-1):
    builder = DefaultRecordBatchBuilder(2, codec, producer >= 0, producer, 0, 0, 1 << 40)
    for step, (key, value) in enumerate(pairs):
        builder.append(step, 1000 - step, key, value, [("header", b"x")])
    return first.to_bytes(8) + bytes(builder.build())[8:]


def read(data, start=0, aborted=()):
    return [message for chunk in batches.chunks(data, start, aborted) for message in chunk.messages]


@given(st.lists(st.tuples(CONTENT, CONTENT), min_size=1, max_size=8), st.integers(0, 4), st.data())
def test_every_codec_gives_back_the_messages_from_any_offset(pairs, codec, data):
    start = data.draw(st.integers(50, 50 + len(pairs)))
    whole = batch(pairs, 50, codec)
    cut_short = batch(pairs, 50 + len(pairs), codec)[:-1]
    expected = [(value, key, 50 + n, 1000 - n) for n, (key, value) in enumerate(pairs)]
    assert read(whole + cut_short, start) == expected[start - 50 :]


@given(st.integers(21, 70), st.integers(1, 255))
def test_a_damaged_batch_is_set_aside_by_offset(place, flip):
    damaged = bytearray(batch([(None, b"first"), (None, b"second")]))
    if place not in range(23, 27):  # the count of offsets, which has to be believed
        damaged[place] ^= flip
        data = bytes(damaged) + batch([(None, b"third")], 2)
        assert [(type(m[0]), m[2]) for m in read(data)] == [(Unreadable, 0), (Unreadable, 1)]
        assert [m[0] for m in read(data, 2)] == [b"third"]


def test_only_the_aborted_producer_is_hidden():
    data = b"".join(batch([(None, b"%d" % n)], n, producer=7 + n % 2) for n in range(4))
    assert [message[0] for message in read(data, aborted=[(2, 7)])] == [b"0", b"1", b"3"]


@pytest.mark.parametrize("large", ["value", "key", "header"])
def test_a_message_past_the_limit_gives_its_start_and_the_next_is_whole(large):
    parts = {"key": b"k", "value": b"v", "header": b"h"}
    parts[large] *= 2 * batches.LARGEST_MESSAGE
    builder = DefaultRecordBatchBuilder(2, ZSTD, False, -1, 0, 0, 1 << 40)
    builder.append(0, 0, parts["key"], parts["value"], [("header", parts["header"])])
    builder.append(1, 0, None, b"next", [])
    (value, key, *_), following = read(bytes(builder.build()))
    assert following[:3] == (b"next", None, 1)
    if large == "key":
        assert isinstance(value, Unreadable)
    else:
        assert (key, value + b"v" * getattr(value, "missing", 0)) == (b"k", parts["value"])
        assert len(value) < 1.1 * batches.LARGEST_MESSAGE


def test_a_batch_is_never_decompressed_whole():
    data = batch([(None, bytes(20_000))] * 2000, codec=ZSTD)
    tracemalloc.start()
    count = sum(len(chunk.messages) for chunk in batches.chunks(data, 0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 2000
    assert peak < 4_000_000
