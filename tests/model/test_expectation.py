"""The spreads that a fit gives, on rows with a planted answer."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer.detector.step import CLOSE
from streamer.model import Column, Recipe, Rows, spread
from streamer.model.arrays import DAY
from streamer.model.cycles import SLOTS, Cycle
from streamer.model.expectation import INNER, fit_expectation, predict
from tests.support.engine import exchanger, noise

ROWS = 1500
TIMES = 600.0 * np.arange(ROWS)


def fitted(values, cycle=None):
    columns = tuple(Column(str(j)) for j in range(values.shape[1]))
    return fit_expectation(Rows.of(values, 0, TIMES), TIMES, columns, cycle, Recipe())


def test_a_lone_outlier_leaves_a_constant_its_spread():
    values = np.full((ROWS, 1), 0.5)
    steady = fitted(values)[0].columns
    values[700] = 1
    columns = fitted(values)[0].columns
    assert columns["spreads"] * columns["scale"] == pytest.approx(
        steady["spreads"] * steady["scale"]
    )


def test_an_unsure_calendar_loosens_no_relation_that_holds():
    """Both features are the daily load, bent differently. The calendar is unsure by day."""
    random, hours = np.random.default_rng(0), (np.arange(SLOTS) + 0.5) / SLOTS
    usual = 2 + np.sin(2 * np.pi * np.append(hours, TIMES % DAY / DAY))
    usual, load = usual[:SLOTS], usual[SLOTS:] + random.normal(0, 0.03, ROWS)
    values = np.column_stack([load, load**1.5]) + random.normal(0, 0.01, (ROWS, 2))
    table = np.full((SLOTS, 2, 4), np.nan)
    table[:, 0, :2], table[:, 1, :2] = usual[:, None] ** [1, 1.5], (hours < 0.5)[:, None] * 0.5
    model, seen = fitted(values, Cycle(DAY, table, -DAY, table[:1], False))
    outer, inner = np.median(seen.spreads[:, TIMES % DAY < DAY / 2], axis=1)
    assert (model.columns["passing"] < 0.2).all()
    assert (inner < outer).all()


@settings(max_examples=10)
@given(st.integers(0, 999), st.integers(1, 6))
def test_unsureness_is_that_of_least_squares_with_one_row_in_twenty(seed, k):
    terms, new = noise(ROWS, k, seed=seed), 30 * noise(5, k, seed=seed + 1)
    leverage = spread.fit_leverage(terms)
    weights = (new - terms.mean(axis=0)) @ np.linalg.pinv(terms - terms.mean(axis=0))
    expected = np.maximum(np.sqrt(20) * np.linalg.norm(weights, axis=1), 1)
    np.testing.assert_allclose(spread.unsureness(new, leverage), expected, rtol=0.01)
    assert (spread.unsureness(terms, leverage) == 1).all()


RUNNING = np.arange(ROWS) // 25 % 3 > 0


@settings(max_examples=10)
@given(st.integers(0, 999))
def test_a_relation_is_as_tight_as_it_is_in_each_state(seed):
    model, seen = fitted(exchanger(RUNNING, seed))
    spreads = seen.spreads[INNER, :, 2] * model.columns["scale"][2]
    assert np.median(spreads[RUNNING]) == pytest.approx(0.1, rel=0.4)
    assert np.median(spreads[~RUNNING]) == pytest.approx(2, rel=0.4)


def test_loose_rows_do_not_blur_a_tight_relation():
    """With no flow, the outlet also follows the inlet half as steeply."""
    values = exchanger(RUNNING)
    values[~RUNNING, 2] -= 0.4 * (values[~RUNNING, 1] - 50)
    model, seen = fitted(values)
    errors = (seen.values - seen.expected[INNER])[RUNNING, 2] * model.columns["scale"][2]
    assert errors.std() < 0.15


def test_a_fault_does_not_widen_its_own_band():
    """The noise of both features grows with their shared level, so each could tell its own."""
    level = np.exp(noise(ROWS, 1) / 2)
    values = level * (1 + 0.02 * noise(ROWS, 2, seed=1))
    model, faulty = fitted(values)[0], values * [1, 2]
    before, after = (
        predict(model, Rows.of(one, 0, TIMES), TIMES, None).spreads[INNER]
        for one in (values, faulty)
    )
    assert model.widening[0, 1] > 0.1
    np.testing.assert_allclose(after[:, 1], before[:, 1])


@settings(max_examples=10)
@given(st.integers(0, 999), st.integers(1, 12))
def test_noise_of_one_size_has_no_widths(seed, d):
    values = noise(ROWS, d, seed=seed) + noise(ROWS, 1, seed=seed + 1)
    model, seen = fitted(values)
    widths = spread.widths(spread.state_of(model.columns, seen.values, seen.values), model.widening)
    assert widths == pytest.approx(1, abs=0.25)


@settings(max_examples=10)
@given(st.integers(0, 999))
def test_nor_have_features_that_wander_so_slowly_that_any_two_seem_related(seed):
    model, _ = fitted(noise(ROWS, 8, 0.999, seed))
    assert not model.widening.any()


def pump(speeds, seed):
    """Its flow, pressure and current. The pressure curves."""
    load = speeds * (1 + 0.04 * noise(len(speeds), 1, seed=seed)[:, 0])
    values = np.column_stack([100 * load, 2 + 3 * load**2, 8 + 22 * load])
    return values + [1, 0.05, 0.3] * noise(len(speeds), 3, seed=seed + 1)


@pytest.mark.parametrize("seed", range(3))
def test_a_mode_that_came_once_is_expected_where_it_was(seed):
    speeds = np.where(np.arange(ROWS) // 60 % 2, 0.3, 0.6)
    speeds[800:840] = 0.9
    model, later = fitted(pump(speeds, seed))[0], TIMES[:200] + TIMES[-1]
    found = predict(model, Rows.of(pump(np.full(200, 0.9), seed + 7), ROWS, later), later, None)
    errors = (found.values - found.expected[INNER]) * model.columns["scale"]
    assert (np.abs(np.median(errors, axis=0)) < [2, 0.1, 0.6]).all()


def test_close_siblings_keep_a_band_narrow_where_no_key_has_been():
    def following(load, first, seed):
        times = 600.0 * (first + np.arange(len(load)))
        rows = Rows.of(1.04 * load + 0.3 * noise(len(load), 1, seed=seed), first, times)
        rows.siblings[:] = load
        return rows, times

    load = 50 + 8 * noise(ROWS, 1)
    model, _ = fit_expectation(*following(load, 0, 1), (Column("heat"),), None, Recipe())
    rows, times = following(np.full((100, 1), load.max() + 8), ROWS, 2)
    healthy = predict(model, rows, times, None).deviations
    rows.values[:] += 5
    assert np.abs(healthy).max() < 2
    assert predict(model, rows, times, None).deviations.min() > 5


def closeness(values, siblings):
    rows = Rows.of(values[:, None] + 0.5 * noise(ROWS, 1), 0, TIMES)
    rows.siblings[:, 0] = siblings
    model, _ = fit_expectation(rows, TIMES, (Column("flow"),), None, Recipe())
    return model.columns["closeness"][0]


def test_siblings_are_close_to_a_machine_that_is_often_out_but_not_to_one_they_meet_by_chance():
    by_day, spells = TIMES % DAY < DAY / 2, np.arange(ROWS) // 23
    sun = 80 * np.maximum(np.sin(2 * np.pi * TIMES / DAY), 0)
    assert closeness(sun * (spells % 4 > 0), sun) < CLOSE
    speeds = np.where(by_day ^ (spells % 3 == 0), 60, 30)
    assert closeness(speeds, np.where(by_day, 80, 25)) == np.inf
