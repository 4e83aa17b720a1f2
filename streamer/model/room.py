"""Noise that a feature is assumed to have beyond what was seen: FEND-RCC's lambda for it."""

import numpy as np

from streamer.model.arrays import Floats

RIDGE = 0.02
_PARTS = 4
_WANDERING = 0.05


def for_few_rows(scaled: Floats) -> float:
    """Shrinkage for a window with under five rows a feature, whose scatter is mostly chance."""
    return max(0.0, int(scaled.shape[1]) / len(scaled) - 0.2)


def for_flat(scaled: Floats) -> Floats:
    """From 0 for a feature with ordinary noise to 1 for one that seldom leaves its centre."""
    return np.asarray(np.maximum(1 - 2 * np.square(scaled).clip(0, 4).mean(axis=0), 0))


def for_wander(scaled: Floats) -> Floats:
    """The variance between the window's quarters, where that is most of a feature's variance."""
    between, share = _between_quarters(scaled)
    return np.asarray(between * np.square(share))


def unsteadiness(scaled: Floats) -> float:
    """From 0 for a window whose quarters are alike to 1 for one in which a feature wanders."""
    return min(float(_between_quarters(scaled)[1].max()) / _WANDERING, 1.0)


def _between_quarters(scaled: Floats) -> tuple[Floats, Floats]:
    """Each feature's variance between the quarters, and its share of all the variance."""
    length = len(scaled) // _PARTS
    between = scaled[: length * _PARTS].reshape(_PARTS, length, -1).mean(axis=1).var(axis=0)
    return between, between / np.maximum(scaled.var(axis=0), 1e-6)
