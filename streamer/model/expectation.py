"""What each reading should be, and by how much it may differ, given its context.

There are two regressions for each column. The outer one knows only what lies outside the machine:
the calendar, the inputs and the siblings. It sees features that go wrong together. The inner one
also knows the mode, the other features and their lags, and sees a relation that breaks.

Both are fitted as FEND-RCC's projection is: half-quadratic steps on a scatter with correntropy
weights, from the last fit. All is in scaled units: (value - centre - slope clock) / scale.
`streamer.detector.step` does for one record what `predict` does here for many.
"""

from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from streamer.model import shape, spread
from streamer.model.arrays import (
    Column,
    Floats,
    Ints,
    Mask,
    Records,
    Rows,
    by_column,
    medians,
    quantile,
    rows_at,
    zeroed,
)
from streamer.model.cycles import Cycle
from streamer.model.recipe import Recipe
from streamer.model.scaling import Scaling
from streamer.model.spread import BINS, LEAST_SPREAD

OUTER, INNER = range(2)
FAR = 1e6
"""Scaled values are clipped here, so that their squares stay exact enough."""

_RIDGE = 1e-4
"""Squared deviations of noise assumed in each regressor: a relation to 1% still counts."""
_KERNEL = 3.0
"""Spreads of residual at which a row's correntropy weight is exp(-1/2)."""
_COLD_STEPS, _WARM_STEPS = 5, 2
"""Half-quadratic steps from least squares, and from the last fit."""
_FOLDS = 4
"""Parts of the window. Inner residuals are those of a fit without their own part."""
_ONE_VISIT = 0.9
"""A mode with over this share of its rows in one fold has come once. The rest only pass through."""
_EXPLAINS = 0.9
"""A calendar or the siblings are used if they leave under this share of a column's deviation."""
_FOLLOWS = 0.6
"""Close siblings leave under this share, as for a key that is out on one day in three."""
_HELPS = 0.97
"""The share for the other features, beside the outer regression."""
_LOOSENESS = 0.15
"""A relation is taken to be off by this much for each scale that the others move, at first."""
_ROWS_A_REGRESSOR = 8
"""With fewer, the lags are left out."""
_QUARTILE = 1.15
"""The upper quartile of a Gaussian's size, in deviations."""

COLUMN = np.dtype(
    [
        *((name, "f8") for name in ("centre", "scale", "slope")),
        *((name, "f8") for name in ("low", "high")),  # The range seen.
        ("stillness", "f8"),  # How far a value usually lies from its lag.
        ("looseness", "f8", (2,)),  # The spread that each regression gains as the others move.
        ("passing", "f8"),  # The share of the outer expectations' added variance that it gets.
        *((name, "f8", (2, BINS)) for name in ("levels", "biases", "spreads")),
        ("reach", "f8", (2, 2)),  # The lowest and highest level that each regression has given.
        ("extrapolation", "f8"),  # The share of the way beyond that which widens a spread.
        ("min_deviation", "f8"),
        ("direction", "i8"),
        *((name, "?") for name in ("log", "input", "category")),
        ("closeness", "f8"),  # The lower quartile of what siblings leave, off its centre.
    ]
)
CONSTANT, CALENDAR, SIBLINGS, FIRST_INPUT = range(4)
"""The outer regressors. The siblings' median comes with the key's usual difference from it at that
time, such as a job of its own. Each input has four: itself and its lag, each with its square.
Then come the products of each pair of the first `PAIRED` inputs, as many effects multiply."""
PAIRED = 6
MOST_SQUARE = 16.0
"""An input's square lets its effect curve. Beyond four scales the effect goes on straight."""


class Expectation(NamedTuple):
    columns: Records
    """(d,) `COLUMN`."""
    outer: Floats
    """(d, outer regressors) coefficients."""
    leverage: Floats
    """What `spread.fit_leverage` gives for the outer regressors that come of the inputs."""
    regressors: Ints
    """(p,) places in [values, outer expectations, lags, modes, 1]. The first d are the values."""
    inner: Floats
    """(p, d) coefficients."""
    widening: Floats
    """What `spread.fit_widening` gives."""
    modes: Floats
    """(modes, 2, d) centres and spreads."""
    profile: Floats
    """(slots, 2, 2 d) `Cycle.future`, scaled: of the values, and of their differences."""
    doubts: Floats
    """(2 d,) the spread that each unit of the profile's error gives."""
    period: float
    since: float
    """The time from which ramps are counted; NaN if they rise with the position."""


