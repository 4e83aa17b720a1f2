"""Measurements with protocols of their own: SKAB, Tennessee Eastman, explanations and feedback."""

from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score

from benchmarks.quality import detector
from benchmarks.quality.detector import Run
from benchmarks.quality.measures import is_real
from benchmarks.quality.streams import Series, causes, read
from streamer.events import Feedback

TEP_TRAINING, TEP_FAULT_FROM = 500, 660
TIME_TO_JUDGE = 64
"""Rows between an incident's opening and the verdict on it."""


def skab(streams: list[Series], runs: list[Run]) -> tuple[float, float, float]:
    """F1, false alarm rate and missed rate, with counts pooled as on SKAB's leaderboard."""
    pairs = [(s, r) for s, r in zip(streams, runs, strict=True) if s.family == "skab"]
    labels = np.concatenate([s.labels[s.warmup :] for s, _ in pairs])
    flagged = np.concatenate([r.flagged[s.warmup :] for s, r in pairs])
    f1 = 2 * (labels & flagged).sum() / (labels.sum() + flagged.sum())
    return f1, flagged[~labels].mean(), 1 - flagged[labels].mean()


def tennessee_eastman(folder: Path, streams: list[Series], recipe=None) -> float:
    """The missed rate of the first model, at the tenth highest score of the run without a fault."""

    def fitted_once(stream):
        engine = detector.engine_for(stream, recipe)
        engine.push(detector.rows_of(stream, 0, len(stream)))
        while not (output := engine.advance()):
            for refit in engine.take_refits():
                engine.deliver(refit, None if refit.previous else refit.run())
        return output.scores

    normal = fitted_once(read(folder, "tep/d00-no-fault.csv.gz", "tep", TEP_TRAINING))
    threshold = np.sort(normal[TEP_TRAINING:])[-10]
    faulty = (fitted_once(stream) for stream in streams if stream.family == "tep")
    return float(np.mean([np.mean(scores[TEP_FAULT_FROM:] <= threshold) for scores in faulty]))


def blame(folder: Path, streams: list[Series], runs: list[Run]) -> tuple[int, int, float, float]:
    """Incidents listed and detected; how often the first feature named is blamed; by chance."""
    by_file = {stream.name: (stream, run) for stream, run in zip(streams, runs, strict=True)}
    listed, right, chance = [cause for cause in causes(folder) if cause[0] in by_file], [], []
    for file, rows, blamed in listed:
        stream, run = by_file[file]
        if told := [e for e in run.events if e.type != "resolved" and e.source.row in rows]:
            right.append(told[0].features[0].name in blamed)
            chance.append(len(blamed) / len(stream.features))
    return len(listed), len(right), float(np.mean(right)), float(np.mean(chance))


def feedback(streams: list[Series], runs: list[Run], recipe=None) -> dict[str, np.ndarray]:
    """By family, AP on the rest of a stream without and with its first real incident marked."""
    families = {}
    for stream, run in zip(streams, runs, strict=True):
        real = [e for e in run.events if e.type == "opened" and is_real(stream, e.source.row)]
        cut = real[0].source.row + TIME_TO_JUDGE if real else len(stream.labels)
        if len(set(stream.labels[cut:])) == 2:
            marked = detector.run(stream, recipe, (cut, Feedback(real[0].incident, "real")))
            families.setdefault(stream.family, []).append(
                [
                    average_precision_score(stream.labels[cut:], r.scores[cut:])
                    for r in (run, marked)
                ]
            )
    means = {family: np.mean(pairs, axis=0) for family, pairs in families.items()}
    return means | {"mean": np.mean(list(means.values()), axis=0)}
