"""Many models laid out in arrays, so that the rows of k streams are scored in one go.

Rows come as (k, t, d): t consecutive records of each of k streams with d columns. Every product is
that of one row and one matrix, since BLAS picks its order of addition by the shape: a score is the
same to the last bit however many rows and streams are scored beside it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from streamer.model.arrays import (
    Column,
    Floats,
    Ints,
    Mask,
    Records,
    Rows,
    index_of,
    moving_average,
    select,
)
from streamer.model.bag import kernel_score
from streamer.model.calibration import calibrate
from streamer.model.constants import KNEE, MOST_MODES, MOST_SUPPORT, TREND_WEIGHT
from streamer.model.fit import Model, agree, innovation, ramp_clock, recent_scores
from streamer.model.scaling import scale, unscale
from streamer.model.view import View, regression

_NO_SUPPORT = -1e30
"""The log weight of an unused support vector."""
_HARMLESS = 2.0
"""Deviations in a direction that does not matter, beyond which a value is taken for missing."""
_MISFIT = 3.0
"""Deviations from a mode's mean at which a feature counts half against that mode."""
_DOUBTFUL, _MOST_DOUBTFUL = 4.0, 3
"""A feature this many deviations from its expected value is taken to be at fault: up to so many."""


@cache
def view_layout(d: int) -> np.dtype[Any]:
    """`matrix` is the basis beside the regression, and `kernel` the bag's coefficients."""
    vectors = [(name, "f4", (d,)) for name in ("spread", "knee", "tolerance", "mean", "noise")]
    matrices = [("matrix", "f4", (d, 2 * d)), ("kernel", "f4", (d + 2, MOST_SUPPORT))]
    numbers = [("typical", "f4"), ("unit", "f4")]
    return np.dtype([("centre", "f8", (d,)), *vectors, *matrices, *numbers], align=True)


@cache
def model_layout(d: int) -> np.dtype[Any]:
    """`modes` and `time` are places in an array of views. Unused modes repeat the first."""
    vectors = [(name, "f8", (d,)) for name in ("slopes", "reach", "phi", "direction")]
    numbers = ("since", "persistence", "typical", "threshold")
    places = [("modes", "i4", (MOST_MODES,)), ("mode_count", "i4"), ("time", "i4")]
    fields = [*vectors, *((name, "f8") for name in numbers), *places, ("unwatched", "?", (d,))]
    return np.dtype(fields, align=True)


def lay_out(model: Model, columns: Sequence[Column]) -> tuple[Records, Records]:
    """The model's record and its views, for rows of `columns`. `place` then joins the two."""
    index = index_of(tuple(column.name for column in columns), model.columns)
    record = np.zeros((), model_layout(len(index)))
    for name, vector in (("slopes", model.slopes), ("reach", model.reach), ("phi", model.phi)):
        record[name] = select(vector, index, 0)
    record["direction"] = [column.direction for column in columns]
    record["unwatched"], record["mode_count"] = index < 0, len(model.modes)
    record["since"], record["persistence"] = model.since, model.persistence
    record["typical"], record["threshold"] = model.calibration.typical, model.calibration.threshold
    views = [*model.modes, model.time] if model.time else model.modes
    return record, np.array([_lay_out_view(view, index) for view in views])


def place(record: Records, places: list[int]) -> None:
    """Note where the views that `lay_out` gave are kept."""
    count = int(record["mode_count"])
    record["modes"] = [*places[:count], *places[:1] * (MOST_MODES - count)]
    record["time"] = places[count] if len(places) > count else -1


def encode_categories(model: Model, columns: Sequence[Column], values: Floats) -> None:
    """Replace the codes in `values` (..., d) by their surprise."""
    names = [column.name for column in columns]
    for rarity in model.rarities:
        if (name := model.columns[rarity.column]) in names:
            values[..., names.index(name)] = rarity.apply(values[..., names.index(name)])


