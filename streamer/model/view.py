"""One view of the data: a scaling, a FEND-RCC projection and a bag on top."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from streamer.model import rcc
from streamer.model.arrays import Floats, Ints
from streamer.model.bag import PooledBag, median_squared_distance, pooled_weights
from streamer.model.calibration import quantiles
from streamer.model.constants import (
    CONVINCING_ROWS,
    FOLD_ROWS,
    FOLDS,
    MOST_SUPPORT,
    NOVEL_WEIGHT,
    RIDGE,
    Recipe,
)
from streamer.model.scaling import Scaling

_ODD = np.uint64(0xBF58476D1CE4E5B9)
"""SplitMix64's multiplier, which mixes the bits of a position."""


class View(msgspec.Struct, frozen=True):
    scaling: Scaling
    mean: Floats
    """(d,) of the scaled window."""
    scatter: Floats
    """(d, d) FEND-RCC's A: the next warm start, and how the features depend on each other."""
    basis: Floats
    """(d, components)."""
    support: Floats
    """(support vectors, d) before the projection."""
    weights: Floats
    gamma: float
    typical: float
    unit: float
    """A raw score is (the bag's - typical) / unit."""
    noise: Floats
    """(d,) the deviation of each scaled feature, given the others."""

    @property
    def bag(self) -> PooledBag:
        return PooledBag.of(self.support @ self.basis, self.weights, self.gamma)


@dataclass(frozen=True, slots=True)
class Training:
    """What a view is fitted on. The rows are not yet scaled."""

    scaling: Scaling
    window: Floats
    positions: Ints
    approved: Floats
    """Rows that an operator marked normal. All of them join the bag's pool."""
    novel: Floats
    wander_ridge: float


@dataclass(frozen=True, slots=True)
class ViewFit:
    view: View
    held_out: Floats
    """Each window row's raw score under a view that has not seen its stretch of time."""
    iterations: int


def fit_view(
    training: Training, previous: View | None, recipe: Recipe, components: int | None, seed: int
) -> ViewFit:
    scaling, n = training.scaling, len(training.window)
    window = scaling.apply(training.window)
    mean = window.mean(axis=0)
    normal = np.concatenate([window, scaling.apply(training.approved)]) - mean
    novel = np.nan_to_num(scaling.apply(training.novel)) - mean
    beta = NOVEL_WEIGHT * min(len(novel) / CONVINCING_ROWS, 1)
    ridge = _ridge(window, recipe.flat_ridge, training.wander_ridge)
    criterion = rcc.Criterion(normal, novel, ridge, beta, recipe.width)
    point, path = rcc.solve(criterion, _warm_start(previous, scaling))
    kept = None
    if components and components < normal.shape[1]:
        kept = np.linalg.solve(point.basis, rcc.reduce(criterion, point, components))

    def finish(basis: Floats) -> Floats:
        basis = basis if recipe.project else np.eye(len(basis))
        return (basis if kept is None else basis @ kept).astype(np.float32)

    basis = finish(point.basis)
    drawn = _pool(training.positions, recipe.pool)
    pool = np.concatenate([drawn, np.arange(n, len(normal))])
    projected = normal[pool] @ basis
    # A window of equal rows has no distances: it gets a third of a deviation.
    least = 0.1 * float(np.square(point.basis if recipe.project else basis).sum(axis=1).min())
    sharpness = min(recipe.sharpness, basis.shape[1])
    gamma = sharpness / max(median_squared_distance(projected[: len(drawn)]), least)
    draws = np.random.default_rng(seed).integers(len(pool), size=(recipe.members, recipe.draw))
    weights = pooled_weights(projected, draws, recipe.nu, gamma)
    used = np.sort(np.argsort(-weights, kind="stable")[: min(MOST_SUPPORT, (weights > 0).sum())])
    support, weights = pool[used], weights[used]

    folds = np.full(len(normal), -1)
    folds[:n] = np.arange(n) // min(FOLD_ROWS, n // (2 * FOLDS)) % FOLDS
    held_out = np.empty(n, np.float32)
    members = [np.flatnonzero(folds == fold) for fold in range(FOLDS)]
    for fold, unseen in enumerate(_bases_without(criterion, point, members)):
        others, own = folds[support] != fold, members[fold]
        others |= not others.any()
        unseen = finish(unseen)
        bag = PooledBag.of(normal[support[others]] @ unseen, weights[others], gamma)
        held_out[own] = bag.score(normal.take(own, axis=0) @ unseen)
    typical, high = quantiles(held_out, [0.5, 0.9])
    unit = max(high - typical, 0.5)
    residuals = normal[:: -(-n // 512)] @ regression(point.scatter)
    noise = np.sqrt(np.square(residuals).mean(axis=0) + RIDGE / 4).astype(np.float32)
    view = View(
        scaling, mean, point.scatter, basis, normal[support], weights, gamma, typical, unit, noise
    )
    return ViewFit(view, (held_out - typical) / unit, len(path) - 1)


def regression(scatter: Floats) -> Floats:
    """(d, d) that takes a centred row to each feature's residual, given the other features."""
    precision = np.linalg.inv(scatter)
    return np.asarray(precision / np.diag(precision))


def between_quarters(scaled: Floats) -> tuple[Floats, Floats]:
    """Each feature's variance between the window's quarters, and its share of all the variance."""
    length = len(scaled) // 4
    between = scaled[: length * 4].reshape(4, length, -1).mean(axis=1).var(axis=0)
    return between, between / np.maximum(scaled.var(axis=0), 1e-6)


def _ridge(scaled: Floats, flat_ridge: float, wander_ridge: float) -> Floats:
    """FEND-RCC's lambda for each feature: the noise that it is taken to have beyond the seen."""
    n, d = scaled.shape
    few_rows = max(0.0, d / n - 0.2)  # Under five rows a feature, the scatter is mostly chance.
    flatness = np.maximum(1 - 2 * np.minimum(np.square(scaled), 4).mean(axis=0), 0)
    ridge = RIDGE + few_rows + flat_ridge * flatness.astype(np.float64)
    if wander_ridge:
        between, share = between_quarters(scaled)
        ridge += wander_ridge * between * np.square(share)
    return np.asarray(ridge)


def _pool(positions: Ints, size: int) -> Ints:
    """Rows picked by a hash of their positions, so that a refit keeps most of the last pool."""
    mixed = positions.astype(np.uint64) * _ODD
    return np.argsort((mixed ^ (mixed >> np.uint64(29))) * _ODD, kind="stable")[:size]


def _warm_start(previous: View | None, scaling: Scaling) -> Floats | None:
    """The last A, in the new scaling's units."""
    if previous is None:
        return None
    ratio = np.clip(previous.scaling.spread.astype(np.float64) / scaling.spread, 0.25, 4)
    return previous.scatter * np.outer(ratio, ratio)


def _bases_without(
    criterion: rcc.Criterion, point: rcc.Point, members: Sequence[Ints]
) -> list[Floats]:
    """For each fold, W as it would be had the other folds stood in for that fold's rows."""
    rows, weights = criterion.normal, point.normal_weights
    scatters = [rcc.weighted_scatter(rows.take(m, axis=0), weights[m]) for m in members]
    shares = np.array([len(m) for m in members]) / sum(map(len, members))
    whole = sum(share * scatter for share, scatter in zip(shares, scatters, strict=True))
    bases = []
    for share, own in zip(shares, scatters, strict=True):
        try:
            bases.append(criterion.basis(point.scatter + (whole - own) * share / (1 - share)))
        except np.linalg.LinAlgError:
            bases.append(point.basis)
    return bases
