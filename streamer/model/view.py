"""One view of the data: a scaling, a FEND-RCC projection and a bag on top."""

from dataclasses import dataclass

import msgspec
import numpy as np

from streamer.model import rcc
from streamer.model.arrays import Floats, Ints
from streamer.model.bag import PooledBag, fit_members, median_squared_distance, pooled_weights
from streamer.model.blocks import to_blocks
from streamer.model.recipe import Recipe
from streamer.model.scaling import Scaling


class View(msgspec.Struct, frozen=True):
    scaling: Scaling
    mean: Floats
    scatter: Floats
    basis: Floats
    bag: PooledBag
    support: Floats
    typical: float
    unit: float

    def score(self, scaled: Floats, position: int) -> Floats:
        blocks, where = to_blocks(scaled - self.mean, position)
        return (self.bag.score_blocks(blocks @ self.basis)[where] - self.typical) / self.unit


@dataclass(frozen=True, slots=True)
class ViewFit:
    view: View
    held_out: Floats
    iterations: int


def fit_view(
    scaling, scaled, novel, kept, folds, check, previous, recipe, n_components, seed, room
) -> ViewFit:
    rng = np.random.default_rng(seed)
    mean = scaled.mean(axis=0)
    normal = scaled - mean
    n, d = normal.shape
    criterion = rcc.Criterion(normal, novel - mean, recipe.ridge + room, recipe.beta, recipe.width)
    start = None
    if previous is not None:
        ratio = np.clip(previous.scaling.spread.astype(float) / scaling.spread, 0.25, 4)
        start = previous.scatter * np.outer(ratio, ratio)
    point, path = rcc.solve(criterion, start)
    rotation = np.eye(d)
    if n_components and n_components < d:
        rotation = np.linalg.solve(point.basis, rcc.reduce(criterion, point, n_components))
    basis = point.basis @ rotation if recipe.project else np.eye(d)
    basis = basis.astype(np.float32)
    pool = rng.permutation(n - kept)[: recipe.pool]
    gamma = recipe.sharpness / max(
        median_squared_distance(normal[pool] @ basis),
        0.1 * float(np.square(basis).sum(axis=1).min()),
    )
    if recipe.cover and n - kept > recipe.pool:
        first = pool[: int(recipe.pool * (1 - recipe.cover))]
        far = PooledBag.of(normal[first] @ basis, np.ones(len(first)), gamma).score(
            normal[: n - kept] @ basis
        )
        far = np.maximum(far - np.median(far), 1e-6)
        far[first] = 1e-9
        pool = np.concatenate(
            [first, np.argsort(rng.exponential(size=len(far)) / far)[: recipe.pool - len(first)]]
        )
    pool = np.concatenate([pool, np.arange(n - kept, n)])
    z = normal[pool] @ basis
    draws = rng.integers(len(pool), size=(recipe.members, recipe.draw))
    weights = pooled_weights(fit_members(z, draws, recipe.nu, gamma), draws, len(pool))
    support, weights = pool[weights > 0], weights[weights > 0]
    bag = PooledBag.of(normal[support] @ basis, weights, gamma)

    held_out = np.empty(n, np.float32)
    whole = rcc.weighted_scatter(normal, point.normal_weights)
    for fold in range(recipe.folds):
        inside = folds == fold
        own = rcc.weighted_scatter(normal[inside], point.normal_weights[inside])
        share = inside.mean()
        try:
            b = criterion.basis(point.scatter + (whole - own) * share / (1 - share)) @ rotation
        except np.linalg.LinAlgError:
            b = basis
        b = b.astype(np.float32) if recipe.project else basis
        others = ~inside[support]
        held_out[inside] = PooledBag.of(normal[support[others]] @ b, weights[others], gamma).score(
            normal[inside] @ b
        )
    held_out = held_out[: n - kept]
    typical, high = np.quantile(held_out, [0.5, 0.9])
    unit = max(high - typical, 0.5)
    view = View(
        scaling,
        mean,
        point.scatter.astype(np.float32),
        basis,
        bag,
        normal[support].astype(np.float16),
        float(typical),
        float(unit),
    )
    return ViewFit(view, (held_out - typical) / unit, len(path) - 1)
