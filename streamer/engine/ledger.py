"""The steps in the life of any incident, and the two kinds that no single record opens."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from streamer.engine.explain import drift_contributions
from streamer.engine.output import Place
from streamer.engine.policy import Policy
from streamer.engine.roster import COVERED, GONE, SILENT, Roster
from streamer.engine.table import Table
from streamer.events import Contribution, Event, Reason
from streamer.model.drift import Drift
from streamer.stream import constants as c
from streamer.stream.incidents import Case, Cause, Incident, identifier, rounded
from streamer.stream.stream import Stream

RECORDS = "records"
"""The feature that the incident of a silent key names."""
SILENT_KEYS = "silent_keys"
"""The context field that lists the keys which one such incident covers."""


class Ledger:
    def __init__(self, table: Table, roster: Roster, policy: Policy) -> None:
        self._table, self._roster, self._policy = table, roster, policy
        self.touch = table.touch

    def min_score(self, key: str) -> float:
        return self._policy.rules(key).min_score

    def open(
        self,
        stream: Stream,
        cause: Cause,
        place: Place,
        position: int,
        features: list[Contribution],
    ) -> Incident:
        """Nobody hears of it before `tell`."""
        (work, row), time = place, place.time
        key = work.key(row) if stream.key is None else stream.key
        incident = stream.incidents[cause, key] = Incident(
            id=identifier(work.source(row), int(work.batch.items[row]), key, cause),
            cause=cause,
            key=key,
            start=time,
            first=position,
            last=position,
            last_time=time,
            features=features,
        )
        stream.cases.by_id[incident.id] = Case(
            key=key,
            kind=incident.kind,
            opened=time,
            first=position,
            last=position,
            score=0.0,
            feature=features[0].name,
        )
        self.touch(stream)
        return incident

    def raise_peak(self, stream: Stream, incident: Incident, score: float, place: Place) -> None:
        if score > incident.peak:
            if incident.kind == "novelty":
                place.work.peaks.append((incident.peak, score))
            elif not incident.peak:
                place.work.peaks.append((0.0, math.inf))
            incident.peak = stream.cases.by_id[incident.id].score = score

    def tell(
        self, stream: Stream, incident: Incident, place: Place, time: float | None = None
    ) -> None:
        work, row = place
        time = place.time if time is None else time
        work.events.append((row, incident.tell(work.source(row), time, stream.learner.version)))
        stream.cases.by_id[incident.id].opened = incident.start
        self.touch(stream)

    def resolve(
        self,
        stream: Stream,
        incident: Incident,
        reason: Reason,
        place: Place | None,
        position: int | None = None,
    ) -> list[Event]:
        """The last event, unless the incident was never told of. It is also noted at `place`."""
        own = place is not None and stream.key in (None, place.work.key(place.row))
        time = place.time if place and own else max(incident.last_time, incident.time)
        if incident.cause == "silent key" and time > incident.last_time and incident.features:
            _lengthen(incident, time - incident.last_time)
        events = []
        if incident.latest:
            source = place.work.source(place.row) if place else incident.latest.source
            events.append(incident.tell(source, time, stream.learner.version, reason))
        if place:
            place.work.events += [(place.row, event) for event in events]
        case = stream.cases.by_id[incident.id]
        case.resolved = incident.time if events else time
        case.last = self._table.seen(stream) if position is None else position
        del stream.incidents[incident.cause, incident.key]
        self.touch(stream)
        return events

    def resolve_each(
        self, stream: Stream, incidents: Sequence[Incident], reason: Reason, place: Place | None
    ) -> list[Event]:
        ordered = sorted(incidents, key=lambda incident: (incident.key, incident.cause))
        return [event for one in ordered for event in self.resolve(stream, one, reason, place)]

    def follow_drift(
        self, stream: Stream, drift: Drift, names: tuple[str, ...], place: Place
    ) -> None:
        """Take a new measure of how far the stream has moved."""
        learner, seen, score = stream.learner, self._table.seen(stream), float(drift.scores.max())
        incident = stream.incident("drift")
        if score > (c.DRIFT_WORSE * incident.latest.score if incident and incident.latest else 1):
            features = drift_contributions(stream.layout, drift, names)
            incident = incident or self.open(stream, "drift", place, seen, features)
            incident.features, incident.records = features, max(seen - incident.first, 1)
            incident.last = incident.grown_at = seen
            self.raise_peak(stream, incident, score, place)
            self.tell(stream, incident, place)
        elif incident and score > c.DRIFT_GROWTH * incident.peak:
            incident.last = incident.grown_at = seen
            self.raise_peak(stream, incident, score, place)
        elif incident and score > c.DRIFT_HOLD:
            incident.last = seen
            settled = learner.seconds(seen - incident.grown_at) >= c.SETTLED_AFTER
            if settled and stream.cases.by_id[incident.id].verdict != "real":
                learner.renew_reference()
                self.resolve(stream, incident, "new_normal", place)
        elif incident and learner.seconds(seen - incident.last) >= c.DRIFT_CALM:
            self.resolve(stream, incident, "recovered", place)

    def silence(self, silent: Sequence[Stream], falling: Sequence[Stream], place: Place) -> None:
        """Keys have stopped. If many stop together, the first has one incident for them all."""
        silent, falling = (
            [one for one in group if self._expected(one)] for group in (silent, falling)
        )
        together = len(silent) + len(falling) >= c.SILENT_TOGETHER
        for stream in silent[:1] if together else silent:
            covered = [*silent, *falling] if together else []
            self._roster.presence["silence"][[one.id for one in covered]] = COVERED
            self._roster.presence["silence"][stream.id] = SILENT
            if stream.incident("silent key"):
                continue
            since, gap = (
                float(self._roster.presence["time"][stream.id]),
                self._roster.usual_gap(stream.id),
            )
            # By the others' clocks, if its wait began anew after a mute.
            seconds = max(self._roster.quiet_for(stream.id), self._roster.clock.now - since)
            features = [Contribution(RECORDS, rounded(seconds), rounded(gap), 1.0)]
            incident = self.open(stream, "silent key", place, self._table.seen(stream), features)
            incident.records = max(len(covered), 1)
            incident.tally({SILENT_KEYS: {one.key or "": 1 for one in covered}} if covered else {})
            incident.last_time = since + seconds
            self.raise_peak(stream, incident, seconds / max(gap, 1e-3), place)
            self.tell(stream, incident, place, incident.last_time)

    def _expected(self, stream: Stream) -> bool:
        """Whether the key's silence matters. A muted one has its wait begin anew."""
        assert stream.key is not None
        if self._policy.is_muted(stream.key, self._roster.clock.now):
            self._roster.excuse(stream.id)
            return False
        if not (watched := self._policy.rules(stream.key).silence):
            self._roster.presence["silence"][stream.id] = GONE
        return watched


def _lengthen(silence: Incident, seconds: float) -> None:
    """So that the last event of a key's silence gives its whole length."""
    [told] = silence.features
    assert isinstance(told.observed, float)
    silence.features = [replace(told, observed=rounded(told.observed + seconds))]
    silence.peak *= 1 + seconds / told.observed
