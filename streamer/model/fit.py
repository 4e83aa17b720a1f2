"""From a window of normal rows to the next model."""

from dataclasses import dataclass

import numpy as np

from streamer.model import room
from streamer.model.arrays import Floats, Ints, Rows
from streamer.model.calibration import Calibration
from streamer.model.categories import Rarity, encode
from streamer.model.model import Model
from streamer.model.recipe import Spec
from streamer.model.scaling import Scaling
from streamer.model.timeview import Bounds, Innovation, combine
from streamer.model.view import Training, fit_view

_NEVER_STUCK = 255
_ODD = np.uint64(0xBF58476D1CE4E5B9)
_LEAST_INNOVATION = 0.06
"""Of a feature's spread: a very smooth feature may still move a little faster than it has."""


@dataclass(frozen=True, slots=True)
class Fitted:
    model: Model
    iterations: int
    """Half-quadratic steps of the level view's projection."""


def fit_model(
    window: Rows, approved: Rows, novel: Rows, spec: Spec, previous: Model | None, seed: int
) -> Fitted:
    """`approved` and `novel` are the rows marked normal and real; `previous` is the warm start."""
    recipe, sets = spec.recipe, (window, approved, novel)
    normal = Rows.join([window, approved]) if len(approved) else window
    rarities = [Rarity.fit(normal.values, column) for column in spec.categories]
    values = [encode(rows.values, rarities) for rows in sets]
    scaling = Scaling.fit(values[0])
    tolerance = _tolerance(scaling, spec)
    scaling = scaling.tolerating(tolerance)
    bounds = Bounds.around(scaling, spec.categories)
    innovation = Innovation.fit(window, bounds, scaling)
    timed = recipe.time_view and innovation.worthwhile
    if timed or not recipe.soft_tails:
        scaling = scaling.evenly()

    pool = _pool(window.positions, recipe.pool)
    training = _training(scaling, values, pool, recipe.flat_room, recipe.wander_room)
    level = fit_view(training, previous.level if previous else None, spec, seed)
    held_out, time = [level.held_out], None
    if timed:
        values = [innovation.apply(rows, bounds) for rows in sets]
        scaling = Scaling.fit(values[0], _LEAST_INNOVATION * scaling.spread).evenly()
        scaling = scaling.tolerating(tolerance * innovation.gain)
        earlier = previous.time[1] if previous and previous.time else None
        fit = fit_view(_training(scaling, values, pool, recipe.flat_room, 0), earlier, spec, seed)
        held_out, time = [*held_out, fit.held_out], (innovation, fit.view)

    raw, _ = combine(held_out, recipe.persistence, 0.0)
    margin = 1 + (recipe.margin * _unseen(training.window, innovation) if timed else 0)
    calibration = Calibration.fit(raw, spec.false_alarm_rate, recipe.heaviest_tail, margin)
    patience = _patience(normal.repeats, recipe.stuck)
    model = Model(rarities, bounds, patience, level.view, time, recipe.persistence, calibration)
    return Fitted(model, level.iterations)


def _training(
    scaling: Scaling, values: list[Floats], pool: Ints, flat: float, wander: float
) -> Training:
    window, approved, novel = (scaling.apply(rows) for rows in values)
    novel[np.isnan(novel)] = 0  # A file of known faults may lack a feature.
    ridge = room.RIDGE + room.for_few_rows(window) + flat * room.for_flat(window)
    if wander:
        ridge += wander * room.for_wander(window)
    return Training(scaling, window, pool, approved, novel, ridge.astype(np.float64))


def _unseen(scaled: Floats, innovation: Innovation) -> float:
    """How much of a stream's future its window fails to show: 1 if it wanders.

    One that only moves slowly gets no room for wandering, and so may need more.
    """
    wandering, slow = room.unsteadiness(scaled), 4 * float(np.median(innovation.phi)) ** 20
    return wandering + (1 - wandering) * slow


def _pool(positions: Ints, size: int) -> Ints:
    """Rows picked by a hash of their positions, so that a refit keeps most of the last pool."""
    mixed = positions.astype(np.uint64) * _ODD
    return np.argsort((mixed ^ (mixed >> np.uint64(29))) * _ODD, kind="stable")[:size]


def _tolerance(scaling: Scaling, spec: Spec) -> Floats:
    """The least deviations in model units: for a logarithm, as seen from its centre."""
    tolerance = spec.min_deviations.copy()
    if spec.logs:
        shrink = np.exp(-np.abs(scaling.centre[spec.logs]))
        tolerance[spec.logs] = np.log1p(tolerance[spec.logs] * shrink)
    return tolerance


def _patience(repeats: Ints, wanted: bool) -> Ints:
    """Only a feature that has never rested for long can be stuck."""
    longest = repeats.max(axis=0).astype(int)
    return np.where((longest <= 8) & wanted, 4 * longest + 32, _NEVER_STUCK).astype(np.uint8)
