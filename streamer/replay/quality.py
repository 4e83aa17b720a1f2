"""How well scores agree with labels, in memory that does not depend on their number."""

import numpy as np

from streamer.model.arrays import Floats

_BINS_PER_UNIT = 32768
_LOWEST, _HIGHEST = -4, 28
"""The range of asinh(score) that is told apart: scores from -27 to 7e11."""


class Quality:
    """A histogram of scores for each label. Scores within about 0.00003 count as a tie."""

    def __init__(self) -> None:
        self._counts = np.zeros((2, (_HIGHEST - _LOWEST) * _BINS_PER_UNIT + 1), dtype=np.int64)
        self.rows = np.zeros(2, dtype=np.int64)
        """Scored records labelled normal, and anomalous."""
        self.flagged = np.zeros(2, dtype=np.int64)
        """Those of them that scored above 1."""

    def add(self, scores: Floats, labels: Floats) -> None:
        """Records without a score or without a label are left out."""
        known = ~(np.isnan(scores) | np.isnan(labels))
        scores, classes = scores[known], labels[known].astype(np.intp)
        place = (np.arcsinh(scores).clip(_LOWEST, _HIGHEST) - _LOWEST) * _BINS_PER_UNIT
        np.add.at(self._counts, (classes, place.astype(np.intp)), 1)
        self.rows += np.bincount(classes, minlength=2)
        self.flagged += np.bincount(classes[scores > 1], minlength=2)

    def ranking(self) -> tuple[float, float] | None:
        """AUROC and average precision, or None unless both classes occur."""
        if not self.rows.all():
            return None
        # As scikit-learn defines them. Importing it would take longer than a short replay.
        counts = self._counts[:, self._counts.any(axis=0)][:, ::-1]  # from the highest score down
        false, true = counts.cumsum(axis=1)
        normal, anomalous = counts / self.rows[:, None]
        auroc = normal @ (true / self.rows[1] - anomalous / 2)
        return float(auroc), float(anomalous @ (true / (true + false)))
