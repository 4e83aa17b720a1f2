"""Figures for each file, averaged within a family and then across the families."""

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.quality.detector import Run
from benchmarks.quality.streams import Labelled

GRACE = 16
"""Rows after a labelled event in which an incident that opens is not a false one."""
FORMATS = {
    "AUROC": ".3f",
    "AP": ".3f",
    "normal rows flagged": ".1%",
    "anomalous rows flagged": ".0%",
    "events caught": ".0%",
    "false incidents per 10,000 rows": ".1f",
    "median delay, rows": ".0f",
}


def labelled_events(labels: np.ndarray) -> np.ndarray:
    """(start, end) of each run of anomalous rows."""
    return np.flatnonzero(np.diff(labels, prepend=False, append=False)).reshape(-1, 2)


def is_real(stream: Labelled, row: int) -> bool:
    return bool(stream.labels[max(row - GRACE, 0) : row + 1].any())


def of_file(stream: Labelled, run: Run) -> list[float]:
    """In the order of FORMATS. An event is caught if one of its rows is flagged."""
    labels, scores, flagged = (a[stream.warmup :] for a in (stream.labels, run.scores, run.flagged))
    events = labelled_events(labels)
    delays = [flagged[start:end].argmax() for start, end in events if flagged[start:end].any()]
    return [
        roc_auc_score(labels, scores),
        average_precision_score(labels, scores),
        flagged[~labels].mean(),
        flagged[labels].mean(),
        len(delays) / len(events),
        sum(not is_real(stream, row) for row in run.opened) * 10_000 / len(labels),
        np.median(delays) if delays else np.nan,
    ]


def by_family(streams: list[Labelled], runs: list[Run]) -> dict[str, np.ndarray]:
    """Each family's figures, and their mean under the name "mean"."""
    files = {}
    for stream, run in zip(streams, runs, strict=True):
        files.setdefault(stream.family, []).append(of_file(stream, run))
    families = {name: np.ma.masked_invalid(rows).mean(axis=0) for name, rows in files.items()}
    families["mean"] = np.ma.vstack(list(families.values())).mean(axis=0)
    return {name: figures.filled(np.nan) for name, figures in families.items()}


def formatted(figures: np.ndarray) -> list[str]:
    return [format(figure, form) for figure, form in zip(figures, FORMATS.values(), strict=True)]
