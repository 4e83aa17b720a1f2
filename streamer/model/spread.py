"""By how much a reading may differ from what a regression gives, in `expectation`'s scaled units.

    spread² = (the level's spread * width)² + what doubt and movement add

The level's spread comes from bins of the expected value, and grows beyond their reach. The width,
which only the inner regression has, comes from the state of the other features: a relation that is
tight while a machine runs may be loose while it cools, at the same level.
"""

import numpy as np

from streamer.model.arrays import Floats, Mask, Records, quantile
from streamer.model.recipe import Recipe
from streamer.model.scaling import Scaling

BINS = 8
"""Of the expected level. Each has a spread of its own, and a bias that lets a relation curve."""
LEAST_SPREAD = 0.005
"""Of a column's scale, for one that its context gives exactly."""
MOST_MOVEMENT = 2.0
"""Scales beyond which a column's distance from its lag counts no further."""
MOST_STATE = 4.0
"""Scales beyond which a column's value changes the others' widths no further."""

_EXTRAPOLATION, _WITH_SIBLINGS = 0.3, 0.05
"""The share of the way beyond a regression's reach that is added to its spread, and the least
share. Siblings that go there too have a key's curves, and differ from it only in size."""
_CLOSE_RATE = 3.0
"""The share is this many times a column's closeness, so that only close siblings lower it."""
_BIN_ROWS = 24
"""A bin with fewer rows takes its neighbour's spread."""
_LEAST_SHARE = 0.15
"""Of a column's overall spread, at a level where it is quiet."""
_DOUBTFUL_ROWS, _LEAST_PASSING = 4, 0.1
"""The outer doubt is passed on whole until so many rows show less, and always this share of it."""
_SIZES = 0.1, 10.0
"""Usual residuals below and above which a residual's size tells no more about its width."""
_CHANCE = 3.0
"""A widening must explain this many times what chance would."""
_MOST_ALIKE = 0.99
"""The highest autocorrelation that counts: such rows tell as much as one in 200."""
_MOST_COLUMNS = 16
"""A stream with more has no widths. Each costs a whole solve, and they did not help wider ones."""
_NARROWEST = 0.1
"""The quantile of the widths seen that is the least, so that no rare state is trusted most."""
_ALIKE_ROWS = 20
"""So many rows of a window tell as much as one that is independent."""
_LEVERAGE_RIDGE = 1e-3
"""Squared scales by which an input's term is taken to have varied, at least."""
_STATE_RIDGE = 1e-3
"""Squared scales of noise assumed in each part of the state."""


