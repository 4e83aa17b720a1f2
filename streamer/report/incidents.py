"""Events gathered back into incidents, and labelled stretches compared with them.

A stream here is one key's records, even if they share a model with others. All are counted,
and the highest incidents and longest stretches are kept for the page.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from streamer.engine import Output
from streamer.events import Event, FileSource, Kind
from streamer.records import Batch

Indexes = NDArray[np.intp]

KEPT = 200
"""Incidents of each kind. Each has a close-up, so this bounds the page at a few megabytes."""
KEPT_STRETCHES = 3000
"""About as many as a timeline has points."""
_NONE = np.empty(0, np.intp)


def row_of(event: Event) -> int:
    assert isinstance(event.source, FileSource)
    return event.source.row


def group(codes: NDArray[np.int64]) -> dict[int, Indexes]:
    """The indexes at which each code stands, in order."""
    order = np.argsort(codes, kind="stable")
    starts = np.flatnonzero(np.diff(codes[order], prepend=~codes[order[:1]]))
    return dict(zip(codes[order[starts]].tolist(), np.split(order, starts)[1:], strict=True))


@dataclass(frozen=True)
class Step:
    """A batch as the engine scored it. Behind a stage, its rows are not in order."""

    batch: Batch
    output: Output
    labels: NDArray[np.floating] | None
    first: int
    """The position of its first record. A position counts all records that the engine got."""

    @cached_property
    def groups(self) -> Mapping[str, Indexes]:
        """The indexes of each stream's records."""
        return {self.batch.keys[key]: own for key, own in group(self.batch.key_index).items()}

    def indexes(self, streams: Sequence[str]) -> Indexes:
        """Those of several streams' records, in order."""
        own = [self.groups.get(stream, _NONE) for stream in streams]
        return own[0] if len(own) == 1 else np.sort(np.concatenate(own))

    @cached_property
    def places(self) -> list[int]:
        """For each event, the index of its record: the highest-scoring, if its row has several."""
        if not self.output.events:
            return []
        order = np.argsort(self.batch.offsets, kind="stable")
        rows, places = self.batch.offsets[order], []
        scores = np.nan_to_num(self.output.scores, nan=-np.inf)
        for event in self.output.events:
            found = order[slice(*np.searchsorted(rows, (row_of(event), row_of(event) + 1)))]
            if len(found) > 1:
                own = np.intersect1d(found, self.groups.get(event.key, _NONE))
                found = own if len(own) else found
            # A silence may point to a record of an earlier batch.
            places.append(int(found[scores[found].argmax()]) if len(found) else 0)
        return places


@dataclass(slots=True)
class ListedIncident:
    number: int
    stream: str
    opened: Event
    explained: Event
    """The event whose values are shown: see `_explains_better`."""
    last: Event
    start: int
    """The position of the record at which it opened."""
    end: int
    """The position of its latest event."""
    with_context: Event | None = None
    """The latest event that has a context."""
    explained_score: float = -np.inf
    peak: float = 0.0
    records: int = 0
    labelled: bool = False
    """Whether a record that came while a novelty was open has the label."""
    keys: tuple[str, ...] = ()
    """Of a fleet's incident, those that its events have listed."""

    @property
    def shown(self) -> str:
        """The stream of its close-up. A fleet has no records of its own."""
        return self.keys[0] if self.keys else self.stream


@dataclass(slots=True)
class LabelledRun:
    """Labelled records of one stream, with no other between them."""

    stream: str
    rows: list[int]
    times: list[float]
    records: int = 0
    found: bool = False
    """Whether the same stream was in a novelty during it, or opened a drift or a silence."""


