"""One view of the data: a scaling, a FEND-RCC projection and a bag on top."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from streamer.model import rcc
from streamer.model.arrays import Floats, Ints
from streamer.model.bag import PooledBag, median_squared_distance, pooled_weights
from streamer.model.blocks import to_blocks
from streamer.model.calibration import quantiles
from streamer.model.recipe import Spec
from streamer.model.scaling import Scaling

BETA, _CONVINCING = 0.3, 32
"""The weight of the novel rows, and how many it takes: a few are weak evidence, and weigh less."""
FOLDS = 4
STRETCH = 64
"""Consecutive window rows that share a fold, since neighbours in time resemble each other."""


class View(msgspec.Struct, frozen=True):
    scaling: Scaling
    mean: Floats
    scatter: Floats
    """FEND-RCC's A, for the next warm start."""
    basis: Floats
    bag: PooledBag
    support: Floats
    """The support vectors before the projection, for explanations."""
    typical: float
    unit: float

    def score(self, scaled: Floats, position: int) -> Floats:
        """0 for a typical row, and about 1 at the 90th percentile of normal ones."""
        blocks, where = to_blocks(scaled - self.mean, position)
        return (self.bag.score_blocks(blocks @ self.basis)[where] - self.typical) / self.unit


@dataclass(frozen=True, slots=True)
class Training:
    """Scaled rows to fit a view on."""

    scaling: Scaling
    window: Floats
    pool: Ints
    """The window's rows that the members draw from."""
    approved: Floats
    """Rows that an operator marked normal. All of them join the bag's pool."""
    novel: Floats
    ridge: Floats


@dataclass(frozen=True, slots=True)
class ViewFit:
    view: View
    held_out: Floats
    """Each window row's score under a view that has not seen its stretch of time."""
    iterations: int


def fit_view(training: Training, previous: View | None, spec: Spec, seed: int) -> ViewFit:
    recipe, n = spec.recipe, len(training.window)
    mean = training.window.mean(axis=0)
    normal = np.concatenate([training.window, training.approved]) - mean
    novel = training.novel - mean
    beta = BETA * min(len(novel) / _CONVINCING, 1)
    criterion = rcc.Criterion(normal, novel, training.ridge, beta, recipe.width)
    point, path = rcc.solve(criterion, _warm_start(previous, training.scaling))
    kept = None
    if spec.n_components and spec.n_components < normal.shape[1]:
        kept = np.linalg.solve(point.basis, rcc.reduce(criterion, point, spec.n_components))

    def finish(basis: Floats) -> Floats:
        basis = basis if recipe.project else np.eye(len(basis))
        return (basis if kept is None else basis @ kept).astype(np.float32)

    basis = finish(point.basis)
    random = np.random.default_rng(seed)
    pool = np.concatenate([training.pool, np.arange(n, len(normal))])
    projected = normal[pool] @ basis
    # A window of equal rows has no distances: it gets a third of a deviation.
    least = 0.1 * float(np.square(point.basis if recipe.project else basis).sum(axis=1).min())
    sharpness = min(recipe.sharpness, basis.shape[1])
    gamma = sharpness / max(median_squared_distance(projected[: len(training.pool)]), least)
    draws = random.integers(len(pool), size=(recipe.members, recipe.draw))
    weights = pooled_weights(projected, draws, recipe.nu, gamma)
    used = weights > 0
    support, weights = pool[used], weights[used]

    folds = np.full(len(normal), -1)
    folds[:n] = np.arange(n) // min(STRETCH, n // (2 * FOLDS)) % FOLDS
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
    bag = PooledBag.of(projected[used], weights, gamma)
    view = View(training.scaling, mean, point.scatter, basis, bag, normal[support], typical, unit)
    return ViewFit(view, (held_out - typical) / unit, len(path) - 1)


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
