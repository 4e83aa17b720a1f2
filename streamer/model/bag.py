"""The bagged one-class SVM: the majority vote of Kamm (2008), and our pooled form."""

from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np
from sklearn import config_context
from sklearn.svm import OneClassSVM

from streamer.model.arrays import Floats, Ints
from streamer.model.blocks import BLOCK, to_blocks

_CACHE_FLOATS = 1 << 16
# exp() of less than this is a denormal float32, which processors handle a hundred times slower.
_LEAST_EXPONENT = np.float32(-80)


def median_squared_distance(rows: Floats) -> float:
    """Between pairs of unequal rows among up to 128 evenly spaced ones; 0 if all are equal."""
    some = rows[:: -(-len(rows) // 128)].astype(np.float64)
    norms = np.einsum("ij,ij->i", some, some)
    squared = norms[:, None] + norms - 2 * some @ some.T
    apart = squared[squared > 1e-9 * norms.max()]
    return float(np.median(apart)) if len(apart) else 0.0


def fit_members(rows: Floats, draws: Ints, nu: float, gamma: float) -> list[OneClassSVM]:
    """One member for each row of `draws` (members, draw size), which indexes `rows`."""
    rows = rows.astype(np.float64)
    with config_context(assume_finite=True, skip_parameter_validation=True):
        return [OneClassSVM(nu=nu, gamma=gamma).fit(rows[draw]) for draw in draws]


def vote(members: Sequence[OneClassSVM], rows: Floats) -> Floats:
    """The share of members that take each row for normal."""
    return np.asarray(np.mean([member.predict(rows) > 0 for member in members], axis=0))


def pooled_weights(members: Sequence[OneClassSVM], draws: Ints, n_rows: int) -> Floats:
    """Each row's dual coefficients, summed over the members and scaled to a total of 1."""
    weights = np.zeros(n_rows)
    for member, draw in zip(members, draws, strict=True):
        weights += np.bincount(draw[member.support_], member.dual_coef_[0], n_rows)
    return np.asarray(weights / weights.sum())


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