class IncidentLog:
    """Follows a replay's events. A stream can have several incidents open at once."""

    def __init__(self, min_score: float) -> None:
        self._min_score = min_score
        self.counts: Counter[Kind] = Counter()
        self.by_stream: defaultdict[str, Counter[Kind]] = defaultdict(Counter)
        self.labelled = 0
        """Novelties with a labelled record."""
        self.open: dict[str, ListedIncident] = {}
        self.stretches = Stretches()
        self._highest: dict[Kind, list[tuple[float, int, ListedIncident]]] = defaultdict(list)

    def add(self, step: Step) -> None:
        active = list(self.open.values())
        for event, place in zip(step.output.events, step.places, strict=True):
            if event.type == "opened":
                active.append(self._open(event, step.first + place))
            self._follow(event, step.first + place, float(step.output.scores[place]))
        covered = np.zeros(len(step.batch), bool)
        for incident in active:
            own = step.indexes(incident.keys or [incident.stream])
            own = own[own >= incident.start - step.first]
            if incident.opened.kind == "novelty":
                if incident.last.type == "resolved":
                    own = own[own <= incident.end - step.first]
                covered[own] = True
                self._credit(incident, step, own)
            elif incident.start >= step.first:
                covered[own[: len(incident.keys) or 1]] = True
        if step.labels is not None:
            self.stretches.add(step, step.labels == 1, covered)

    def highest(self) -> list[ListedIncident]:
        """Up to KEPT incidents of each kind, open ones among them, in the order of opening."""
        kept = []
        for kind in self.counts:
            still_open = (_ranked(one) for one in self.open.values() if one.opened.kind == kind)
            kept += heapq.nlargest(KEPT, chain(self._highest[kind], still_open))
        return sorted((incident for *_, incident in kept), key=lambda one: one.number)

    def _open(self, event: Event, position: int) -> ListedIncident:
        self.counts[event.kind] += 1
        self.by_stream[event.key][event.kind] += 1
        incident = ListedIncident(
            self.counts.total(), event.key, event, event, event, position, position
        )
        self.open[event.incident] = incident
        return incident

    def _follow(self, event: Event, position: int, score: float) -> None:
        """`score` is that of the event's record."""
        incident = self.open[event.incident]
        incident.last, incident.end = event, max(position, incident.end)
        incident.peak, incident.records = event.score, event.records
        for key in [key for key in event.keys if key not in incident.keys]:
            incident.keys += (key,)
            self.by_stream[key][event.kind] += 1
        if event.context:
            incident.with_context = event
        if event.type == "resolved":
            highest = self._highest[event.kind]
            keep = heapq.heappush if len(highest) < KEPT else heapq.heappushpop
            keep(highest, _ranked(self.open.pop(event.incident)))
        if _explains_better(event, score, incident):
            incident.explained, incident.explained_score = event, score

    def _credit(self, incident: ListedIncident, step: Step, own: Indexes) -> None:
        """Note a novelty's labels, and its records since its last event: a file may end in it."""
        if not incident.labelled and step.labels is not None and 1 in step.labels[own]:
            incident.labelled = True
            self.labelled += 1
        if incident.keys:  # The scores are its keys', not the fleet's.
            return
        since = step.output.scores[own[own > incident.end - step.first]]
        since = since[since > self._min_score]
        incident.peak = float(since.max(initial=incident.peak))
        incident.records += len(since)


def _explains_better(event: Event, score: float, incident: ListedIncident) -> bool:
    """A novelty is shown as of its highest score, and the other kinds as of their latest values.

    The values of a drift that has recovered are normal again, and those that an event only repeats
    belong to an earlier row.
    """
    if event is not incident.opened and event.features == incident.explained.features:
        return False
    if event.kind == "novelty":
        return event.type != "resolved" and score > incident.explained_score
    return (event.kind, event.reason) != ("drift", "recovered")


def _ranked(incident: ListedIncident) -> tuple[float, int, ListedIncident]:
    return incident.peak, -incident.number, incident


class Stretches:
    """The labelled stretches of all streams, each found or missed by its own stream alone."""

    def __init__(self) -> None:
        self.count = self.found = 0
        self._open: dict[str, LabelledRun] = {}
        self._longest: list[tuple[int, int, LabelledRun]] = []

    def add(self, step: Step, labelled: NDArray[np.bool_], covered: NDArray[np.bool_]) -> None:
        """`covered` marks the records at which their stream was in an incident."""
        batch = step.batch
        streams = [batch.keys[key] for key in np.unique(batch.key_index[labelled]).tolist()]
        for stream in dict.fromkeys([*streams, *self._open]):
            own = step.groups.get(stream, _NONE)
            if len(own) and not labelled[own[0]]:
                self._close(stream)
            edges = np.flatnonzero(np.diff(labelled[own], prepend=False, append=False))
            for start, stop in edges.reshape(-1, 2).tolist():
                ends = own[[start, stop - 1]]
                rows, times = batch.offsets[ends].tolist(), batch.times[ends].tolist()
                self.count += stream not in self._open
                stretch = self._open.setdefault(stream, LabelledRun(stream, rows, times))
                stretch.rows[1], stretch.times[1] = rows[1], times[1]
                stretch.records += stop - start
                if not stretch.found and covered[own[start:stop]].any():
                    stretch.found = True
                    self.found += 1
                if stop < len(own):
                    self._close(stream)

    def longest(self) -> list[LabelledRun]:
        """Up to KEPT_STRETCHES, and those that reach the end of the file."""
        return [*(stretch for *_, stretch in self._longest), *self._open.values()]

    def _close(self, stream: str) -> None:
        if stretch := self._open.pop(stream, None):
            keep = heapq.heappush if len(self._longest) < KEPT_STRETCHES else heapq.heappushpop
            keep(self._longest, (stretch.records, id(stretch), stretch))
