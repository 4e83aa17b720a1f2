"""A category as one number: how surprising its value is in the window."""

from typing import Self

import msgspec
import numpy as np

from streamer.model.arrays import Floats

MOST_VALUES = 256


class Rarity(msgspec.Struct, frozen=True):
    """-log frequency of the commonest codes of one column. Any other counts as never seen."""

    column: int
    codes: Floats
    surprise: Floats
    unseen: float

    @classmethod
    def fit(cls, values: Floats, column: int) -> Self:
        codes, counts = np.unique(values[:, column], return_counts=True)
        kept = np.sort(np.argsort(-counts, kind="stable")[:MOST_VALUES])
        surprise = np.log(len(values) / counts[kept])
        # Good-Turing: values seen once tell how often a new one is to be expected.
        new = np.count_nonzero(counts == 1) + counts.sum() - counts[kept].sum()
        unseen = np.log(len(values)) * (1 + 2 / (1 + new))
        return cls(column, codes[kept], surprise.astype(np.float32), float(unseen))

    def apply(self, codes: Floats) -> Floats:
        found = np.minimum(np.searchsorted(self.codes, codes), len(self.codes) - 1)
        return np.where(self.codes[found] == codes, self.surprise[found], np.float32(self.unseen))

    @property
    def usual(self) -> float:
        return float(self.codes[self.surprise.argmin()])


def encode(values: Floats, rarities: list[Rarity]) -> Floats:
    """`values` with each category's codes replaced by their surprise."""
    if rarities:
        values = values.copy()
    for rarity in rarities:
        values[:, rarity.column] = rarity.apply(values[:, rarity.column])
    return values
