"""From a key's decoded values to model inputs: rates, logarithms, filled gaps and repeats."""

from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np

from streamer.model.arrays import Floats, Ints, Mask
from streamer.records import Feature

# Below float32's limit by enough that differences and averages of two values stay finite.
_LARGEST = 1e36
MISSING_CATEGORY = -1.0


class Columns:
    """The features, arranged for whole-array work."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.features = tuple(features)
        self.counters = [i for i, f in enumerate(features) if f.kind == "counter"]
        self.categories = [i for i, f in enumerate(features) if f.kind == "category"]
        self.logs = [i for i, f in enumerate(features) if f.log and f.kind != "category"]
        self.fills = np.array([np.nan if f.fill is None else f.fill for f in features])
        self.fills[self.categories] = MISSING_CATEGORY
        self.min_deviations = np.array([f.min_deviation for f in features])

    def compress(self, values: Floats) -> Floats:
        """Model units from the user's, as float32."""
        values = values.clip(-_LARGEST, _LARGEST)
        if self.logs:
            chosen = values[:, self.logs]
            values[:, self.logs] = np.copysign(np.log1p(np.abs(chosen)), chosen)
        return values.astype(np.float32)

    def expand(self, row: Floats) -> Floats:
        """The user's units from the model's, for one row."""
        row = row.astype(np.float64)
        row[self.logs] = np.copysign(np.expm1(np.abs(row[self.logs])), row[self.logs])
        return row


class Past(msgspec.Struct):
    """What a stream must remember of its last records to prepare the next ones."""

    values: Floats
    repeats: Ints
    counts: Floats
    count_times: Floats

    @classmethod
    def empty(cls, columns: Columns) -> Self:
        d, counters = len(columns.features), np.full(len(columns.counters), np.nan)
        return cls(np.full(d, np.nan, np.float32), np.zeros(d, np.uint8), counters, counters)

    def prepare(self, raw: Floats, times: Floats, columns: Columns) -> tuple[Floats, Ints]:
        """Values and their repeat counts. NaN is left only where a feature has never been seen."""
        if columns.counters:
            raw = raw.copy()
            raw[:, columns.counters] = self._rates(raw[:, columns.counters], times)
        missing = np.isnan(raw)
        if missing.any():
            values = columns.compress(np.where(missing, columns.fills, raw))
            values = _carry_forward(values, self.values)[1:]
        else:
            values = columns.compress(raw)
        repeats = self._repeats(values, missing)
        self.values, self.repeats = values[-1].copy(), repeats[-1].copy()
        return values, repeats

    def _rates(self, counts: Floats, times: Floats) -> Floats:
        """Increase per second, or per record without times. A reset or a late record gives NaN."""
        known = ~np.isnan(counts)
        earlier = _carry_forward(counts, self.counts)
        when = _carry_forward(np.where(known, times[:, None], np.nan), self.count_times)
        self.counts, self.count_times = earlier[-1].copy(), when[-1].copy()
        increase = counts - earlier[:-1]
        elapsed = np.nan_to_num(times[:, None] - when[:-1], nan=1.0)
        rates = np.full_like(increase, np.nan)
        return np.divide(increase, elapsed, out=rates, where=(increase >= 0) & (elapsed > 0))

    def _repeats(self, values: Floats, missing: Mask) -> Ints:
        """A filled value is no repeat: a gap must not look like a stuck sensor."""
        same = np.empty(values.shape, bool)
        np.equal(values[0], self.values, out=same[0])
        np.equal(values[1:], values[:-1], out=same[1:])
        if not same.any():
            return same.view(np.uint8)
        index = np.arange(len(values), dtype=np.int32)[:, None]
        start = np.where(same & ~missing, -1 - self.repeats.astype(np.int32), index)
        return np.minimum(index - np.maximum.accumulate(start), 255).astype(np.uint8)


def _carry_forward(values: Floats, last: Floats) -> Floats:
    """`last` and then `values`, with each NaN replaced by the value above it."""
    stacked = np.vstack([last, values])
    source = np.where(np.isnan(stacked), 0, np.arange(len(stacked))[:, None])
    return np.take_along_axis(stacked, np.maximum.accumulate(source), axis=0)
