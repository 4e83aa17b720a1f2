"""Properties of the window's samples, of limits, and of a stream's columns."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from streamer.compiled import boxed
from streamer.detector import step
from streamer.detector.columns import layout_of
from streamer.detector.limits import Maxima
from streamer.detector.stream import Stream, batch_arrays
from streamer.detector.window import Sample, sample
from streamer.model import Column, Recipe, Rows
from streamer.model.cycles import local_seconds
from streamer.records import Feature
from tests.support.engine import noise

SEEDS = st.integers(0, 1000)


def rows_of(values):
    return Rows.of(values)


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


@given(SEEDS, st.floats(8, 1e5), st.integers(1, 6))
def test_faults_on_a_fifth_of_the_days_raise_no_limit_of_an_average(seed, size, days):
    maxima = Maxima.begin(1, 0, 288)
    maxima.signals = np.exp(noise(33, 2 * step.SIGNALS, seed=seed) / 10).reshape(33, 2, -1, 1)
    maxima.scores = maxima.signals[:, 0, 0, 0].copy()

    def limits():
        signals, score = maxima.limits([Column("a")], np.ones(1), 9000, 300, Recipe())
        return [*signals[0, 0, : step.LEVEL], score]

    before, faulty = limits(), np.random.default_rng(seed).choice(32, days, replace=False)
    maxima.signals[faulty] = maxima.scores[faulty] = size
    assert limits() == pytest.approx(before, rel=0.2)


@given(SEEDS, st.lists(st.integers(1, 59), max_size=5, unique=True))
def test_columns_do_not_depend_on_how_records_are_cut(seed, cuts):
    layout = layout_of([Feature("a", "counter"), Feature("b", log=True), Feature("c", "angle")])
    random = np.random.default_rng(seed)
    raw = random.integers(0, 3, (60, 3)).cumsum(axis=0) % 40 * 1.0
    raw[random.random(raw.shape) < 0.2] = np.nan

    def noted(cuts):
        stream, source = (
            Stream("", layout),
            boxed(batch_arrays(raw, None, 2.0 * np.arange(60), "UTC")),
        )
        parts = np.split(np.arange(60), sorted(cuts))
        return np.concatenate([stream.step(source, part, layout.owners).notes for part in parts])

    np.testing.assert_array_equal(noted(cuts), noted([]))


@pytest.mark.parametrize("dip", [0, 90])
def test_a_meters_leap_back_after_a_wrong_reading_is_no_rate(dip):
    [state] = step.blank_state(1)
    rates = [
        step.rate(state, float(count), float(time))
        for time, count in enumerate([99.0, 100, dip, 102, 103])
    ]
    np.testing.assert_array_equal(rates, [np.nan, 1, np.nan, np.nan, 1])


def test_local_time_skips_the_hour_that_the_zone_skips():
    change = 1_774_746_000.0  # 29 March 2026, 01:00 UTC
    before, after = local_seconds(np.array([change - 1, change]), "Europe/Berlin")
    assert (before % 86400, after % 86400) == (2 * 3600 - 1, 3 * 3600)


def test_a_sample_keeps_the_trend_of_a_mostly_constant_feature():
    values = (np.arange(256.0) % 200 == 20)[:, None] * 1.0
    rows = Rows.of(values)
    rows.trends[:] = lfilter([0, 0.2], [1, -0.8], values, axis=0)
    assert np.allclose(Sample.of(rows, "a").rows(("a",)).trends, rows.trends, atol=1e-3)
