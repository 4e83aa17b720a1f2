"""FEND-RCC: a projection that draws normal rows to their mean and keeps novel rows from it.

With normal rows t and novel rows o, centred on the normal mean, and g(v) = exp(-|v|^2 / 2):

    J(W) = mean g(W't) - beta mean g(W'o) - (lambda / 2) |W|^2 + tau log det(W'W)

The two correntropy terms are Xing and Ren's; the regulariser and the step are ours. J depends on
W only through W W' = 2 tau A^-1, and its gradient vanishes where A equals

    B = mean(p t t') - beta mean(q o o') + lambda I,    p = g(W't),  q = g(W'o).
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from streamer.model.arrays import Floats

RIDGE = 0.025
"""The detector's lambda, in squared deviations: noise that a column has beyond what was seen."""
_SHORTEST_STEP = 2.0**-20


@dataclass(frozen=True, slots=True)
class Point:
    """The criterion at one A."""

    scatter: Floats
    """A, (d, d)."""
    basis: Floats
    """W, (d, d)."""
    normal_weights: Floats
    novel_weights: Floats
    objective: float


@dataclass(frozen=True, slots=True)
class Criterion:
    """J for given rows. The rows' precision, float32 or float64, is that of the large products."""

    normal: Floats
    novel: Floats
    ridge: float | Floats = 0.01
    """lambda: one for all features, or one each."""
    beta: float = 0.3
    width: float = 0.2
    """tau times the number of features. Larger, and rows lose their weight nearer the mean."""

    @property
    def tau(self) -> float:
        return self.width / int(self.normal.shape[1])

    def basis(self, scatter: Floats) -> Floats:
        """A triangular W with W W' = 2 tau A^-1. Raises LinAlgError unless A is definite."""
        factor, failed = lapack.dpotrf(scatter)
        if failed:
            raise np.linalg.LinAlgError("A is not positive definite")
        inverse, _ = lapack.dtrtri(factor)
        return np.asarray(np.sqrt(2 * self.tau) * inverse)

    def at(self, scatter: Floats) -> Point:
        basis = self.basis(scatter)
        p, q = _gaussian(self.normal, basis), _gaussian(self.novel, basis)
        objective = (
            p.mean(dtype=np.float64)
            - self.beta * q.sum(dtype=np.float64) / max(len(q), 1)
            - np.sum(self.ridge * np.square(basis).sum(axis=1)) / 2
            + 2 * self.tau * np.log(np.diag(basis)).sum()
        )
        return Point(scatter, basis, p, q, float(objective))

    def reweighted(self, point: Point) -> Floats:
        """B: FEND's scatter difference under the half-quadratic weights."""
        target = weighted_scatter(self.normal, point.normal_weights)
        if len(self.novel):
            target -= self.beta * weighted_scatter(self.novel, point.novel_weights)
        target[np.diag_indices_from(target)] += self.ridge
        return target

    def cold_start(self) -> Floats:
        return np.diag(np.ones(self.normal.shape[1]) + self.ridge)


def solve(
    criterion: Criterion, start: Floats | None = None, tol: float = 1e-5, max_iter: int = 100
) -> tuple[Point, list[float]]:
    """Maximise J from A = `start`, until a further step promises less than `tol`.

    Returns the last point, and J before and after each step.
    """
    point = criterion.at(criterion.cold_start() if start is None else start)
    path = [point.objective]
    while len(path) <= max_iter:
        direction = criterion.reweighted(point) - point.scatter
        promise = np.square(point.basis.T @ direction @ point.basis).sum() / (8 * criterion.tau)
        if promise < tol and len(path) > 1:
            break
        point = _step(criterion, point, direction, tol)
        path.append(point.objective)
        if path[-1] - path[-2] < tol:
            break
    return point, path


def _step(criterion: Criterion, point: Point, direction: Floats, tol: float) -> Point:
    """A + eta (B - A), with eta halved until A is positive definite and J has not fallen."""
    eta = 1.0
    while eta >= _SHORTEST_STEP:
        try:
            trial = criterion.at(point.scatter + eta * direction)
        except np.linalg.LinAlgError:
            pass
        else:
            if trial.objective >= point.objective:
                return trial
            if trial.objective > point.objective - tol / 100:  # Rounding, at the optimum.
                break
        eta /= 2
    return point


def reduce(criterion: Criterion, point: Point, n_components: int) -> Floats:
    """The (d, n_components) part of W that best shows novelty.

    That is the principal directions of the projected novel rows, each scaled to unit length, and
    after those the tightest directions of the normal rows that are not constant.
    """
    novel = criterion.novel @ point.basis
    novel = novel / np.maximum(np.linalg.norm(novel, axis=1, keepdims=True), 1e-12)
    spreads, axes = np.linalg.eigh(point.scatter)
    variances = np.var(criterion.normal @ axes, axis=0)
    order = np.argsort(variances <= 1e-9 * variances.max(), kind="stable")
    tightest = np.linalg.solve(point.basis, (axes / np.sqrt(spreads))[:, order])
    _, lengths, principal = np.linalg.svd(novel, full_matrices=False)
    rotation, _ = np.linalg.qr(np.hstack([principal[lengths > 1e-6].T, tightest]))
    return np.asarray(point.basis @ rotation[:, :n_components])


def weighted_scatter(rows: Floats, weights: Floats) -> Floats:
    """mean(w r r') in float64."""
    scaled = rows * np.sqrt(weights)[:, None]
    return (scaled.T @ scaled).astype(np.float64) / len(rows)


def _gaussian(rows: Floats, basis: Floats) -> Floats:
    projected = rows @ basis.astype(rows.dtype)
    return np.asarray(np.exp(-0.5 * np.einsum("ij,ij->i", projected, projected)))
