"""From a stream's scored records to its incidents of novelty and of silent sensors.

This runs only for records that have come near a limit, or whose stream has an open incident or
is a fleet's.
"""

import numpy as np

from streamer.detector import explain
from streamer.detector import step as s
from streamer.detector.incidents import (
    ACCEPTED,
    WORSE,
    Case,
    Incident,
    identifier,
    record_score,
    rounded,
    timestamp,
)
from streamer.detector.stream import Stream
from streamer.engine.ledger import Ledger
from streamer.engine.output import Scored
from streamer.engine.shared_cause import explains_record, note_nearing
from streamer.events import VERSION, Anomaly, Contribution, Withheld
from streamer.model.arrays import HOUR, Floats, Rows

_LONGER = 10
"""An update is sent when the records have grown by this factor, or the peak by `WORSE`."""
_FLAP_RECORDS, _FLAP_SECONDS = 4096, 12 * HOUR
"""An earlier incident within both is a flap, and lengthens the calm that ends the next."""
_MOST_OPEN = 256
"""Incidents of the shared stream that are open at once. Further keys join the newest."""


def follow(ledger: Ledger, scored: Scored) -> None:
    """Open, update and resolve incidents, and note why a high score opens none."""
    stream, work, stepped = scored.stream, scored.work, scored.stepped
    memory, shared, taken = stream.memory, stream.key is None, dict[str, list[int]]()
    results, times = stepped.results.tolist(), work.batch.times[stepped.rows].tolist()
    novelties = {one.key: one for one in stream.novelties()}
    for index, (score, strength, hold) in enumerate(results):
        if work.levels and not novelties:
            note_nearing(scored, index, strength)
        if not (novelties or strength > 1 or score > s.FAR_ABOVE):
            continue
        place, position = scored.place(index), stepped.first + index
        key = work.key(place.row) if stream.key is None else stream.key
        incident = novelties.get(key)
        if strength > 1 and not incident and len(novelties) >= _MOST_OPEN:
            incident = max(novelties.values(), key=lambda one: one.first)
        elif strength > 1 and not incident:
            features = scored.contributions(index)
            incident = novelties[key] = ledger.open(stream, "novelty", place, position, features)
        if incident and (strength > 1 or hold > 1):
            _extend(ledger, scored, incident, index)
            taken.setdefault(incident.id, []).append(index)
        if score > s.FAR_ABOVE and (reason := _reason(stream, incident, strength)):
            work.withheld.append((place.row, reason))
            memory.withheld[reason], stream.revised = memory.withheld.get(reason, 0) + 1, True
        for one in [one for one in novelties.values() if one.last < position]:
            own = one.key == key if shared else None
            if one.is_over(position, times[index], 0, own) and (
                shared or one.is_over(position, times[index], _flaps(stream, one), own)
            ):
                ledger.resolve(stream, novelties.pop(one.key), "recovered", place)
                work.note_fleet(stream, place.row)
    for name, which in taken.items():
        rows = Rows(
            stepped.notes[which, :4], stepped.first + np.array(which), np.array(times)[which]
        )
        memory.cases.by_id[name].collect(rows, stream.layout.names)


def _flaps(stream: Stream, incident: Incident) -> int:
    step = stream.memory.learner.step
    within = int(min(_FLAP_RECORDS, _FLAP_SECONDS / step)) if step > 0 else _FLAP_RECORDS
    return min(len(stream.memory.cases.novelties_since(incident.first - within)) - 1, 8)


def _reason(stream: Stream, incident: Incident | None, strength: float) -> Withheld | None:
    if incident:
        return incident.withheld
    assert stream.memory.maxima
    if strength * stream.memory.maxima.youth <= 1:
        return "ordinary"
    return "young" if stream.memory.learner.step > 0 else "untimed"


