"""From a window of normal rows to the next model."""

from dataclasses import dataclass

import msgspec
import numpy as np

from streamer.compiled import compiled
from streamer.model import shape
from streamer.model.arrays import Column, Floats, Mask, Rows, medians, rows_at, zeroed
from streamer.model.calibration import Calibration
from streamer.model.cycles import Cycle, local_seconds
from streamer.model.expectation import (
    OUTER,
    Expectation,
    Predicted,
    fit_expectation,
    predict,
    ramp_clock,
    scaled,
)
from streamer.model.recipe import Recipe
from streamer.model.scaling import Rarity, Scaling
from streamer.model.view import Training, View, fit_view

TREND_WEIGHT = 0.2
"""A new residual's weight in the trend: about nine records make it up."""
TREND_REACH = 8.0
"""Spreads at which a residual is clipped before it is averaged, so that a spike leaves no tail."""
AGREEMENT_KNEE = 3.0
"""The raw score beyond which the two views' mean is geometric: a large score needs both."""
PERSISTENCE_WEIGHT = 0.1
"""A new raw score's weight in the average of recent ones, which is added: faults last."""
MOST_PERSISTENCE = 5.0
"""The raw score at which that average clips its input, so that a spike leaves no alarms behind."""
_LEAST_INNOVATION = 0.05
"""Deviations of noise assumed in the time view: a smooth feature may move faster than it has."""
_WANDER_RIDGE = 48.0
"""Times the variance between the window's quarters: a wandering feature will wander further."""
_WANDER_MARGIN = 0.2
"""The share added to the threshold of a wandering stream, whose window shows too little."""
_RECENT_ROWS = 32
"""The window's last rows, whose residuals give the baselines."""


class Model(msgspec.Struct, frozen=True):
    """Plain arrays that never change. `streamer.detector.step` scores with them."""

    names: tuple[str, ...]
    rarities: list[Rarity]
    expectation: Expectation
    shares: list[float]
    """Each mode's share of the window."""
    weekly: bool
    phi: Floats
    """(d,) the residuals' autocorrelation at lag 1."""
    level: View
    """Sees the residuals."""
    time: View | None
    """Sees e_t - phi e_(t-1), with e their trend: small lasting shifts, but not slow wander."""
    persistence: float
    calibration: Calibration


class Spec(msgspec.Struct, frozen=True):
    """All that a fit needs to know beside its rows."""

    columns: tuple[Column, ...]
    false_alarm_rate: float = 0.001
    n_components: int | None = None
    recipe: Recipe = Recipe()
    sequential: bool = True
    """False for the rows of many keys, whose order means nothing."""
    timezone: str = "UTC"
    lag_weight: float = 1.0
    """A new record's weight in the lags."""


@dataclass(frozen=True, slots=True)
class Fitted:
    model: Model
    iterations: int
    """Half-quadratic steps of the level view's projection."""
    dirt: Mask
    """The rows of a warm-up that the fit left out."""
    baselines: Floats
    """(2, d) the two regressions' residuals of late, in the columns' own units."""


def fit_model(
    window: Rows,
    spec: Spec,
    cycle: Cycle | None = None,
    previous: Model | None = None,
    approved: Rows | None = None,
    novel: Rows | None = None,
    seed: int = 0,
) -> Fitted:
    """`approved` and `novel` are the rows marked normal and real; `previous` is the warm start.

    Every column needs a reading in `window`. A window with no trends is taken for a warm-up: its
    rows must be consecutive, and may hold faults.
    """
    recipe, names = spec.recipe, tuple(column.name for column in spec.columns)
    previous = previous if previous and previous.names == names else None
    numeric = np.array([not column.category for column in spec.columns])
    normal = window.normal
    warmup, dirt = bool(np.isnan(window.trends).all()), np.zeros(len(window), bool)
    window, approved, novel = shape.fill_gaps(window), approved or window[:0], novel or window[:0]
    window.trends[~normal] = np.nan
    known = np.concatenate([window.values[normal], approved.values])
    rarities = [Rarity.fit(known, i) for i in np.flatnonzero(~numeric).tolist()]
    window, approved, novel = (surprises(rows, rarities) for rows in (window, approved, novel))
    since = float(window.times[0]) if np.isfinite(window.times).all() else np.nan
    clock, slopes = ramp_clock(window, since), np.zeros(len(names))
    if recipe.has("ramps") and spec.sequential:
        slopes = numeric * shape.find_slopes(window.values, clock)
    if warmup and numeric.any() and recipe.has("clean_warmup"):
        dirt = shape.find_dirt((window.values - slopes * clock[:, None])[:, numeric], recipe.width)
    window = window[~dirt]
    if warmup:
        window.lags[:] = _average_before(window.values, spec.lag_weight)
    if not spec.sequential:
        window = Rows(window.table, window.positions, window.times * np.nan)

    local, start = (
        local_seconds(window.times, spec.timezone),
        previous.expectation if previous else None,
    )
    expectation, seen = fit_expectation(window, local, spec.columns, cycle, recipe, start, slopes)
    columns = expectation.columns
    sets = [_residuals(expectation, window, seen)]
    for rows in (approved, novel):
        local = local_seconds(rows.times, spec.timezone)
        found = predict(expectation, rows, local, cycle) if len(rows) else None
        sets.append(_residuals(expectation, rows, found) if found else sets[0][:, :0])
    # Anomalous rows show the expectation how far it can be off, but the bag must not learn them.
    normal = window.normal
    sets[0], positions = rows_at(sets[0], normal), window.positions[normal]
    values = [one[0] for one in sets]
    scaling = Scaling.fit(values[0], np.full(len(names), 0.5))
    reach = TREND_REACH * scaling.spread
    sets = [one.clip(-reach, reach) for one in sets]
    if warmup:
        sets[0][1] = _average_before(sets[0][0], TREND_WEIGHT)
    phi = _autocorrelation(sets[0]) * numeric  # A row keeps no trend of a category.
    timed = recipe.has("time_view") and spec.sequential and np.mean(phi > 0.5) > 0.1

    training = Training(
        scaling.evenly() if timed else scaling,
        values[0],
        positions,
        values[1],
        values[2],
        _WANDER_RIDGE,
    )
    level = fit_view(
        training, previous.level if previous else None, recipe, spec.n_components, seed
    )
    raw, time, margin = level.held_out.astype(np.float64), None, 1.0
    persistence = float(timed and recipe.has("persistence"))
    if timed:
        steps = [innovation(one[0], one[1], phi) for one in sets]
        floor = _LEAST_INNOVATION * scaling.spread
        training = Training(
            Scaling.fit(steps[0], floor).evenly(), steps[0], positions, steps[1], steps[2], 0
        )
        fit = fit_view(
            training, previous.time if previous else None, recipe, spec.n_components, seed
        )
        both = np.arcsinh(raw / AGREEMENT_KNEE) + np.arcsinh(fit.held_out / AGREEMENT_KNEE)
        time, raw = fit.view, AGREEMENT_KNEE * np.sinh(both / 2)
        recent = np.minimum(raw, MOST_PERSISTENCE)
        raw += persistence * _average_from_zero(recent[:, None], PERSISTENCE_WEIGHT)[:, 0]
        margin += _WANDER_MARGIN * _unseen(scaling.apply(values[0]), phi)
    model = Model(
        names,
        rarities,
        expectation,
        (np.bincount(seen.modes, minlength=len(expectation.modes)) / len(window)).tolist(),
        bool(cycle and cycle.weekly),
        phi,
        level.view,
        time,
        persistence,
        Calibration.fit(raw, spec.false_alarm_rate, margin),
    )
    lately = (seen.values - seen.expected)[:, -_RECENT_ROWS:]
    return Fitted(model, level.iterations, dirt, medians(lately.swapaxes(0, 1)) * columns["scale"])


