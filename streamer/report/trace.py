"""A stretch of records thinned to the points that a plot can show, without losing a peak."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.report.recording import MARKS, Block

_LAST_DATE = 253402300799


class Trace:
    """Rows `start` to `stop` of one key, or of all, in bins. A bin shows its strangest record.

    `columns` are the features whose values are kept.
    """

    def __init__(
        self, key: str | None, start: int, stop: int, bins: int, columns: Sequence[int] = ()
    ) -> None:
        self._key = None if key is None else hash(key)
        self._start, self._stop, self._columns = start, stop, list(columns)
        self._width = max(1, -(-(stop - start) // bins))
        self._row = np.full(bins, -1)
        self._time = np.full(bins, np.nan)
        self._peak = np.full(bins, -np.inf)
        self._values = np.full((bins, len(columns)), np.nan)
        self._marks = {mark: np.zeros(bins, dtype=np.int64) for mark in MARKS}

    def add(self, block: Block, rows: NDArray[np.int64], keys: NDArray[np.int64]) -> None:
        """`rows` and `keys` are the block's own columns, made contiguous once for all traces."""
        first, last = np.searchsorted(rows, (self._start, self._stop))
        own = np.arange(first, last)
        if self._key is not None:
            own = own[keys[first:last] == self._key]
        if not len(own):
            return
        bins = (rows[own] - self._start) // self._width
        scores = block["score"][own]
        for mark, counts in self._marks.items():
            counts += np.bincount(bins[block[mark][own]], minlength=len(counts))
        scores[np.isnan(scores)] = -np.inf
        np.maximum.at(self._peak, bins, scores)
        highest = scores == self._peak[bins]
        bins, own = bins[highest], own[highest]
        self._row[bins], self._time[bins] = rows[own], block["time"][own]
        self._values[bins] = block["values"][own[:, None], self._columns]

    def points(self) -> dict[str, Any]:
        """Columns for the page. What is not finite becomes null there."""
        used = np.flatnonzero(self._row >= 0)
        times = self._time[used]
        return {
            "row": self._row[used].tolist(),
            "time": (times * 1000).round().tolist() if runs_forward(times) else None,
            "peak": _short(self._peak[used]),
            "values": [_short(column) for column in self._values[used].T],
            "rowsPerPoint": self._width,
            **{mark: np.flatnonzero(counts[used]).tolist() for mark, counts in self._marks.items()},
        }


def runs_forward(times: NDArray[np.float64]) -> bool:
    """Whether times make a fair axis: all known, about in order, and not dwarfed by one gap.

    >>> runs_forward(np.arange(9.0)), runs_forward(np.append(np.arange(9.0), 4e9))
    (True, False)
    """
    if len(times) < 2 or not ((times >= 0) & (times <= _LAST_DATE)).all():
        return False
    span = np.ptp(times)
    late = (np.maximum.accumulate(times) - times).max()
    return bool(span > 0 and late <= span / 20 and np.diff(times).max() <= span / 2)


def _short(values: NDArray[np.float64]) -> list[float]:
    return [float(f"{value:.7g}") for value in values.tolist()]
