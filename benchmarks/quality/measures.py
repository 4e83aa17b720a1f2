"""Figures for each file, averaged within a family and then across the families."""

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.quality.detector import Run
from benchmarks.quality.streams import Series, stretches

GRACE = 16
"""Rows after a labelled event in which an incident that opens is not a false one."""
FORMATS = {
    "AUROC": ".3f",
    "AP": ".3f",
    "normal rows flagged": ".1%",
    "anomalous rows flagged": ".0%",
    "events caught": ".0%",
    "events with an incident": ".0%",
    "normal rows inside incidents": ".0%",
    "false incidents per 10,000 rows": ".1f",
    "median delay, rows": ".0f",
}


def is_real(stream: Series, row: int) -> bool:
    return bool(stream.labels[max(row - GRACE, 0) : row + 1].any())


def of_file(stream: Series, run: Run) -> list[float]:
    """In the order of FORMATS. An event is caught if one of its rows is flagged.

    It has an incident if a novelty is open at one of its rows. Any kind of incident can be false.
    """
    labels, scores, flagged = (a[stream.warmup :] for a in (stream.labels, run.scores, run.flagged))
    events = stretches(labels)
    delays = [flagged[start:end].argmax() for start, end in events if flagged[start:end].any()]
    firing = run.firing[stream.warmup :]
    return [
        roc_auc_score(labels, scores),
        average_precision_score(labels, scores),
        flagged[~labels].mean(),
        flagged[labels].mean(),
        len(delays) / len(events),
        np.mean([firing[start:end].any() for start, end in events]),
        firing[~labels].mean(),
        sum(not is_real(stream, i.opened) for i in run.incidents) * 10_000 / len(labels),
        np.median(delays) if delays else np.nan,
    ]


def by_family(streams: list[Series], runs: list[Run]) -> dict[str, np.ndarray]:
    """Each family's figures, and their mean under the name "mean"."""
    files = {}
    for stream, run in zip(streams, runs, strict=True):
        files.setdefault(stream.family, []).append(of_file(stream, run))
    families = {name: np.ma.masked_invalid(rows).mean(axis=0) for name, rows in files.items()}
    families["mean"] = np.ma.vstack(list(families.values())).mean(axis=0)
    return {name: figures.filled(np.nan) for name, figures in families.items()}


def formatted(figures: np.ndarray) -> list[str]:
    return [format(figure, form) for figure, form in zip(figures, FORMATS.values(), strict=True)]
