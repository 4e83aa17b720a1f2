"""From a window of normal rows to the next model."""

from dataclasses import dataclass

import msgspec
import numpy as np

from streamer.model import shape
from streamer.model.arrays import Column, Floats, Ints, Mask, Rows, medians, moving_average
from streamer.model.calibration import Calibration
from streamer.model.constants import (
    AGREEMENT_KNEE,
    LEAST_INNOVATION,
    MOST_PERSISTENCE,
    PERSISTENCE_WEIGHT,
    TREND_REACH,
    TREND_WEIGHT,
    WANDERING,
    Recipe,
)
from streamer.model.scaling import Rarity, Scaling
from streamer.model.view import Training, View, between_quarters, fit_view

_ENOUGH_ROWS = 2048
"""To estimate an autocorrelation."""


class Model(msgspec.Struct, frozen=True):
    """Plain arrays that never change. `streamer.model.scoring` scores with them."""

    columns: tuple[str, ...]
    rarities: list[Rarity]
    slopes: Floats
    """(d,) what each ramp rises by in a second, or in a record if `since` is NaN; else 0."""
    since: float
    """The time from which the ramps are counted."""
    modes: list[View]
    """The level view of each mode, the commonest first."""
    shares: list[float]
    """Each mode's share of the window."""
    reach: Floats
    """(d,) how far from its mode's centre a value is clipped before it enters the trend."""
    phi: Floats
    """(d,) the autocorrelation at lag 1."""
    time: View | None
    """Sees e_t - phi e_(t-1), with e the trend: small lasting shifts, but not slow wander."""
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


@dataclass(frozen=True, slots=True)
class Fitted:
    model: Model
    iterations: int
    """Half-quadratic steps of the commonest mode's projection."""
    dirt: Mask
    """The rows of a warm-up that the fit left out."""


def fit_model(
    window: Rows,
    spec: Spec,
    previous: Model | None = None,
    approved: Rows | None = None,
    novel: Rows | None = None,
    seed: int = 0,
) -> Fitted:
    """`approved` and `novel` are the rows marked normal and real; `previous` is the warm start.

    Every column needs a reading in `window`. A window with no trend is taken for a warm-up: its
    rows must be consecutive, and may hold faults.
    """
    recipe, names = spec.recipe, tuple(column.name for column in spec.columns)
    numeric = np.array([not column.category for column in spec.columns])
    warmup, count = bool(np.isnan(window.trend).all()), len(window)
    normal = shape.fill_gaps(Rows.join([window, approved]) if approved else window)
    rarities = [Rarity.fit(normal.values, i) for i in np.flatnonzero(~numeric).tolist()]
    since = float(window.times[0]) if np.isfinite(window.times).all() else np.nan
    slopes = np.zeros(len(names))
    if recipe.ramps and spec.sequential:
        slopes = numeric * shape.find_slopes(normal.values[:count], ramp_clock(window, since))
    normal, novel = (
        _model_units(rows, rarities, slopes, since) for rows in (normal, novel or window[:0])
    )
    window, approved = normal[:count], normal[count:]
    dirt = np.zeros(count, bool)
    if warmup and recipe.clean_warmup and numeric.any():
        dirt = shape.find_dirt(window.values[:, numeric], recipe.width)
        window = window[~dirt]

    members = shape.find_modes(window.values[:, numeric & recipe.modes])
    scalings = [_scaling(window.values[rows], spec) for rows in members]
    centres = np.array([scaling.centre for scaling in scalings])
    spread = np.max([scaling.spread for scaling in scalings], axis=0)
    reach = np.where(numeric, TREND_REACH * spread, 0)
    mode_of = [np.empty(len(window), np.intp), *(_nearest(r, scalings) for r in (approved, novel))]
    for mode, rows in enumerate(members):
        mode_of[0][rows] = mode
    sets = (window, approved, novel)
    offsets = [
        np.nan_to_num([rows.values - centres[modes], rows.trend - centres[modes]]).clip(
            -reach, reach
        )
        for rows, modes in zip(sets, mode_of, strict=True)
    ]
    if (unknown := np.isnan(window.trend)).any():
        values = offsets[0][:1]
        trend = moving_average(values, medians(values[0, :5])[None], TREND_WEIGHT)[0, :-1]
        offsets[0][1][unknown] = trend[unknown]
    phi = _autocorrelation(offsets[0] / spread)
    timed = recipe.time_view and spec.sequential and np.mean(phi > 0.5) > 0.1

    previous = previous if previous and previous.columns == names else None
    level, modes, iterations = np.empty(len(window), np.float32), [], []
    for mode, (rows, scaling) in enumerate(zip(members, scalings, strict=True)):
        training = Training(
            scaling.evenly() if timed or not recipe.soft_tails else scaling,
            window.values[rows],
            window.positions[rows],
            approved.values[mode_of[1] == mode],
            novel.values[mode_of[2] == mode],
            recipe.wander_ridge,
        )
        start = _most_like(previous.modes, scaling) if previous else None
        fit = fit_view(training, start, recipe, spec.n_components, seed)
        level[rows] = fit.held_out
        modes.append(fit.view)
        iterations.append(fit.iterations)

    raw: Floats = level.astype(np.float64)
    time, margin = None, 1.0
    persistence = float(recipe.persistence and timed)
    if timed:
        seen = [innovation(values, trend, phi) for values, trend in offsets]
        scaling = Scaling.fit(seen[0], LEAST_INNOVATION * spread).evenly()
        gain = TREND_WEIGHT + np.abs(1 - TREND_WEIGHT - phi)  # Its largest move for a step of 1.
        scaling = scaling.tolerating(scalings[0].tolerance * gain)
        training = Training(scaling, seen[0], window.positions, seen[1], seen[2], 0)
        start = previous.time if previous else None
        fit = fit_view(training, start, recipe, spec.n_components, seed)
        time, raw = fit.view, agree(level, fit.held_out)
        raw += persistence * recent_scores(raw[None], np.zeros(1))[0, :-1]
        margin += recipe.margin * _unseen(modes[0].scaling.apply(window.values[members[0]]), phi)
    calibration = Calibration.fit(raw, spec.false_alarm_rate, recipe.heaviest_tail, margin)
    shares = [len(rows) / len(window) for rows in members]
    model = Model(
        names, rarities, slopes, since, modes, shares, reach, phi, time, persistence, calibration
    )
    return Fitted(model, iterations[0], dirt)