def surprises(rows: Rows, rarities: list[Rarity]) -> Rows:
    """With each category as its surprise."""
    table = rows.table.copy() if rarities else rows.table
    for rarity in rarities:
        table[:, :3, rarity.column] = rarity.apply(table[:, :1, rarity.column])
    return Rows(table, rows.positions, rows.times)


def innovation(residuals: Floats, trends: Floats, phi: Floats) -> Floats:
    """The time view's input, from a row's residuals and their trend before it."""
    return np.asarray(TREND_WEIGHT * residuals + (1 - TREND_WEIGHT - phi) * trends)


def _residuals(expectation: Expectation, rows: Rows, seen: Predicted) -> Floats:
    """(2, n, d) what the bag sees, in spreads, and its trend. What does not matter is 0."""
    columns, expected, spreads = expectation.columns, seen.expected[OUTER], seen.spreads[OUTER]
    trends = scaled(columns, rows, expectation.since)[1]
    least = columns["min_deviation"] + 0 * expected
    if (logs := columns["log"] & (columns["min_deviation"] > 0)).any():
        level = (columns["centre"] + expected * columns["scale"])[:, logs]
        least[:, logs] = np.log1p(least[:, logs] * np.exp(-np.abs(level)))
    least /= columns["scale"]
    left = zeroed(np.array([seen.values.T, trends.T]).mT - expected)
    left[0][np.abs(left[0]) < least] = 0
    left /= np.maximum(spreads, least / 4)
    left[left * columns["direction"] < -2] = 0
    return np.asarray(left * ~columns["input"])


def _average_before(values: Floats, weight: float) -> Floats:
    """(n, d) the moving average before each row, from the median of the first few."""
    start = medians(values[:5])
    return np.asarray(start + _average_from_zero(np.ascontiguousarray(values - start), weight))


@compiled
def _average_from_zero(values: Floats, weight: float) -> Floats:
    averages = np.zeros(values.shape)
    for i in range(1, len(values)):
        for j in range(values.shape[1]):
            averages[i, j] = (1 - weight) * averages[i - 1, j] + weight * values[i - 1, j]
    return averages


def _autocorrelation(residuals: Floats) -> Floats:
    """From (2, n, d) residuals and trends, whose rows need not be neighbours.

    For an AR(1) feature, cov(x_t, e_(t-1)) / var(x) = phi w / (1 - (1 - w) phi).
    """
    values, trend = residuals[0] - residuals[0].mean(axis=0), residuals[1]
    variance = np.einsum("ij,ij->j", values, values)
    ratio = np.clip(np.einsum("ij,ij->j", values, trend) / np.maximum(variance, 1e-9), 0, 1)
    return np.asarray(ratio / (TREND_WEIGHT + (1 - TREND_WEIGHT) * ratio))


def _unseen(residuals: Floats, phi: Floats) -> float:
    """How much of a stream's future its window fails to show: 1 if a feature wanders.

    It does from a twentieth of its variance between the window's quarters. A stream in which most
    features are slow, but too steady to have a ridge for wander, needs up to four times as much.
    The power is the autocorrelation at a lag of 20 records, where the time view's memory has ended.
    """
    shares = shape.between_quarters(residuals)[1]
    steady = max(1 - 3 * float(np.median(shares)), 0)
    return max(min(20 * float(shares.max()), 1.0), 4 * steady * float(np.median(phi)) ** 20)