class Predicted(NamedTuple):
    """Scaled."""

    values: Floats
    """(n, d)."""
    expected: Floats
    spreads: Floats
    """(2, n, d) each."""
    modes: Ints

    @property
    def deviations(self) -> Floats:
        return np.asarray((self.values - self.expected) / self.spreads)


def fit_expectation(
    rows: Rows,
    local: Floats,
    specs: tuple[Column, ...],
    cycle: Cycle | None,
    recipe: Recipe,
    previous: Expectation | None = None,
    slopes: Floats | None = None,
) -> tuple[Expectation, Predicted]:
    """`rows` have no gaps in their values, and `local` has their local times."""
    d, columns = len(specs), np.zeros(len(specs), COLUMN)
    for name in ("min_deviation", "direction", "log", "input", "category"):
        columns[name] = [getattr(spec, name) for spec in specs]
    since = float(rows.times[0]) if np.isfinite(rows.times).all() else np.nan
    normal = rows.normal
    columns["slope"] = 0 if slopes is None else slopes
    level = by_column(rows.values) - np.outer(columns["slope"], ramp_clock(rows, since)).T
    scaling = Scaling.fit(rows_at(level, normal))
    columns["centre"], columns["scale"] = scaling.centre, scaling.spread
    for second in [i for i, spec in enumerate(specs) if spec.cosine]:
        # The part of a steady angle that hardly varies is all tail, so both get one scale.
        columns["scale"][second - 1 : second + 1] = scaling.spread[second - 1 : second + 1].max()
    x, _, lags, siblings = scaled(columns, rows, since)
    own = rows_at(x, normal)
    columns["low"], columns["high"] = own.min(axis=0), own.max(axis=0)
    judged = ~(columns["input"] | columns["category"])

    usual, error = _calendar(columns, cycle, local)
    cyclic = judged & _explains(x, usual[:, :d], _EXPLAINS)
    related = judged & _explains(x, siblings, _EXPLAINS)
    design, absent = _outer_design(columns, x, lags, usual, siblings)
    leverage = spread.fit_leverage(design[0, :, FIRST_INPUT:])
    design[~cyclic, :, CALENDAR] = design[~related, :, SIBLINGS] = 0
    design[~judged, :, CALENDAR:] = 0
    absent &= related
    start = previous.outer if previous and previous.outer.shape == design.shape[::2] else None
    outer = _fit_outer(design, x.T, ~absent.T, start)
    expected, spreads = np.empty((2, 2, *x.T.shape)).mT
    level = (design @ outer[..., None])[..., 0].T
    # A constant column has a scale that is assumed, even with a lone outlier on either side.
    varies = ((own > 0).sum(axis=0) > 1) | ((own < 0).sum(axis=0) > 1)
    floor = np.where(varies, LEAST_SPREAD, 1)
    spread.fit_levels(columns, OUTER, rows_at(level, normal), own, floor, recipe)
    columns["closeness"] = _closeness(x, spread.by_level(columns, OUTER, level)[0], related)
    columns["extrapolation"] = spread.extrapolation(columns["closeness"])
    expected[OUTER], spreads[OUTER] = spread.by_level(columns, OUTER, level)
    doubts = np.abs(outer[:, [CALENDAR, SIBLINGS]]).T.ravel()
    of_difference = spread.growth(x - expected[OUTER], spreads[OUTER], error[:, d:] * ~absent, 0)
    doubts[d:] = np.maximum(doubts[d:], of_difference * related)
    doubt = _doubt(doubts, outer, design, level, error, absent, spreads[OUTER])
    spreads[OUTER] = np.sqrt(np.square(spreads[OUTER]) + doubt)

    members = shape.find_modes(own.T[~columns["category"] & recipe.has("modes")].T)
    parts = [Scaling.fit(own[one], np.full(d, LEAST_SPREAD)) for one in members]
    modes = np.array([(one.centre, one.spread) for one in parts])
    mode = _nearest_mode(x, modes, columns)
    context = _inner_context(x, expected[OUTER], lags, mode, len(modes))
    informed = (outer[:, CALENDAR:] != 0).any(axis=1)
    lagged = recipe.has("lags") and not np.isnan(since) and len(x) >= _ROWS_A_REGRESSOR * 3 * d
    used = [[True] * d, informed, ~columns["category"] & lagged, np.arange(len(modes)) > 0, [True]]
    regressors = np.flatnonzero(np.concatenate(used))
    warm = previous.inner if previous and np.array_equal(previous.regressors, regressors) else None
    state = spread.state_of(columns, x, lags)
    inner, level = _fit_inner(context.T[regressors].T, regressors, columns, state, warm, recipe)
    # Where the other features do not help on unseen rows, the inner expectation is the outer one.
    errors = [np.minimum(np.abs(x - one), 3).mean(axis=0) for one in (expected[OUTER], level)]
    alone = ~judged | (errors[1] > _HELPS * errors[0])
    for j in np.flatnonzero(alone).tolist():
        inner[:, j] = regressors == d + j
        inner[-1, j], level[:, j] = (
            0 if informed[j] else expected[OUTER, 0, j],
            expected[OUTER, :, j],
        )
    widened = ~alone & recipe.has("widths")
    widening = spread.fit_widening(state, spread.standardised(x - level), widened)
    widths = spread.widths(state, widening)
    offsets = _mode_offsets((inner.T @ context.T[regressors]).T - level, mode)
    level += offsets
    extras = rows_at(widths, normal), rows_at(offsets, normal)
    spread.fit_levels(columns, INNER, rows_at(level, normal), own, floor, recipe, *extras)
    expected[INNER], spreads[INNER] = spread.by_level(columns, INNER, level)
    expected[INNER] -= offsets
    spreads[INNER] *= widths
    passed = _passed_on(doubt, regressors, inner)
    columns["passing"] = np.where(
        alone, 1, spread.share_seen(x - expected[INNER], spreads[INNER], passed)
    )
    spreads[INNER] = np.sqrt(np.square(spreads[INNER]) + columns["passing"] * passed)

    columns["stillness"] = 2 * quantile(np.abs(x - lags), 0.5) if not np.isnan(since) else np.inf
    movement = spread.movement(columns, x, lags)
    for which in (OUTER, INNER):
        looseness = spread.growth(x - expected[which], spreads[which], movement, _LOOSENESS)
        columns["looseness"][:, which] = looseness * recipe.has("movement")
        spreads[which] = np.hypot(spreads[which], columns["looseness"][:, which] * movement)

    profile, period = np.zeros((0, 2, 2 * d), np.float32), 1.0
    if cycle and (cyclic | related).any():
        profile = np.stack(
            _scaled_calendar(columns, *cycle.future.swapaxes(0, 1)), axis=1, dtype="f4"
        )
        period = cycle.period
    fitted = Expectation(
        columns, outer, leverage, regressors, inner, widening, modes, profile, doubts, period, since
    )
    return fitted, Predicted(x, expected, spreads, mode)


