"""The steps in the life of any incident, and the two kinds that no single record opens."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from streamer.detector.explain import drift_contributions, drift_ways
from streamer.detector.incidents import Case, Cause, Incident, identifier, rounded
from streamer.detector.stream import Stream
from streamer.engine.output import Cursor
from streamer.engine.policy import Policy
from streamer.engine.roster import COVERED, SETTLED_AFTER, SILENT, Roster
from streamer.engine.shared_cause import explains_drift
from streamer.events import Contribution, Event, Reason
from streamer.model.arrays import DAY
from streamer.model.drift import HOLD, Drift

_DRIFT_WORSE, _DRIFT_GROWTH = 1.5, 1.1
"""A drift is updated each time it has grown by the first factor. The second shows that it still
grows: steady wear soon needs more than a week for the first."""
_FLEET_DRIFT = 1.5
"""The score at which a fleet's drift opens: no siblings take the weather out of its median."""
_DRIFT_CALM = 2 * DAY
"""Below `HOLD` for this long, a drift has recovered. A rest day is too short."""
_SILENT_TOGETHER = 5
"""This many keys that stop together have one cause, and share one incident."""
RECORDS = "records"
"""The feature that the incident of a silent key names."""
SILENT_KEYS = "silent_keys"
"""The context field that lists the keys which one such incident covers."""


