"""What comes of a batch, and the notes from which that is put together."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import msgspec
import numpy as np

from streamer.compiled import boxed
from streamer.detector import explain
from streamer.detector.incidents import source_at
from streamer.detector.stream import Stepped, Stream, batch_arrays
from streamer.events import Anomaly, Contribution, Event, Source, Withheld
from streamer.model.arrays import Floats, Ints
from streamer.records import Batch, Level


class Bands(NamedTuple):
    """(n, features) each, in the user's units, with a counter as its rate. NaN where unknown."""

    observed: Floats
    expected: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True, slots=True)
class Output:
    scores: Floats
    """(n,) NaN for a record that is muted, has no reading, or whose stream is warming up."""
    events: list[Event]
    anomalies: list[Anomaly]
    filled: int
    """Missing values."""
    shared: int
    """Records whose key found no room for a stream of its own."""
    evicted: int
    refits: list[int]
    """The rows at which a new model took effect."""
    bands: Bands | None = None
    peaks: list[tuple[float, float]] = field(default_factory=list)
    """Each rise of an incident's peak, from 0 for a new one. It is infinite for the kinds that
    `incidents.min_score` does not filter."""
    muted: int = 0
    """Records that a mute has skipped."""
    strengths: Floats = field(default_factory=lambda: np.empty(0))
    """(n,) each record's highest signal as a multiple of its limit. Above 1 opens an incident."""
    withheld: list[tuple[int, Withheld]] = field(default_factory=list)
    """The rows that score far above 1 and are in no incident that was told of, and why."""


class SharedCause(NamedTuple):
    """From a row of a batch on, the ways in which a fleet departs and has drifted, and how far."""

    row: int
    departures: dict[str, float]
    opened: bool
    """Whether the fleet has a novelty, or only nears one."""
    drifts: dict[str, float]
    drift_told: bool

    @classmethod
    def of(cls, fleet: Stream, row: int) -> Self:
        memory, incident = fleet.memory, fleet.incident("novelty")
        departures = memory.cases.by_id[incident.id].departures if incident else memory.nearing
        return cls(row, dict(departures), incident is not None, memory.drifts, memory.drift_told)


class Work:
    """A batch on its way. Streams take turns in any order, so each result notes its row."""

    def __init__(
        self,
        batch: Batch,
        origin: Source,
        zone: str,
        bands: bool = False,
        siblings: Floats | None = None,
    ) -> None:
        self.batch, self._origin = batch, origin
        siblings = batch.siblings.table if batch.siblings else siblings
        self.arrays = batch_arrays(batch.values, siblings, batch.times, zone)
        self.boxed = boxed(self.arrays)
        self.levels: Sequence[Level] = ()
        """One for each row, if the rows are fleets' medians."""
        self.shared_causes: dict[str, list[SharedCause]] = {}
        """By fleet, in order."""
        self.withheld: list[tuple[int, Withheld]] = []
        self.uses_shared_model = np.zeros(len(batch), bool)
        """The rows whose key has no model of its own."""
        self.bands = Bands(*np.full((4, *batch.values.shape), np.nan)) if bands else None
        self.events: list[tuple[int, Event]] = []
        self.anomalies: list[tuple[int, Anomaly]] = []
        self.refits: list[int] = []
        self.peaks: list[tuple[float, float]] = []
        self.filled = self.shared = self.evicted = self.muted = 0

    def key(self, row: int) -> str:
        return self.batch.keys[int(self.batch.key_index[row])]

    def source(self, row: int) -> Source:
        return source_at(self._origin, int(self.batch.offsets[row]))

    def note_fleet(self, stream: Stream, row: int) -> None:
        """Let the keys know how a stream departs from this row on, if it is their fleet's."""
        if stream.id < 0 and stream.key in self.shared_causes:
            cause = SharedCause.of(stream, self.levels[row].row if self.levels else row)
            self.shared_causes[stream.key].append(cause)

    def shared_cause(self, row: int) -> SharedCause:
        """That of the record's fleet, as it then was."""
        fleet = self.batch.siblings.fleets[row] if self.batch.siblings else None
        causes = self.shared_causes.get(fleet or "", [])
        at = bisect_right(causes, row, key=lambda cause: cause.row)
        return causes[at - 1] if at else SharedCause(0, {}, False, {}, False)

    def take_events(self) -> list[Event]:
        """For one record that is replaced again and again. What else was noted is dropped."""
        events = [event for _, event in self.events]
        self.events, self.withheld, self.refits, self.peaks = [], [], [], []
        return events

    def output(self) -> Output:
        events = sorted(self.events, key=lambda pair: (pair[0], pair[1].key))
        return Output(
            self.arrays.scores,
            [event for _, event in events],
            [anomaly for _, anomaly in sorted(self.anomalies, key=lambda pair: pair[0])],
            self.filled,
            self.shared,
            self.evicted,
            sorted(self.refits),
            self.bands,
            self.peaks,
            self.muted,
            self.arrays.strengths,
            sorted(self.withheld),
        )


class Cursor(NamedTuple):
    """The record at which something happens."""

    work: Work
    row: int

    @property
    def time(self) -> float:
        return float(self.work.batch.times[self.row])


class Scored(msgspec.Struct, gc=False):
    """One stream's consecutive records."""

    stream: Stream
    work: Work
    stepped: Stepped
    places: Ints
    """Of the stream's columns among the batch's features."""

    def place(self, index: int) -> Cursor:
        return Cursor(self.work, int(self.stepped.rows[index]))

    def contributions(self, index: int) -> list[Contribution]:
        batch, note = self.work.batch, self.stepped.notes[index]
        count = int(batch.siblings.counts[self.stepped.rows[index]]) if batch.siblings else 0
        return explain.contributions(self.stream, note, batch.texts, count)
