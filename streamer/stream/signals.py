"""What opens an incident: a few signals of each feature, and the score, held against limits.

A limit comes of a long memory of the signal's highest and lowest value in each block of time. So it
follows the stream's rate, its autocorrelation and its habitual bursts, with no model of any.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, Self

import msgspec
import numpy as np

from streamer.model.arrays import Column, Floats, Ints, Mask, Records, pick, select
from streamer.stream import constants as c

SIGNALS = 7
LEVEL, MEAN, JUMP, CALENDAR, RESIDUAL, REPEATS, ABSENT = range(SIGNALS)
"""A feature's value; its slow average; how far its fast average leaps, given the others; how
far it is outside the range of its hour; how far it is from what the other features imply, in
deviations and averaged; the readings since it last changed; and the records since its last one."""
SEQUENTIAL = [MEAN, JUMP, CALENDAR, RESIDUAL, REPEATS, ABSENT]
"""Those that mean something only for the consecutive records of one key."""
PEERS = CALENDAR
"""The shared stream has no calendar, and in its place a value over its key's limit in `Peers`."""
BEYOND_MODEL = [CALENDAR, REPEATS]
"""Those that the model cannot see, and that so raise a record's score."""

_TOWARDS_CENTRE = np.array([-1.0, 1.0])[:, None, None]
"""The sign of a limit's centre in the height of a signal, and in that of its negative."""
_AVERAGES, _STATES = [MEAN, JUMP], [LEVEL, CALENDAR, RESIDUAL, REPEATS]

_NEVER = 1e6
# A limit lies a margin above the second highest block, so that a fault does not raise it for its
# own return; or a smaller one above the highest. The last column is the least height in deviations.
_RULES = np.array(
    [
        [_NEVER, 0.25, 0.2],  # LEVEL
        [0.3, 1.5, 0.6],  # MEAN
        [_NEVER, 0.4, 0.2],  # JUMP
        [_NEVER, 0.8, 0.6],  # CALENDAR
        [0.15, 2.5, 1.5],  # RESIDUAL
    ]
)
_FOR_RELATED = 0.6
"""Of the margin for features, for the residual of one that the others imply: they share it."""
_SCORE_MARGINS, _LEAST_SCORE_LIMIT = np.array([_NEVER, 0.0, 2.0]), 3.3
"""The last margin is over a typical block: a far-out fault counts however often it returns."""


@cache
def extremes_layout(d: int) -> np.dtype[Any]:
    """The highest of each signal, of its negative, and of the score. NaN for none."""
    return np.dtype([("signals", "f8", (2, SIGNALS, d)), ("score", "f8")])