class Ledger:
    def __init__(self, roster: Roster, policy: Policy) -> None:
        self._roster, self.policy = roster, policy

    def open(
        self,
        stream: Stream,
        cause: Cause,
        place: Cursor,
        position: int,
        features: list[Contribution],
    ) -> Incident:
        """Nobody hears of it before `tell`."""
        (work, row), time = place, place.time
        key = work.key(row) if stream.key is None else stream.key
        incident = Incident(
            id=identifier(work.source(row), int(work.batch.items[row]), key, cause),
            cause=cause,
            key=key,
            start=time,
            first=position,
            last=position,
            last_time=time,
            features=features,
        )
        stream.memory.incidents.append(incident)
        stream.memory.cases.by_id[incident.id] = Case(
            key=key,
            kind=incident.kind,
            opened=time,
            first=position,
            last=position,
            score=0.0,
            feature=features[0].name,
        )
        stream.revised = True
        return incident

    def raise_peak(self, stream: Stream, incident: Incident, score: float) -> None:
        if score > incident.peak:
            incident.peak = stream.memory.cases.by_id[incident.id].score = score

    def tell(
        self, stream: Stream, incident: Incident, place: Cursor, time: float | None = None
    ) -> None:
        work, row = place
        time = place.time if time is None else time
        if incident.kind != "novelty" and not incident.latest:
            work.peaks.append((0.0, math.inf))
        work.events.append((row, incident.tell(work.source(row), time, stream.memory.version)))
        stream.memory.cases.by_id[incident.id].opened = incident.start
        stream.revised = True

    def resolve(
        self,
        stream: Stream,
        incident: Incident,
        reason: Reason,
        place: Cursor | None,
    ) -> list[Event]:
        """The last event, unless the incident was never told of. It is also noted at `place`."""
        own = place is not None and stream.key in (None, place.work.key(place.row))
        time = place.time if place and own else max(incident.last_time, incident.time)
        if incident.cause == "silent key" and time > incident.last_time and incident.features:
            _lengthen(incident, time - incident.last_time)
        events = []
        if incident.latest:
            source = place.work.source(place.row) if place else incident.latest.source
            events.append(incident.tell(source, time, stream.memory.version, reason))
        if place:
            place.work.events += [(place.row, event) for event in events]
        case = stream.memory.cases.by_id[incident.id]
        case.resolved = incident.time if events else time
        case.last, case.withheld = incident.last, incident.withheld
        stream.memory.incidents = [one for one in stream.memory.incidents if one is not incident]
        stream.revised = True
        return events

    def resolve_each(
        self, stream: Stream, incidents: Sequence[Incident], reason: Reason, place: Cursor | None
    ) -> list[Event]:
        ordered = sorted(incidents, key=lambda incident: (incident.key, incident.cause))
        return [event for one in ordered for event in self.resolve(stream, one, reason, place)]

    def follow_drift(
        self, stream: Stream, drift: Drift, names: tuple[str, ...], place: Cursor
    ) -> None:
        """Take a new measure of how far the stream has moved."""
        learner, seen, score = stream.memory.learner, stream.seen, float(drift.scores.max())
        incident, learner.drift_score = stream.incident("drift"), score
        least = 1 if stream.memory.members is None else _FLEET_DRIFT
        drifting = incident is not None or (drift.confirmed and score > least)
        if stream.memory.members is not None:
            stream.memory.drifts = drift_ways(drift, names, HOLD)
            stream.memory.drift_told = drifting
            place.work.note_fleet(stream, place.row)
        if not drifting:
            return
        features = drift_contributions(stream.layout, drift, names)
        incident = incident or self.open(stream, "drift", place, seen, features)
        if score > HOLD:
            incident.features, incident.last = features, seen
        else:  # The same features, as they now are.
            named = [one.name for one in incident.features]
            incident.features = drift_contributions(stream.layout, drift, names, named) or features
        incident.records, stream.revised = max(incident.last - incident.first, 1), True
        incident.keys = self.unmuted(stream.memory.members or (), place.time)
        if not incident.latest:
            patient = learner.seconds(seen - incident.first) < SETTLED_AFTER
            case = stream.memory.cases.by_id[incident.id]
            shared = case.verdict != "real" and explains_drift(drift, names, case, patient, place)
            incident.withheld = "fleet" if shared else None
        if score > _DRIFT_GROWTH * incident.peak:
            incident.grown_at = seen
            self.raise_peak(stream, incident, score)
        worse = not incident.latest or score > _DRIFT_WORSE * incident.latest.score
        if worse and not incident.withheld:
            self.raise_peak(stream, incident, score)
            self.tell(stream, incident, place)
        elif learner.seconds(seen - incident.last) >= _DRIFT_CALM:
            self.resolve(stream, incident, "recovered", place)
        elif (
            incident.last == seen
            and learner.seconds(seen - incident.grown_at) >= SETTLED_AFTER
            and stream.memory.cases.by_id[incident.id].verdict != "real"
        ):
            learner.renew_reference()
            self.resolve(stream, incident, "new_normal", place)

    def tell_odd(self, stream: Stream, place: Cursor, odd: tuple[str, float, float, float]) -> None:
        """The key has differed grossly from its siblings from the start. It is said once."""
        assert place.work.batch.siblings
        (name, own, theirs, score), rules = odd, self.policy.rules(stream.key)
        if rules.drift and not stream.incident("odd one out"):
            count = int(place.work.batch.siblings.counts[place.row])
            features = [Contribution(name, rounded(own), rounded(theirs), 1.0, count)]
            incident = self.open(stream, "odd one out", place, stream.seen, features)
            incident.records = 1
            self.raise_peak(stream, incident, score)
            self.tell(stream, incident, place)

    def unmuted(self, keys: Sequence[str], time: float) -> list[str]:
        muted = self.policy.muted(keys, np.arange(len(keys)), np.full(len(keys), time))
        return [key for key, skipped in zip(keys, muted.tolist(), strict=True) if not skipped]

    def silence(self, silent: Sequence[Stream], falling: Sequence[Stream], place: Cursor) -> None:
        """Keys have stopped. If many stop together, the first has one incident for them all."""
        silent, falling = (
            [one for one in group if self._expected(one)] for group in (silent, falling)
        )
        together = len(silent) + len(falling) >= _SILENT_TOGETHER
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
            incident = self.open(stream, "silent key", place, stream.seen, features)
            incident.records = max(len(covered), 1)
            incident.tally({SILENT_KEYS: {one.key or "": 1 for one in covered}} if covered else {})
            incident.last_time = since + seconds
            self.raise_peak(stream, incident, seconds / max(gap, 1e-3))
            self.tell(stream, incident, place, incident.last_time)

    def _expected(self, stream: Stream) -> bool:
        """Whether the key's silence matters. A muted one has its wait begin anew."""
        assert stream.key is not None
        if self.policy.is_muted(stream.key, self._roster.clock.now):
            self._roster.restart_wait(stream.id)
            return False
        if not (watched := self.policy.rules(stream.key).silence):
            self._roster.presence["silence"][stream.id] = COVERED
        return watched


def _lengthen(silence: Incident, seconds: float) -> None:
    """So that the last event of a key's silence gives its whole length."""
    [told] = silence.features
    assert isinstance(told.observed, float)
    silence.features = [replace(told, observed=rounded(told.observed + seconds))]
    silence.peak *= 1 + seconds / told.observed
