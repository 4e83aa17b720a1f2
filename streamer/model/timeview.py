"""The time view: e_t - phi e_(t-1), with e a moving average and phi the lag-1 autocorrelation.

It shows small lasting shifts and ignores slow wander. On shuffled data it only adds noise.
"""

from typing import Self

import msgspec
import numpy as np
from scipy.signal import lfilter

from streamer.model.arrays import Floats, Rows

WEIGHT = 0.2


class Bounds(msgspec.Struct, frozen=True):
    """The range to which values are clipped before they enter the average."""

    low: Floats
    high: Floats

    def clip(self, values: Floats) -> Floats:
        return np.minimum(np.maximum(values, self.low), self.high)


def moving_average(values: Floats, last: Floats) -> tuple[Floats, Floats]:
    """The average before each row of `values`, going on from `last`, and the average after all."""
    before, after = lfilter([0, WEIGHT], [1, WEIGHT - 1], values, axis=0, zi=last[None])
    return before.astype(np.float32), after[0]


class Innovation(msgspec.Struct, frozen=True):
    phi: Floats

    @classmethod
    def fit(cls, values: Floats, trend: Floats) -> Self:
        """Estimate phi from scaled rows that need not be neighbours.

        For an AR(1) feature, cov(x_t, e_(t-1)) / var(x) = phi w / (1 - (1 - w) phi).
        """
        values, trend = values - values.mean(axis=0), trend - trend.mean(axis=0)
        variance = np.einsum("ij,ij->j", values, values)
        ratio = np.clip(np.einsum("ij,ij->j", values, trend) / np.maximum(variance, 1e-9), 0, 1)
        return cls((ratio / (WEIGHT + (1 - WEIGHT) * ratio)).astype(np.float32))

    def apply(self, rows: Rows, bounds: Bounds) -> Floats:
        return np.float32(WEIGHT) * bounds.clip(rows.values) + (1 - WEIGHT - self.phi) * rows.trend
