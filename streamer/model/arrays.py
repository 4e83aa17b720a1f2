"""Array types, and the rows that models are fitted on and score."""

from collections.abc import Sequence
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


class Rows(msgspec.Struct, frozen=True):
    """Records with as much of their past as the model looks at, so any sample of them will do."""

    values: Floats
    """(n, d) float32."""
    trend: Floats
    """(n, d) float32: the moving average of the records before each one."""
    repeats: Ints
    """(n, d) uint8: for how many records each value has not changed."""
    positions: Ints
    """(n,) each record's place in its stream."""

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, which: slice | Ints | Mask) -> Self:
        return type(self)(
            self.values[which], self.trend[which], self.repeats[which], self.positions[which]
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """All the rows of `parts`, in order, in arrays of their own."""
        return cls(
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.trend for part in parts]),
            np.concatenate([part.repeats for part in parts]),
            np.concatenate([part.positions for part in parts]),
        )
