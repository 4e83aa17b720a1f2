"""A fitted model: immutable plain arrays that turn rows into calibrated scores."""

import msgspec
import numpy as np

from streamer.model.arrays import Floats, Ints, Rows
from streamer.model.calibration import Calibration
from streamer.model.categories import Rarity, encode
from streamer.model.timeview import Bounds, Innovation, combine
from streamer.model.view import View

_MOST_STUCK = 8
"""Deviations that a stuck feature is moved by, one more for each repeat past its patience."""


class Model(msgspec.Struct, frozen=True):
    rarities: list[Rarity]
    bounds: Bounds
    patience: Ints
    """For how many records each feature may repeat a value before it counts as stuck."""
    level: View
    time: tuple[Innovation, View] | None
    persistence: float
    calibration: Calibration

    def inputs(self, rows: Rows) -> list[tuple[View, Floats]]:
        """Each view with the rows as it sees them."""
        scaled = self.level.scaling.apply(encode(rows.values, self.rarities))
        if (stuck := rows.repeats > self.patience).any():
            overdue = np.minimum(rows.repeats.astype(np.float32) - self.patience, _MOST_STUCK)
            scaled = np.where(stuck, scaled + np.copysign(overdue, scaled), scaled)
        inputs = [(self.level, scaled)]
        if self.time:
            innovation, view = self.time
            inputs.append((view, view.scaling.apply(innovation.apply(rows, self.bounds))))
        return inputs

    def score(self, rows: Rows, unease: float = 0.0) -> tuple[Floats, float]:
        """Scores of consecutive rows, and the `unease` to go on from."""
        position = int(rows.positions[0])
        raw = [view.score(scaled, position) for view, scaled in self.inputs(rows)]
        combined, unease = combine(raw, self.persistence, unease)
        return self.calibration.apply(combined), unease
