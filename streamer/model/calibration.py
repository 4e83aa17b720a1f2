"""From raw scores to ones that normal rows push above 1 at the false alarm rate."""

import math
from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np

from streamer.model.arrays import Floats

_SOFTNESS = 4.0


class Calibration(msgspec.Struct, frozen=True):
    typical: float
    threshold: float
    elevated: float
    """The calibrated score that one normal row in twenty exceeds."""

    @classmethod
    def fit(cls, held_out: Floats, rate: float, heaviest_tail: float, hot: float) -> Self:
        typical, high = quantiles(held_out, [0.5, hot])
        threshold = max(tail_quantile(held_out, rate, heaviest_tail), typical + 2)
        elevated = _positive(np.array(max(high - typical, 0.5) / (threshold - typical)))
        return cls(typical, threshold, float(elevated))

    def apply(self, raw: Floats) -> Floats:
        return _positive((raw - self.typical) / (self.threshold - self.typical))


def tail_quantile(scores: Floats, rate: float, heaviest_tail: float) -> float:
    """The score exceeded at `rate`, on a Pareto tail through three quantiles a fifth apart.

    With `heaviest_tail` 0 the tail is exponential.
    """
    first = 0.25 if len(scores) < 1000 else 0.1
    low, middle, high = quantiles(scores, [1 - first, 1 - first / 5, 1 - first / 25])
    if rate >= first / 25:
        return quantiles(scores, [1 - rate])[0]
    if not heaviest_tail:
        low, high = quantiles(scores, [0.9, 0.99])
        return low + (high - low) * math.log10(0.1 / rate)
    growth = min(max((high - middle) / max(middle - low, 1e-9), 1.001), 5**heaviest_tail)
    steps = math.log(first / rate, 5)
    return float(low + (high - low) * (growth**steps - 1) / (growth**2 - 1))


def quantiles(values: Floats, levels: Sequence[float]) -> list[float]:
    """As numpy's, at a tenth of its cost on short arrays."""
    places = np.multiply(levels, len(values) - 1)
    return list(np.interp(places, np.arange(len(values)), np.sort(values)).tolist())


def _positive(scores: Floats) -> Floats:
    """A softplus that keeps the order, maps 1 to 1, and is nearly the identity above it."""
    return np.asarray(np.logaddexp(0, _SOFTNESS * scores) / math.log1p(math.exp(_SOFTNESS)))
