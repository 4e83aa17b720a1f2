"""When anomalous records open, worsen and end an incident."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from streamer.model.arrays import Floats

RUN, RUN_WITHIN = 4, 6
"""An incident opens on RUN anomalous records among RUN_WITHIN..."""
FAR_OUT = 3.0
"""...or on one whose score is this many times the least that counts."""
CALM = 48
"""Records without an anomalous one that end it."""
WORSE, LONGER = 2.0, 10
"""An update is sent when the peak, or the number of records, has grown by its factor."""


class Step(NamedTuple):
    """A change to an incident at one index of the scores, with its peak and size at the time."""

    index_: int
    type: Literal["opened", "updated", "resolved"]
    peak: float
    records: int


class Tracker(msgspec.Struct):
    """The incident rules, on scores and positions alone."""

    recent: list[int] = []
    """Positions of the last anomalous records."""
    records: int = 0
    """Anomalous records in the open incident; 0 if none is open."""
    peak: float = 0.0
    reported_peak: float = 0.0
    reported_records: int = 0

    def scan(self, scores: Floats, start: int, min_score: float) -> Iterator[Step]:
        """The steps that follow from `scores`, the first of which is at position `start`."""
        flagged = np.flatnonzero(scores > min_score)
        for index, score in zip(flagged.tolist(), scores[flagged].tolist(), strict=True):
            position = start + index
            if self.records and position > self.recent[-1] + CALM:
                yield self.close(self.recent[-1] + CALM - start)
            self.recent = [*self.recent[1 - RUN :], position]
            if self.records:
                self.records += 1
                self.peak = max(self.peak, score)
                if (
                    score >= WORSE * self.reported_peak
                    or self.records >= LONGER * self.reported_records
                ):
                    yield self._report(index, "updated")
                continue
            run = sum(position - earlier < RUN_WITHIN for earlier in self.recent)
            if run == RUN or score > FAR_OUT * min_score:
                self.records, self.peak = run, score
                yield self._report(index, "opened")
        if self.records and self.recent[-1] + CALM < start + len(scores):
            yield self.close(self.recent[-1] + CALM - start)

    def close(self, index: int) -> Step:
        step = Step(index, "resolved", self.peak, self.records)
        self.recent, self.records = [], 0
        return step

    def _report(self, index: int, kind: Literal["opened", "updated"]) -> Step:
        self.reported_peak, self.reported_records = self.peak, self.records
        return Step(index, kind, self.peak, self.records)
