"""From a stream's scored records to its incidents of novelty and of silent sensors.

This runs only for the records of a stream that has passed a limit, or has an open incident.
"""

from dataclasses import dataclass

import numpy as np

from streamer.engine import explain
from streamer.engine.ledger import Ledger
from streamer.engine.output import Place, Work
from streamer.engine.stack import Scored
from streamer.events import VERSION, Anomaly, Contribution
from streamer.model.arrays import Floats, Ints, Mask, Records, Rows
from streamer.stream import constants as c
from streamer.stream import signals as s
from streamer.stream.incidents import Incident, identifier, rounded, timestamp
from streamer.stream.stream import Stream


@dataclass(slots=True)
class Run:
    """One stream's consecutive records: line `line` of a scored rectangle. Arrays are (t,)."""

    stream: Stream
    work: Work
    scored: Scored
    line: int
    rows: Ints
    positions: Ints
    times: Floats

    def place(self, index: int) -> Place:
        return Place(self.work, int(self.rows[index]))

    def contributions(self, index: int) -> list[Contribution]:
        texts = self.work.batch.texts
        return explain.contributions(self.stream, self.scored, (self.line, index), texts)


@dataclass(slots=True)
class Evidence:
    """(t,) each."""

    averages: Floats
    beyond: Floats
    holds: Floats
    """As `signals.evidence` gives them, and 0 for a job that runs on schedule."""
    strength: Floats
    """The higher of the first two where it is above 1, for a job too; else 0."""
    scores: Floats
    """The model's, or more for a value at the wrong hour or a stuck one."""
    absence: Floats
    """(t, d) each column's gap as a multiple of its limit."""


def weigh(limits: Records, scored: Scored, line: int) -> Evidence:
    excesses, scores = s.excess(limits, scored.signals[line]), scored.scores[line]
    averages, beyond, holds = s.evidence(limits, excesses, scores)
    strength = np.maximum(averages, beyond)
    if scored.jobs is not None:
        excused = strength <= c.JOB_MARGIN * scored.jobs[line]
        averages[excused] = beyond[excused] = holds[excused] = 0
    unseen = np.minimum(excesses[:, s.BEYOND_MODEL].max(axis=(1, 2)), beyond)
    scores = np.where(unseen > 1, np.maximum(scores, unseen), scores)
    strength = np.where(strength > 1, strength, 0)
    return Evidence(averages, beyond, holds, strength, scores, excesses[:, s.ABSENT])


def follow(ledger: Ledger, run: Run, evidence: Evidence) -> Mask:
    """Open, update and resolve incidents. Returns which records were part of one."""
    stream, guest = run.stream, run.stream.key is None
    hot = np.flatnonzero((evidence.holds > 1) | (evidence.averages > 1)).tolist()
    alerted = np.zeros(len(run.rows), bool)
    keys = np.array([run.work.key(row) for row in run.rows.tolist()] if guest else [], object)
    ends: dict[str, int] = {}
    taken: dict[str, list[int]] = {}

    def foresee_end(incident: Incident, start: int) -> None:
        own = keys[start:] == incident.key if guest else None
        flaps = 0 if guest else stream.cases.resolved_since(incident.first - c.FLAP_RECORDS)
        calm = incident.first_calm(run.positions[start:], run.times[start:], own, flaps)
        ends[incident.key] = len(run.rows) if calm is None else start + calm

    def resolve_before(index: int) -> None:
        for key in [key for key, end in ends.items() if end < index]:
            incident, end = stream.incidents["novelty", key], ends.pop(key)
            ledger.resolve(stream, incident, "recovered", run.place(end), int(run.positions[end]))

    for incident in stream.novelties():
        foresee_end(incident, 0)
    for index in hot:
        resolve_before(index)
        if incident_now := _incident_for(ledger, run, evidence, index):
            score = max(evidence.scores[index], evidence.beyond[index])
            score = score if incident_now.records else max(score, evidence.averages[index])
            _extend(ledger, run, incident_now, index, float(score))
            alerted[index] = True
            taken.setdefault(incident_now.id, []).append(index)
            ends.pop(incident_now.key, None)
            if guest or index + 1 == len(alerted) or not evidence.holds[index + 1] > 1:
                foresee_end(incident_now, index + 1)
    resolve_before(len(run.rows))
    for name, which in taken.items():
        values, trend = run.scored.prepared.values[run.line], run.scored.trend[run.line]
        rows = Rows(values, trend, run.positions, run.times)[np.array(which)]
        stream.cases.by_id[name].collect(rows, stream.layout.names)
    return alerted