def fit_levels(
    columns: Records,
    which: int,
    level: Floats,
    x: Floats,
    floor: Floats,
    recipe: Recipe,
    widths: Floats | None = None,
    unforeseen: Floats | None = None,
) -> None:
    """Fill in the bias and spread of one regression, for bins of its level.

    With `widths` (n, d), the spreads are those of a row whose width is 1. The part of `level` that
    is `unforeseen` (n, d) by other rows counts as an error.
    """
    (n, d), order = x.shape, np.argsort(level.T, axis=1)
    order += n * np.arange(d)[:, None]
    levels, left = (one.T.take(order) for one in (level, x - level))
    # Bins are half by rank and half by size, so a seldom used level has one. Ties share a bin.
    rank = np.maximum.accumulate(np.arange(n) * (np.diff(levels, axis=1, prepend=0) > 1e-9), axis=1)
    low, high = levels[:, n // 100, None], levels[:, -1 - n // 100, None]
    place = (rank / n + ((levels - low) / (high - low + 1e-9)).clip(0, 1)) / 2
    place *= high - low > 2 * LEAST_SPREAD  # Or the levels differ by no more than rounding.
    bins = (place * BINS * recipe.has("spread_by_level")).astype(np.intp)
    cells = bins + BINS * np.arange(d)[:, None]
    counts = np.bincount(cells.ravel(), minlength=d * BINS).reshape(d, BINS)
    starts, full = counts.cumsum(axis=1) - counts, counts >= counts.max(axis=1, keepdims=True)
    full |= counts >= _BIN_ROWS
    source = np.maximum.accumulate(np.where(full, np.arange(BINS), -1), axis=1)
    source, own = np.where(source < 0, full.argmax(axis=1)[:, None], source), np.arange(d)[:, None]

    def at(ordered: Floats, share: float) -> Floats:
        places = (starts + (share * counts).astype(np.intp))[own, source]
        return np.asarray(ordered[own, places])

    def sorted_in_bins(values: Floats) -> Floats:
        apart = bins * (1 + 2 * np.abs(values).max(axis=1, keepdims=True))
        return np.asarray(np.sort(values + apart, axis=1) - apart)

    biases = at(sorted_in_bins(left), 0.5)
    left -= biases.take(cells)
    left += 0 if unforeseen is None else unforeseen.T.take(order)
    left /= 1 if widths is None else widths.T.take(order)
    spreads = at(sorted_in_bins(np.abs(left)), 0.8) / 1.28  # A Gaussian's deviation.
    overall = Scaling.fit(left.T, floor).spread
    least = np.maximum(_LEAST_SHARE * overall, floor)[:, None]
    if not (flat := spreads.max(axis=1) < least[:, 0]).all():
        columns["spreads"][:, which] = np.maximum(spreads, least)
    columns["spreads"][flat, which] = overall[flat, None]
    columns["levels"][:, which], columns["biases"][:, which] = at(levels, 0.5), biases
    columns["reach"][:, which] = levels[:, [0, -1]]


def by_level(columns: Records, which: int, level: Floats) -> tuple[Floats, Floats]:
    """(n, d) each: the expected values and spreads, from what a regression gives."""
    expected, spreads = level.copy("F"), np.empty(level.shape, order="F")
    tables = (columns[name][:, which] for name in ("levels", "biases", "spreads"))
    for j, (levels, biases, own) in enumerate(zip(*tables, strict=True)):
        expected[:, j] += np.interp(level[:, j], levels, biases)
        spreads[:, j] = np.interp(level[:, j], levels, own)
    low, high = columns["reach"][:, which].T
    beyond = np.maximum(np.maximum(level - high, low - level), 0)
    return expected, spreads + columns["extrapolation"] * beyond


def extrapolation(closeness: Floats) -> Floats:
    """(d,) the share of the way beyond its reach that is added to each column's spreads."""
    return np.asarray((_CLOSE_RATE * closeness).clip(_WITH_SIBLINGS, _EXTRAPOLATION))


def state_of(columns: Records, x: Floats, lags: Floats) -> Floats:
    """(n, 2 d) each column's value, within the range seen, and the root of how far it has moved."""
    values = x.clip(columns["low"], columns["high"]).clip(-MOST_STATE, MOST_STATE)
    return np.vstack([values.T, np.sqrt(np.minimum(np.abs(x - lags), MOST_MOVEMENT)).T]).T


def fit_widening(state: Floats, residuals: Floats, wanted: Mask) -> Floats:
    """(2 d + 3, d) the logarithms of the widths, as regressions of the residuals' on the `state`.

    The rows are the slopes, the constant, the least and the most. A column's own state is left out,
    or a fault would widen its own band. There are no rows if every width is 1.
    """
    (n, d), own = residuals.shape, np.arange(len(wanted))
    if d > _MOST_COLUMNS:
        return np.zeros((0, d))
    sizes = np.minimum(np.abs(residuals), _SIZES[1])
    logs, mean = np.log(sizes + _SIZES[0]), state.mean(axis=0)
    centred = state - mean
    precision = np.linalg.inv(centred.T @ centred / n + _STATE_RIDGE * np.eye(2 * d))
    moments, pairs = centred.T @ logs / n, np.column_stack([own, own + d])
    slopes = precision @ moments
    blocks = precision[pairs[:, :, None], pairs[:, None]]
    taken = np.linalg.solve(blocks, slopes[pairs, own[:, None], None])[..., 0]
    slopes -= (precision[:, pairs] * taken).sum(axis=2)
    # Chance explains 2 d / n of the variance, and more where neighbouring rows are alike.
    logs -= logs.mean(axis=0)
    variance = np.square(logs).mean(axis=0) + 1e-9
    alike = ((logs[1:] * logs[:-1]).sum(axis=0) / n / variance).clip(0, _MOST_ALIKE)
    chance = _CHANCE * 2 * d / n * variance / np.maximum((slopes * moments).sum(axis=0), 1e-12)
    slopes *= (wanted & (chance < (1 - alike) / (1 + alike))) * (1 - chance)  # As James and Stein.
    if not slopes.any():
        return np.zeros((0, d))
    fitted = (slopes.T @ centred.T).T
    least, most = quantile(fitted, _NARROWEST), fitted.max(axis=0)
    # Residuals that are divided by their widths keep their size.
    before, after = (
        quantile(one, 0.8) + 1e-9 for one in (sizes, sizes / np.exp(np.maximum(fitted, least)))
    )
    return np.vstack([slopes, np.array([-mean @ slopes, least, most]) + np.log(after / before)])


def widths(state: Floats, widening: Floats) -> Floats:
    """(n, d) the factors on the inner spreads."""
    if not len(widening):
        return np.ones((state.shape[1] // 2, len(state))).T
    return np.asarray(np.exp(((widening[:-3].T @ state.T).T + widening[-3]).clip(*widening[-2:])))


def fit_leverage(terms: Floats) -> Floats:
    """(1 + k, k) the mean of the inputs' `terms`, and the matrix of a row's leverage."""
    (n, k), mean = terms.shape, terms.mean(axis=0)
    scatter = (terms - mean).T @ (terms - mean) + _LEVERAGE_RIDGE * n * np.eye(k)
    return np.vstack([mean, _ALIKE_ROWS * np.linalg.inv(scatter)])


def unsureness(terms: Floats, leverage: Floats) -> Floats:
    """(n,) the factor on all spreads, for inputs that are unlike those seen, alone or together."""
    centred = terms - leverage[0]
    return np.asarray(np.sqrt(np.maximum((centred @ leverage[1:] * centred).sum(axis=1), 1)))


def standardised(residuals: Floats) -> Floats:
    """In their usual deviations, as the median size gives those of a Gaussian."""
    return np.asarray(residuals / np.maximum(quantile(np.abs(residuals), 0.5) / 0.67, LEAST_SPREAD))


def movement(columns: Records, x: Floats, lags: Floats) -> Floats:
    """(n, d) for each column, how far the others are from their lags, on average."""
    moves = (np.abs(x - lags) - columns["stillness"]).clip(0, MOST_MOVEMENT) * ~columns["category"]
    return np.asarray((moves.sum(axis=1, keepdims=True) - moves) / max(len(columns) - 1, 1))


def growth(residuals: Floats, spreads: Floats, cause: Floats, prior: float) -> Floats:
    """(d,) the spread that a unit of `cause` adds: a regression of the squares beyond two spreads.

    The `prior` weighs as much as one row in which the cause is 1.
    """
    excess, squares = (np.square(residuals) - 4 * np.square(spreads)).clip(0, 4), np.square(cause)
    rows = 1.0 if prior else 1e-3
    return np.asarray(
        np.sqrt(
            ((excess * squares).sum(axis=0) + rows * prior**2)
            / (np.square(squares).sum(axis=0) + rows)
        )
    )


def share_seen(residuals: Floats, spreads: Floats, variance: Floats) -> Floats:
    """(d,) how much of that `variance` the residuals show, since the outer errors mostly cancel."""
    own = np.square(spreads)
    weights = variance / np.square(own + variance)
    excess = np.minimum(np.square(residuals), 16 * (own + variance)) - own
    seen, most = ((weights * one).sum(axis=0) + _DOUBTFUL_ROWS for one in (excess, variance))
    return np.asarray((seen / most).clip(_LEAST_PASSING, 1))
