"""Array types, and the columns and rows that models are fitted on."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Records = NDArray[Any]
"""A structured array: a table with named columns."""

MINUTE, HOUR, DAY, WEEK = 60.0, 3600.0, 86400.0, 604800.0
"""In seconds."""
_FEW_ROWS = 8
"""So few are sorted faster by exchanging whole rows, as NumPy pays for each column."""


class Column(NamedTuple):
    """One input of a model. What was learned of it holds for as long as its name is the same."""

    name: str
    category: bool = False
    log: bool = False
    min_deviation: float = 0.0
    """In the user's units."""
    direction: int = 0
    """1 if only a rise matters, -1 if only a fall does, and 0 for both."""
    cosine: bool = False
    """Of an angle whose sine is the column before."""
    input: bool = False
    """It explains the other columns, and nothing is expected of it."""


class Rows(msgspec.Struct, frozen=True):
    """Records with the context that cannot be worked out later, so that any sample will do."""

    table: Floats
    """(n, 4, d) the values, trends, lags and siblings. NaN where one is not known."""
    positions: Ints
    """(n,) each record's place in its stream."""
    times: Floats
    """(n,) seconds since the epoch; NaN where unknown."""

    @classmethod
    def of(cls, values: Floats, start: int = 0, times: Floats | None = None) -> Self:
        """Consecutive records (n, d) that no model has seen."""
        n, d = values.shape
        table = np.full((n, 4, d), np.nan)
        table[:, 0] = values
        times = np.full(n, np.nan) if times is None else times
        return cls(table, np.arange(start, start + n), times)

    @property
    def values(self) -> Floats:
        return self.table[:, 0]

    @property
    def trends(self) -> Floats:
        """What was expected of each record, plus the average of the last few residuals."""
        return self.table[:, 1]

    @property
    def lags(self) -> Floats:
        """The moving average of the records before each one."""
        return self.table[:, 2]

    @property
    def siblings(self) -> Floats:
        """The median of the key's siblings at the same moment."""
        return self.table[:, 3]

    @property
    def normal(self) -> Mask:
        """(n,) an anomalous row is in the window without its trends. A warm-up has none at all."""
        known = ~np.isnan(self.trends).all(axis=1)
        return np.asarray(known | (not known.any()))

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, which: slice | Ints | Mask) -> Self:
        return type(self)(self.table[which], self.positions[which], self.times[which])

    def select(self, index: Ints) -> Self:
        """The columns at `index`, where -1 gives a column with no readings."""
        return type(self)(select(self.table, index), self.positions, self.times)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """All the rows of `parts`, in order, in arrays of their own."""
        return cls(*map(np.concatenate, zip(*map(msgspec.structs.astuple, parts), strict=True)))


def index_of(wanted: Sequence[str], names: Sequence[str]) -> Ints:
    """Where each of `wanted` is among `names`; -1 if it is not."""
    if wanted == names:
        return np.arange(len(names))
    places = {name: place for place, name in enumerate(names)}
    return np.array([places.get(name, -1) for name in wanted], np.intp)


def select(array: NDArray[Any], index: Ints, fill: Any = np.nan) -> NDArray[Any]:
    """The entries at `index` of the last axis, with `fill` where the index is -1."""
    if not np.count_nonzero(index < 0):
        return array.take(index, axis=-1)
    chosen = np.full((*array.shape[:-1], len(index)), fill, array.dtype)
    chosen[..., index >= 0] = array[..., index[index >= 0]]
    return chosen


def by_column(values: Floats) -> Floats:
    """The same (..., n, d), with each column's values side by side in memory.

    NumPy then loops over the many rows innermost, and not over the few columns.
    """
    return np.ascontiguousarray(values.mT).mT


def rows_at(values: Floats, which: Mask) -> Floats:
    """`values[..., which, :]`, laid out `by_column`."""
    return values.mT.compress(which, axis=-1).mT


def zeroed(values: Floats) -> Floats:
    """With 0 for NaN, at a tenth of `np.nan_to_num`'s cost."""
    return np.where(np.isnan(values), 0, values)


def ordered_rows(values: Floats) -> Floats:
    """Sorted along the first axis, with NaN last."""
    if len(values) > _FEW_ROWS or values.size < _FEW_ROWS**3:
        return np.sort(values, axis=0)
    rows = list(values)
    for end in range(1, len(rows)):
        for k in range(end, 0, -1):
            rows[k - 1], rows[k] = np.fmin(rows[k - 1], rows[k]), np.maximum(rows[k - 1], rows[k])
    return np.array(rows)


def quantile(values: Floats, level: float, empty: Floats | float = np.nan) -> Floats:
    """Along the first axis, leaving out NaN, and interpolated as NumPy's is but at less cost."""
    ordered = ordered_rows(values)
    if not np.count_nonzero(np.isnan(ordered[-1])):
        first, share = divmod(level * (len(values) - 1), 1)
        below, above = ordered[int(first)], ordered[int(first) + (share > 0)]
        return np.asarray(below + share * (above - below))
    place = level * np.maximum(len(values) - 1 - np.isnan(values).sum(axis=0), 0)
    below, above = (pick(ordered, np.asarray(f(place), np.intp)) for f in (np.floor, np.ceil))
    return np.where(np.isnan(below), empty, below + (place % 1) * (above - below))


def medians(values: Floats, empty: Floats | float = np.nan) -> Floats:
    """Along the first axis, leaving out NaN. Of an even count, the upper of the middle two."""
    ordered = ordered_rows(values)
    if not np.count_nonzero(np.isnan(ordered[-1])):
        return np.array(ordered[len(values) // 2])
    found = pick(ordered, (len(values) - np.isnan(values).sum(axis=0)) // 2)
    return np.where(np.isnan(found), empty, found)


def pick(values: Floats, index: Ints) -> Floats:
    """`np.take_along_axis` for one entry of the first axis, at a third of its cost."""
    places = index * index.size + np.arange(index.size).reshape(index.shape)
    return np.asarray(values.take(places))
