"""Every record with its score, kept on disk so that a long replay takes no more memory."""

from collections.abc import Iterator
from typing import IO

import numpy as np
from numpy.typing import NDArray

from streamer.engine import Output
from streamer.records import Batch
from streamer.report.incidents import row_of

Block = NDArray[np.void]

MARKS = ("labelled", "refit", "opened")
_BLOCK_BYTES = 8 << 20


class Recording:
    """Written batch by batch, then read back in blocks. `key` holds `hash(key)`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._layout = _layout(0)

    def add(self, batch: Batch, output: Output, labels: NDArray[np.float64] | None) -> None:
        self._layout = _layout(batch.values.shape[1])
        block = np.zeros(len(batch), self._layout)
        block["row"], block["time"], block["score"] = batch.offsets, batch.times, output.scores
        block["key"] = np.array([hash(key) for key in batch.keys])[batch.key_index]
        with np.errstate(over="ignore"):
            block["values"] = batch.values
        if labels is not None:
            block["labelled"] = labels == 1
        block["refit"][output.refits] = True
        opened = [row_of(event) for event in output.events if event.type == "opened"]
        block["opened"][np.searchsorted(batch.offsets, opened)] = True
        self._file.write(block.tobytes())

    def blocks(self) -> Iterator[Block]:
        self._file.seek(0)
        size = self._layout.itemsize * max(1, _BLOCK_BYTES // self._layout.itemsize)
        while stored := self._file.read(size):
            yield np.frombuffer(stored, self._layout)


def _layout(features: int) -> np.dtype[np.void]:
    numbers = [("row", "i8"), ("key", "i8"), ("time", "f8"), ("score", "f8")]
    marks = [(mark, "?") for mark in MARKS]
    return np.dtype([*numbers, *marks, ("values", "f4", (features,))], align=True)
