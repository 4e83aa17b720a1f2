"""One view of the residuals: a scaling, a FEND-RCC projection and a bag on top."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple

from streamer.model import rcc
from streamer.model.arrays import Floats, Ints, Records
from streamer.model.bag import PooledBag, median_squared_distance, pooled_weights
from streamer.model.calibration import quantiles
from streamer.model.recipe import Recipe
from streamer.model.scaling import Scaling
from streamer.model.shape import between_quarters

SUPPORT = 128
"""The most support vectors of a view."""
_NOVEL_WEIGHT = 0.3
"""Beta, the weight of known faults. With more, the scatter is often not positive definite."""
_CONVINCING_ROWS = 32
"""Known faulty rows that earn all of that weight. A few are weak evidence."""
_FLAT_RIDGE = 12.0
"""Squared deviations added to lambda for a column that seldom leaves its centre."""
_FOLDS = 4
"""Parts of the window, each scored by a view fitted without it, to calibrate on unseen rows."""
_FOLD_ROWS = 64
"""Consecutive rows that share a fold, since neighbours in time resemble each other."""
_ODD = np.uint64(0xBF58476D1CE4E5B9)
"""SplitMix64's multiplier, which mixes the bits of a position."""


COLUMN = np.dtype([(name, "f8") for name in ("centre", "spread", "knee", "mean")])
"""A `Scaling`, and the mean of the scaled window."""


class View(NamedTuple):
    columns: Records
    """(d,) `COLUMN`."""
    scatter: Floats
    """(d, d) FEND-RCC's A, which is the next warm start."""
    basis: Floats
    """(d, components) float32."""
    coefficients: Floats
    """Those of a `PooledBag`."""
    typical: float
    unit: float
    """A raw score is (the bag's - typical) / unit: 0 for a typical row, and about 1 for the
    strangest in ten."""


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
    beta = _NOVEL_WEIGHT * min(len(novel) / _CONVINCING_ROWS, 1)
    ridge = _ridge(window, training.wander_ridge)
    criterion = rcc.Criterion(normal, novel, ridge, beta, recipe.width)
    point, path = rcc.solve(criterion, _warm_start(previous, scaling))
    kept = None
    if components and components < normal.shape[1]:
        kept = np.linalg.solve(point.basis, rcc.reduce(criterion, point, components))

    def finish(basis: Floats) -> Floats:
        basis = basis if recipe.has("projection") else np.eye(len(basis))
        return (basis if kept is None else basis @ kept).astype(np.float32)

    basis = finish(point.basis)
    drawn = _pool(training.positions, recipe.pool)
    pool = np.concatenate([drawn, np.arange(n, len(normal))])
    projected = normal[pool] @ basis
    # A window of equal rows has no distances: it gets a third of a deviation.
    least = 0.1 * float(
        np.square(point.basis if recipe.has("projection") else basis).sum(axis=1).min()
    )
    sharpness = min(recipe.sharpness, basis.shape[1])
    gamma = sharpness / max(median_squared_distance(projected[: len(drawn)]), least)
    draws = np.random.default_rng(seed).integers(len(pool), size=(recipe.members, recipe.draw))
    weights = pooled_weights(projected, draws, recipe.nu, gamma)
    used = np.sort(np.argsort(-weights, kind="stable")[: min(SUPPORT, (weights > 0).sum())])
    support, weights = pool[used], weights[used]

    folds = np.full(len(normal), -1)
    folds[:n] = np.arange(n) // min(_FOLD_ROWS, n // (2 * _FOLDS)) % _FOLDS
    held_out = np.empty(n, np.float32)
    members = [np.flatnonzero(folds == fold) for fold in range(_FOLDS)]
    for fold, unseen in enumerate(_bases_without(criterion, point, members)):
        others, own = folds[support] != fold, members[fold]
        others |= not others.any()
        unseen = finish(unseen)
        bag = PooledBag.of(normal[support[others]] @ unseen, weights[others], gamma)
        held_out[own] = bag.score(normal.take(own, axis=0) @ unseen)
    typical, high = quantiles(held_out, [0.5, 0.9])
    unit = max(high - typical, 0.5)
    columns = np.empty(len(mean), COLUMN)
    for name, vector in zip(COLUMN.names or (), (*astuple(scaling), mean), strict=True):
        columns[name] = vector
    bag = PooledBag.of(normal[support] @ basis, weights, gamma)
    scatter, basis = np.ascontiguousarray(point.scatter), np.ascontiguousarray(basis)
    view = View(columns, scatter, basis, np.ascontiguousarray(bag.coefficients), typical, unit)
    return ViewFit(view, (held_out - typical) / unit, len(path) - 1)


def _ridge(scaled: Floats, wander_ridge: float) -> Floats:
    """FEND-RCC's lambda for each feature: the noise that it is taken to have beyond the seen."""
    n, d = scaled.shape
    few_rows = max(0.0, d / n - 0.2)  # Under five rows a feature, the scatter is mostly chance.
    flatness = np.maximum(1 - 2 * np.minimum(np.square(scaled), 4).mean(axis=0), 0)
    ridge = rcc.RIDGE + few_rows + _FLAT_RIDGE * flatness.astype(np.float64)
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
    ratio = np.clip(previous.columns["spread"] / scaling.spread, 0.25, 4)
    return np.asarray(previous.scatter * np.outer(ratio, ratio))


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
