"""The sliding window of normal rows, as a ring of samples of successive stretches of a stream."""

from collections.abc import Sequence
from typing import Any, Self

import msgspec
import numpy as np
import zstandard
from numpy.typing import NDArray

from streamer.model.arrays import Floats, Ints, Rows, index_of, medians

SEGMENTS, SEGMENT_ROWS = 16, 128
"""Together 2,048 rows: enough to see the 99.6th percentile, from which a threshold is drawn."""
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
"""2**64 over the golden ratio. Its multiples spread evenly and follow no period of the data."""
_LARGEST_HALF = 60_000.0
"""Just under the largest float16."""
_END_BLOCK = zstandard.COMPRESSOBJ_FLUSH_BLOCK
_ELEMENTS = [np.dtype(name) for name in ("<f8", "<f4", "<f2", "<i8")]


def scramble(positions: Ints) -> Ints:
    return np.asarray(positions.astype(np.uint64) * _GOLDEN)


def sample(rows: Rows, limit: int) -> Rows:
    """An even sample that depends only on the positions, so a sample of samples is the same."""
    if len(rows) <= limit:
        return rows
    return rows[np.sort(np.argpartition(scramble(rows.positions), limit)[:limit])]


class Sample(msgspec.Struct, frozen=True, eq=False):
    """Rows with the names of their columns, in a third of the memory that `Rows` takes."""

    names: tuple[str, ...]
    count: int
    compressed: bool
    data: bytes
    """Four arrays: the columns' centres and three units; the values less their centre; the trends,
    lags and siblings less the values, in those units; and the steps from row to row of the
    positions and of the times' bits."""

    @classmethod
    def of(cls, rows: Rows, names: Sequence[str]) -> Self:
        values = rows.values
        middle, beside = medians(values, 0.0), rows.table[:, 1:] - values[:, None]
        # A round centre, mostly 0, so that equal values are rounded alike in every sample.
        size = _typical(values - middle, np.abs(middle) + 1)
        grid = 16.0 ** np.ceil(np.log2(size) / 4 + 2.5).clip(-200, 200)
        centre = np.round(middle / grid) * grid
        units = np.fmax.reduce(np.abs(beside), axis=0, initial=1e-300) / _LARGEST_HALF
        places = np.array([rows.positions, rows.times.astype(np.float64).view(np.int64)])
        places[:, 1:] = places[:, 1:] - places[:, :-1]
        arrays = (centre, *units), values - centre, beside / units, places
        data = b"".join(map(np.ndarray.tobytes, map(np.asarray, arrays, _ELEMENTS)))
        return cls(tuple(names), len(rows), False, data)

    def __len__(self) -> int:
        return self.count

    @property
    def positions(self) -> Ints:
        return np.asarray(self._arrays()[-1][0].cumsum())

    def rows(self, names: Sequence[str]) -> Rows:
        """With these columns, whichever it was taken with."""
        scales, offsets, beside, steps = self._arrays()
        table, (positions, times) = np.zeros((self.count, *scales.shape)), steps.cumsum(axis=1)
        table[:, 1:] = scales[1:] * beside
        table += (scales[0] + offsets)[:, None]
        rows = Rows(table, positions, times.view(np.float64))
        return rows if self.names == names else rows.select(index_of(names, self.names))

    def compress(self) -> Self:
        """The same rows in two thirds of the bytes or fewer, for a sample that is kept for long.

        The first bytes of all numbers of an array make one block, their second bytes the next, and
        so on. Signs, exponents and the high bytes of steps then compress well.
        """
        if self.compressed:
            return self
        stream = zstandard.ZstdCompressor(level=1).compressobj(len(self.data))
        parts: list[bytes] = []
        for array in self._arrays():
            planes = array.reshape(-1, 1).view(np.uint8).T.copy()
            for block in planes if array.itemsize < 8 else [planes]:
                parts += stream.compress(block.data), stream.flush(_END_BLOCK)
        return type(self)(self.names, self.count, True, b"".join([*parts, stream.flush()]))

    def _arrays(self) -> list[NDArray[Any]]:
        data = zstandard.decompress(self.data) if self.compressed else self.data
        arrays, start = [], 0
        n, d = self.count, len(self.names)
        for kind, shape in zip(_ELEMENTS, [(4, d), (n, d), (n, 3, d), (2, n)], strict=True):
            array: NDArray[Any] = np.ndarray(shape, kind, data, start)
            start += array.nbytes
            if self.compressed:
                planes = array.view(np.uint8).reshape(kind.itemsize, -1)
                array = np.ascontiguousarray(planes.T).view(kind).reshape(shape)
            arrays.append(array)
        return arrays


def _typical(differences: Floats, otherwise: Floats | float) -> Floats:
    """(d,) the median size of those that are not 0, if any is not."""
    return medians(np.where(differences == 0, np.nan, np.abs(differences)), otherwise)


def gather(samples: Sequence[Sample], names: Sequence[str]) -> Rows:
    """The rows of all `samples`, of which there may be none."""
    return Rows.join([Rows.of(np.empty((0, len(names)))), *(one.rows(names) for one in samples)])


def thinned(rows: Rows, names: Sequence[str], limit: int) -> Sample:
    return Sample.of(sample(rows, limit), names)


class Stretch(msgspec.Struct):
    """A part of a stream that is still growing, with a sample of its rows."""

    start: int
    """The position of its first record."""
    began: float
    """The stream's age at its start, in seconds of event time."""
    rows: Rows | None = None
    names: tuple[str, ...] = ()

    def add(self, rows: Rows, names: Sequence[str]) -> None:
        if len(rows):
            joined = Rows.join([self.select(names), rows]) if self.rows else rows
            self.rows, self.names = sample(joined, SEGMENT_ROWS), tuple(names)

    def select(self, names: Sequence[str]) -> Rows:
        """Its rows, with these columns."""
        rows = self.rows or Rows.of(np.empty((0, len(self.names))))
        return rows if self.names == names else rows.select(index_of(names, self.names))

    def packed(self) -> Sample | None:
        return Sample.of(self.rows, self.names) if self.rows else None


def store(segments: dict[int, Sample], start: int, rows: Sample | None) -> None:
    """Put a segment into the ring. One that admitted nothing evicts nothing."""
    if rows:
        segments[start] = rows.compress()
    while len(segments) > SEGMENTS:
        del segments[min(segments)]