@dataclass(slots=True)
class Level:
    """Rows as the mode that suits each of them best sees them."""

    raw: Floats
    """(k, t)."""
    mode: Ints
    """(k, t)."""
    regressions: Floats
    """(k, modes, d, d)."""
    centre: Floats
    """(k, t or 1, d) the mode's centre, ramps included."""
    offsets: Floats
    """(k, t, d) from that centre, with what the other features imply in place of a gap."""
    scaled: Floats
    """(k, t, d) about the view's mean."""
    residuals: Floats
    """(k, t, d) how far each scaled feature is from what the others imply."""
    spread: Floats
    knee: Floats
    mean: Floats
    noise: Floats
    """The mode's own, (k, t or 1, d)."""
    scaled_by_mode: Floats
    """(k, modes, t, d) `scaled` as each of the modes has it."""

    def nearest(self) -> Floats:
        """(k, t, d) each feature's deviations from whichever mode it is nearest to."""
        return np.asarray(np.abs(self.scaled_by_mode).min(axis=1))

    def unexplained(self, moves: Floats) -> Floats:
        """What is left of each feature's move (k, t, d), given the moves of the others."""
        each = _times((moves / self.spread).astype(np.float32)[:, None], self.regressions)
        return np.asarray(self._in_own_mode(each) * self.spread)

    def expected(self, deviations: Sequence[float]) -> Floats:
        """(deviations, k, t, d) what the mode and the other features imply, plus that much noise.

        A feature that is far from what is expected of it is left out of those others. It would
        carry the expected values of its healthy partners away with it.
        """
        scaled, residuals = self.scaled, self.residuals
        doubtful = np.zeros(scaled.shape, bool)
        for _ in range(_MOST_DOUBTFUL):
            surprise = np.abs(residuals) / self.noise
            worst = (surprise > _DOUBTFUL) & (surprise == surprise.max(axis=-1, keepdims=True))
            if not worst.any():
                break
            doubtful |= worst
            gaps = doubtful[:, None].repeat(self.regressions.shape[1], axis=1)
            each = np.where(gaps, 0, self.scaled[:, None])
            _fill(each, gaps, _times(each, self.regressions), self.regressions)
            scaled, residuals = map(self._in_own_mode, (each, _times(each, self.regressions)))
        band = np.array([scaled + self.mean - residuals + one * self.noise for one in deviations])
        return np.asarray(self.centre + unscale(band, self.spread, self.knee))

    def _in_own_mode(self, each: Floats) -> Floats:
        """From (k, modes, t, d) to (k, t, d)."""
        if each.shape[1] > 1:
            each = np.take_along_axis(each, self.mode[:, None, :, None], axis=1)
        return each[:, 0]


def score_level(models: Records, views: Records, values: Floats, clock: Floats) -> Level:
    """`values` are (k, t, d) with NaN for a gap, and `clock` (k, t) is what ramps rise with."""
    count = int(models["mode_count"].max())
    own = _take(views, models["modes"][:, :count])
    centre = own["centre"][:, :, None]
    if (slopes := models["slopes"][:, None, None]).any():
        centre = centre + np.where(slopes != 0, slopes * clock[:, None, :, None], 0)
    offsets = values[:, None] - centre
    missing = np.isnan(offsets) | models["unwatched"][:, None, None]
    scaled, projected, residuals = _project(own, offsets, missing)
    if (direction := models["direction"][:, None, None]).any():
        harmless = residuals * direction < -_HARMLESS * own["noise"][:, :, None]
        missing |= harmless & (scaled * direction < 0)
        scaled, projected, residuals = _project(own, offsets, missing)
    raw = _raw_score(own, projected)
    mode: Ints = np.zeros(values.shape[:2], np.intp)
    if count > 1:
        mode = _choose_modes(raw, scaled, models["threshold"])
    streams, rows = np.arange(len(values))[:, None], np.arange(values.shape[1])

    def best(array: Any) -> Any:
        """From (k, modes, t or 1, ...) to (k, t or 1, ...)."""
        return array[streams, mode, rows % array.shape[2]] if count > 1 else array[:, 0]

    vectors = (best(own[name][:, :, None]) for name in ("spread", "knee", "mean", "noise"))
    arrays = [*map(best, (centre, offsets, scaled, residuals)), *vectors, scaled]
    level = Level(raw.min(axis=1), mode, own["matrix"][..., values.shape[2] :], *arrays)
    if missing.any():
        implied = unscale(level.scaled + level.mean, level.spread, level.knee)
        level.offsets = np.where(best(missing), implied, level.offsets)
    return level


def follow_trend(models: Records, level: Level, last: Floats) -> Floats:
    """(k, t + 1, d) the moving average of the offsets from the mode, so it jumps with the mode."""
    return moving_average(_clipped(models, level), last, TREND_WEIGHT)


def score_rows(
    models: Records, views: Records, level: Level, trend: Floats, missing: Mask, recent: Floats
) -> tuple[Floats, Floats]:
    """Calibrated scores (k, t), and the time view's scaled rows (k, t, d).

    `trend` is that before each row. `recent` (k,) is the average of raw scores, and is updated.
    """
    raw, scaled = level.raw.astype(np.float64), np.zeros(level.scaled.shape, np.float32)
    timed: Any = np.flatnonzero(models["time"] >= 0)
    if len(timed):
        timed = slice(None) if len(timed) == len(models) else timed
        own = _take(views, models["time"][timed, None])
        seen = innovation(_clipped(models, level), trend, models["phi"][:, None])[timed]
        gaps = (missing | models["unwatched"][:, None])[timed, None]
        own_scaled, projected, _ = _project(own, seen[:, None] - own["centre"][:, :, None], gaps)
        both = agree(level.raw[timed], _raw_score(own, projected)[:, 0])
        averages = recent_scores(both, recent[timed])
        raw[timed] = both + models["persistence"][timed, None] * averages[:, :-1]
        scaled[timed], recent[timed] = own_scaled[:, 0], averages[:, -1]
    return calibrate(raw, models["typical"][:, None], models["threshold"][:, None]), scaled


