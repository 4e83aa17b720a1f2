"""A partition's time, cut into epochs. A key with no record in a whole epoch is idle."""

import math

import msgspec
import numpy as np

from streamer.model.arrays import Floats

TICK = 32
"""The time is read every so many records, as their median timestamp."""
UNTIMED_EPOCH = 1 << 17
"""The length of an epoch in records, where there are no timestamps."""
RECORDS_PER_STREAM = 8
"""An epoch has this many records for each stream, so that a burst of odd times idles no key."""


class Epochs(msgspec.Struct):
    number: int = 0
    elapsed: float = 0.0
    """Seconds in all finished epochs. Each counts for at most twice its nominal length."""
    began: float = math.nan
    records: int = 0
    streams: int = 0
    """How many there were when the epoch began."""
    partial: Floats = msgspec.field(default_factory=lambda: np.empty(0))

    def consume(self, times: Floats, length: float) -> tuple[int, bool]:
        """Take records up to the end of this epoch. Returns how many, and whether it has ended."""
        held = len(self.partial)
        joined = np.concatenate([self.partial, times])
        count = len(joined) // TICK
        ticks = np.sort(joined[: count * TICK].reshape(count, TICK), axis=1)[:, TICK // 2]
        if math.isnan(self.began) and not np.isnan(ticks).all():
            self.began = float(ticks[~np.isnan(ticks)][0])
        records = self.records - held + TICK * np.arange(1, count + 1)
        moved = np.abs(ticks - self.began)
        over = np.where(np.isnan(ticks), records >= UNTIMED_EPOCH, moved >= length)
        ends = np.flatnonzero(over & (records >= RECORDS_PER_STREAM * self.streams))
        if not len(ends):
            self.records, self.partial = self.records + len(times), joined[count * TICK :].copy()
            return len(times), False
        end = int(ends[0])
        self.elapsed += min(float(np.nan_to_num(moved[end])), 2 * length)
        self.began, self.records, self.partial = float(ticks[end]), 0, np.empty(0)
        return (end + 1) * TICK - held, True
