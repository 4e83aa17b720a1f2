"""The files of `--scores`, with a line for each row, and of `--expected`, for each reading."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TextIO

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.engine import Output
from streamer.logs import printable
from streamer.records import Batch
from streamer.replay.inputs import Inputs

_WAITING = np.dtype([("row", "i8"), ("score", "f8"), ("key", "O")])


def cell(text: str) -> str:
    r"""A CSV cell that keeps to one line, and that a spreadsheet shows instead of running.

    >>> print(cell("pump"), cell("=1+1"), cell("a,\nb"))
    pump "'=1+1" "a,\nb"
    """
    text = printable(text)
    if text.lstrip().startswith(("=", "+", "-", "@")):
        text = f"'{text}"
    if any(mark in text for mark in "\"',;"):
        return '"' + text.replace('"', '""') + '"'
    return text


def _numbers(values: NDArray[np.floating]) -> list[str]:
    """Empty for NaN. A JSON encoder writes exact digits several times as fast as repr()."""
    text = msgspec.json.encode(values.tolist()).decode()[1:-1]
    return text.replace("null", "").split(",") if len(values) else []


def _keys(batch: Batch) -> NDArray[np.object_]:
    return np.array([cell(key) for key in batch.keys], object)[batch.key_index]


class _Table:
    """Lines that start with a row's number. With several inputs, they end with its file."""

    def __init__(self, file: TextIO, inputs: Inputs, header: str) -> None:
        self._file, self._inputs = file, inputs
        file.write(f"row,{header}{',file' * inputs.several}\n")

    def write(self, rows: NDArray[np.int64], *columns: Sequence[str]) -> None:
        first_rows = np.array(self._inputs.first_rows)
        which = np.searchsorted(first_rows, rows, side="right") - 1
        cells: list[Iterable[str]] = [map(str, (rows - first_rows[which]).tolist()), *columns]
        if self._inputs.several:
            names = {i: cell(str(self._inputs.paths[i])) for i in np.unique(which).tolist()}
            cells.append(map(names.__getitem__, which.tolist()))
        if len(rows):
            self._file.write("\n".join(map(",".join, zip(*cells, strict=True))) + "\n")


class ScoreWriter:
    """A row gets no score if it is rejected or filtered, or if another stands for its vector."""

    _ROWS_AT_ONCE = 2**16
    """Bounds the memory for a long run of rows without a score."""

    def __init__(self, file: TextIO, inputs: Inputs) -> None:
        self._table = _Table(file, inputs, "key,score,anomalous")
        self._waiting = [np.empty(0, _WAITING)]
        self._next_row = 0

    def add(self, batch: Batch, scores: NDArray[np.floating]) -> None:
        """Scores may come in any order. They wait for `write_up_to`."""
        scored = np.empty(len(batch), _WAITING)
        scored["row"], scored["score"], scored["key"] = batch.offsets, scores, _keys(batch)
        self._waiting.append(scored)

    def write_up_to(self, stop: int) -> None:
        """Write the rows before `stop`. One with several scores gets the highest."""
        if stop <= self._next_row:
            return
        waiting = np.concatenate(self._waiting)
        waiting = waiting[np.lexsort((-waiting["score"], waiting["row"]))]
        waiting = waiting[np.diff(waiting["row"], prepend=-1) > 0]
        for start, end in pairwise([*range(self._next_row, stop, self._ROWS_AT_ONCE), stop]):
            ready, waiting = np.split(waiting, [np.searchsorted(waiting["row"], end)])
            keys, scores = np.full(end - start, "", object), np.full(end - start, np.nan)
            keys[ready["row"] - start], scores[ready["row"] - start] = ready["key"], ready["score"]
            flags = np.where(scores > 1, "1", "0").tolist()
            self._table.write(np.arange(start, end), keys.tolist(), _numbers(scores), flags)
        self._waiting, self._next_row = [waiting], stop


class ExpectedWriter:
    """A line for each feature of each scored record, so that features can come and go."""

    _READINGS_AT_ONCE = 2**16
    """Bounds the memory for a batch of wide records."""

    def __init__(self, file: TextIO, inputs: Inputs) -> None:
        self._table = _Table(file, inputs, "key,time,score,feature,observed,expected,low,high")

    def add(self, batch: Batch, output: Output) -> None:
        scores, bands = output.scores, output.bands
        assert bands
        moments = (batch.times * 1000).round().astype("datetime64[ms]")
        times = np.where(np.isnan(batch.times), "", np.datetime_as_string(moments, timezone="UTC"))
        of_records = [_keys(batch), times.astype(object), np.array(_numbers(scores), object)]
        names = np.array([cell(feature.name) for feature in batch.features], object)
        found = np.argwhere(~np.isnan(bands.expected))
        for start in range(0, len(found), self._READINGS_AT_ONCE):
            records, features = found[start : start + self._READINGS_AT_ONCE].T
            self._table.write(
                batch.offsets[records],
                *(column[records].tolist() for column in of_records),
                names[features].tolist(),
                *(_numbers(values[records, features]) for values in bands),
            )
