"""The limits that open an incident, from each signal's highest value in each block of time.

They follow the stream's rate, its autocorrelation and its ordinary bursts, with no model of any. A
limit of a residual rests on the blocks below the upper fifth, so clear faults on fewer days
than that do not raise it. Those of a level, a jump and the roughness follow the second highest.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import msgspec
import numpy as np

from streamer.detector import step as s
from streamer.model import Column, Recipe
from streamer.model.arrays import (
    DAY,
    HOUR,
    MINUTE,
    WEEK,
    Floats,
    Ints,
    Records,
    quantile,
    select,
    zeroed,
)
from streamer.model.expectation import INNER
from streamer.model.recipe import Part


class _Rule(NamedTuple):
    part: Part
    least: float
    """The least that counts as a block's highest value."""
    reach: float
    """A block counts if it is within this many times the usual one, and another is as high."""
    margin: float
    """The limit is this many times the highest that counts..."""
    for_features: float
    """...and this share more for each e-fold of features, as each is a further chance to pass."""
    usual: float = 0.8
    """The quantile of the blocks that always counts. Faults in fewer blocks do not move it."""
    for_variety: float = 0.0
    """It also grows by this power of the usual block over the lower quartile's."""
    for_youth: float = 1.0
    """The power of a stream's `Maxima.youth` that applies."""


_ANY = math.inf
_RULES = {
    s.FAST: _Rule("fast", 2.2, 2.3, margin=1.44, for_features=0.34, usual=0.75, for_variety=1.15),
    s.SLOW: _Rule("slow", 0.8, reach=3.5, margin=2.1, for_features=0.18),
    s.LEVEL: _Rule("level", 3.75, reach=_ANY, margin=1.16, for_features=0.6),
    s.JUMP: _Rule("jump", 0.37, reach=_ANY, margin=1.3, for_features=0.38),
    s.RANGE: _Rule("range", 0.054, reach=5.4, margin=2.75, for_features=0.3),
    # Until a cycle is known, each half of it is a run.
    s.RUN: _Rule("run", 18, reach=_ANY, margin=4.9, for_features=0.4, for_youth=3.4),
    s.ROUGHNESS: _Rule("roughness", 0.75, _ANY, margin=1.12, for_features=0.55, for_variety=0.25),
}
"""The least level and jump are in the column's scales. The figures were tuned together."""
# The score's calibration has a margin for youth of its own.
_SCORE = _Rule("score_limit", 2.7, 1.43, margin=3.15, for_features=0.7, for_youth=0.4, usual=0.56)
_INNER_SLOW = 1.4
"""The inner residual's slow average gets this many times the margin, as relations wander."""
_STILLER = 1.1
"""The same for a fall in roughness, as noise that follows the level falls each night."""
_APART_RECORDS, _APART_SECONDS = 2.5, 35 * MINUTE
"""A run far from close siblings opens an incident once it is past both, however often it has come.
Machines may start or change speed some minutes before each other."""
_FOR_YOUTH, _YOUNGEST = 0.33, 6 * HOUR
"""Of a margin, added for each e-fold by which a stream is under a week old, down to this age..."""
_ENOUGH_RECORDS = 1024
"""...or has had fewer records than these."""
_WITHOUT_TIMES = 2.5
"""A further factor for a stream whose age is unknown, and that has no calendar."""
_JOINED_AT, _MOST_BLOCKS = 16, 32
"""Pairs of blocks are joined at the first count, until a block is about a day long."""
_LEAST_BLOCKS = 4
"""With fewer, a signal has no limit yet."""
_UNTIMED_BLOCK = 8192
"""Records in the longest block, without times."""
SILENT_RECORDS = 32
"""A sensor is silent after three times its longest usual gap, this many records, and a minute."""


