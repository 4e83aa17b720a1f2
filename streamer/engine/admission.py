"""Which scored rows may be learned from.

An anomalous row is held back. So is a whole block in which most rows are elevated, with the block
before it and the block after: the edges of a fault look normal, and are not.
"""

import msgspec
import numpy as np

from streamer.model.arrays import Floats, Mask, Rows

BLOCK = 16
_MOST_PARTS = 32
"""A part of one record is mostly the arrays' overhead, so many are joined."""


class Scored(msgspec.Struct, frozen=True):
    rows: Rows
    scores: Floats
    elevated: Mask
    times: Floats

    def __getitem__(self, which: slice) -> "Scored":
        return Scored(self.rows[which], self.scores[which], self.elevated[which], self.times[which])

    @staticmethod
    def join(parts: list["Scored"]) -> "Scored":
        """All of `parts`, in arrays of their own."""
        return Scored(
            Rows.join([part.rows for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.elevated for part in parts]),
            np.concatenate([part.times for part in parts]),
        )


class Admission(msgspec.Struct):
    """Rows wait here until the block after theirs is known."""

    waiting: list[Scored] = []
    after_hot: bool = False

    def add(self, scored: Scored) -> None:
        self.waiting.append(scored)
        if len(self.waiting) > _MOST_PARTS:
            self.waiting = [Scored.join(self.waiting)]

    def review(self) -> tuple[Scored, Mask]:
        """Release all blocks but the last, with a mask of the rows in a departure."""
        scored = Scored.join(self.waiting)
        hot = np.append(self.after_hot, scored.elevated.reshape(-1, BLOCK).sum(axis=1) > BLOCK // 2)
        departing = hot[:-2] | hot[1:-1] | hot[2:]
        self.after_hot = bool(hot[-2])
        self.waiting = [Scored.join([scored[-BLOCK:]])]
        return scored[:-BLOCK], departing.repeat(BLOCK)
