"""Features on a common, robust scale, with their tails compressed."""

from typing import Self

import msgspec
import numpy as np

from streamer.model.arrays import Floats
from streamer.model.recipe import Recipe

_FARTHEST = np.float32(1e30)


class Scaling(msgspec.Struct, frozen=True):
    centre: Floats
    spread: Floats
    knee: float = 3.0

    @classmethod
    def fit(cls, rows: Floats, floor: Floats, recipe: Recipe) -> Self:
        n = len(rows)
        ordered = np.sort(np.ascontiguousarray(rows.T), axis=1).astype(np.float64)
        centre = ordered[:, n // 2]

        def deviation(cut: int) -> Floats:
            return np.clip(ordered, ordered[:, cut, None], ordered[:, n - 1 - cut, None]).std(
                axis=1
            )

        spread = np.maximum(deviation(n // 100), recipe.sparse * deviation(min(1, n // 100)))
        below = (ordered < centre[:, None]).sum(axis=1) - 1
        above = (ordered <= centre[:, None]).sum(axis=1)
        each = np.arange(len(centre))
        step = np.minimum(
            np.where(below >= 0, centre - ordered[each, below], np.inf),
            np.where(above < n, ordered[each, above % n] - centre, np.inf),
        )
        flat = np.where(centre == 0, 1.0, np.abs(centre)) * recipe.flat_floor
        spread = np.maximum(spread, np.where(spread == 0, flat, recipe.step_floor * step))
        spread = np.maximum(spread, np.maximum(floor, 1e-6 * np.abs(centre) + 1e-30))
        return cls(centre.astype(np.float32), spread.astype(np.float32), recipe.comp)

    def apply(self, rows: Floats) -> Floats:
        scaled = rows - self.centre
        with np.errstate(over="ignore"):
            scaled /= self.spread * np.float32(self.knee)
        np.minimum(np.maximum(scaled, -_FARTHEST, out=scaled), _FARTHEST, out=scaled)
        np.arcsinh(scaled, out=scaled)
        scaled *= np.float32(self.knee)
        return scaled

    def invert(self, scaled: Floats) -> Floats:
        return self.centre + self.spread * self.knee * np.sinh(
            scaled.astype(np.float64) / self.knee
        )
