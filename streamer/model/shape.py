"""What a window is made of, before anything is fitted: gaps, ramps, dirt and modes."""

import numpy as np

from streamer.model import rcc
from streamer.model.arrays import Floats, Ints, Mask, Rows, medians, zeroed
from streamer.model.scaling import Scaling

_RAMP_NOISE = 0.4
"""A feature is a ramp if a line leaves under this share of its deviation. Chance seldom does."""
_MOST_MODES = 8
"""More than a machine has speeds or recipes."""
_MODE_ROWS, _MODE_ROWS_A_FEATURE = 32, 4
"""The fewest rows of a mode: with fewer, its centre and spread are mostly chance."""
_MODE_VALUES = 16
"""A feature with fewer values is a flag or a count, whose steps part no modes."""
_MODE_GAIN = 0.2
"""The share of the mean feature's variance that a split must explain."""
_DIRT_WEIGHT = 0.01
"""The correntropy weight below which a warm-up row is suspect. With 2 features: 6 deviations."""
_DIRT_SHARE, _DIRT_EPISODES = 0.1, 2
"""Suspect rows beyond this share, or in more separate runs, are how the stream is, and stay."""
_SENTINEL = 100.0
"""In a mostly constant feature, dirt lies this many times its value away, as -999 does from 1."""
_DONORS = 256
"""Rows among which a gap looks for its nearest neighbour."""
_EPISODE_GAP = 16
"""Records without a suspect row that part two runs of them."""
_ENOUGH_ROWS = 1024
"""For a test of shape. More would only cost time."""