def follow_sensors(ledger: Ledger, run: Run, absence: Floats) -> None:
    """One incident for all of a key's sensors that have stopped, until the last has returned."""
    stream, absent, start = run.stream, run.scored.prepared.absent[run.line], 0
    names = stream.layout.names
    while stream.silent or (absence[start:] > 1).any():
        silent = np.array([name in stream.silent for name in names])
        changed = np.where(silent, absent[start:] == 0, absence[start:] > 1)
        if not changed.any():
            return
        index = start + int(changed.any(axis=1).argmax())
        now = silent ^ changed[index - start]
        stream.silent = {name for name, quiet in zip(names, now, strict=True) if quiet}
        place, position, start = run.place(index), int(run.positions[index]), index + 1
        incident = stream.incident("silent sensor")
        if incident and not now.any():
            ledger.resolve(stream, incident, "recovered", place, position)
        elif (now & ~silent).any():
            score, features = _silent_sensors(stream, np.where(now, absent[index], 0))
            incident = incident or ledger.open(stream, "silent sensor", place, position, features)
            incident.features, incident.records = features, incident.records + 1
            ledger.raise_peak(stream, incident, score, place)
            ledger.tell(stream, incident, place)
        ledger.touch(stream)


def tell_anomalies(run: Run, scores: Floats) -> None:
    """Explain each record that scores above 1."""
    for index in np.flatnonzero(scores > 1).tolist():
        work, row = run.place(index)
        anomaly = Anomaly(
            version=VERSION,
            id=identifier(work.source(row), int(work.batch.items[row]), work.key(row), "anomaly"),
            key=work.key(row),
            time=timestamp(run.times[index]),
            score=rounded(scores[index], 5),
            model=run.stream.learner.version,
            source=work.source(row),
            features=run.contributions(index),
        )
        work.anomalies.append((row, anomaly))


def _incident_for(ledger: Ledger, run: Run, evidence: Evidence, index: int) -> Incident | None:
    """The open incident that a record keeps open, or the one that it opens."""
    stream, place = run.stream, run.place(index)
    key = run.work.key(place.row)
    if incident := stream.incidents.get(("novelty", key)):
        return incident if evidence.holds[index] > 1 else None
    position = int(run.positions[index])
    if evidence.beyond[index] <= 1 and (
        evidence.averages[index] <= 1 or stream.cases.resolved_since(position - c.AFTERMATH)
    ):
        return None
    if len(stream.incidents) >= c.OPEN_GUEST_INCIDENTS:
        return max(stream.novelties(), key=lambda one: one.first)
    features, score = run.contributions(index), float(evidence.scores[index])
    if stream.key is None and stream.cases.is_habit(key, features[0].name, score):
        return None
    return ledger.open(stream, "novelty", place, position, features)


def _extend(ledger: Ledger, run: Run, incident: Incident, index: int, score: float) -> None:
    stream, place, batch = run.stream, run.place(index), run.work.batch
    incident.last, incident.last_time = int(run.positions[index]), place.time
    incident.records += 1
    if batch.context is not None:
        incident.tally(batch.context[place.row])
        if score > incident.peak and incident.tallies:
            incident.example = int(batch.offsets[place.row])
    ledger.raise_peak(stream, incident, score, place)
    if told := incident.latest:
        due = incident.peak >= c.WORSE * told.score or incident.records >= c.LONGER * told.records
    else:
        due = incident.peak > ledger.min_score(incident.key)
    if due:
        # A mild record does not explain the peak.
        if incident.records > 1 and c.WORSE * score >= incident.peak:
            incident.features = run.contributions(index)
        ledger.tell(stream, incident, place)


def _silent_sensors(stream: Stream, absent: Floats) -> tuple[float, list[Contribution]]:
    """The score and features, from the records for which each silent column has had no reading."""
    assert stream.memory
    layout, gaps, seconds = stream.layout, stream.memory.usual_gaps(), stream.learner.seconds
    silent = np.flatnonzero((absent > 0) & ~layout.inputs["cosine"]).tolist()
    silent.sort(key=lambda column: -absent[column])
    features = [
        Contribution(
            layout.features[layout.owners[column]].name,
            rounded(seconds(absent[column])),
            rounded(seconds(gaps[column])),
            round(1 / len(silent), 3),
        )
        for column in silent[: explain.MOST_CONTRIBUTIONS]
    ]
    return float((absent / gaps).max()), features
