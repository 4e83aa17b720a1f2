import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer.kafka.client import MAX_RECORD_BYTES
from streamer.records import Feature
from streamer.state import BadState, Checkpoint, Head, Store


def head(offset):
    return Head(
        group="g",
        topic="t",
        partition=0,
        partitions=1,
        key=(),
        features=(Feature("x"),),
        offset=offset,
        feedback_offset=0,
    )


def write(store, offset, parts):
    return list(itertools.chain(*store.write(Checkpoint(head(offset), parts))))


def compacted(log):
    return [(key, value) for key, value in dict(log).items() if value is not None]


changes = st.dictionaries(st.sampled_from("abc"), st.sampled_from([None, b"", b"1", b"2"]))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.tuples(changes, st.none() | st.integers(0, 8)), max_size=8))
def test_a_crash_at_any_record_leaves_the_last_checkpoint_or_the_new_one(steps):
    store, state = Store(), (head(0), {})
    log = write(store, 0, {})
    for offset, (changed, crash_at) in enumerate(steps, 1):
        parts = {name: data for name, data in (state[1] | changed).items() if data is not None}
        records = write(store, offset, changed)[:crash_at]
        log = compacted(log + records)
        if any(key.startswith(b"head") and value for key, value in records):
            state = head(offset), parts
        if crash_at is None:
            assert len(log) == len(parts) + 1  # what crashes left behind has gone too
            assert Store(log).read() == state
        else:
            store = Store(log)
            assert store.read() == state


def test_a_part_over_the_record_limit_comes_back_whole():
    large = bytes(range(256)) * 12_000
    log = write(Store(), 1, {"large": large})
    assert max(len(key) + len(value) for key, value in log) < MAX_RECORD_BYTES
    assert Store(log).read() == (head(1), {"large": large})


def test_a_part_that_has_not_changed_is_not_written_again():
    store = Store()
    write(store, 1, {"same": b"s" * 9000, "other": b"1"})
    again = write(store, 2, {"same": b"s" * 9000, "other": b"2"})
    assert sum(len(value or b"") for _, value in again) < 500


def test_a_late_checkpoint_of_a_frozen_replica_does_not_replace_its_successors():
    frozen = Store()
    log = write(frozen, 1, {"live": b"1", "segment": b"s"})
    late = write(frozen, 2, {"live": b"2"})
    successor = Store(log)
    successor.read()
    log += write(successor, 3, {"live": b"3"})
    assert Store(log + late).read() == (head(3), {"live": b"3", "segment": b"s"})


def test_an_empty_topic_holds_no_state():
    assert Store([(b"gone", b"x"), (b"gone", None)]).read() is None


def test_every_flipped_byte_and_missing_record_is_noticed():
    log = write(Store(), 1, {"a": b"some state"})
    for index, (key, value) in enumerate(log):
        flipped = [value[:i] + bytes([value[i] ^ 1]) + value[i + 1 :] for i in range(len(value))]
        for damaged in [None, b"", *flipped]:
            with pytest.raises(BadState):
                Store([*log[:index], (key, damaged), *log[index + 1 :]]).read()


def test_a_newer_format_is_named_as_such():
    with pytest.raises(BadState, match="format 2, from a newer streamer"):
        Store([(b"any key", b"FEND\x00\x02 and any layout")]).read()


def test_a_write_after_bad_state_clears_the_topic():
    log = [*write(Store(), 1, {"a": b"1"}), (b"foreign", b"record")]
    store = Store(log)
    with pytest.raises(BadState, match="not streamer's state"):
        store.read()
    log = compacted(log + write(store, 0, {}))
    assert len(log) == 1
    assert Store(log).read() == (head(0), {})