def score_sample(model: Model, rows: Rows) -> Floats:
    """(n,) the scores of rows of the model's own columns. One with no trend has a usual one."""
    columns = [Column(name) for name in model.columns]
    record, views = lay_out(model, columns)
    place(record, list(range(len(views))))
    models, values = record[None], rows.values[None].copy()
    encode_categories(model, columns, values)
    level = score_level(models, views, values, ramp_clock(rows, model.since)[None])
    trend = np.nan_to_num(rows.trend - level.centre).clip(-model.reach, model.reach)
    return score_rows(models, views, level, trend, np.isnan(values), np.zeros(1))[0].ravel()


def _lay_out_view(view: View, index: Ints) -> Records:
    d, scaling, coefficients = len(index), view.scaling, view.bag.coefficients
    record = np.zeros((), view_layout(d))
    for name, vector, fill in (
        ("centre", scaling.centre, 0),
        ("spread", scaling.spread, 1),
        ("knee", scaling.knee, KNEE),
        ("tolerance", scaling.tolerance, 0),
        ("mean", view.mean, 0),
        ("noise", view.noise, 1),
    ):
        record[name] = select(vector, index, fill)
    components, support = view.basis.shape[1], coefficients.shape[1]
    matrix, kernel = record["matrix"], record["kernel"]
    matrix[:, :components] = select(view.basis.T, index, 0).T
    matrix[:, d:] = select(select(regression(view.scatter), index, 0).T, index, 0).T
    np.fill_diagonal(matrix[:, d:], 1)
    kernel[-1] = _NO_SUPPORT
    kernel[:components, :support], kernel[d:, :support] = coefficients[:-2], coefficients[-2:]
    record["typical"], record["unit"] = view.typical, view.unit
    return record


def _take(views: Records, places: Ints) -> Records:
    """A lone view is not copied, which matters for a wide one."""
    if places.size == 1:
        return views[None, int(places[0, 0]) : int(places[0, 0]) + 1]
    return views.take(places)


def _clipped(models: Records, level: Level) -> Floats:
    reach = models["reach"][:, None]
    return np.asarray(np.minimum(np.maximum(level.offsets, -reach), reach))


def _choose_modes(raw: Floats, scaled: Floats, thresholds: Floats) -> Ints:
    """(k, t) the mode with the lowest score, unless more of the row's features fit another.

    One feature that is far out, or that lags, can draw the whole row to the wrong mode. Half a
    feature decides for a strange row, and a fifth of them all for an ordinary one.
    """
    squares = np.square(scaled)
    misfits = (squares / (squares + _MISFIT**2)).sum(axis=-1)
    lead = np.where(raw.min(axis=1) > thresholds[:, None], 0.5, 0.5 + scaled.shape[-1] / 5)
    lowest = np.arange(raw.shape[1])[:, None] == raw.argmin(axis=1)[:, None]
    return np.asarray((misfits - lowest * lead[:, None]).argmin(axis=1))


def _project(views: Records, offsets: Floats, missing: Mask) -> tuple[Floats, Floats, Floats]:
    """Scaled rows (k, views, t, d) with their gaps filled, their projections and residuals."""
    spread, knee, tolerance = (views[name][:, :, None] for name in ("spread", "knee", "tolerance"))
    scaled = scale(offsets, spread, knee, tolerance)
    scaled -= views["mean"][:, :, None]
    d, matrix = scaled.shape[-1], views["matrix"]
    if missing.any():
        scaled[missing] = 0
        _fill(scaled, missing, _times(scaled, matrix)[..., d:], matrix[..., d:])
    both = _times(scaled, matrix)
    return scaled, both[..., :d], both[..., d:]


def _fill(scaled: Floats, missing: Mask, residuals: Floats, regressions: Floats) -> None:
    """Put in each gap its mean given the rest of its row: the value that leaves it no residual."""
    counts = missing.sum(axis=-1)
    for count in np.unique(counts[counts > 0]).tolist():
        k, view, t = (axis[:, None] for axis in np.nonzero(counts == count))
        gaps = np.nonzero(missing[k[:, 0], view[:, 0], t[:, 0]])[1].reshape(-1, count)
        among = regressions[k[..., None], view[..., None], gaps[:, None, :], gaps[:, :, None]]
        solved = np.linalg.solve(among, -residuals[k, view, t, gaps][..., None])
        scaled[k, view, t, gaps] = solved[..., 0]


def _raw_score(views: Records, projected: Floats) -> Floats:
    scores = kernel_score(projected, lambda extended: _times(extended, views["kernel"]))
    return np.asarray((scores - views["typical"][..., None]) / views["unit"][..., None])


def _times(rows: Floats, matrices: Floats) -> Floats:
    """Rows (k, views, t, i) times their matrices (k, views, i, j), one row at a time."""
    return np.asarray((rows[..., None, :] @ matrices[:, :, None])[..., 0, :])
