"""A stretch of records thinned to the points that the page can hold, without losing a peak."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.report.recording import Block

_LAST_DATE = 253402300799
"""The end of the year 9999, in seconds since the epoch."""
_SCORE_DIGITS = 4
"""One more than the page shows."""
_MARKS = ("refit", "opened")
_READINGS = ("observed", "expected", "low", "high")


class Trace:
    """The records `start` to `stop` of one stream, or of all, in bins of as many records each.

    A bin shows its highest score, that record's readings of `features`, and its highest strength.
    """

    def __init__(
        self, stream: str | None, start: int, stop: int, bins: int, features: Sequence[str] = ()
    ) -> None:
        self._stream, self._start, self._stop, self._features = stream, start, stop, features
        self._width = max(1, -(-(stop - start) // bins))
        bins = -(-(stop - start) // self._width)
        self._seen = 0
        self._row = np.full(bins, -1)
        self._streams = np.zeros(bins, np.int64)
        self._time = np.full(bins, np.nan)
        self._peak = np.full(bins, -np.inf)
        self._strength = np.full(bins, np.nan)
        self._withheld = np.zeros(bins, np.int8)
        self._readings = np.full((len(features), len(_READINGS), bins), np.nan)
        self._marks = {mark: np.zeros(bins, bool) for mark in _MARKS}
        self.scored = self.anomalous = self.normal = self.false_alarms = 0
        """Records: with a score; above 1; with a score and labelled normal; of those, above 1."""

    def add(self, block: Block) -> None:
        """Take each block, in order."""
        own = block.indexes(self._stream)
        seen, self._seen = self._seen, self._seen + len(own)
        own = own[max(0, self._start - seen) : max(0, self._stop - seen)]
        if not len(own):
            return
        records = block.records[own]
        bins = (np.arange(len(own)) + max(0, seen - self._start)) // self._width
        for mark, marked in self._marks.items():
            marked[bins[records[mark]]] = True
        np.fmax.at(self._strength, bins, records["strength"])
        np.maximum.at(self._withheld, bins, records["withheld"])
        scored, anomalous = ~np.isnan(records["score"]), records["score"] > 1
        normal = records["label"] == 0
        self.scored += int(scored.sum())
        self.anomalous += int(anomalous.sum())
        self.normal += int((scored & normal).sum())
        self.false_alarms += int((anomalous & normal).sum())

        scores = np.where(scored, records["score"], -np.inf)
        np.maximum.at(self._peak, bins, scores)
        highest = scores == self._peak[bins]
        bins, records = bins[highest], records[highest]
        self._row[bins], self._time[bins] = records["row"], records["time"]
        self._streams[bins] = records["stream"]
        for name, readings in zip(self._features, self._readings, strict=True):
            readings[:, bins] = block.readings(name, own[highest])

    def points(self, streams: Mapping[int, int], gaps: bool = False) -> dict[str, Any]:
        """Columns for the page. What is not finite becomes null there.

        Rows and times are given as steps from the point before, which compress far better.

        `streams` gives the page's number for the hash of each stream that it names. With `gaps`,
        the axis shows times even if one gap takes up most of it.
        """
        used = np.flatnonzero(self._row >= 0)
        times = self._time[used]
        points: dict[str, Any] = {
            "rowSteps": _steps(self._row[used]),
            "timeSteps": _steps((times * 1000).round()) if runs_forward(times, gaps) else None,
            "peak": _short(self._peak[used], _SCORE_DIGITS),
            "strength": _short(self._strength[used], _SCORE_DIGITS),
            "withheld": self._withheld[used].tolist(),
            "features": [
                {
                    name: _short(line[used], _digits(lines[0]))
                    for name, line in zip(_READINGS, lines, strict=True)
                }
                for lines in self._readings
            ],
            "recordsPerPoint": self._width,
            **{mark: np.flatnonzero(marked[used]).tolist() for mark, marked in self._marks.items()},
        }
        if self._stream is None:
            points["streams"] = [streams.get(code) for code in self._streams[used].tolist()]
        return points


def most_points(sizes: Sequence[int], total: int) -> int:
    """The bins that each trace may have, so that traces of these sizes have `total` together.

    >>> most_points([10, 500, 900], 410), most_points([10, 20], 410)
    (200, 410)
    """
    left = total
    for count, size in zip(range(len(sizes), 0, -1), sorted(sizes), strict=True):
        if size * count > left:
            return max(1, left // count)
        left -= size
    return total


def runs_forward(times: NDArray[np.float64], gaps: bool = False) -> bool:
    """Whether times make a fair axis: all known, about in order, and not dwarfed by one gap.

    >>> runs_forward(np.arange(9.0)), runs_forward(np.append(np.arange(9.0), 4e9))
    (True, False)
    """
    if len(times) < 2 or not ((times >= 0) & (times <= _LAST_DATE)).all():
        return False
    span = np.ptp(times)
    late = (np.maximum.accumulate(times) - times).max()
    return bool(span > 0 and late <= span / 20 and (gaps or np.diff(times).max() <= span / 2))


def _digits(values: NDArray[np.float64]) -> int:
    """Significant digits that show the values' range in five, and at least seven.

    >>> _digits(np.array([1.0, 9.0])), _digits(np.array([52.52, 52.52031]))
    (7, 11)
    """
    values = values[np.isfinite(values)] / 2  # so that the range cannot overflow
    if not len(values) or not (spread := np.ptp(values)):
        return 15
    return int(np.clip(5 + np.ceil(np.log10(np.abs(values).max() / spread)), 7, 17))


def _steps(values: NDArray[Any]) -> list[int]:
    steps: list[int] = np.diff(values.astype(np.int64), prepend=0).tolist()
    return steps


def _short(values: NDArray[np.float64], digits: int) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in values.tolist()]
