"""Whether what a key does is its fleet's doing, and so for the fleet's stream to tell of."""

import math

from streamer.detector import explain
from streamer.detector import step as s
from streamer.detector.incidents import WORSE, Case, Incident
from streamer.engine.output import Cursor, Scored
from streamer.model.arrays import select
from streamer.model.drift import Drift
from streamer.model.expectation import INNER

_WAITED_RECORDS = 3
"""For so many, a key that departs as its fleet does waits for its limit, or for clear blame."""


def note_nearing(scored: Scored, index: int, strength: float) -> None:
    """Of a fleet's record, while the fleet has no novelty."""
    fleet, ways = scored.stream, {}
    if s.NAMED_RATIO < strength <= 1:
        found = explain.departures(fleet.layout, scored.stepped.notes[index])
        ways = {way: size for _, way, size in found}
    if ways != fleet.memory.nearing:
        fleet.memory.nearing, fleet.revised = ways, True
        scored.work.note_fleet(fleet, int(scored.stepped.rows[index]))


def explains_record(scored: Scored, incident: Incident, index: int, lead: int) -> bool:
    """Whether the record's departure in the column `lead` is its fleet's.

    It is if a relation has broken, but the siblings are clearly where the key is. While the fleet
    has an incident, it is enough that they are near or further that way, or that the key has stayed
    where they were. A key that may only be ahead of its fleet waits a few records.
    """
    siblings, layout = scored.work.batch.siblings, scored.stream.layout
    row, note = int(scored.stepped.rows[index]), scored.stepped.notes[index]
    assert siblings
    observed = float(note[s.OBSERVED, lead])
    expected = float(layout.in_units(note[s.EXPECTED])[layout.owners[lead]])
    implied, scatter = select(siblings.table[row, 2:], scored.places[[lead]]).ravel().tolist()
    own, apart = abs(observed - expected), abs(observed - implied)
    inner = abs(note[s.SIGNAL, lead]) in (s.FAST + INNER, s.SLOW + INNER)
    if inner and apart < own / WORSE and explain.BAND * scatter < own:
        return True
    _, departures, opened, _, _ = scored.work.shared_cause(row)
    residual = float(note[s.VALUE, lead] - note[s.EXPECTED, lead])
    along, against = (
        departures.get(explain.way(layout.names[lead], r), 0) for r in (residual, -residual)
    )
    unclear = max(own / WORSE, inner * explain.BAND * scatter)
    alike = abs(residual) < WORSE * along or apart < unclear
    if departures and alike and incident.records <= _WAITED_RECORDS:
        return True
    if not opened:
        return False
    if abs(residual) < explain.BAND * note[s.SPREAD, lead]:
        return True
    if inner and abs(implied - expected) < own / WORSE and not 0 < along < 4 * abs(residual):
        return False  # Its siblings and its other features agree on where it should be.
    if along and (implied - observed) * residual > 0:
        return True
    near = max(own / WORSE, max(along, against) / 4)
    near = math.hypot(near, explain.BAND * scatter) if along or against else near
    return bool(apart < near or against / WORSE < abs(residual) < against * WORSE)


def explains_drift(
    drift: Drift, names: tuple[str, ...], case: Case, patient: bool, place: Cursor
) -> bool:
    """Whether a key has drifted only as its fleet has.

    The `case` keeps the drift that the fleet has told of. While the key is `patient`, it also waits
    for one that the fleet nears, and for the end of the fleet's novelty.
    """
    cause = place.work.shared_cause(place.row)
    if cause.drift_told:
        case.departures = _furthest(case.departures, cause.drifts)
    known = case.departures
    if patient:
        known = _furthest(known, cause.drifts, cause.departures if cause.opened else {})
    own = explain.drift_ways(drift, names, 1)
    return bool(drift.shared and known) or all(own[way] < WORSE * known.get(way, 0) for way in own)


def _furthest(*each: dict[str, float]) -> dict[str, float]:
    return {way: max(one.get(way, 0) for one in each) for ways in each for way in ways}
