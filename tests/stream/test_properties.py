"""Properties of the window's samples, of limits, and of a stream's columns."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.model import Column, Rows
from streamer.model.arrays import moving_average
from streamer.records import Feature
from streamer.stream import signals
from streamer.stream.calendar import local_seconds
from streamer.stream.columns import blank_history, layout_of, prepare
from streamer.stream.window import Sample, sample
from tests.support.engine import noise

SEEDS = st.integers(0, 1000)


def rows_of(values):
    return Rows(values, values, np.arange(len(values)), np.zeros(len(values)))


@given(st.integers(1, 600), st.integers(1, 300))
def test_a_sample_of_samples_is_the_sample_of_the_whole(cut, limit):
    rows = rows_of(noise(601, 1))
    parts = Rows.join([sample(rows[:cut], limit), sample(rows[cut:], limit)])
    np.testing.assert_array_equal(sample(parts, limit).positions, sample(rows, limit).positions)


@given(st.floats(-1e9, 1e9), st.integers(-3, 6), SEEDS)
def test_a_sample_keeps_values_to_a_hundredth_of_their_deviation(centre, decades, seed):
    values = centre + 10.0**decades * noise(64, 2, seed=seed)
    kept = Sample.of(rows_of(values), "ab").rows(("a", "b")).values
    np.testing.assert_allclose(kept, values, rtol=0, atol=10.0**decades / 100)


@given(st.integers(1, 999), SEEDS)
def test_equal_values_are_equal_in_every_sample(tenths, seed):
    random, levels = np.random.default_rng(seed), np.array([0, tenths / 10, tenths / 7])
    parts = [levels[random.choice(3, (64, 1), p=random.dirichlet([1] * 3))] for _ in range(4)]
    kept = [Sample.of(rows_of(part), "a").rows(("a",)).values for part in parts]
    assert len(np.unique(kept)) == len(np.unique(parts))


@pytest.mark.parametrize(("step", "least"), [(600, 10), (np.nan, 14)])
@given(seed=SEEDS, factor=st.floats(1, 1e5))
def test_one_far_value_hardly_moves_the_limit_for_its_own_return(step, least, seed, factor):
    seen, size = noise(1024, signals.SIGNALS, seed=seed)[:, :, None], least * factor

    def excess():
        memory = signals.Memory.of(seen, np.zeros(1024), np.arange(1024))
        limits = memory.limits([Column("a")], np.ones(1), np.zeros(1, bool), 1024, step)
        return signals.excess(limits, np.full((signals.SIGNALS, 1), size))[signals.LEVEL, 0]

    before = excess()
    seen[500, signals.LEVEL] = size
    assert excess() > max(before / 2, 1)


@given(SEEDS, st.lists(st.integers(1, 59), max_size=5, unique=True))
def test_columns_do_not_depend_on_how_records_are_cut(seed, cuts):
    layout = layout_of([Feature("a", "counter"), Feature("b", log=True), Feature("c", "angle")])
    random = np.random.default_rng(seed)
    raw = random.integers(0, 3, (1, 60, 4)).cumsum(axis=1) % 40 * 1.0
    raw[random.random(raw.shape) < 0.2] = np.nan

    def prepared(cuts):
        history, inputs = blank_history(4)[None], layout.inputs[None]
        parts = [
            prepare(inputs, history, raw[:, part], 2.0 * part[None])
            for part in np.split(np.arange(60), sorted(cuts))
        ]
        return np.concatenate([[one.values, one.repeats, one.absent] for one in parts], axis=2)

    np.testing.assert_array_equal(prepared(cuts), prepared([]))


def test_local_time_skips_the_hour_that_the_zone_skips():
    change = 1_774_746_000.0  # 29 March 2026, 01:00 UTC
    before, after = local_seconds(np.array([change - 1, change]), "Europe/Berlin")
    assert (before % 86400, after % 86400) == (2 * 3600 - 1, 3 * 3600)


def test_a_sample_keeps_the_trend_of_a_mostly_constant_feature():
    values = (np.arange(256.0) % 200 == 20)[:, None] * 1.0
    trend = moving_average(values[None], np.zeros((1, 1)), 0.2)[0, :-1]
    kept = Sample.of(Rows(values, trend, np.arange(256), np.zeros(256)), "a").rows(("a",))
    assert np.allclose(kept.trend, trend, atol=1e-3)