def _extend(ledger: Ledger, scored: Scored, incident: Incident, index: int) -> None:
    """Add an anomalous record, and tell of the incident if that is due."""
    stream, place, batch = scored.stream, scored.place(index), scored.work.batch
    case, note = stream.memory.cases.by_id[incident.id], scored.stepped.notes[index]
    of_bag, strength, _ = scored.stepped.results[index].tolist()
    peak, beyond = incident.peak, strength > 1
    score = record_score(of_bag, strength, peak)
    incident.last = case.last = scored.stepped.first + index
    incident.last_time, incident.records, stream.revised = place.time, incident.records + 1, True
    if batch.context is not None:
        incident.tally(batch.context[place.row])
    if score > peak and incident.tallies:
        incident.example = int(batch.offsets[place.row])
    ledger.raise_peak(stream, incident, score)
    ways = explain.departures(stream.layout, note) if beyond else []
    if beyond:
        case.end = float(scored.work.arrays.local[place.row])
        case.start = case.end - _time_apart(stream, note) if incident.records == 1 else case.start
        for rank, (strength, way, size) in enumerate(ways):
            case.departures[way] = max(case.departures.get(way, 0), size)
            if way not in case.leads and (strength > WORSE or not (rank or case.leads)):
                case.leads.append(way)
    count = len(incident.keys)
    if scored.work.levels and beyond:
        _join_keys(ledger, scored, incident, index)
        scored.work.note_fleet(stream, place.row)

    if told := incident.latest:
        place.work.peaks += [(peak, score)] * (score > peak)
        due = incident.peak >= WORSE * told.score or incident.records >= _LONGER * told.records
        due |= len(incident.keys) > count
    else:
        was = incident.withheld
        if beyond or was == "min_score":
            incident.withheld = _withholding(ledger, scored, incident, case, index)
        if incident.withheld in (None, "min_score") and (score > peak or was != "min_score"):
            place.work.peaks.append((peak if was == "min_score" else 0.0, incident.peak))
        if due := incident.withheld is None:
            incident.recurrence = stream.memory.cases.recurrence(case)
    scored.work.arrays.scores[place.row] = shown = (
        of_bag if incident.withheld in ACCEPTED else score
    )
    if incident.last == stream.seen - 1:
        stream.live.heads["score"] = shown
    if incident.records > 1 and (score > peak or (due and not told)):
        incident.features = scored.contributions(index)
    if due:
        case.feature = case.feature if told else incident.features[0].name
        ledger.tell(stream, incident, place)


def _time_apart(stream: Stream, note: Floats) -> float:
    """Seconds for which a record that opens an incident has already been apart from siblings."""
    lead = int(np.nanargmax(note[s.STRENGTH]))
    if abs(note[s.SIGNAL, lead]) != s.APART:
        return 0.0
    below = int(note[s.SIGNAL, lead] < 0)
    records = note[s.STRENGTH, lead] * stream.live.state["limits"][lead, below, s.APART]
    return stream.memory.learner.seconds(round(records) - 1)


def _withholding(
    ledger: Ledger, scored: Scored, incident: Incident, case: Case, index: int
) -> Withheld | None:
    stream, note = scored.stream, scored.stepped.notes[index]
    # A key may be slower to come back from a shared cause than its fleet.
    if incident.withheld == "fleet":
        ways = explain.departures(stream.layout, note)[:1]
        if any(WORSE * size < case.departures[way] for _, way, size in ways):
            return "fleet"
    if scored.work.batch.siblings:
        leads = {int(np.nanargmax(note[s.STRENGTH])), *np.flatnonzero(note[s.STRENGTH] > WORSE)}
        shared = [lead for lead in leads if explains_record(scored, incident, index, lead)]
        if len(shared) == len(leads):
            return "fleet"
        # The key's own incident names the rest.
        note[s.STRENGTH, shared] = note[s.BLAME, shared] = 0
    schedules = ledger.policy.recipe.has("schedules")
    if reason := stream.memory.cases.withholding(case, schedules, stream.key is None):
        return reason
    nobody = stream.memory.members is not None and not incident.keys
    return (
        "min_score"
        if nobody or incident.peak <= ledger.policy.rules(incident.key).min_score
        else None
    )


