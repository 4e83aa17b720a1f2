"""How far recent rows have moved from a much older reference, each feature given the others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamer.model import shape
from streamer.model.arrays import Column, Floats, Ints, Mask, Rows, medians
from streamer.model.constants import (
    DRIFT_OVER_NOISE,
    DRIFT_OVER_UNSEEN,
    DRIFT_OVER_WANDER,
    DRIFT_RIDGE,
)
from streamer.model.scaling import Scaling
from streamer.model.view import regression

_LEAST_ROWS = 12
"""Of a mode, in a period, for their median to count."""
_REACH = 4.0
"""Deviations at which the reference is clipped, so that its spikes set no relation."""


class Drift(NamedTuple):
    """(d,) each, in the mode that has moved most."""

    scores: Floats
    """Above 1 is a drift."""
    observed: Floats
    expected: Floats


def measure_drift(
    periods: Sequence[Rows], recent: Rows, columns: Sequence[Column], ramps: Mask
) -> Drift | None:
    """`periods` are samples of the reference at different times. None if nothing can be told.

    A shift must be large beside the rows' noise, and beside the periods' own differences. So a
    feature that has always wandered does not drift. Nor do `ramps`.
    """
    reference = Rows.join(periods)
    usable = np.array([not column.category for column in columns]) & ~ramps
    usable &= np.isnan(reference.values).mean(axis=0) < 0.5
    usable &= np.isfinite(recent.values).sum(axis=0) >= _LEAST_ROWS
    if not usable.any():
        return None
    index = np.flatnonzero(usable)
    old, new = (shape.fill_gaps(rows.select(index)).values for rows in (reference, recent))
    period = np.repeat(np.arange(len(periods)), [len(rows) for rows in periods])
    members = shape.find_modes(old)
    scalings = [Scaling.fit(old[rows]).evenly() for rows in members]
    nearest = np.argmin([np.square(one.apply(new)).sum(axis=1) for one in scalings], axis=0)
    worst = None
    for mode, (rows, scaling) in enumerate(zip(members, scalings, strict=True)):
        if np.count_nonzero(nearest == mode) < max(_LEAST_ROWS, len(new) // 4):
            continue
        found = _in_mode(scaling, old[rows], period[rows], new[nearest == mode])
        if worst is None or found.scores.max() > worst.scores.max():
            worst = found
    if worst is None:
        return None
    drift = Drift(np.zeros(len(columns)), *np.full((2, len(columns)), np.nan))
    for whole, part in zip(drift, worst, strict=True):
        whole[index] = part
    shift = np.nan_to_num(drift.observed - drift.expected)
    for i, column in enumerate(columns):
        size = abs(shift[i]) * (np.exp(min(abs(drift.expected[i]), 700)) if column.log else 1)
        if size < column.min_deviation or shift[i] * column.direction < 0:
            drift.scores[i] = 0
    return drift


def _in_mode(scaling: Scaling, old: Floats, period: Ints, new: Floats) -> Drift:
    n, d = old.shape
    scaled = scaling.apply(old).clip(-_REACH, _REACH).astype(np.float64)
    mean = scaled.mean(axis=0)
    ridge = DRIFT_RIDGE + max(d / n - 0.05, 0)
    to_residuals = regression((scaled - mean).T @ (scaled - mean) / n + ridge * np.eye(d))
    now = scaling.apply(new).astype(np.float64)
    flat = np.maximum(1 - 2 * scaled.var(axis=0), 0)
    noise = np.sqrt(((scaled - mean) @ to_residuals).var(axis=0) + ridge + flat)
    first = int(np.argmax(np.abs(medians((now - mean) @ to_residuals)) / noise))
    # Each row is held against the row of another period that is most like it in the other features,
    # so that relations may be curved.
    moves, residuals = now - mean, (scaled - mean) @ to_residuals
    if d > 1:
        others = np.delete(scaled, first, axis=1)
        squares = np.square(others).sum(axis=1)
        apart = squares - 2 * others @ others.T + 1e9 * (period[:, None] == period)
        residuals = (scaled - scaled[apart.argmin(axis=1)]) @ to_residuals
        moves = now - scaled[(squares - 2 * np.delete(now, first, 1) @ others.T).argmin(axis=1)]
    levels = [
        np.median(residuals[period == one], axis=0)
        for one, count in zip(*np.unique(period, return_counts=True), strict=True)
        if count >= _LEAST_ROWS // 2
    ]
    wander = np.std(levels, axis=0, ddof=1) if len(levels) > 2 else noise
    shift, level = np.median(moves @ to_residuals, axis=0), medians(now)
    # Where most features have moved, the machine runs at a point that the reference never saw.
    unseen = np.sort(np.abs(np.median(moves, axis=0)))[d // 2] if d > 2 else 0
    least = np.maximum(DRIFT_OVER_NOISE * noise, DRIFT_OVER_WANDER * wander)
    scores = np.abs(shift) / np.maximum(least, DRIFT_OVER_UNSEEN * unseen)
    # A feature that leaves its partners gives them residuals too. They are put down to it.
    left = shift - shift[first] * to_residuals[first]
    left[first] = shift[first]
    explained = np.abs(left) < np.abs(shift)
    scores[explained] *= np.abs(left[explained] / shift[explained])
    shift = np.where(explained, left, shift)
    return Drift(scores, scaling.invert(level), scaling.invert(level - shift))
