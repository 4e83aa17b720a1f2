"""Array types, and the columns and rows that models are fitted on."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Records = NDArray[Any]
"""A structured array with one element for each stream or view."""
_FILTER_ROWS, _FILTER_AVERAGES = 8, 256
"""With fewer rows or more averages, a step of NumPy for each row is quicker than `lfilter`."""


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


class Rows(msgspec.Struct, frozen=True):
    """Records with as much of their past as a model looks at, so that any sample will do."""

    values: Floats
    """(n, d) float64; NaN for no reading."""
    trend: Floats
    """(n, d) the moving average of the records before each one; NaN until a model has seen it."""
    positions: Ints
    """(n,) each record's place in its stream."""
    times: Floats
    """(n,) seconds since the epoch; NaN where unknown."""

    @classmethod
    def of(cls, values: Floats, start: int = 0, times: Floats | None = None) -> Self:
        """Consecutive records that no model has seen."""
        n = len(values)
        times = np.full(n, np.nan) if times is None else times
        return cls(values, np.full(values.shape, np.nan), np.arange(start, start + n), times)

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, which: slice | Ints | Mask) -> Self:
        return type(self)(
            self.values[which], self.trend[which], self.positions[which], self.times[which]
        )

    def select(self, index: Ints) -> Self:
        """The columns at `index`, where -1 gives a column with no readings."""
        return type(self)(
            select(self.values, index), select(self.trend, index), self.positions, self.times
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """All the rows of `parts`, in order, in arrays of their own."""
        return cls(
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.trend for part in parts]),
            np.concatenate([part.positions for part in parts]),
            np.concatenate([part.times for part in parts]),
        )


def index_of(wanted: Sequence[str], names: Sequence[str]) -> Ints:
    """Where each of `wanted` is among `names`; -1 if it is not."""
    if wanted == names:
        return np.arange(len(names))
    places = {name: place for place, name in enumerate(names)}
    return np.array([places.get(name, -1) for name in wanted], np.intp)


def select(array: NDArray[Any], index: Ints, fill: float = np.nan) -> NDArray[Any]:
    """The entries at `index` of the last axis, with `fill` where the index is -1."""
    if not np.count_nonzero(index < 0):
        return array.take(index, axis=-1)
    chosen = np.full((*array.shape[:-1], len(index)), fill, array.dtype)
    chosen[..., index >= 0] = array[..., index[index >= 0]]
    return chosen


def medians(values: Floats, empty: Floats | float = np.nan) -> Floats:
    """Along the first axis, leaving out NaN. Of an even count, the upper of the middle two."""
    ordered = np.sort(values, axis=0)
    if not np.count_nonzero(np.isnan(ordered[-1])):
        return np.array(ordered[len(values) // 2])
    found = pick(ordered, (len(values) - np.isnan(values).sum(axis=0)) // 2)
    return np.where(np.isnan(found), empty, found)


def pick(values: Floats, index: Ints) -> Floats:
    """`np.take_along_axis` for one entry of the first axis, at a third of its cost."""
    places = index * index.size + np.arange(index.size).reshape(index.shape)
    return np.asarray(values.take(places))


def carry_forward(values: Floats, last: Floats, skip: Mask | None = None) -> Floats:
    """(k, t + 1, ...): `last` and then `values`, with each NaN replaced by the value before it.

    If `skip` is given, it says which are replaced. It has as many axes as `values`.
    """
    stacked = np.concatenate([last[:, None], values], axis=1)
    skip = np.isnan(values) if skip is None else skip
    if not skip.any():
        return stacked
    steps = np.arange(1, stacked.shape[1]).reshape(-1, *[1] * (values.ndim - 2))
    source = np.maximum.accumulate(np.where(skip, 0, steps), axis=1)
    stacked[:, 1:] = np.take_along_axis(stacked, source, axis=1)
    return stacked


def moving_average(values: Floats, last: Floats, weight: float) -> Floats:
    """Exponential averages along axis 1, going on from `last`: (k, t, ...) to (k, t + 1, ...).

    The first is `last` itself, so entry i is the average of the rows before row i. The result is
    the same to the last bit however the rows are cut up.
    """
    long = values.shape[1] >= _FILTER_ROWS and last.size <= _FILTER_AVERAGES
    return (_filtered if long and _filter_rounds_alike() else _stepped)(values, last, weight)


def _stepped(values: Floats, last: Floats, weight: float) -> Floats:
    terms = np.empty((values.shape[1] + 1, *last.shape))
    terms[0] = last
    np.multiply(values.swapaxes(0, 1), weight, out=terms[1:], dtype=np.float64)
    for before, after in pairwise(terms):
        after += (1 - weight) * before
    return np.ascontiguousarray(terms.swapaxes(0, 1))


def _filtered(values: Floats, last: Floats, weight: float) -> Floats:
    before, after = lfilter([0, weight], [1, weight - 1], values, axis=1, zi=last[:, None])
    return np.concatenate([before, after], axis=1)


@cache
def _filter_rounds_alike() -> bool:
    """It does not where SciPy's compiler has fused the product and the sum."""
    trial = np.sin(np.arange(256.0))[None], np.ones(1), 0.3
    return np.array_equal(_filtered(*trial), _stepped(*trial))