def no_extremes(d: int, count: int) -> Records:
    layout = extremes_layout(d)
    return np.full(count * layout.itemsize // 8, np.nan).view(layout)


@cache
def limits_layout(d: int) -> np.dtype[Any]:
    """A signal passes its limit where (signal - centre) times `scale`, of its side, exceeds 1."""
    signals = [("centre", "f8", (SIGNALS, d)), ("scale", "f8", (2, SIGNALS, d))]
    return np.dtype([*signals, ("score_scale", "f8")])


def extremes_of(signals: Floats, scores: Floats) -> Records:
    """(k,) from signals (k, t, SIGNALS, d) and scores (k, t)."""
    found = np.empty(len(signals), extremes_layout(signals.shape[-1]))
    found["signals"][:, 0] = _fold(np.fmax, signals)
    np.negative(_fold(np.fmin, signals), out=found["signals"][:, 1])
    found["score"] = np.fmax.reduce(scores, axis=1)
    return found


def _fold(extreme: np.ufunc, values: Floats) -> Floats:
    """`extreme.reduce` along axis 1, by halves: `reduce` would pay for a loop on each short row."""
    while (rows := values.shape[1]) > 1:
        values = extreme(values[:, : (rows + 1) // 2], values[:, rows // 2 :])
    return values[:, 0]


def widen(extremes: Records, other: Records) -> None:
    """Raise `extremes` to `other`, where that is higher."""
    for name in ("signals", "score"):
        np.fmax(extremes[name], other[name], out=extremes[name])


def lasting(extremes: Records) -> Records:
    """Only the signals that stay high for as long as a stream stays at a new level."""
    kept = no_extremes(extremes["signals"].shape[-1], len(extremes))
    signals = [LEVEL, MEAN, CALENDAR, REPEATS]
    kept["signals"][:, :, signals] = extremes["signals"][:, :, signals]
    return kept


def at_level(extremes: Records) -> Records:
    """The lasting signals of a stream that stays at these extremes until its average is there."""
    kept = lasting(extremes)
    kept["signals"][:, :, MEAN] = kept["signals"][:, :, LEVEL]
    return kept


def unclipped(extremes: Records, limits: Records) -> Records:
    """(1,) with the averages that a feature which passed its limit would have had without one."""
    extremes = extremes.copy()
    [signals], centres = extremes["signals"], limits["centre"][LEVEL] * np.array([[1], [-1]])
    far = ((signals[:, LEVEL] - centres) * limits["scale"][:, LEVEL] > 1).any(axis=0)
    signals[:, MEAN, far] = signals[:, LEVEL, far]
    signals[:, JUMP, far] = signals[:, LEVEL, far].sum(axis=0)
    return extremes


def passes_limits(limits: Records, extremes: Records) -> Mask:
    """(k,) whether any signal has passed its limit."""
    passed = (_heights(limits, extremes) > 1).reshape(len(limits), -1)
    return np.asarray(passed.any(axis=1) | (extremes["score"] * limits["score_scale"] > 1))


def may_hold(limits: Records, extremes: Records) -> Mask:
    """(k,) whether a record within `extremes` could keep an incident open."""
    excesses = np.fmax.reduce(_heights(limits, extremes), axis=1, initial=0)
    return ~(evidence(limits, excesses, extremes["score"])[2] <= 1)


def _heights(limits: Records, extremes: Records) -> Floats:
    """(k, 2, SIGNALS, d) the extremes as multiples of their limits."""
    heights: Floats = limits["centre"][:, None] * _TOWARDS_CENTRE
    heights += extremes["signals"]
    heights *= limits["scale"]
    return heights


def excess(limits: Records, signals: Floats) -> Floats:
    """One stream's signals (t, SIGNALS, d) as multiples of their limits; 0 where there is none."""
    heights, scale = signals - limits["centre"], limits["scale"]
    return np.asarray(np.fmax(np.fmax(heights * scale[0], -heights * scale[1]), 0))


def evidence(limits: Records, excesses: Floats, scores: Floats) -> tuple[Floats, Floats, Floats]:
    """(t,) each: above 1, an average is out of bounds; the record is; an incident stays open."""
    of_score, by_signal = scores * limits["score_scale"], excesses.max(axis=2)
    beyond = np.maximum(of_score, by_signal[:, _STATES].max(axis=1))
    near = np.maximum(np.minimum(of_score, scores * c.HOLD), by_signal[:, CALENDAR])
    holds = np.max([beyond, by_signal[:, MEAN], near / c.HOLD], axis=0)
    return by_signal[:, _AVERAGES].max(axis=1), beyond, holds


class Memory(msgspec.Struct):
    """The extremes of successive blocks of a stream. The last block is still open."""

    blocks: Records
    starts: list[int]
    """The position of each block's first record."""
    length: int
    """Records in a block."""
    approved: Records
    """(1,) the extremes of the incidents that were marked normal, which never fade."""

    @classmethod
    def of(cls, signals: Floats, scores: Floats, positions: Ints) -> Self:
        """From the signals (n, SIGNALS, d) and scores (n,) of a warm-up."""
        n = len(positions)
        rows = max(min(c.REVIEW_ROWS, n // c.LEAST_BLOCKS), -(-n // (c.MOST_BLOCKS * 3 // 4)))
        parts = [slice(start, start + rows) for start in range(0, n, rows)]
        blocks = [extremes_of(signals[None, part], scores[None, part]) for part in parts]
        length = max(rows * (int(positions[-1] - positions[0]) + 1) // n, c.REVIEW_ROWS)
        return cls(
            np.concatenate(blocks),
            positions[::rows].tolist(),
            length,
            no_extremes(signals.shape[-1], 1),
        )

    def add(self, extremes: Records, position: int, step: float) -> None:
        """Take the extremes (1,) up to `position`. `step` is the seconds between records."""
        widen(self.blocks[-1:], extremes)
        if position - self.starts[-1] >= self.length:
            self._open_block(position, step)

    def make_habit(self, extremes: Records, position: int, step: float) -> None:
        """Let `extremes` count as seen twice, even if two of their blocks are then joined."""
        for _ in range(3):
            widen(self.blocks[-1:], extremes)
            self._open_block(position, step)

    def approve(self, extremes: Records) -> None:
        widen(self.approved, extremes)

    def between(self, first: int, last: int) -> Records:
        """(1,) the extremes of the blocks that hold the positions from `first` to `last`."""
        found = no_extremes(self.blocks["signals"].shape[-1], 1)
        for index in np.flatnonzero(self._holding(first, last)).tolist():
            widen(found, self.blocks[index : index + 1])
        return found

    def forget(self, first: int, last: int) -> None:
        """Blank those blocks."""
        hit = self._holding(first, last)
        self.blocks["score"][hit] = self.blocks["signals"][hit, :, :ABSENT] = np.nan

    def forget_scores(self, least: float) -> None:
        """The model has learned what scored `least` or more, and will not score it so again."""
        learned = self.blocks["score"] >= least
        self.blocks["score"][learned] = self.blocks["signals"][learned, :, RESIDUAL] = np.nan

    def usual_gaps(self) -> Floats:
        """(d,) the most records that there usually are from one reading to the next."""
        return np.asarray(np.nan_to_num(_tops(self.blocks["signals"][:, 0, ABSENT])[1]) + 1)

    def select(self, index: Ints) -> None:
        """Keep the columns at `index`, where -1 is a new one."""
        old = np.concatenate([self.blocks, self.approved])
        new = no_extremes(len(index), len(old))
        new["signals"], new["score"] = select(old["signals"], index), old["score"]
        self.blocks, self.approved = new[:-1], new[-1:]

    def limits(
        self, columns: Sequence[Column], spreads: Floats, implied: Mask, records: int, step: float
    ) -> Records:
        """`spreads` (d,) are the columns' deviations, and NaN for those that are not watched.

        `implied` (d,) marks the columns that the others nearly fix.
        """
        limits = np.zeros((), limits_layout(len(columns)))
        youth = _youth(records, step)
        for_features = c.MARGIN_FOR_FEATURES * math.log(max(np.isfinite(spreads).sum(), 1))
        margin = np.full((REPEATS, len(columns)), for_features)
        margin[RESIDUAL, implied] *= _FOR_RELATED
        margin += youth + (0 if step > 0 else c.MARGIN_WITHOUT_TIMES)
        tops = _tops(self.blocks["signals"])
        np.copyto(tops[:2], self.approved["signals"], where=self.approved["signals"] > tops[:2])
        centre = (tops[2, 0] - tops[2, 1]) / 2
        centre[JUMP:] = 0
        heights = (tops - np.array([centre, -centre]))[:2, :, :REPEATS]
        unit = np.array([spreads] * RESIDUAL + [1 + 0 * spreads])
        heights = np.maximum(heights, _RULES[:, 2:] * unit)
        height = (heights * (1 + margin + _RULES.T[:2, None, :, None])).min(axis=0)
        if any(column.min_deviation for column in columns):
            least = np.array([column.min_deviation for column in columns])
            logs = np.array([column.log for column in columns])
            least[logs] = np.log1p(least[logs] * np.exp(-np.abs(centre[LEVEL, logs])))
            height[:, :RESIDUAL] = np.maximum(height[:, :RESIDUAL], least)
            height[:, RESIDUAL, least > 0] = np.nan
        scale = limits["scale"]
        scale[:, :REPEATS] = 1 / np.where(height > 0, height, np.nan)
        directions = np.array([column.direction for column in columns])
        scale[0, :REPEATS, directions < 0] = scale[1, :REPEATS, directions > 0] = 0
        repeats, absent = tops[1, 0, REPEATS:] + 0 * spreads
        scale[0, REPEATS] = (repeats <= c.MOST_USUAL_REPEATS) / (4 * repeats + c.STUCK_RECORDS)
        least_gap = max(c.SILENT_RECORDS, c.LEAST_SILENCE / step if step > 0 else 0)
        scale[0, ABSENT] = 1 / np.maximum(3 * absent, least_gap)
        scale[np.isnan(scale)], limits["centre"] = 0, np.where(np.isnan(centre), 0, centre)
        of_score = (_tops(self.blocks["score"]) * (1 + _SCORE_MARGINS)).min()
        of_score = np.fmax(of_score, _LEAST_SCORE_LIMIT) * (1 + c.YOUTH_FOR_SCORES * youth)
        limits["score_scale"] = 1 / (of_score * (1 if step > 0 else c.SCORE_LIMIT_WITHOUT_TIMES))
        return limits

    def _holding(self, first: int, last: int) -> Mask:
        ends = np.array([*self.starts[1:], math.inf])
        return np.asarray((np.array(self.starts) <= last) & (ends >= first))

    def _open_block(self, position: int, step: float) -> None:
        if len(self.blocks) >= c.MOST_BLOCKS:
            longest = c.LONGEST_BLOCK / step if step > 0 else c.LONGEST_UNTIMED_BLOCK
            if self.length >= longest:
                self.blocks, self.starts = self.blocks[1:], self.starts[1:]
            else:
                widen(self.blocks[::2], self.blocks[1::2])
                self.blocks, self.starts = self.blocks[::2], self.starts[::2]
                self.length *= 2
        blank = no_extremes(self.blocks["signals"].shape[-1], 1)
        self.blocks, self.starts = np.concatenate([self.blocks, blank]), [*self.starts, position]


def _youth(records: int, step: float) -> float:
    """The margin for a stream that has shown little yet, in time or in records."""
    age = max(step * records, c.YOUNGEST) if step > 0 else c.WEEK
    by_records = c.MARGIN_FOR_FEW * math.log(c.ENOUGH_RECORDS / records)
    return max(c.MARGIN_FOR_YOUTH * math.log(c.WEEK / age), by_records, 0)


def _tops(blocks: Floats) -> Floats:
    """The highest, second highest and a typical one along axis 0; NaN with too few blocks."""
    ordered, count = -blocks, np.asarray(len(blocks) - np.isnan(blocks).sum(axis=0))
    ordered.sort(axis=0)
    tops = -np.array([ordered[0], ordered[1], pick(ordered, np.asarray(count * 2 // 5))])
    return np.where(count >= c.LEAST_BLOCKS, tops, np.nan)
