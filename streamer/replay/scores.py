"""The file of `--scores`: `row,key,score,anomalous`, one line for each input row."""

from typing import TextIO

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
        order = np.lexsort((-scores, batch.offsets))
        strangest = order[np.diff(batch.offsets[order], prepend=-1) > 0]
        keys = [cell(key) for key in batch.keys]
        for row, key, score in zip(
            batch.offsets[strangest].tolist(),
            batch.key_index[strangest].tolist(),
            scores[strangest].tolist(),
            strict=True,
        ):
            if row > self._next_row:
                self.skip_to(row)
            shown = score if score == score else ""
            self._file.write(f"{row},{keys[key]},{shown},{score > 1:d}\n")
            self._next_row = row + 1

    def skip_to(self, row: int) -> None:
        self._file.writelines(f"{skipped},,,0\n" for skipped in range(self._next_row, row))
        self._next_row = row