def fill_gaps(rows: Rows) -> Rows:
    """Each gap takes the reading of the most similar row, which keeps spreads and relations.

    Every column must have a reading.
    """
    missing = np.isnan(rows.values)
    if not missing.any():
        return rows
    table = rows.table.copy()
    values = table[:, 0]
    offsets = zeroed(values - medians(values))
    scaled = np.arcsinh(offsets / (np.abs(offsets).mean(axis=0) + 1e-30))
    scaled *= missing.mean(axis=0) <= max(0.1, missing.mean(axis=0).min())
    for column in np.flatnonzero(missing.any(axis=0)).tolist():
        gaps, donors = np.flatnonzero(missing[:, column]), np.flatnonzero(~missing[:, column])
        donors = donors[:: -(-len(donors) // _DONORS)]
        known = np.delete(scaled, column, axis=1)
        distances = np.square(known[donors]).sum(axis=1) - 2 * known[gaps] @ known[donors].T
        # Without this, rows that the other features cannot tell apart would share one donor.
        distances += 1e-3 * ((gaps[:, None] + np.arange(len(donors))) % len(donors)) / len(donors)
        nearest = donors[distances.argmin(axis=1)]
        table[gaps, :, column] = table[nearest, :, column]
    return Rows(table, rows.positions, rows.times)


def find_slopes(values: Floats, clock: Floats) -> Floats:
    """(d,) the rise a unit of `clock` of each feature that is a steady ramp; 0 for the others."""
    step = -(-len(values) // _ENOUGH_ROWS)
    values, clock, slopes = values[::step], clock[::step], np.zeros(values.shape[1])
    half = len(values) // 2
    spans = clock[half : 2 * half] - clock[:half]
    if not (spans > 0).all():
        return slopes
    rises = (values[half : 2 * half] - values[:half]) / spans[:, None]
    steady = np.flatnonzero(np.abs(np.sign(rises).mean(axis=0)) > 0.9)
    if len(steady):
        slope = medians(rises[:, steady])
        left = values[:, steady] - slope * (clock - clock[0])[:, None]
        line = np.abs(slope) * clock.std()
        scaling = Scaling.fit(left, 1e-4 * line)
        _, wander = between_quarters(scaling.apply(left).clip(-3, 3))
        slopes[steady] = slope * ((scaling.spread < _RAMP_NOISE * line) & (wander < 0.2))
    return slopes


def between_quarters(scaled: Floats) -> tuple[Floats, Floats]:
    """Each feature's variance between the window's quarters, and its share of all the variance."""
    length = len(scaled) // 4
    between = scaled[: length * 4].reshape(4, length, -1).mean(axis=1).var(axis=0)
    return between, between / np.maximum(scaled.var(axis=0), 1e-6)


def find_dirt(values: Floats, width: float) -> Mask:
    """The faults and sentinels among consecutive rows: brief runs with no correntropy weight.

    The features are weighed one at a time, since a fault in one is diluted among many. Weights
    start from the bulk's scale: rows that stretched it would otherwise keep theirs.
    """
    scaling = Scaling.fit(values).evenly()
    scaled = scaling.apply(values)
    dirt = np.zeros(len(values), bool)
    bulk = np.quantile(np.abs(scaled), 1 - _DIRT_SHARE, axis=0)
    # In a mostly constant feature every other value stands out, so only a sentinel's size counts.
    least = np.where(bulk > 0, 0, _SENTINEL * np.maximum(np.abs(scaling.centre), 1))
    far = (np.abs(scaled).max(axis=0) > 3 * bulk) & (np.ptp(values, axis=0) > least)
    for column in np.flatnonzero(far).tolist():
        rows = scaled[:, column, None]
        criterion = rcc.Criterion(rows, rows[:0], rcc.RIDGE, width=width)
        point, _ = rcc.solve(criterion, np.array([[bulk[column] ** 2 / 2 + rcc.RIDGE]]))
        suspect = np.flatnonzero(point.normal_weights < _DIRT_WEIGHT)
        episodes = 1 + np.count_nonzero(np.diff(suspect) > _EPISODE_GAP)
        if episodes <= _DIRT_EPISODES and 0 < len(suspect) <= _DIRT_SHARE * len(values):
            sizes = np.abs(rows[:, 0])
            dirt[suspect] |= np.median(sizes[suspect]) > 2 * np.delete(sizes, suspect).max()
    return dirt if dirt.mean() <= 2 * _DIRT_SHARE else np.zeros(len(values), bool)


def find_modes(values: Floats) -> list[Ints]:
    """The rows of each mode, the commonest first. A mode is split at its clearest empty gap."""
    modes: list[Ints] = []
    waiting: list[Ints] = [np.arange(len(values))]
    while waiting:
        rows = waiting.pop(0)
        full = len(modes) + len(waiting) + 2 > _MOST_MODES
        above = None if full else _split(values[rows])
        if above is None:
            modes.append(rows)
        else:
            waiting += [rows[~above], rows[above]]
    return sorted(modes, key=len, reverse=True)


def _split(values: Floats) -> Mask | None:
    """The rows above the clearest gap of any feature. One row in a hundred may lie inside it."""
    n, d = values.shape
    least, inside = max(_MODE_ROWS, _MODE_ROWS_A_FEATURE * d, n // 100), 1 + n // 100
    if n < 2 * least + inside or not d:
        return None
    ordered = np.sort(np.ascontiguousarray(values.T), axis=1)
    below = np.arange(least - 1, n - least - inside + 1, max(inside // 4, 1))
    above = below + inside
    gaps = ordered[:, above] - ordered[:, below]
    # A gap is held against the way from each of its edges to the nearest quartile of that side.
    edges = ordered[:, (3 * above + n) // 4] - ordered[:, 3 * below // 4] - gaps
    # The steps between the values of a quantised feature, or of a flag, are no gaps.
    steps = np.diff(ordered, axis=1)
    resolution = np.where(steps > 0, steps, np.inf).min(axis=1, keepdims=True)
    clarity = gaps / (edges + 4 * resolution)
    clarity[np.count_nonzero(steps, axis=1) < _MODE_VALUES] = 0
    if clarity.max() < 1:
        return None
    centred = values - ordered.mean(axis=1)
    whole = ordered.var(axis=1)
    # The clearest gap may part too few rows to matter until a more even split has been made.
    for merit in (clarity, (clarity >= 1) * below * (n - above)):
        column, at = np.unravel_index(merit.argmax(), merit.shape)
        upper = values[:, column] > ordered[column, below[at]] + gaps[column, at] / 2
        between = np.square(upper @ centred / n) / (upper.mean() * (1 - upper.mean()))
        if (between[whole > 0] / whole[whole > 0]).mean() >= _MODE_GAIN:
            return upper
    return None
