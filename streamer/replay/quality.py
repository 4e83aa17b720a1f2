"""How well scores agree with labels, in memory that does not depend on their number."""

import numpy as np

from streamer.model.arrays import Floats

_BINS_PER_UNIT = 8192
_LOWEST, _HIGHEST = -4, 28
"""The range of asinh(score) that is told apart: scores from -27 to 7e11."""


class Quality:
    """A histogram of scores for each label. Scores within about 0.0001 count as a tie."""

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
        from sklearn.metrics import average_precision_score, roc_auc_score

        classes, bins = np.nonzero(self._counts)
        weights = self._counts[classes, bins]
        return (
            float(roc_auc_score(classes, bins, sample_weight=weights)),
            float(average_precision_score(classes, bins, sample_weight=weights)),
        )
