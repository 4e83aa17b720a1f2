"""The compiled step against `expectation.predict` and `naive`."""

import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from streamer.compiled import boxed
from streamer.detector import step
from streamer.detector.stream import batch_arrays
from streamer.model import Rows
from streamer.model.cycles import Cycle
from streamer.model.expectation import INNER, OUTER, predict
from streamer.records import Feature
from streamer.state import format3
from tests.detector import naive
from tests.support.engine import DAY, clock, noise, pump, run

TIMES, LEARNED, STEPPED = clock(9, minutes=10), 1200, 16
FEATURES = [Feature(f"f{i}") for i in range(5)] + [Feature("f5", role="input")]


def machine():
    """Two speeds by the hour, a temperature that lags, and the weather as an input.

    The temperature is noisier at the lower speed.
    """
    load, weather = np.where(TIMES % DAY < 0.6 * DAY, 0.8, 0.4), noise(len(TIMES), 1, 0.98)[:, 0]
    heat = lfilter([0.3], [1, -0.7], 30 * load + weather)
    heat += np.where(load > 0.5, 0.1, 0.6) * noise(len(TIMES), 1, seed=3)[:, 0]
    return np.column_stack([pump(load), heat, weather])


@cache
def learned():
    return run(machine()[:LEARNED], FEATURES, TIMES[:LEARNED]).engine.dump(whole=True)


def stepped(values):
    """The stream as it was, with no baseline, and the step's notes and results."""
    before, stream = (format3.read_stream(learned(), "") for _ in range(2))
    stream.live.state["baseline"] = 0
    source = boxed(batch_arrays(values, None, TIMES[LEARNED:][: len(values)], "UTC"))
    result = stream.step(source, np.arange(len(values)), np.arange(6))
    return before, stream, result


def predicted(stream, notes):
    model, times = stream.memory.model.expectation, TIMES[LEARNED:][: len(notes)]
    table, scale = model.profile.astype(float), np.tile(model.columns["scale"], 2)
    table *= scale
    table[:, 0, :6] += model.columns["centre"]
    cycle = Cycle(model.period, table, 0.0, table[:1], False)
    return predict(model, Rows(notes[:, :4], np.arange(len(notes)), times), times, cycle)


def ordinary(seed):
    values = machine()[LEARNED : LEARNED + STEPPED]
    return values * (1 + 0.002 * noise(STEPPED, 6, seed=seed))


@settings(max_examples=10)
@given(st.integers(0, 999), st.floats(1, 40))
def test_scores_are_those_of_the_plain_arithmetic(seed, factor):
    values = ordinary(seed)
    values[8:11, seed % 5] *= factor
    before, stream, result = stepped(values)
    residuals = predicted(stream, result.notes).deviations[OUTER] * [1, 1, 1, 1, 1, 0]
    live = before.live
    scores = naive.scores(
        before.memory.model, residuals, live.state["trend"], live.heads["recent"][0]
    )
    np.testing.assert_allclose(result.results[:, step.SCORE], scores, rtol=2e-3, atol=2e-3)


@settings(max_examples=10)
@given(st.integers(0, 999))
def test_expected_values_spreads_lags_and_averages_are_too(seed):
    values = ordinary(seed)
    before, stream, result = stepped(values)
    seen, columns = predicted(stream, result.notes), stream.memory.model.expectation.columns
    state, was = stream.live.state, before.live.state
    assert len(stream.memory.model.shares) == 2
    assert stream.memory.model.expectation.outer[0, 1] > 0.5
    assert stream.memory.model.expectation.widening.any()

    expected = (result.notes[:, step.EXPECTED] - columns["centre"]) / columns["scale"]
    spreads = result.notes[:, step.SPREAD] / columns["scale"]
    np.testing.assert_allclose(spreads[:, :5], seen.spreads[INNER, :, :5], rtol=1e-3)
    # The baselines start from 0, and move by hundredths of a spread meanwhile.
    assert (np.abs(expected - seen.expected[INNER]) < 0.1 * spreads)[:, :5].all()
    lags = naive.average(values, before.live.heads["lag_weight"][0], was["lag"])
    np.testing.assert_allclose(result.notes[:, step.LAG], lags[:-1])
    for which in (OUTER, INNER):
        fast = naive.average(seen.deviations[which], step.FAST_WEIGHT, was["fast"][:, which])
        np.testing.assert_allclose(state["fast"][:5, which], fast[-1, :5], atol=0.1)


@pytest.mark.parametrize("gaps", [[0], [0, 2], [1, 3, 4]])
def test_gaps_are_expected_from_the_rest(gaps):
    values = ordinary(0)[:1]
    values[0, gaps] = np.nan
    _, stream, result = stepped(values)
    seen, model = predicted(stream, result.notes), stream.memory.model.expectation
    lags = (result.notes[0, step.LAG] - model.columns["centre"]) / model.columns["scale"]
    modes = np.arange(len(model.modes)) == seen.modes[0]
    context = np.concatenate([seen.values[0], seen.expected[OUTER, 0], lags, modes, [1]])
    plain = model.columns["centre"] + model.columns["scale"] * naive.implied(model, context, gaps)
    errors = (result.notes[0, step.EXPECTED] - plain) / result.notes[0, step.SPREAD]
    assert np.abs(errors[:5]).max() < 1  # The biases by level are left out.


def test_a_loop_compiles_where_no_cache_can_be_written():
    """Code that is given with -c has no file, so Numba finds no folder for it either."""
    code = "from streamer.compiled import compiled\n@compiled\ndef f(x): return x + 1\nprint(f(1))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stdout == b"2\n"
