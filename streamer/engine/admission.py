"""Which scored rows may be learned from.

An anomalous row is held back. So is a whole block in which most rows are elevated, with the block
before it and the block after: the edges of a fault look normal, and are not.
"""

import msgspec
import numpy as np

from streamer.model.arrays import Floats, Mask, Rows

BLOCK = 16


class Scored(msgspec.Struct, frozen=True):
    rows: Rows
    scores: Floats
    elevated: Mask
    times: Floats


class Admission(msgspec.Struct):
    """Rows wait here until the block after theirs is known."""

    waiting: list[Scored] = []
    after_hot: bool = False

    def review(self, recipe) -> tuple[Scored, Mask]:
        """Release all whole blocks but the last, with a mask of the rows in a departure."""
        parts = self.waiting
        rows = Rows.join([part.rows for part in parts])
        scores = np.concatenate([part.scores for part in parts])
        elevated = np.concatenate([part.elevated for part in parts])
        times = np.concatenate([part.times for part in parts])
        hot = elevated.reshape(-1, BLOCK).sum(axis=1) > BLOCK * recipe.hotshare
        departing = hot[:-1] | hot[1:] | np.append(self.after_hot, hot[:-2])
        self.after_hot = bool(hot[-2])
        last = np.arange(len(rows) - BLOCK, len(rows))
        self.waiting = [Scored(rows[last], scores[last], elevated[last], times[last])]
        end = -BLOCK
        return Scored(rows[:end], scores[:end], elevated[:end], times[:end]), departing.repeat(
            BLOCK
        )
