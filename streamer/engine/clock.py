"""Event time that a late or far-future timestamp cannot move."""

import math

import msgspec
import numpy as np

from streamer.model.arrays import Floats


class Clock(msgspec.Struct):
    """Seconds that have passed, summed over the median timestamps of successive runs of records."""

    elapsed: float = 0.0
    latest: float | None = None

    def tick(self, times: Floats, longest: float) -> None:
        """Move on to the median of `times`, by no more than `longest`."""
        median = float(np.sort(times)[len(times) // 2])
        if math.isnan(median):
            return
        if self.latest is not None:
            self.elapsed += min(max(median - self.latest, 0.0), longest)
        self.latest = median

    @property
    def reading(self) -> float | None:
        """None for a stream without timestamps."""
        return None if self.latest is None else self.elapsed
