"""Stationary streams of six sensors at 1 Hz, healthy but for one fault in their last minutes."""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from benchmarks.quality import detector
from benchmarks.quality.streams import Series

SENSORS = 6
START = 1_780_000_000
WEEK = 7 * 86400
FAULT = slice(-400, -310)
FAULT_DEVIATIONS = 8


def _autoregressive(random, rows, correlation):
    noise = random.normal(size=(rows, SENSORS))
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=0)


def _mixed(random, rows):
    mixing = np.eye(SENSORS) + random.normal(size=(SENSORS, SENSORS))
    return _autoregressive(random, rows, 0.9) @ mixing


KINDS = {
    "independent readings": lambda random, rows: _autoregressive(random, rows, 0),
    "correlated sensors, autocorrelation 0.9": _mixed,
    "autocorrelation 0.98": lambda random, rows: _autoregressive(random, rows, 0.98),
    "autocorrelation 0.998, in steps of 0.1": lambda random, rows: _autoregressive(
        random, rows, 0.998
    ).round(1),
    "heavy tails: Student's t(5)": lambda random, rows: random.standard_t(5, (rows, SENSORS)),
    "counts: Poisson(4)": lambda random, rows: 1.0 * random.poisson(4, (rows, SENSORS)),
}


class Calm(NamedTuple):
    flagged: float
    """The share of healthy rows."""
    false_a_week: float
    found: bool


def measure(kind: str, seed: int, rows: int, recipe=None) -> Calm:
    values = KINDS[kind](np.random.default_rng(seed), rows)
    values[FAULT, 0] += FAULT_DEVIATIONS * values[:, 0].std()
    labels = np.zeros(rows, bool)
    labels[FAULT] = True
    names = [f"sensor{number}" for number in range(SENSORS)]
    series = Series("healthy", kind, names, values, START + np.arange(rows, dtype=float), labels)
    run, fault = detector.run(series, recipe), rows + FAULT.start
    opened = [incident.opened for incident in run.incidents]
    return Calm(
        run.flagged[series.warmup : fault].mean(),
        sum(row < fault for row in opened) * WEEK / (fault - series.warmup),
        bool(labels[opened].any()),
    )
