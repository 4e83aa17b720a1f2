"""A run of held-back rows, which becomes the new normal if it lasts."""

import math

import msgspec
import numpy as np

from streamer.engine.window import SEGMENT_RECORDS, Period
from streamer.model.arrays import Floats
from streamer.model.model import Model

CALM = 64
"""Admissible records that end a departure."""
SUBSIDED = 4.0
"""A departure whose scores fall by this factor is over: what remains is a new one."""


class Departure(msgspec.Struct):
    period: Period
    until: int = 0
    """The position of its last record."""
    severity: float = 0.0
    """The mean log10 of its runs' median scores, each taken as at least 1."""
    runs: int = 0

    def has_subsided(self, scores: Floats) -> bool:
        return _severity(scores) < self.severity - math.log10(SUBSIDED)

    def extend(self, scores: Floats, until: int) -> None:
        self.until, self.runs = until, self.runs + 1
        self.severity += (_severity(scores) - self.severity) / self.runs

    @property
    def patience(self) -> int:
        """The records that it must last: the farther out, the likelier a fault, so the more."""
        return int(SEGMENT_RECORDS * min(1 + self.severity, 3))

    def adopted(self, model: Model, position: int) -> Period:
        """Its sample as a segment at `position`, less the rows that stand out even from it."""
        period = Period(position)
        if rows := self.period.sample.rows:
            scores, _ = model.score(rows)
            period.sample.add(rows, np.flatnonzero(scores <= 2 * 10 ** _severity(scores)))
        return period


def _severity(scores: Floats) -> float:
    return math.log10(max(np.sort(scores)[len(scores) // 2], 1))