def ramp_clock(rows: Rows, since: float) -> Floats:
    """What a model's slopes are multiplied by."""
    return rows.positions.astype(np.float64) if np.isnan(since) else rows.times - since


def innovation(values: Floats, trend: Floats, phi: Floats) -> Floats:
    """The time view's input, from a row and the trend before it, as offsets from their mode."""
    return np.asarray(TREND_WEIGHT * values + (1 - TREND_WEIGHT - phi) * trend)


def agree(level: Floats, time: Floats) -> Floats:
    """The mean of the two views' raw scores: arithmetic for small ones, geometric for large."""
    first, second = (np.arcsinh(raw.astype(np.float64) / AGREEMENT_KNEE) for raw in (level, time))
    return np.asarray(AGREEMENT_KNEE * np.sinh((first + second) / 2))


def recent_scores(raw: Floats, last: Floats) -> Floats:
    """The moving average of raw scores (k, t) before each row, and after the last: (k, t + 1)."""
    return moving_average(np.minimum(raw, MOST_PERSISTENCE), last, PERSISTENCE_WEIGHT)


def _model_units(rows: Rows, rarities: list[Rarity], slopes: Floats, since: float) -> Rows:
    """With each category as its surprise, and the ramps taken out."""
    values, trend = rows.values, rows.trend
    if slopes.any():
        ramp = slopes * ramp_clock(rows, since)[:, None]
        ramp[:, slopes == 0] = 0
        values, trend = values - ramp, trend - ramp
    if rarities:
        values = values.copy()
    for rarity in rarities:
        values[:, rarity.column] = rarity.apply(values[:, rarity.column])
    return Rows(values, trend, rows.positions, rows.times)


def _scaling(values: Floats, spec: Spec) -> Scaling:
    """With the least deviations in model units: for a logarithm, as seen from its centre."""
    scaling = Scaling.fit(values)
    for second in [i for i, column in enumerate(spec.columns) if column.cosine]:
        # The part of a steady angle that hardly varies is all tail, so both get one scale.
        scaling.spread[second - 1 : second + 1] = scaling.spread[second - 1 : second + 1].max()
    tolerance = np.array([column.min_deviation for column in spec.columns])
    logs = np.array([column.log for column in spec.columns])
    tolerance[logs] = np.log1p(tolerance[logs] * np.exp(-np.abs(scaling.centre[logs])))
    return scaling.tolerating(tolerance)


def _nearest(rows: Rows, scalings: list[Scaling]) -> Ints:
    """The mode from whose centre each row is the fewest deviations away."""
    distances = [np.nansum(np.square(one.apply(rows.values)), axis=1) for one in scalings]
    return np.asarray(np.argmin(distances, axis=0))


def _most_like(views: list[View], scaling: Scaling) -> View:
    return min(views, key=lambda view: float(np.square(scaling.apply(view.scaling.centre)).sum()))


def _autocorrelation(offsets: Floats) -> Floats:
    """From (2, n, d) values and trends, whose rows need not be neighbours.

    For an AR(1) feature, cov(x_t, e_(t-1)) / var(x) = phi w / (1 - (1 - w) phi).
    """
    values, trend = offsets[:, :: -(-offsets.shape[1] // _ENOUGH_ROWS)]
    values = values - values.mean(axis=0)
    variance = np.einsum("ij,ij->j", values, values)
    ratio = np.clip(np.einsum("ij,ij->j", values, trend) / np.maximum(variance, 1e-9), 0, 1)
    return np.asarray(ratio / (TREND_WEIGHT + (1 - TREND_WEIGHT) * ratio))


def _unseen(scaled: Floats, phi: Floats) -> float:
    """How much of a stream's future its window fails to show: 1 if a feature wanders.

    A stream in which most features are slow, but too steady to have a ridge for wander, needs up to
    four times as much. The power is the autocorrelation at a lag of 20 records, where the time
    view's memory has ended.
    """
    shares = between_quarters(scaled)[1]
    steady = max(1 - 3 * float(np.median(shares)), 0)
    return max(min(float(shares.max()) / WANDERING, 1.0), 4 * steady * float(np.median(phi)) ** 20)
