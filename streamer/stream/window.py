"""The sliding window of normal rows, as a ring of samples of successive stretches of a stream."""

from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np

from streamer.model.arrays import Floats, Ints, Rows, index_of, medians
from streamer.stream.constants import SEGMENT_ROWS, SEGMENTS

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
"""2**64 over the golden ratio. Its multiples spread evenly and follow no period of the data."""
_LARGEST_HALF = 60_000.0
"""Just under the largest float16."""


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
    centre: Floats
    """(d,) float64."""
    offsets: Floats
    """(n, d) float32, from the centre."""
    lag_unit: Floats
    lags: Floats
    """(n, d) float16: the trend less the value, in `lag_unit`s."""
    positions: Ints
    times: Floats

    @classmethod
    def of(cls, rows: Rows, names: Sequence[str]) -> Self:
        middle, lags = np.nan_to_num(medians(rows.values)), rows.trend - rows.values
        # A round centre, mostly 0, so that equal values are rounded alike in every sample.
        size = np.nan_to_num(_typical(rows.values - middle), nan=np.abs(middle) + 1)
        grid = 16.0 ** np.ceil(np.log2(size) / 4 + 2.5).clip(-200, 200)
        centre, unit = np.round(middle / grid) * grid, np.nan_to_num(_typical(lags), nan=1.0)
        lags = (lags.clip(-_LARGEST_HALF * unit, _LARGEST_HALF * unit) / unit).astype(np.float16)
        offsets = (rows.values - centre).astype(np.float32)
        return cls(
            tuple(names), centre, offsets, unit, lags, rows.positions.copy(), rows.times.copy()
        )

    def __len__(self) -> int:
        return len(self.positions)

    def rows(self, names: Sequence[str]) -> Rows:
        """With these columns, whichever it was taken with."""
        values = self.centre + self.offsets
        rows = Rows(values, values + self.lag_unit * self.lags, self.positions, self.times)
        return rows if self.names == names else rows.select(index_of(names, self.names))


def _typical(differences: Floats) -> Floats:
    """(d,) the median size of those that are not 0; NaN if all are."""
    return medians(np.where(differences == 0, np.nan, np.abs(differences)))


def gather(samples: Sequence[Sample], names: Sequence[str]) -> Rows:
    """The rows of all `samples`, of which there may be none."""
    return Rows.join([Rows.of(np.empty((0, len(names)))), *(one.rows(names) for one in samples)])


def extend(kept: Sample | None, rows: Rows, names: Sequence[str], limit: int) -> Sample | None:
    """`kept` with `rows` added. Its rounding depends on how the rows came, so add at reviews."""
    if not len(rows):
        return kept
    return Sample.of(sample(Rows.join([kept.rows(names), rows]) if kept else rows, limit), names)


class Stretch(msgspec.Struct):
    """A part of a stream that is still growing, with a sample of its rows."""

    start: int
    """The position of its first record."""
    began: float
    """The stream's age at its start, in seconds of event time."""
    rows: Sample | None = None

    def add(self, rows: Rows, names: Sequence[str]) -> None:
        self.rows = extend(self.rows, rows, names, SEGMENT_ROWS)


def store(segments: dict[int, Sample], start: int, rows: Sample | None) -> None:
    """Put a segment into the ring. One that admitted nothing evicts nothing."""
    if rows:
        segments[start] = rows
    while len(segments) > SEGMENTS:
        del segments[min(segments)]
