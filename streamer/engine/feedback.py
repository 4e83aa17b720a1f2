"""Rows of recent incidents, and the bounded sets into which an operator's verdict moves them."""

import msgspec
import numpy as np

from streamer.engine.sample import Sample
from streamer.events import Verdict
from streamer.model.arrays import Floats, Rows

RECENT_INCIDENTS = 16
INCIDENT_ROWS = 32
JUDGED_INCIDENTS = 8
"""Kept for each verdict; the oldest makes way."""


class Casebook(msgspec.Struct):
    recent: dict[str, Sample] = {}
    verdicts: dict[str, Verdict] = {}
    """Given since the last refit was requested."""
    real: dict[str, Rows] = {}
    normal: dict[str, Rows] = {}
    revision: int = 0

    def begin(self, incident: str) -> None:
        self.recent[incident] = Sample(INCIDENT_ROWS)
        unjudged = [name for name in self.recent if name not in self.verdicts]
        for name in unjudged[:-RECENT_INCIDENTS]:
            del self.recent[name]

    def collect(self, incident: str, rows: Rows, scores: Floats) -> None:
        self.recent[incident].add(rows, np.flatnonzero(scores > 1))
        self.revision += 1

    def judge(self, incident: str, verdict: Verdict) -> bool:
        """Note a verdict for the next refit. False if the incident is not known."""
        known = incident in self.recent or incident in self.real or incident in self.normal
        if known:
            self.verdicts[incident] = verdict
            self.revision += 1
        return known

    def settle(self) -> None:
        """Move the rows of newly judged incidents to where a refit reads them."""
        for incident, verdict in self.verdicts.items():
            earlier = self.real.pop(incident, None) or self.normal.pop(incident, None)
            rows = self.recent[incident].rows if incident in self.recent else earlier
            if rows:
                (self.real if verdict == "real" else self.normal)[incident] = rows
        self.revision += len(self.verdicts)
        self.verdicts = {}
        for judged in (self.real, self.normal):
            for incident in list(judged)[:-JUDGED_INCIDENTS]:
                del judged[incident]

    def count(self, verdict: Verdict) -> int:
        latest = dict.fromkeys(self.real, "real") | dict.fromkeys(self.normal, "normal")
        return list((latest | self.verdicts).values()).count(verdict)
