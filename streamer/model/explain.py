"""Which features made a row strange, and what would have been normal for them."""

import numpy as np

from streamer.model.arrays import Floats, Rows
from streamer.model.model import Model


def explain(model: Model, row: Rows, count: int) -> tuple[list[tuple[int, float]], Floats]:
    """Up to `count` features with their shares of one row's score, and every expected value.

    The support vectors around the row give the expected values. The first feature is the one whose
    move towards its own lowers the score most, the second does most for what is left, and so on.
    So a feature is seldom blamed for being correlated with a faulty one.
    """
    bases, residuals, expected = [], [], []
    for view, scaled in model.inputs(row):
        centred = scaled[0] - view.mean
        nearby = view.bag.responsibilities(centred @ view.basis) @ view.support
        bases.append(view.basis.astype(np.float64) * np.sqrt(view.bag.gamma / view.unit))
        residuals.append(centred - nearby)
        expected.append(view.scaling.invert(nearby + view.mean))
    for rarity in model.rarities:
        expected[0][rarity.column] = rarity.usual
    return _select(np.array(bases), np.array(residuals, np.float64), count), expected[0]


def _select(bases: Floats, residuals: Floats, count: int) -> list[tuple[int, float]]:
    """Greedy corrections in all views: `bases` is (views, d, k) and `residuals` (views, d)."""
    left = np.einsum("vd,vdk->vk", residuals, bases)
    total, lengths = np.square(left).sum() + 1e-30, np.vecdot(bases, bases) + 1e-30
    low, high = np.minimum(residuals, 0), np.maximum(residuals, 0)
    shares: dict[int, float] = {}
    for _ in range(min(count, bases.shape[1])):
        pulls = np.vecdot(bases, left[:, None])
        moves = np.clip(pulls / lengths, low, high)
        gains = (moves * (2 * pulls - moves * lengths)).sum(axis=0)
        gains[list(shares)] = -1
        best = int(gains.argmax())
        shares[best] = max(float(gains[best] / total), 0)
        left -= moves[:, best, None] * bases[:, best]
    return sorted(shares.items(), key=lambda pair: -pair[1])
