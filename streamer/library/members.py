"""Kamm's bag: one-class SVMs that are kept apart, so that each has a vote."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import OneClassSVM
from sklearn.utils import gen_batches

from streamer.model.arrays import Floats, Ints

_BATCH = 256


@dataclass(frozen=True)
class Members:
    """They share most of their support vectors, so one kernel matrix scores them all."""

    vectors: Floats
    """(support vectors, d) of any member."""
    coefficients: Floats
    """(support vectors, members)."""
    offsets: Floats
    """(members,)."""
    gamma: float

    @classmethod
    def fit(cls, rows: Floats, draws: Ints, nu: float, gamma: float) -> Self:
        """One member for each row of `draws` (members, draw size), which indexes `rows`."""
        coefficients, offsets = np.zeros((len(rows), len(draws))), np.empty(len(draws))
        for index, draw in enumerate(draws):
            drawn, counts = np.unique(draw, return_counts=True)  # the same problem, but smaller
            member = OneClassSVM(nu=nu, gamma=gamma).fit(rows[drawn], sample_weight=counts)
            coefficients[drawn[member.support_], index] = member.dual_coef_[0]
            offsets[index] = member.offset_[0]
        used = coefficients.any(axis=1)
        return cls(rows[used], coefficients[used], offsets, gamma)

    def decisions(self, rows: Floats) -> Floats:
        """(n, members) each member's `decision_function`."""
        sums = [
            rbf_kernel(rows[batch], self.vectors, self.gamma) @ self.coefficients
            for batch in gen_batches(len(rows), _BATCH)
        ]
        return np.asarray(np.concatenate(sums) - self.offsets)
