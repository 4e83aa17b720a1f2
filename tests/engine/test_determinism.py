"""The same records give the same output, however they are cut, delayed, stored or mixed."""

from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from streamer.engine.output import Work
from streamer.events import FileSource
from streamer.records import Feature
from tests.support.engine import Feed, batch, clock, engine, noise, pump

RECORDS = 3000
FEATURES = [
    Feature("level"),
    Feature("flow", log=True),
    Feature("total", "counter"),
    Feature("mode", "category"),
]
SETTINGS = {"detector": {"warmup": 100}, "window": {"adapt_after": 200}, "keys": {"limit": 2}}
CUTS = st.lists(st.integers(1, RECORDS - 1), max_size=12, unique=True).map(sorted)


@cache
def records():
    """Three keys, one of them past the limit, with gaps, a burst and a lasting step."""
    random, values = np.random.default_rng(0), noise(RECORDS, 4, 0.97)
    values[:, 2] = np.cumsum(10 + values[:, 2])
    values[:, 3] = random.integers(3, size=RECORDS)
    values[900:1000, 0] += 30
    values[1800:, 1] += 1000
    values[random.random(values.shape) < 0.01] = np.nan
    return values, 1.7e9 + np.arange(RECORDS), random.choice(["a", "b", "c"], RECORDS)


def batches(cuts):
    values, times, keys = records()
    for start, end in pairwise([0, *cuts, RECORDS]):
        yield batch(values[start:end], start, times[start:end], keys[start:end], features=FEATURES)


@cache
def undisturbed():
    return engine(**SETTINGS).process(next(batches([])))


def assert_undisturbed(outputs):
    expected = undisturbed()
    assert {event.reason for event in expected.events} >= {"recovered", "new_normal"}
    np.testing.assert_array_equal(np.concatenate([o.scores for o in outputs]), expected.scores)
    assert [event for output in outputs for event in output.events] == expected.events


@settings(max_examples=8)
@given(CUTS)
def test_batch_sizes_change_nothing(cuts):
    detector = engine(**SETTINGS)
    assert_undisturbed([detector.process(part) for part in batches(cuts)])


def test_single_records_change_nothing_and_peek_foretells_them():
    detector, outputs = engine(**SETTINGS), []
    for part in batches(range(1, RECORDS)):
        foretold = detector.peek(Work(part, FileSource("", 0), "UTC"))
        outputs.append(detector.process(part))
        if not outputs[-1].shared:
            np.testing.assert_array_equal(foretold, outputs[-1].scores)
    assert_undisturbed(outputs)


@settings(max_examples=8)
@given(CUTS, st.randoms(use_true_random=False))
def test_late_refits_change_nothing(cuts, random):
    detector, outputs, pending = engine(**SETTINGS), [], []
    for part in batches(cuts):
        detector.push(part)
        while not (output := detector.advance()):
            pending += detector.take_refits()
            refit = pending.pop(random.randrange(len(pending)))
            detector.deliver(refit, refit.run())
        outputs.append(output)
    assert_undisturbed(outputs)


@settings(max_examples=8)
@given(CUTS)
def test_restarts_from_stored_changes_change_nothing(cuts):
    stored, outputs = {}, []
    for part in batches(cuts):
        detector = engine(**SETTINGS)
        detector.load(stored)
        outputs.append(detector.process(part))
        stored = {name: data for name, data in (stored | detector.dump()).items() if data}
    assert_undisturbed(outputs)


@pytest.mark.parametrize("key", ["a", "b"])
def test_a_key_is_scored_as_if_it_were_alone(key):
    values, times, keys = records()
    settings = SETTINGS | {"keys": {"limit": 3}}
    mixed = Feed(engine(**settings), FEATURES).send(values, times=times, keys=keys)
    own = keys == key
    alone = Feed(engine(**settings), FEATURES).send(values[own], times=times[own])
    np.testing.assert_array_equal(mixed.scores[own], alone.scores)


def test_a_sealed_segment_is_stored_once_and_deleted_when_it_slides_out():
    feed, values, written, deleted = Feed(engine()), noise(20_000), [], []
    for part in np.split(values, 40):
        for name, data in feed.send(part).engine.dump().items():
            if name.startswith("segment"):
                (written if data else deleted).append(name)
    assert len(written) <= len(set(written)) + 2  # An early refit stores the open one too.
    assert len(set(written) - set(deleted)) == 16


def test_single_records_change_nothing_on_a_machine_with_modes():
    times = clock(1, minutes=1)
    values = pump(np.tile(np.repeat([0.3, 0.9], 60), 12))
    values[:, 3] = lfilter([0.2], [1, -0.8], values[:, 3])
    values[1000:1010, 1] += 3
    whole, single = Feed(engine()).send(values, times=times), Feed(engine())
    for row in range(len(times)):
        single.send(values[row : row + 1], times=times[row : row + 1])
    assert len(whole.engine.inspect("").modes) == 2
    np.testing.assert_array_equal(single.scores, whole.scores)
    assert single.events == whole.events != []
    assert single.engine.dump(whole=True) == whole.engine.dump(whole=True)
