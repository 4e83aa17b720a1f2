"""Events gathered back into incidents. All are counted, and the highest are kept."""

import heapq
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamer.engine import Output
from streamer.events import Event, FileSource
from streamer.records import Batch

SHARED = "(keys past the limit)"
"""The name of the stream that takes the keys without a model of their own."""
KEPT = 200


def row_of(event: Event) -> int:
    assert isinstance(event.source, FileSource)
    return event.source.row


@dataclass(slots=True)
class Incident:
    number: int
    stream: str
    opened: Event
    explained: Event
    """Of its events, the one at the strangest record."""
    last: Event
    explained_score: float = 0.0
    peak: float = 0.0
    records: int = 0
    labelled: bool = False
    """Whether one of its anomalous records has the label."""


class IncidentLog:
    def __init__(self, min_score: float) -> None:
        self._min_score = min_score
        self.count = 0
        self.labelled = 0
        self.open: dict[str, Incident] = {}
        self._highest: list[tuple[float, int, Incident]] = []

    def add(self, batch: Batch, output: Output, labels: NDArray[np.float64] | None) -> None:
        """`batch.keys` names streams: SHARED stands for each key without a model."""
        hits = np.flatnonzero((output.scores > self._min_score) & (labels == 1))
        rows, keys = batch.offsets[hits], batch.key_index[hits]
        streams, done = set(batch.keys), 0
        for event in output.events:
            before = max(done, int(np.searchsorted(rows, row_of(event))))
            self._credit(batch, keys[done:before])
            first, last = np.searchsorted(batch.offsets, (row_of(event), row_of(event) + 1))
            score = float(np.fmax.reduce(output.scores[first:last], initial=0))
            self._follow(event, event.key if event.key in streams else SHARED, score)
            done = before
        self._credit(batch, keys[done:])
        self._catch_up(batch, output)

    def highest(self) -> list[Incident]:
        """Up to KEPT incidents, open ones among them, in the order of their opening."""
        ranked = heapq.nlargest(KEPT, [*self._highest, *map(_ranked, self.open.values())])
        return sorted((incident for *_, incident in ranked), key=lambda one: one.number)

    def _follow(self, event: Event, stream: str, score: float) -> None:
        """`score` is that of the event's row."""
        if event.type == "opened":
            self.count += 1
            self.open[event.incident] = Incident(self.count, stream, event, event, event)
        incident = self.open[event.incident]
        incident.last, incident.peak, incident.records = event, event.score, event.records
        if event.type != "resolved" and score > incident.explained_score:
            incident.explained, incident.explained_score = event, score
        if event.type == "resolved":
            keep = heapq.heappush if len(self._highest) < KEPT else heapq.heappushpop
            keep(self._highest, _ranked(self.open.pop(event.incident)))

    def _catch_up(self, batch: Batch, output: Output) -> None:
        """Count what open incidents have gained since their last event; a file may end in one."""
        flagged = np.flatnonzero(output.scores > self._min_score)
        if not self.open or not len(flagged):
            return
        incidents = {incident.stream: incident for incident in self.open.values()}
        columns = (batch.key_index[flagged], batch.offsets[flagged], output.scores[flagged])
        for key, row, score in zip(*(column.tolist() for column in columns), strict=True):
            incident = incidents.get(batch.keys[key])
            if incident and row > row_of(incident.last):
                incident.peak, incident.records = max(incident.peak, score), incident.records + 1

    def _credit(self, batch: Batch, keys: NDArray[np.int64]) -> None:
        if not len(keys):
            return
        streams = {batch.keys[key] for key in np.unique(keys).tolist()}
        for incident in self.open.values():
            if incident.stream in streams and not incident.labelled:
                incident.labelled = True
                self.labelled += 1


def _ranked(incident: Incident) -> tuple[float, int, Incident]:
    return incident.peak, -incident.number, incident
