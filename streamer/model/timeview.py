"""The time view: e_t - phi e_(t-1), with e a moving average and phi the lag-1 autocorrelation.

It shows small lasting shifts and ignores slow wander. On shuffled data it only adds noise.
"""

from typing import Self

import msgspec
import numpy as np
from scipy.signal import lfilter

from streamer.model.arrays import Floats, Rows
from streamer.model.scaling import Scaling

WEIGHT = 0.2
REACH = 8.0
"""Deviations at which a value is clipped, so that one spike leaves no tail in the average."""
UNEASE_WEIGHT = 0.1
MOST_UNEASE = 5.0
_KNEE = 3.0
_ENOUGH_ROWS = 2048


class Bounds(msgspec.Struct, frozen=True):
    """The range to which values are clipped before they enter the average."""

    low: Floats
    high: Floats

    @classmethod
    def around(cls, scaling: Scaling, categories: list[int]) -> Self:
        """A category has no average, so its range is empty."""
        reach = np.float32(REACH) * scaling.spread
        low, high = scaling.centre - reach, scaling.centre + reach
        low[categories] = high[categories] = 0
        return cls(low, high)

    def clip(self, values: Floats) -> Floats:
        return np.minimum(np.maximum(values, self.low), self.high)


def moving_average(values: Floats, last: Floats, weight: float = WEIGHT) -> tuple[Floats, Floats]:
    """The average before each row of `values`, going on from `last`, and the average after all."""
    before, after = lfilter([0, weight], [1, weight - 1], values, axis=0, zi=last[None])
    return before.astype(np.float32), after[0]


class Innovation(msgspec.Struct, frozen=True):
    phi: Floats

    @classmethod
    def fit(cls, rows: Rows, bounds: Bounds, scaling: Scaling) -> Self:
        """Estimate phi from rows that need not be neighbours.

        For an AR(1) feature, cov(x_t, e_(t-1)) / var(x) = phi w / (1 - (1 - w) phi).
        """
        rows = rows[:: -(-len(rows) // _ENOUGH_ROWS)]
        values, trend = (
            (bounds.clip(part) - bounds.clip(scaling.centre)) / scaling.spread
            for part in (rows.values, rows.trend)
        )
        values -= values.mean(axis=0)
        variance = np.einsum("ij,ij->j", values, values)
        ratio = np.clip(np.einsum("ij,ij->j", values, trend) / np.maximum(variance, 1e-9), 0, 1)
        return cls((ratio / (WEIGHT + (1 - WEIGHT) * ratio)).astype(np.float32))

    @property
    def worthwhile(self) -> bool:
        """Whether enough features are autocorrelated for a time view."""
        return bool(np.mean(self.phi > 0.5) > 0.1)

    @property
    def gain(self) -> Floats:
        """The most that the view moves when the values move by 1."""
        return np.asarray(WEIGHT + np.abs(1 - WEIGHT - self.phi))

    def apply(self, rows: Rows, bounds: Bounds) -> Floats:
        present = np.float32(WEIGHT) * bounds.clip(rows.values)
        return np.asarray(present + (1 - WEIGHT - self.phi) * rows.trend)


def combine(views: list[Floats], persistence: float, unease: float) -> tuple[Floats, float]:
    """One raw score from those of the level view and, if there is one, the time view.

    Their mean is arithmetic for small scores and geometric for large ones, so that one view alone
    cannot shout. The average of recent scores, `unease`, is added: faults last and noise does not.
    """
    if len(views) == 1:
        return views[0].astype(np.float64), 0.0
    level, time = (np.arcsinh(view.astype(np.float64) / _KNEE) for view in views)
    raw = _KNEE * np.sinh((level + time) / 2)
    recent, last = moving_average(np.minimum(raw, MOST_UNEASE), np.array(unease), UNEASE_WEIGHT)
    return raw + persistence * recent, float(last)