def predict(model: Expectation, rows: Rows, local: Floats, cycle: Cycle | None) -> Predicted:
    """For rows that the fit has not seen. A gap counts as what the outer regression expects."""
    columns = model.columns
    x, _, lags, siblings = scaled(columns, rows, model.since)
    usual, error = _calendar(columns, cycle, local)
    design, absent = _outer_design(columns, zeroed(x), lags, usual, siblings)
    expected, spreads = np.empty((2, 2, *x.T.shape)).mT
    level = (design @ model.outer[..., None])[..., 0].T
    expected[OUTER], spreads[OUTER] = spread.by_level(columns, OUTER, level)
    doubt = _doubt(model.doubts, model.outer, design, level, error, absent, spreads[OUTER])
    x = np.where(np.isnan(x), expected[OUTER], x)
    mode = _nearest_mode(x, model.modes, columns)
    context = _inner_context(x, expected[OUTER], lags, mode, len(model.modes))
    level = (model.inner.T @ context.T[model.regressors]).T
    expected[INNER], spreads[INNER] = spread.by_level(columns, INNER, level)
    spreads[INNER] *= spread.widths(spread.state_of(columns, x, lags), model.widening)
    added = np.array([doubt, columns["passing"] * _passed_on(doubt, model.regressors, model.inner)])
    added += np.square(columns["looseness"].T[:, None] * spread.movement(columns, x, lags))
    unsure = spread.unsureness(design[0, :, FIRST_INPUT:], model.leverage)[:, None]
    return Predicted(x, expected, np.sqrt(np.square(spreads) + added) * unsure, mode)


