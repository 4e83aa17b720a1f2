"""Which features made a row strange, and what they should have been."""

from collections.abc import Sequence

import numpy as np

from streamer.model.arrays import Floats, Mask
from streamer.model.scaling import unscale
from streamer.model.view import View


def blame(seen: Sequence[tuple[View, Floats]], count: int) -> Floats:
    """(d,) each feature's share of a row's score, from each view with the row as scaled there.

    The support vectors around the row give its normal neighbour. The first feature is the one whose
    move towards that lowers the score most, the second does most for what is left, and so on, up
    to `count`. So a feature is seldom blamed for being correlated with a faulty one.
    """
    bases, gaps = [], []
    for view, scaled in seen:
        nearby = view.bag.responsibilities(scaled @ view.basis) @ view.support
        bases.append(view.basis.astype(np.float64) * np.sqrt(view.gamma / view.unit))
        gaps.append(scaled - nearby)
    return _select(np.array(bases), np.array(gaps, np.float64), count)


def implied(view: View, scaled: Floats, doubtful: Mask) -> Floats:
    """(d,) offsets from the view's centre, with what the others imply for the `doubtful`."""
    row, trusted = scaled.astype(np.float64), ~doubtful
    weights = np.linalg.solve(view.scatter[np.ix_(trusted, trusted)], row[trusted])
    row[doubtful] = view.scatter[np.ix_(doubtful, trusted)] @ weights
    return unscale(row + view.mean, view.scaling.spread, view.scaling.knee)


def _select(bases: Floats, gaps: Floats, count: int) -> Floats:
    """Greedy corrections in all views: `bases` is (views, d, k) and `gaps` (views, d)."""
    left = np.einsum("vd,vdk->vk", gaps, bases)
    total, lengths = np.square(left).sum() + 1e-30, np.vecdot(bases, bases) + 1e-30
    low, high = np.minimum(gaps, 0), np.maximum(gaps, 0)
    shares, taken = np.zeros(gaps.shape[1]), np.zeros(gaps.shape[1], bool)
    for _ in range(min(count, len(shares))):
        pulls = np.vecdot(bases, left[:, None])
        moves = np.clip(pulls / lengths, low, high)
        gains = np.where(taken, -1, (moves * (2 * pulls - moves * lengths)).sum(axis=0))
        best = int(gains.argmax())
        shares[best], taken[best] = max(gains[best] / total, 0), True
        left -= moves[:, best, None] * bases[:, best]
    return shares
