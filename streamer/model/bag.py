"""The bagged one-class SVM: members fitted on draws with replacement, and pooled for scoring."""

from collections.abc import Callable
from typing import Self

import msgspec
import numpy as np
from sklearn import config_context
from sklearn.svm import OneClassSVM

from streamer.model.arrays import Floats, Ints

# exp() of less than this is a denormal float32, which processors handle a hundred times slower.
_LEAST_EXPONENT, _ZERO = np.float32(-80), np.float32(0)
# Below this, a log-sum-exp feels that floor, and is done again about its largest term.
_LEAST_EXACT = -60


def median_squared_distance(rows: Floats) -> float:
    """Between pairs of unequal rows among up to 128 evenly spaced ones; 0 if all are equal."""
    some = rows[:: -(-len(rows) // 128)].astype(np.float64)
    squared = _squared_distances(some - some[0])
    apart = squared[squared > 1e-12 * squared.max()]
    return float(np.partition(apart, len(apart) // 2)[len(apart) // 2]) if len(apart) else 0.0


def pooled_weights(rows: Floats, draws: Ints, nu: float, gamma: float) -> Floats:
    """Each row's dual coefficients, summed over the members and scaled to a total of 1.

    A member is scikit-learn's OneClassSVM on one row of `draws` (members, draw size), which
    indexes `rows`. All members share one kernel matrix, and take repeats as weights.
    """
    kernel = _squared_distances(rows - rows[0])
    kernel *= -gamma
    kernel = np.exp(kernel.clip(_LEAST_EXPONENT, _ZERO, out=kernel), out=kernel).astype(np.float64)
    weights = np.zeros(len(rows))
    member = OneClassSVM(kernel="precomputed", nu=nu, shrinking=False)
    with config_context(assume_finite=True, skip_parameter_validation=True):
        for draw in draws:
            counts = np.bincount(draw).astype(np.float64)
            drawn = np.flatnonzero(counts)
            member.fit(kernel.take(drawn, axis=0).take(drawn, axis=1), sample_weight=counts[drawn])
            weights[drawn[member.support_]] += member.dual_coef_[0]
    return np.asarray(weights / weights.sum())


def _squared_distances(rows: Floats) -> Floats:
    norms = np.vecdot(rows, rows)
    squared = rows @ (-2 * rows.T)
    squared += norms
    squared += norms[:, None]
    return np.asarray(squared)


class PooledBag(msgspec.Struct, frozen=True):
    """All members as one weighted set of support vectors.

    log(alpha k(z, sv)) = [z, |z|^2, 1] . [2 gamma sv, -gamma, log alpha - gamma |sv|^2], so one
    product gives every kernel value.
    """

    coefficients: Floats
    """(d + 2, support vectors) float32."""
    gamma: float

    @classmethod
    def of(cls, vectors: Floats, weights: Floats, gamma: float) -> Self:
        coefficients = np.full((vectors.shape[1] + 2, len(vectors)), -gamma, np.float32)
        coefficients[:-2] = 2 * gamma * vectors.T
        coefficients[-1] = np.log(weights / weights.sum()) - gamma * np.vecdot(vectors, vectors)
        return cls(coefficients, gamma)

    def score(self, rows: Floats) -> Floats:
        """-log sum(alpha k(z, sv)) for rows (n, d). It keeps growing far from the data."""
        return kernel_score(rows.astype(np.float32), lambda extended: extended @ self.coefficients)

    def responsibilities(self, row: Floats) -> Floats:
        """How much of one row's kernel sum comes from each support vector."""
        terms = np.append(row, [0.0, 1.0]) @ self.coefficients
        shares = np.exp(terms - terms.max())
        return np.asarray(shares / shares.sum())


def kernel_score(rows: Floats, log_terms: Callable[[Floats], Floats]) -> Floats:
    """The bag's score of rows (..., d). `log_terms` multiplies by `PooledBag.coefficients`."""
    d = rows.shape[-1]
    extended = np.empty((*rows.shape[:-1], d + 2), np.float32)
    extended[..., :d], extended[..., -1] = rows, 1
    extended[..., d] = np.einsum("...i,...i->...", rows, rows)
    logs = _log_sum_exp(log_terms(extended))
    if (far := logs < _LEAST_EXACT).any():
        terms = log_terms(extended)[far]
        largest = terms.max(axis=-1)
        logs[far] = largest + _log_sum_exp(terms - largest[:, None])
    return -logs


def _log_sum_exp(terms: Floats) -> Floats:
    """Along the last axis of `terms`, which are at most 0 and are overwritten."""
    np.exp(terms.clip(_LEAST_EXPONENT, _ZERO, out=terms), out=terms)
    return np.asarray(np.log(np.einsum("...i->...", terms)))