def ramp_clock(rows: Rows, since: float) -> Floats:
    """What the slopes are multiplied by."""
    return rows.positions.astype(np.float64) if np.isnan(since) else rows.times - since


def scaled(columns: Records, rows: Rows, since: float) -> Floats:
    """(4, n, d) the values, trends, lags and siblings. A lag that is not known is the value."""
    table = by_column(rows.table.swapaxes(0, 1)) - columns["centre"]
    if columns["slope"].any():
        table -= columns["slope"] * zeroed(ramp_clock(rows, since))[:, None]
    table = (table / columns["scale"]).clip(-FAR, FAR)
    table[2] = np.where(np.isnan(table[2]), zeroed(table[0]), table[2])
    return np.asarray(table)


def _calendar(columns: Records, cycle: Cycle | None, local: Floats) -> tuple[Floats, Floats]:
    """(n, 2 d) each: the usual values and differences from the siblings, and their errors."""
    unknown = np.full((2, 2 * len(columns), len(local)), np.nan).mT
    return _scaled_calendar(columns, *map(by_column, cycle.foretold(local) if cycle else unknown))


def _scaled_calendar(columns: Records, usual: Floats, error: Floats) -> tuple[Floats, Floats]:
    """At a time that has never been seen, the usual value is the centre, give or take the scale."""
    unknown = np.isnan(usual + error) | np.tile(columns["slope"] != 0, 2)
    scale = np.tile(columns["scale"], 2)
    usual = ((usual - np.append(columns["centre"], 0 * columns["centre"])) / scale).clip(-FAR, FAR)
    otherwise = np.repeat([1.0, 0.0], len(columns))
    return np.where(unknown, 0, usual), np.where(unknown, otherwise, np.minimum(error / scale, FAR))


def _explains(x: Floats, other: Floats, share: float) -> Mask:
    """(d,) whether a line in `other` leaves under `share` of `x`, in two rows of three at least."""
    known = ~np.isnan(other)
    if not known.any():
        return np.zeros(x.shape[1], bool)
    count = np.maximum(known.sum(axis=0), 1)
    own, theirs = (np.where(known, one.clip(-4, 4), 0) for one in (x, other))
    own, theirs = ((one - one.sum(axis=0) / count) * known for one in (own, theirs))
    slope = (own * theirs).sum(axis=0) / (np.square(theirs).sum(axis=0) + _RIDGE * count)
    left = np.where(known, own - slope * theirs, np.nan)
    left = np.nansum(np.abs(left - medians(left, 0.0)), axis=0)
    whole = np.nansum(np.abs(own - medians(np.where(known, own, np.nan), 0.0)) * known, axis=0)
    return np.asarray((left < share * whole) & (slope > 0) & (count > len(x) * 2 / 3))


def _closeness(x: Floats, expected: Floats, related: Mask) -> Floats:
    """(d,) infinite unless the siblings explain most of a column.

    A line through two speeds can meet half of the rows exactly, and say nothing of the rest.
    """
    left, sizes = np.abs(x - expected), np.abs(expected)
    whole = np.minimum(np.abs(x), 4).sum(axis=0)
    follows = related & (np.minimum(left, 4).sum(axis=0) < _FOLLOWS * whole)
    off_centre = np.where(sizes >= quantile(sizes, 0.6), left, np.nan)
    return np.where(follows, quantile(off_centre, 0.25), np.inf)


