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
from streamer.model.arrays import DAY, HOUR, MINUTE, WEEK, Floats, Ints, Records, quantile, select, zeroed
from streamer.model.expectation import INNER
from streamer.model.recipe import Part


class _Rule(NamedTuple):
    part: Part
    least: float
    """The least that counts as a block's highest value."""
    usual: float
    """The quantile of the blocks that always counts. Faults in fewer blocks do not move it."""
    reach: float
    """A block counts too if it is within this many times that, and another is as high."""
    margin: float
    """The limit is this many times the highest that counts..."""
    for_features: float
    """...and this share more for each e-fold of features, as each is a further chance to pass."""


_RULES = {
    s.FAST: _Rule("fast", least=2.2, usual=0.7, reach=2.0, margin=1.8, for_features=0.22),
    s.SLOW: _Rule("slow", least=0.8, usual=0.8, reach=2.4, margin=2.1, for_features=0.2),
    s.LEVEL: _Rule("level", least=3.0, usual=0.8, reach=math.inf, margin=1.16, for_features=0.55),
    s.JUMP: _Rule("jump", least=0.56, usual=0.8, reach=math.inf, margin=1.3, for_features=0.3),
    s.ROUGHNESS: _Rule(
        "roughness", least=0.6, usual=0.8, reach=math.inf, margin=1.25, for_features=0.55
    ),
}
"""The least level and jump are in the column's scales."""
_SCORE = _Rule("score_limit", least=3.8, usual=0.5, reach=1.6, margin=2.25, for_features=0.55)
_INNER_SLOW = 1.6
"""The inner residual's slow average gets this many times the margin, as relations wander."""
APART_RECORDS = 3.5
"""Records in a row far from close siblings that open an incident, however often they have come."""
_FOR_YOUTH, _YOUNGEST = 0.3, 6 * HOUR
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
                margin = rule.margin * (self.youth + rule.for_features * features)
                limits[:, own] = margin * _usual(blocks[:, :, own], rule, unit)
        limits[:, s.SLOW + INNER] *= _INNER_SLOW
        limits[:, s.APART] = APART_RECORDS
        gaps = max(SILENT_RECORDS, MINUTE / step if step > 0 else 0)
        limits[0, s.GAP] = np.maximum(3 * (self.usual_gaps() - 1), gaps)
        for j, column in enumerate(columns):
            if column.direction:
                limits[int(column.direction > 0), [*range(s.ROUGHNESS), s.APART], j] = np.inf
            if column.min_deviation:
                limits[0, s.ROUGHNESS, j] = np.inf
        # The score's calibration has a margin for youth of its own.
        margin = _SCORE.margin * (math.cbrt(self.youth) + _SCORE.for_features * features)
        of_score = margin * float(_usual(self.scores[:-1], _SCORE, 1.0))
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


def _usual(blocks: Floats, rule: _Rule, unit: Floats | float) -> Floats:
    """The highest block that counts, along the first axis; infinite with too few blocks."""
    blocks = np.maximum(blocks, rule.least * unit)
    if len(blocks) < _LEAST_BLOCKS:
        return np.full(blocks.shape[1:], np.inf)
    usual = quantile(blocks, rule.usual)
    second = np.sort(np.where(blocks <= rule.reach * usual, blocks, 0), axis=0)[-2]
    return np.where(
        (~np.isnan(blocks)).sum(axis=0) >= _LEAST_BLOCKS, np.maximum(usual, second), np.inf
    )
