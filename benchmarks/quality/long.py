"""Incidents on long streams, as an operator meets them, and NAB's standard score."""

from collections import Counter, defaultdict

import numpy as np

from benchmarks.quality.detector import Run
from benchmarks.quality.measures import GRACE
from benchmarks.quality.streams import Series, stretches

LABELLED = ("nab", "wsd", "mscloud", "donut", "logan", "calit2")
UNLABELLED = "unlabelled"
WEEK = 7 * 86400
LATE = 3
"""Rows after an event's end in which an incident still catches it."""
NAB_FALSE_WEIGHT = 0.11
"""In NAB's standard profile, against 1 for a window that is found and 1 for one that is missed."""


def nab_raw_score(labels: np.ndarray, detections: list[int]) -> float:
    """Of one file, as Lavin and Ahmad define it: from -1 for each window to 1 for each."""
    windows = stretches(labels)
    rows = np.array(detections, int)
    rows = rows[rows >= min(int(0.15 * len(labels)), 750)]  # NAB's probationary period
    before = np.searchsorted(windows[:, 0], rows, side="right") - 1
    score = -NAB_FALSE_WEIGHT * np.count_nonzero(before < 0)
    for number, (start, end) in enumerate(windows):
        own = rows[before == number]
        inside, past = own[own < end], (own[own >= end] - end + 1) / max(end - start - 1, 1)
        # NAB's scaled sigmoid, 2 / (1 + exp(5 x)) - 1, is -tanh(2.5 x).
        if len(inside):
            score += np.tanh(2.5 * (end - inside.min()) / (end - start)) / np.tanh(2.5)
        else:
            score -= 1
        score -= NAB_FALSE_WEIGHT * np.where(past > 3, 1, np.tanh(2.5 * past)).sum()
    return float(score)


def _count(series: Series, run: Run) -> dict[str, float]:
    labels, novelties, firing = series.labels, run.novelties, run.firing
    windows = stretches(labels)
    events = windows[windows[:, 1] > series.warmup]
    return Counter(incident.kind for incident in run.incidents) | Counter(
        events=len(events),
        caught=sum(firing[start : end + LATE].any() for start, end in events),
        false=sum(not labels[max(i.opened - GRACE, 0) : i.resolved + 1].any() for i in novelties),
        weeks=(series.times[-1] - series.times[series.warmup]) / WEEK,
        normal=np.count_nonzero(~labels[series.warmup :]),
        firing=np.count_nonzero(firing & ~labels),
    )


def by_family(streams: list[Series], runs: list[Run]) -> dict[str, Counter]:
    """Counts pooled in each family. Only novelties catch events, are false, and fire."""
    families = defaultdict(Counter)
    for series, run in zip(streams, runs, strict=True):
        families[series.family].update(_count(series, run))
    return families


def f1(counts: Counter) -> float:
    """Of the share of events that are caught, and the share of incidents that are not false."""
    recall = counts["caught"] / max(counts["events"], 1)
    precision = 1 - counts["false"] / max(counts["novelty"], 1)
    return 2 * recall * precision / (recall + precision) if recall else 0.0


def nab(streams: list[Series], runs: list[Run]) -> float:
    """0 for a detector that never fires, and 100 for a perfect one."""
    pairs = [(s, run) for s, run in zip(streams, runs, strict=True) if s.family == "nab"]
    raw = sum(nab_raw_score(s.labels, [i.opened for i in run.novelties]) for s, run in pairs)
    return 50 + 50 * raw / sum(len(stretches(s.labels)) for s, _ in pairs)


def headline(streams: list[Series], runs: list[Run]) -> tuple[float, float, float]:
    """Event F1 and firing, as means of the labelled families, and firing on unlabelled streams."""
    families = by_family(streams, runs)
    firing = {name: counts["firing"] / counts["normal"] for name, counts in families.items()}
    labelled = [name for name in LABELLED if name in families]
    return (
        np.mean([f1(families[name]) for name in labelled]),
        np.mean([firing[name] for name in labelled]),
        firing.get(UNLABELLED, np.nan),
    )
