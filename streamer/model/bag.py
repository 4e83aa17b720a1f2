"""The bagged one-class SVM: members fitted on draws with replacement, and pooled for scoring."""

from typing import Self

import msgspec
import numpy as np
from sklearn.svm import _libsvm

from streamer.model.arrays import Floats, Ints
from streamer.model.blocks import BLOCK, to_blocks

_ONE_CLASS = 2
_CACHE_FLOATS = 1 << 16
# exp() of less than this is a denormal float32, which processors handle a hundred times slower.
_LEAST_EXPONENT = np.float32(-80)


def median_squared_distance(rows: Floats) -> float:
    """Between pairs of unequal rows among up to 128 evenly spaced ones; 0 if all are equal."""
    some = rows[:: -(-len(rows) // 128)].astype(np.float64)
    squared = _squared_distances(some - some[0])
    apart = squared[squared > 1e-12 * squared.max()]
    return float(np.partition(apart, len(apart) // 2)[len(apart) // 2]) if len(apart) else 0.0


def pooled_weights(rows: Floats, draws: Ints, nu: float, gamma: float) -> Floats:
    """Each row's dual coefficients, summed over the members and scaled to a total of 1.

    A member is scikit-learn's OneClassSVM on one row of `draws` (members, draw size), which
    indexes `rows`. Its solver is called directly, on one kernel matrix for all members and with
    repeats as weights: the estimator's checks and its own kernel cost more than the solution.
    """
    rows = rows.astype(np.float64)
    kernel = np.exp(-gamma * _squared_distances(rows))
    weights = np.zeros(len(rows))
    _libsvm.set_verbosity_wrap(0)
    for draw in draws:
        counts = np.bincount(draw).astype(np.float64)
        drawn = np.flatnonzero(counts)
        support, _, _, alpha, *_ = _libsvm.fit(
            kernel.take(drawn, axis=0).take(drawn, axis=1),
            np.ones(len(drawn)),
            svm_type=_ONE_CLASS,
            kernel="precomputed",
            nu=nu,
            sample_weight=counts[drawn],
            shrinking=0,
        )
        weights[drawn[support]] += alpha[0]
    return np.asarray(weights / weights.sum())


def _squared_distances(rows: Floats) -> Floats:
    norms = np.vecdot(rows, rows)
    return np.asarray(np.maximum(norms[:, None] + norms - 2 * (rows @ rows.T), 0))


class PooledBag(msgspec.Struct, frozen=True):
    """All members as one weighted set of support vectors.

    log(alpha k(z, sv)) = [z, 1] . [2 gamma sv, log alpha - gamma |sv|^2] - gamma |z|^2, so one
    product gives every kernel value.
    """

    coefficients: Floats
    """(d + 1, support vectors) float32."""
    gamma: float

    @classmethod
    def of(cls, vectors: Floats, weights: Floats, gamma: float) -> Self:
        bias = np.log(weights / weights.sum()) - gamma * np.einsum("ij,ij->i", vectors, vectors)
        return cls(np.vstack([2 * gamma * vectors.T, bias]).astype(np.float32, order="C"), gamma)

    def score(self, rows: Floats) -> Floats:
        """-log sum(alpha k(z, sv)) for rows (n, d). It keeps growing far from the data."""
        blocks, where = to_blocks(rows, 0)
        return self.score_blocks(blocks)[where]

    def score_blocks(self, blocks: Floats) -> Floats:
        """The same for (blocks, BLOCK, d), flattened."""
        count, _, d = blocks.shape
        extended = np.ones((count, BLOCK, d + 1), np.float32)
        extended[..., :d] = blocks
        scores = np.square(blocks).sum(axis=2) * np.float32(self.gamma)
        ones = np.ones(self.coefficients.shape[1], np.float32)
        stride = max(1, _CACHE_FLOATS // (BLOCK * len(ones)))
        for start in range(0, count, stride):
            terms = extended[start : start + stride] @ self.coefficients
            largest = terms.max(axis=2)
            terms -= largest[..., None]
            np.exp(np.maximum(terms, _LEAST_EXPONENT, out=terms), out=terms)
            scores[start : start + stride] -= largest + np.log(terms @ ones)
        return np.asarray(scores.reshape(-1))

    def responsibilities(self, row: Floats) -> Floats:
        """How much of one row's kernel sum comes from each support vector."""
        terms = np.append(row, 1.0) @ self.coefficients
        shares = np.exp(terms - terms.max())
        return np.asarray(shares / shares.sum())
