"""Clean history and known faults, sorted by the stream that they serve."""

import numpy as np

from streamer.engine.prepare import Columns, Past
from streamer.engine.sample import lowest
from streamer.model.arrays import Ints, Rows
from streamer.records import Batch

FAULT_ROWS = 256


def by_key(batch: Batch, start: int = 0, stop: int | None = None) -> list[tuple[str, Ints]]:
    """Each key in rows `start` to `stop` with its rows, in order of first appearance."""
    index = batch.key_index[start:stop]
    if not len(index):
        return []
    if len(batch.keys) == 1:
        return [(batch.keys[0], np.arange(start, start + len(index)))]
    order = np.argsort(index, kind="stable")
    ordered = index[order]
    edges = np.append(np.flatnonzero(np.diff(ordered, prepend=-1)), len(order))
    firsts = np.argsort(order[edges[:-1]]).tolist()
    order += start
    bounds, keys = edges.tolist(), ordered[edges[:-1]].tolist()
    return [(batch.keys[keys[i]], order[bounds[i] : bounds[i + 1]]) for i in firsts]


def fault_rows(batch: Batch, which: Ints, columns: Columns) -> Rows:
    """Known faults come without their past, so each is taken for a state that has lasted."""
    values, repeats = Past.empty(columns).prepare(batch.values[which], batch.times[which], columns)
    rows = Rows(values, values, repeats, np.arange(len(which)))
    return rows[lowest(rows.positions, FAULT_ROWS)]
