"""An incident's main feature around its opening, from the rows that its stream still keeps."""

import msgspec
import numpy as np
from msgspec.structs import replace

from streamer.compiled import boxed
from streamer.detector import step as s
from streamer.detector.incidents import Case
from streamer.detector.stream import FIRST_ROW, Stream, batch_arrays
from streamer.detector.window import gather
from streamer.model.arrays import Floats, Ints, Rows, index_of

_BEFORE, _AFTER = 24, 12
"""Rows shown before an incident and after it. With the 32 kept of it, they fit 80 columns."""


class Closeup(msgspec.Struct):
    """The lists have an item for each record, in order. They are empty if it is no number."""

    incident: str
    key: str
    feature: str
    times: list[float] = []
    observed: list[float] = []
    expected: list[float] = []
    """By the present model, since what was expected at the time is not stored."""
    during: list[bool] = []


def closeup(stream: Stream, incident: str, zone: str) -> Closeup:
    case, layout = stream.memory.cases.by_id[incident], stream.layout
    numbers = {one.name: i for i, one in enumerate(layout.features) if one.kind != "category"}
    if not stream.scorer or (at := numbers.get(case.feature)) is None:
        return Closeup(incident, case.key, case.feature)
    rows = _around(stream, case)
    observed, expected = layout.in_units(np.array([rows.values, _expected(stream, rows, zone)]))
    return Closeup(
        incident,
        case.key,
        case.feature,
        rows.times.tolist(),
        observed[:, at].tolist(),
        expected[:, at].tolist(),
        ((rows.positions >= case.first) & (rows.positions <= _last(stream, case))).tolist(),
    )


def _last(stream: Stream, case: Case) -> int:
    return stream.seen if case.resolved is None and case.kind != "novelty" else case.last


def _around(stream: Stream, case: Case) -> Rows:
    names = stream.layout.names
    own = [case.rows.select(index_of(names, case.names))] if case.rows else []
    if stream.key is None:  # Its other rows are of any key.
        return Rows.join([gather([], names), *own])
    learner = stream.memory.learner
    growing = [learner.segment, *([learner.departure.stretch] if learner.departure else [])]
    kept = gather(learner.window, names), *(one.select(names) for one in growing)
    rows = Rows.join([*own, *kept, stream.waiting()[0]])
    positions, order = np.unique(rows.positions, return_index=True)
    first, end = np.searchsorted(positions, [case.first, _last(stream, case) + 1])
    # Position 0 is also that of a waiting row that is still blank.
    before: Ints = order[:first][positions[:first] > 0]
    before = before[-_BEFORE:] if case.kind != "drift" else _spread(before, _BEFORE)
    return rows[np.concatenate([before, _spread(order[first:end], 32), order[end:][:_AFTER]])]


def _spread(indexes: Ints, most: int) -> Ints:
    return indexes[:: max(1, -(-len(indexes) // most))]


def _expected(stream: Stream, rows: Rows, zone: str) -> Floats:
    """Each row is judged alone, since they are not consecutive. The stream does not change."""
    assert stream.scorer
    notes = np.full((len(rows), s.NOTES, len(stream.layout.names)), np.nan)
    notes[:, :4], notes[:, s.ABSENT] = rows.table, 0
    source, result = (
        boxed(batch_arrays(rows.values, None, rows.times, zone)),
        np.empty((1, s.RESULTS)),
    )
    for i in range(len(rows)):
        live = replace(stream.live, heads=stream.live.heads.copy(), state=stream.live.state.copy())
        live.heads["seen"] = rows.positions[i]
        live.state["lag"], live.state["baseline"] = notes[i, s.LAG], 0
        own = live.boxed(FIRST_ROW, stream.layout)
        s.step(source, own, stream.scorer, np.array([i]), notes[i : i + 1], result, s.RESCORE)
    return notes[:, s.EXPECTED]