def _join_keys(ledger: Ledger, scored: Scored, incident: Incident, index: int) -> None:
    """A fleet's incident stands for its members, but for those that are seen not to have moved."""
    level, layout = scored.work.levels[scored.stepped.rows[index]], scored.stream.layout
    note = scored.stepped.notes[index]
    lead = int(np.nanargmax(note[s.STRENGTH]))
    place = level.features.index(layout.features[layout.owners[lead]].name)
    observed = note[s.OBSERVED, lead]
    expected = layout.in_units(note[s.EXPECTED])[layout.owners[lead]]
    stayed = {
        key
        for key, values in zip(level.voters, level.readings, strict=True)
        if abs(values[place] / 2 - expected / 2) < abs(values[place] / 2 - observed / 2) / WORSE
    }
    new = sorted({*level.members} - {*incident.keys} - stayed)
    new = [
        key
        for key in ledger.unmuted(new, level.time)
        if incident.peak > ledger.policy.rules(key).min_score
    ]
    incident.keys = sorted(incident.keys + new) if new else incident.keys


def follow_sensors(ledger: Ledger, scored: Scored) -> None:
    """One incident for all of a key's sensors that have stopped, until the last has returned."""
    stream, absent, start = scored.stream, scored.stepped.notes[:, s.ABSENT], 0
    memory, names = stream.memory, stream.layout.names
    overdue = (absent > stream.live.state["limits"][:, 0, s.GAP]) & ~np.isnan(
        scored.stepped.notes[:, s.LAG]
    )
    while memory.silent or overdue[start:].any():
        silent = np.isin(names, memory.silent)
        changed = np.where(silent, absent[start:] == 0, overdue[start:])
        if not changed.any():
            return
        index = start + int(changed.any(axis=1).argmax())
        now = silent ^ changed[index - start]
        memory.silent = [name for name, quiet in zip(names, now, strict=True) if quiet]
        place, position, start = scored.place(index), scored.stepped.first + index, index + 1
        incident, stream.revised = stream.incident("silent sensor"), True
        if incident and not now.any():
            # The gap has grown since the last event by as many records as have passed.
            length = incident.grown_at + position - incident.last - 1
            score, incident.features = _silent_sensors(stream, silent * float(length))
            ledger.raise_peak(stream, incident, score)
            ledger.resolve(stream, incident, "recovered", place)
        elif (now & ~silent).any():
            score, features = _silent_sensors(stream, np.where(now, absent[index], 0))
            incident = incident or ledger.open(stream, "silent sensor", place, position, features)
            incident.features, incident.records = features, incident.records + 1
            incident.last, incident.grown_at = position, int(absent[index][now].max())
            ledger.raise_peak(stream, incident, score)
            ledger.tell(stream, incident, place)


def _silent_sensors(stream: Stream, absent: Floats) -> tuple[float, list[Contribution]]:
    """The score and features, from the records for which each silent column has had no reading."""
    layout, maxima, seconds = stream.layout, stream.memory.maxima, stream.memory.learner.seconds
    gaps = maxima.usual_gaps() if maxima else np.ones(len(absent))
    silent = np.flatnonzero((absent > 0) & ~layout.readings["cosine"]).tolist()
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


def tell_anomalies(scored: Scored) -> None:
    """Explain each record that scores above 1."""
    scores = scored.work.arrays.scores[scored.stepped.rows]
    for index in np.flatnonzero((scores > 1) & (scored.stepped.results[:, s.SCORE] > 0)).tolist():
        work, row = scored.place(index)
        anomaly = Anomaly(
            version=VERSION,
            id=identifier(work.source(row), int(work.batch.items[row]), work.key(row), "anomaly"),
            key=work.key(row),
            time=timestamp(scored.place(index).time),
            score=rounded(scores[index], 5),
            model=scored.stream.memory.version,
            source=work.source(row),
            features=scored.contributions(index),
        )
        work.anomalies.append((row, anomaly))