def _outer_design(
    columns: Records, x: Floats, lags: Floats, usual: Floats, siblings: Floats
) -> tuple[Floats, Mask]:
    """(d, n, outer regressors), and (n, d) where the calendar stands in for absent siblings."""
    inputs, absent, d = np.flatnonzero(columns["input"]), np.isnan(siblings), len(columns)
    first, second = inputs[np.array(np.triu_indices(min(len(inputs), PAIRED), 1))]
    whole = np.ones((d, FIRST_INPUT + 4 * len(inputs) + len(first), len(x))).mT
    design, products = np.split(whole, [FIRST_INPUT + 4 * len(inputs)], axis=2)
    products[:] = (x[:, first] * x[:, second]).clip(-MOST_SQUARE, MOST_SQUARE)
    design[..., CALENDAR] = usual[:, :d].T
    design[..., SIBLINGS] = np.where(absent, usual[:, :d], siblings + usual[:, d:]).T
    design[..., FIRST_INPUT::4], design[..., FIRST_INPUT + 2 :: 4] = x[:, inputs], lags[:, inputs]
    design[..., FIRST_INPUT + 1 :: 2] = np.minimum(
        np.square(design[:1, :, FIRST_INPUT::2]), MOST_SQUARE
    )
    return whole, absent


def _doubt(
    doubts: Floats,
    outer: Floats,
    design: Floats,
    level: Floats,
    error: Floats,
    absent: Mask,
    spreads: Floats,
) -> Floats:
    """(n, d) the outer variance that is added where the calendar is unsure, or stands in."""
    d, variance = len(outer), np.square(doubts * error)
    variance = variance[:, :d] + variance[:, d:]
    # Context that the rest contradicts is uncertain by its own part in the result.
    for part in (CALENDAR, SIBLINGS)[: 1 + (outer.shape[1] > FIRST_INPUT)]:
        variance += np.square(outer[:, part] * (design[..., part].T - level))
    variance = np.maximum(variance - np.square(spreads), 0)
    return np.asarray(variance + np.square(absent * outer[:, SIBLINGS] * error[:, :d]))


def _passed_on(doubt: Floats, regressors: Ints, inner: Floats) -> Floats:
    """(n, d) the variance that the outer expectations' added variance gives the inner ones."""
    d = doubt.shape[1]
    own = (regressors >= d) & (regressors < 2 * d)
    return np.asarray(np.square(inner[own]).T @ doubt.T[regressors[own] - d]).T


def _fit_outer(design: Floats, x: Floats, known: Mask, start: Floats | None) -> Floats:
    """All columns' regressions at once. `x` and `known` are (d, n)."""
    if not design[..., CALENDAR:].any():
        return np.zeros(design.shape[::2])
    ridge = _RIDGE * x.shape[1] * np.eye(design.shape[2])

    def solve(weights: Floats) -> Floats:
        weighted = design.mT * (weights / weights.mean(axis=1, keepdims=True))[:, None]
        return np.linalg.solve(weighted @ design + ridge, weighted @ x[..., None])[..., 0]

    def left(outer: Floats) -> Floats:
        return np.asarray(np.abs(x - (design @ outer[..., None])[..., 0]))

    outer, steps = solve(known / (1 + np.square(x / 4))), _COLD_STEPS
    if start is not None:  # A column goes on from its last fit, unless that now suits it worse.
        kept = (left(start) * known).sum(axis=1) < (left(outer) * known).sum(axis=1)
        outer, steps = np.where(kept[:, None], start, outer), _WARM_STEPS
    for step in range(steps):
        sizes = left(outer)
        sizes /= np.maximum(quantile(sizes.T, 0.75) / _QUARTILE, LEAST_SPREAD)[:, None]
        # Least absolute deviations lead the way, since correntropy has more than one maximum.
        outer = solve(known * (1 / np.maximum(sizes, 0.1) if 2 * step < steps else _weights(sizes)))
    return outer


def _weights(sizes: Floats) -> Floats:
    """Correntropy's, of residuals in spreads. None is quite 0, so that a lone row can be fitted."""
    return np.asarray(np.exp(-0.5 * np.minimum(np.square(sizes / _KERNEL), 20)))


