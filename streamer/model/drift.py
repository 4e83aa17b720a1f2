"""How far recent rows lie from what a much older reference expects under the same conditions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamer.model import shape
from streamer.model.arrays import Floats, Mask, Rows, medians
from streamer.model.cycles import Cycle, local_seconds
from streamer.model.expectation import (
    INNER,
    OUTER,
    SIBLINGS,
    Expectation,
    Predicted,
    fit_expectation,
    predict,
    ramp_clock,
)
from streamer.model.fit import Model, Spec, surprises

HOLD = 0.5
"""The share of its limit above which a drift goes on."""
_LEAST_ROWS = 12
"""Of a feature, for their median to count."""
_OVER_NOISE = 2.5
"""A drift moves a feature's median residual by this many spreads of single rows..."""
_OVER_WANDER = 10.0
"""...and by this many deviations of the reference's periods. One that wanders reaches about 5."""
_OVER_WANDER_IF_ADOPTED = 6.0
"""The same for a move that was sudden, which wander is not."""
_LEAST_SHIFT = 0.3
"""Scales. A smaller shift is not worth telling of, however tight its relation."""


class Drift(NamedTuple):
    """The arrays are (d,), of one mode in the last segment that has it."""

    scores: Floats
    """Above 1 is a drift."""
    observed: Floats
    expected: Floats
    confirmed: bool = False
    """Whether a feature that has drifted was over `HOLD` that way in the segment before."""
    shared: bool = False
    """Whether all that has moved still reads as the key's siblings imply."""


def measure_drift(
    periods: Sequence[Rows],
    recent: Sequence[Rows],
    spec: Spec,
    model: Model,
    cycle: Cycle | None,
    adopted: bool,
) -> Drift | None:
    """`periods` are samples of the reference at different times. None if nothing can be told.

    A feature that has always wandered does not drift, unless its move was sudden and `adopted`.
    """
    reference = surprises(Rows.join(periods), model.rarities)
    usable = np.isnan(reference.values).mean(axis=0) < 0.5
    reference.table[:, :3, ~usable] = 0
    if len(reference) < 2 * _LEAST_ROWS or not usable.any():
        return None
    reference = shape.fill_gaps(reference)
    since = float(reference.times[0]) if np.isfinite(reference.times).all() else np.nan
    clock, known = ramp_clock(reference, since), model.expectation.columns["slope"]
    # A slow ramp may not show in the reference alone. It is no drift if it was under way then.
    level = reference.values - np.outer(clock, known)
    began = level.std(axis=0) < reference.values.std(axis=0)
    # Nor is a ramp context for the others, as it may since have strayed far from its line.
    usable &= ~began & (shape.find_slopes(reference.values, clock) == 0)
    reference.table[:, :3, ~usable] = 0
    local = local_seconds(reference.times, spec.timezone)
    old, before = fit_expectation(reference, local, spec.columns, cycle, spec.recipe)
    ends = np.cumsum([len(one) for one in periods[:-1]])
    earlier = np.split(before.deviations.swapaxes(0, 1), ends)
    wander = np.std([medians(one) for one in earlier], axis=0, ddof=1) if len(periods) > 2 else 0.25
    wander = np.maximum(wander, 1 / np.sqrt(len(periods)))  # A few periods show little of it.
    least = np.maximum(_OVER_NOISE, (_OVER_WANDER_IF_ADOPTED if adopted else _OVER_WANDER) * wander)
    judged = usable & ~(old.columns["input"] | old.columns["category"])

    rows = surprises(Rows.join(recent), model.rarities)
    rows.table[:, :3, ~usable] = 0
    seen = predict(old, rows, local_seconds(rows.times, spec.timezone), cycle)
    sizes, drifts = np.array([len(one) for one in recent]), []
    segments = np.repeat(np.arange(len(recent)), sizes)
    for mode in range(len(old.modes)):
        enough = np.bincount(segments, seen.modes == mode) >= np.maximum(sizes // 4, _LEAST_ROWS)
        parts = [(seen.modes == mode) & (segments == number) for number in np.flatnonzero(enough)]
        if judged.any() and parts:
            found = [_measure(old, rows, seen, one, judged, least, adopted) for one in parts[-2:]]
            ways = sum(np.sign(one.observed - one.expected) * (one.scores > HOLD) for one in found)
            confirmed = (np.abs(ways) == min(len(recent), 2)) & (found[-1].scores > 1)
            drifts.append(found[-1]._replace(confirmed=bool(confirmed.any())))
    return max(drifts, key=lambda drift: (drift.confirmed, drift.scores.max()), default=None)


def _measure(
    old: Expectation,
    rows: Rows,
    seen: Predicted,
    which: Mask,
    judged: Mask,
    least: Floats,
    adopted: bool,
) -> Drift:
    """Of the rows at `which`. `least` (2, d) is the median residual of a drift, in spreads.

    It is that of the features that have left their siblings, if they have one, or else that of all.
    """
    judged = judged & (np.isfinite(rows.values[which]).sum(axis=0) >= _LEAST_ROWS)
    observed = np.nan_to_num(medians(rows.values[which]))
    shifts = medians((seen.values - seen.expected).swapaxes(0, 1)[which])
    sizes = np.abs(medians(seen.deviations.swapaxes(0, 1)[which]))
    apart = (old.outer[:, SIBLINGS] == 0) | (2 * np.abs(shifts[OUTER]) > np.abs(shifts[INNER]))
    whole = _score(old, observed, shifts, sizes, judged, least, adopted)
    if whole.scores.max() <= HOLD:
        return whole
    own = _score(old, observed, shifts, sizes, judged & apart, least, adopted)
    return own if own.scores.max() > 1 else whole._replace(shared=bool(own.scores.max() <= HOLD))


def _score(
    old: Expectation,
    observed: Floats,
    shifts: Floats,
    sizes: Floats,
    judged: Mask,
    least: Floats,
    adopted: bool,
) -> Drift:
    """`shifts` and `sizes` (2, d) are the median residuals, in scales and in spreads."""
    columns, shifts, sizes = old.columns, shifts.copy(), sizes.copy()
    # A feature that leaves its partners gives them inner residuals too, which are its own.
    first = int(np.argmax(sizes[INNER] * judged))
    left = shifts[INNER] + shifts[INNER, first] * old.inner[first]
    kept = np.minimum(np.abs(left), np.abs(shifts[INNER])) / (np.abs(shifts[INNER]) + 1e-300)
    sizes[INNER], shifts[INNER] = sizes[INNER] * kept, shifts[INNER] * kept
    # Where most features have moved, relations may bend, or it is only another load or season.
    moved = -float(medians(-np.abs(shifts[OUTER, judged]))) if judged.sum() > 2 else 0
    scores = np.minimum(sizes / least, np.abs(shifts) / _LEAST_SHIFT) * judged
    scores[OUTER] *= adopted
    if (less := np.abs(shifts[INNER]) < moved).any():
        scores[INNER, less] = np.minimum(scores[INNER], np.abs(shifts[INNER]) / moved)[less]
    inner = scores[INNER] >= np.minimum(scores[OUTER], 1)
    shift = np.where(inner, shifts[INNER], shifts[OUTER]) * columns["scale"]
    # In a logarithm's column, `min_deviation` is the smaller the higher the level was.
    least = columns["min_deviation"] * np.exp(-np.abs(observed - shift) * columns["log"])
    matters = (np.abs(shift) >= least) & (shift * columns["direction"] >= 0)
    return Drift(scores.max(axis=0) * matters, observed, observed - shift)
