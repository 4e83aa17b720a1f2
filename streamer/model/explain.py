"""Which features made a row strange, and what would have been normal for them."""

import numpy as np

from streamer.model.arrays import Floats, Rows
from streamer.model.model import Model


def explain(model: Model, row: Rows) -> tuple[Floats, Floats]:
    """Each feature's share of one row's score, and its expected value."""
    blame = np.zeros(row.values.shape[1])
    expected = []
    for view, scaled in model.inputs(row):
        centred = scaled[0] - view.mean
        nearby = view.bag.responsibilities(centred @ view.basis) @ view.support
        residual = centred - nearby
        pull = view.basis @ (residual @ view.basis)
        blame += np.maximum(residual * pull, 0) * view.bag.gamma / view.unit
        expected.append(view.scaling.invert(nearby + view.mean))
    for rarity in model.rarities:
        expected[0][rarity.column] = rarity.usual
    return blame / max(blame.sum(), 1e-30), expected[0]