def _nearest_mode(x: Floats, modes: Floats, columns: Records) -> Ints:
    """The one that most features fit. A feature counts half against it at three of its spreads."""
    if len(modes) == 1:
        return np.zeros(len(x), np.intp)
    squares = np.square((x.T - modes[:, 0, :, None]) / modes[:, 1, :, None])
    return np.asarray((~columns["category"] @ (squares / (squares + 9))).argmin(axis=0))


def _mode_offsets(differences: Floats, mode: Ints) -> Floats:
    """(n, d) how far the whole fit lies from the held-out one, in each mode that came only once.

    The fit without its fold does not know such a mode. The whole fit does, so the bias must not
    supply the mode's offset again.
    """
    offsets, n = np.zeros_like(differences), len(mode)
    fold = np.arange(n) * 2 * _FOLDS // n % _FOLDS
    for one in np.unique(mode).tolist():
        own = mode == one
        if np.bincount(fold[own]).max() > _ONE_VISIT * own.sum():
            offsets[own] = medians(differences[own])
    return offsets


def _inner_context(x: Floats, outer: Floats, lags: Floats, mode: Ints, modes: int) -> Floats:
    return np.vstack([x.T, outer.T, lags.T, mode == np.arange(modes)[:, None], np.ones(len(x))]).T


def _fit_inner(
    context: Floats,
    regressors: Ints,
    columns: Records,
    state: Floats,
    start: Floats | None,
    recipe: Recipe,
) -> tuple[Floats, Floats]:
    """The coefficients (p, d), and (n, d) what a fit without its part of the rows gives each row.

    One weighted scatter holds every column's regression on the rest of the context. A column whose
    width varies has a scatter of its own, in which its loose rows do not blur its tight ones.
    """
    (n, p), d = context.shape, len(columns)
    x = context[:, :d]
    ridge = np.full(p, _RIDGE + max(p / n - 0.1, 0))
    ridge[:d][columns["category"] | (not recipe.has("other_features"))] = 1e6
    ridge[-1] = 1e-9
    own = np.arange(d)
    lag = np.where(np.isin(own + 2 * d, regressors), np.searchsorted(regressors, own + 2 * d), own)

    edges = (-(-np.arange(2 * _FOLDS + 1) * n // (2 * _FOLDS))).tolist()
    parts = list(starmap(slice, pairwise(edges)))  # Two of them make a fold.

    def solve(weights: Floats) -> Floats:
        """(1 + folds, p, d) from all rows, and without each fold."""
        weighted = context.T * weights
        scatters = np.array([weighted[:, rows] @ context[rows] for rows in parts])
        folds = scatters[:_FOLDS] + scatters[_FOLDS:]
        scatters = folds.sum(axis=0) - np.concatenate([0 * folds[:1], folds])
        precision = np.linalg.inv(scatters / scatters[:, -1:, -1:] + np.diag(ridge))
        # A column's own lag is marginalised out, or a fault would soon explain itself.
        share = (lag != own) * precision[:, own, lag] / precision[:, lag, lag]
        residuals = precision[..., :d] - share[:, None] * precision[..., lag]
        return np.asarray(np.eye(p, d) - residuals / residuals[:, None, own, own])

    near = 1 / (1 + np.square(x / 4).max(axis=1))
    fits = solve(near) if start is None else start[None]
    for _ in range(_WARM_STEPS if start is None else 1):
        sizes = np.abs(x - (fits[0].T @ context.T).T)
        sizes /= np.maximum(quantile(sizes, 0.95) / 2, 10 * LEAST_SPREAD)
        # No row loses all its weight, or a new way of running would never be fitted.
        fits = solve(near * (0.02 + _weights(sizes.max(axis=1))))
    left = spread.standardised(x - (fits[0].T @ context.T).T)
    wanted = ~(columns["input"] | columns["category"]) & recipe.has("widths")
    widening = spread.fit_widening(state, left, wanted)
    variances = np.square(spread.widths(state, widening)) + np.square(left / _KERNEL)
    for j in np.flatnonzero(widening.any(axis=0)).tolist():
        fits[..., j] = solve(near / variances[:, j])[..., j]  # Student's weights.
    level = np.empty((d, n)).T
    for part, rows in enumerate(parts):
        level[rows] = context[rows] @ fits[1 + part % _FOLDS]
    return fits[0].copy(), level
