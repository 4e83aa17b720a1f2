"""From raw scores to ones that normal rows push above 1 at the false alarm rate."""

import math
from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np

from streamer.model.arrays import Floats

_SOFTNESS = 4.0
"""Of the softplus. At 4, a typical row scores 0.17, and scores above 1 are as good as unchanged."""
_ALIKE, _SAME = 0.5, 0.2
"""Raw scores within the first are alike, and a bulk within the second is one repeated row. A
feature that is spread evenly has a wider bulk than that."""


class Calibration(msgspec.Struct, frozen=True):
    typical: float
    threshold: float
    elevated: float
    """The calibrated score that one normal row in twenty exceeds."""

    @classmethod
    def fit(cls, held_out: Floats, rate: float, heaviest_tail: float, margin: float) -> Self:
        typical, high = quantiles(held_out, [0.5, 0.95])
        height = margin * (tail_quantile(held_out, rate, heaviest_tail) - typical)
        # The lower bound is the height of an exponential tail, for a window of equal scores.
        threshold = typical + max(height, math.log(2 * rate, 0.045))
        elevated = _positive(np.array(max(high - typical, 0.5) / (threshold - typical)))
        return cls(typical, threshold, float(elevated))


def calibrate(raw: Floats, typical: Floats | float, threshold: Floats | float) -> Floats:
    return _positive((raw - typical) / (threshold - typical))


def tail_quantile(scores: Floats, rate: float, heaviest_tail: float) -> float:
    """The score exceeded at `rate`, on a Pareto tail of bounded shape through three quantiles.

    The scores are the window's, which lacks the share `rate` that was flagged. Read as they stand,
    they would lower the threshold at every refit.
    """
    outer = max(0.01 if len(scores) < 1000 else 0.004, 2 * rate)
    ratio = min(5, math.sqrt((1 + outer) / (2 * outer)))
    shares = [outer * ratio**2, outer * ratio, outer]
    low, middle, high = quantiles(scores, [(1 - share) / (1 - rate) for share in shares])
    quartile, nearly_all = quantiles(scores, [0.25, 0.95])
    if middle - low > _ALIKE:
        # Farther out than this, a tail would have no mean: those are faults that slipped in.
        high = min(high, middle + ratio * (middle - low))
    elif low - quartile < _SAME and nearly_all - low <= _ALIKE:
        # Nearly all rows are the same, so what has come twice is a usual other value. The next
        # step beyond it may be one too, though it has yet to show, and scores four times as high.
        high = max(high, low + 4 * (float(np.partition(scores, -2)[-2]) - low))
    growth = min(max((high - middle) / max(middle - low, 1e-9), 1.001), ratio**heaviest_tail)
    steps = math.log(shares[0] / rate, ratio)
    return float(low + (high - low) * (growth**steps - 1) / (growth**2 - 1))


def quantiles(values: Floats, levels: Sequence[float]) -> list[float]:
    """As numpy's, at a tenth of its cost on short arrays."""
    places = np.multiply(levels, len(values) - 1)
    return list(np.interp(places, np.arange(len(values)), np.sort(values)).tolist())


def _positive(scores: Floats) -> Floats:
    """A softplus that keeps the order, maps 1 to 1, and is nearly the identity above it."""
    return np.asarray(np.logaddexp(0, _SOFTNESS * scores) / math.log1p(math.exp(_SOFTNESS)))
