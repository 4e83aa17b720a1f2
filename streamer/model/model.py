"""A fitted model: immutable plain arrays that turn rows into calibrated scores."""

from dataclasses import dataclass

import msgspec
import numpy as np

from streamer.model.arrays import Floats, Ints, Rows
from streamer.model.categories import Rarity, encode
from streamer.model.recipe import Recipe
from streamer.model.scaling import Scaling
from streamer.model.timeview import Bounds, Innovation
from streamer.model.view import View, fit_view


@dataclass(frozen=True, slots=True)
class Spec:
    floors: Floats
    categories: list[int]
    false_alarm_rate: float
    n_components: int | None = None
    recipe: Recipe = Recipe()


def squash(u):
    return np.logaddexp(0, 4 * u) / np.logaddexp(0, 4)


class Model(msgspec.Struct, frozen=True):
    rarities: list[Rarity]
    bounds: Bounds
    patience: Ints
    level: View
    innovation: Innovation | None
    time: View | None
    typical: float
    threshold: float
    elevated: float
    tw: float

    def inputs(self, rows: Rows) -> list[tuple[View, Floats]]:
        scaled = self.level.scaling.apply(encode(rows.values, self.rarities))
        if (stuck := rows.repeats > self.patience).any():
            scaled += stuck * np.copysign(
                np.minimum(rows.repeats.astype(np.float32) - self.patience, 16), scaled
            )
        inputs = [(self.level, scaled)]
        if self.time and self.innovation:
            inputs.append(
                (self.time, self.time.scaling.apply(self.innovation.apply(rows, self.bounds)))
            )
        return inputs

    def score(self, rows: Rows) -> Floats:
        position = int(rows.positions[0])
        s = [view.score(scaled, position) for view, scaled in self.inputs(rows)]
        raw = s[0] if len(s) == 1 else (1 - self.tw) * s[0] + self.tw * s[1]
        return squash((raw.astype(np.float64) - self.typical) / (self.threshold - self.typical))


def fit_bounds(scaling: Scaling, values: Floats, spec: Spec) -> Bounds:
    reach = spec.recipe.clip * scaling.spread
    low, high = scaling.centre - reach, scaling.centre + reach
    low[spec.categories] = high[spec.categories] = 0
    return Bounds(low, high)


def fit_model(
    window: Rows, kept: Rows, novel: Rows, spec: Spec, previous: Model | None, seed: int
) -> tuple[Model, int]:
    recipe = spec.recipe
    rows = Rows.join([window, kept])
    n = len(window)
    rarities = [Rarity.fit(rows.values, column) for column in spec.categories]
    values = encode(rows.values, rarities)
    scaling = Scaling.fit(values[:n], spec.floors, recipe)
    bounds = fit_bounds(scaling, values, spec)
    stretch = min(recipe.stretch, max(n // (2 * recipe.folds), 1))
    folds = np.where(np.arange(len(rows)) < n, np.arange(len(rows)) // stretch % recipe.folds, -1)
    scaled = scaling.apply(values)
    innovation = Innovation.fit(
        scaling.apply(bounds.clip(window.values)), scaling.apply(window.trend)
    )
    room = 0.0
    if recipe.wander:
        k = int(recipe.x) or 4
        means = scaled[: n // k * k].reshape(k, n // k, -1).mean(axis=1).var(axis=0)
        share = means / np.maximum(scaled[:n].var(axis=0), 1e-6)
        room = recipe.wander * means * share**recipe.y
    level = fit_view(
        scaling,
        scaled,
        scaling.apply(encode(novel.values, rarities)),
        len(kept),
        folds,
        None,
        previous and previous.level,
        recipe,
        spec.n_components,
        seed,
        room,
    )
    raw, time = level.held_out, None
    if recipe.time_view and np.mean(innovation.phi > 0.5) > 0.1:
        v = innovation.apply(rows, bounds)
        vs = Scaling.fit(v[:n], np.maximum(0.2 * spec.floors, recipe.z * scaling.spread), recipe)
        time = fit_view(
            vs,
            vs.apply(v),
            vs.apply(innovation.apply(novel, bounds)),
            len(kept),
            folds,
            None,
            previous and previous.time,
            recipe,
            spec.n_components,
            seed,
            0.0,
        )
        raw = (1 - recipe.tw) * raw + recipe.tw * time.held_out
    a, b = recipe.q
    typical, qa, qb, hot = np.quantile(raw, [0.5, a, b, recipe.hot])
    threshold = qa + (qb - qa) * np.log((1 - a) / spec.false_alarm_rate) / np.log((1 - a) / (1 - b))
    threshold = max(threshold, typical + 2)
    longest = rows.repeats.max(axis=0).astype(int)
    patience = np.where((longest <= 8) & recipe.stuck, 4 * longest + 12, 255).astype(np.uint8)
    model = Model(
        rarities,
        bounds,
        patience,
        level.view,
        innovation if time else None,
        time and time.view,
        float(typical),
        float(threshold),
        float(squash(max(hot - typical, 0.5) / (threshold - typical))),
        recipe.tw,
    )
    return model, level.iterations
