"""The file of `--scores`: `row,key,score,anomalous`, one line for each input row."""

from itertools import pairwise
from typing import TextIO

import msgspec
import numpy as np

from streamer.logs import printable
from streamer.model.arrays import Floats
from streamer.records import Batch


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


class ScoreWriter:
    """Rows that never reach the engine, being rejected or filtered, get a line without a score."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._next_row = 0
        file.write("row,key,score,anomalous\n")

    def add(self, batch: Batch, scores: Floats) -> None:
        """A row that holds several records gets the key and score of its strangest."""
        order = np.arange(len(batch))
        if batch.items.any():
            order = np.lexsort((-scores, batch.offsets))
            order = order[np.diff(batch.offsets[order], prepend=-1) > 0]
        rows, scores = batch.offsets[order], scores[order]
        keys = [cell(key) for key in batch.keys]
        # A JSON encoder writes the shortest exact digits several times as fast as repr().
        numbers = msgspec.json.encode(scores.tolist()).decode()[1:-1].replace("null", "").split(",")
        columns = (rows.tolist(), batch.key_index[order].tolist(), numbers, (scores > 1).tolist())
        lines = [
            f"{row},{keys[key]},{number},{'01'[anomalous]}\n"
            for row, key, number, anomalous in zip(*columns, strict=True)
        ]
        gaps = np.flatnonzero(np.diff(rows) > 1) + 1
        for start, stop in pairwise([0, *gaps.tolist(), len(rows)]):
            self.skip_to(int(rows[start]))
            self._file.write("".join(lines[start:stop]))
            self._next_row += stop - start

    def skip_to(self, row: int) -> None:
        self._file.writelines(f"{skipped},,,0\n" for skipped in range(self._next_row, row))
        self._next_row = row