class Maxima(msgspec.Struct):
    """Of successive blocks of a stream. The last block is still open. NaN is none."""

    signals: Floats
    """(blocks, 2, SIGNALS, d) float32, of each signal and of its negative."""
    scores: Floats
    starts: list[int]
    """The position of each block's first record."""
    length: int
    """Records in a block."""
    since: int
    """The position at which they began."""
    youth: float = 1.0
    """The factor by which the last limits were wider for the stream's youth."""

    @classmethod
    def begin(cls, d: int, position: int, length: int) -> Self:
        blank = np.full((1, 2, s.SIGNALS, d), np.nan, np.float32)
        return cls(blank, np.full(1, np.nan), [position], length, position)

    def take(self, state: Records, head: Records, step: float) -> bool:
        """Move the highest values out of a stream's state. True if that ends a block."""
        np.fmax(self.signals[-1], state["highest"].transpose(1, 2, 0), out=self.signals[-1])
        self.scores[-1] = np.fmax(self.scores[-1], head["highest_score"])
        state["highest"] = head["highest_score"] = np.nan
        if ended := int(head["seen"]) - self.starts[-1] >= self.length:
            self._open_block(int(head["seen"]), step)
        return ended

    def accept_stillness(self, state: Records) -> None:
        """Let the stillness of a departure that is adopted count, as if two blocks had had it."""
        still = self.signals[-3:, 1, s.ROUGHNESS]
        np.fmax(still, state["highest"][:, 1, s.ROUGHNESS], out=still)

    def forget(self, first: int, last: int) -> None:
        """Blank the blocks that hold the positions from `first` to `last`."""
        hit = (np.array(self.starts) <= last) & (np.array([*self.starts[1:], math.inf]) >= first)
        self.scores[hit] = self.signals[hit, :, : s.GAP] = np.nan

    def select(self, index: Ints) -> None:
        """Keep the columns at `index`, where -1 is a new one."""
        self.signals = select(self.signals, index)

    def usual_gaps(self) -> Floats:
        """(d,) the most records that there usually are from one reading to the next."""
        gaps = np.sort(zeroed(self.signals[:, 0, s.GAP]), axis=0)
        return np.asarray(gaps[-min(2, len(gaps))] + 1, np.float64)

    def recentre(self, moves: Floats) -> None:
        """The columns' centres have moved by so much."""
        self.signals[:, :, s.LEVEL] -= np.array([moves, -moves]).clip(-1e36, 1e36)

    def limits(
        self, columns: Sequence[Column], scales: Floats, seen: int, step: float, recipe: Recipe
    ) -> tuple[Floats, float]:
        """(d, 2, SIGNALS) those of the signals, infinite for none, and that of the score.

        `scales` are NaN for a column that is not watched.
        """
        records, blocks = max(seen - self.since, 1), self.signals[:-1]
        younger = WEEK / max(records * step, _YOUNGEST) if step > 0 else 1
        self.youth = 1 + _FOR_YOUTH * math.log(max(younger, _ENOUGH_RECORDS / records, 1))
        self.youth *= 1 if step > 0 else _WITHOUT_TIMES
        features = math.log(max(np.isfinite(scales[[not one.input for one in columns]]).sum(), 1))
        limits = np.full(blocks.shape[1:], np.inf)
        for signal, rule in _RULES.items():
            if recipe.has(rule.part):
                own = slice(signal, signal + 1 + (signal < s.LEVEL))
                unit = scales if signal in (s.LEVEL, s.JUMP) else 1.0
                limits[:, own] = _limit(blocks[:, :, own], rule, unit, self.youth, features)
        limits[:, s.SLOW + INNER] *= _INNER_SLOW
        limits[1, s.ROUGHNESS] *= _STILLER
        limits[:, s.APART] = max(_APART_RECORDS, _APART_SECONDS / step if step > 0 else 0)
        gaps = max(SILENT_RECORDS, MINUTE / step if step > 0 else 0)
        limits[0, s.GAP] = np.maximum(3 * (self.usual_gaps() - 1), gaps)
        for j, column in enumerate(columns):
            if column.direction:
                limits[int(column.direction > 0), [*range(s.ROUGHNESS), s.APART], j] = np.inf
            if column.min_deviation:
                limits[0, s.ROUGHNESS, j] = np.inf
        of_score = float(_limit(self.scores[:-1], _SCORE, 1.0, self.youth, features))
        return limits.transpose(2, 0, 1), of_score if recipe.has(_SCORE.part) else math.inf

    def _open_block(self, position: int, step: float) -> None:
        blocks = [self.signals, self.scores]
        longest, count = math.ceil(DAY / step) if step > 0 else _UNTIMED_BLOCK, len(self.starts)
        if self.length < 0.7 * longest and count >= _JOINED_AT and count % 2 == 0:
            blocks = [np.fmax(one[::2], one[1::2]) for one in blocks]
            self.starts, self.length = self.starts[::2], min(2 * self.length, longest)
        elif count > _MOST_BLOCKS:
            blocks, self.starts = [one[1:] for one in blocks], self.starts[1:]
        self.signals, self.scores = (np.concatenate([one, one[:1] * np.nan]) for one in blocks)
        self.starts = [*self.starts, position]


def _limit(
    blocks: Floats, rule: _Rule, unit: Floats | float, youth: float, features: float
) -> Floats:
    """From the blocks along the first axis; infinite with too few. `features` is a logarithm."""
    if len(blocks) < _LEAST_BLOCKS:
        return np.full(blocks.shape[1:], np.inf)
    blocks = np.maximum(blocks, rule.least * unit)
    usual = quantile(blocks, rule.usual)
    second = np.sort(np.where(blocks <= rule.reach * usual, blocks, 0), axis=0)[-2]
    limit = np.maximum(usual, second) * rule.margin
    limit *= youth**rule.for_youth + rule.for_features * features
    if rule.for_variety:
        limit *= (usual / quantile(blocks, 0.25)) ** rule.for_variety
    return np.where((~np.isnan(blocks)).sum(axis=0) >= _LEAST_BLOCKS, limit, np.inf)
