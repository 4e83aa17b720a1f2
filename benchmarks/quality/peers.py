"""Other detectors under the same protocol: train on the warm-up, then score before learning.

None has a calibrated threshold, so each gets the 99.9th percentile of its own scores on the second
half of the warm-up, having learned from the first. Its flags go through our incident rules.
"""

from functools import partial
from pathlib import Path

import numpy as np
from river import anomaly, preprocessing
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import OneClassSVM

from benchmarks.quality.detector import Run
from benchmarks.quality.streams import Labelled
from streamer.engine.incidents import Tracker

WINDOW, REFIT_EVERY = 4096, 1024
CACHE = Path(__file__).resolve().parents[2] / "build" / "peer-scores"


def _river(make, stream):
    model, scores = make(), []
    for row in stream.values.tolist():
        record = dict(zip(stream.names, row, strict=True))
        scores.append(model.score_one(record))
        model.learn_one(record)
    return np.array(scores, float)


def _random_cut_forest(stream):
    from krcf import RandomCutForest

    options = {"shingle_size": 1, "num_trees": 30, "sample_size": 256, "random_seed": 0}
    forest, scores = RandomCutForest({"dimensions": len(stream.names), **options}), []
    # Its cuts favour wide features, so they are standardised on the warm-up.
    for row in (
        StandardScaler().fit(stream.values[: stream.warmup]).transform(stream.values).tolist()
    ):
        scores.append(forest.score(row))
        forest.update(row)
    return np.array(scores)


def _refitted(fit, every, stream):
    values, scores = stream.values, np.zeros(len(stream.values))
    starts = [stream.warmup // 2, *range(stream.warmup, len(values), every)]
    for start, end in zip(starts, [*starts[1:], len(values)], strict=True):
        scores[start:end] = fit(values[max(start - WINDOW, 0) : start])(values[start:end])
    return scores


def _outlier_detector(make, rows):
    model = make_pipeline(StandardScaler(), make()).fit(rows)
    return lambda new: -model.decision_function(new)


def _neighbour(rows):
    scaler = StandardScaler().fit(rows)
    index = NearestNeighbors(n_neighbors=5).fit(scaler.transform(rows))
    return lambda new: index.kneighbors(scaler.transform(new))[0][:, -1]


def _sliding(make):
    return partial(_refitted, partial(_outlier_detector, make), REFIT_EVERY)


PEERS = {
    "HalfSpaceTrees": partial(
        _river, lambda: preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
    ),
    "LODA": partial(_river, lambda: anomaly.LODA(seed=0)),
    "Random Cut Forest": _random_cut_forest,
    "IsolationForest, sliding": _sliding(lambda: IsolationForest(random_state=0)),
    "OneClassSVM, sliding": _sliding(lambda: OneClassSVM(nu=0.05)),
    "5th neighbour, fitted once": partial(_refitted, _neighbour, 10**9),
}


def run(name: str, stream: Labelled, reuse: bool) -> Run:
    """With `reuse`, scores that an earlier run has left in the cache are taken from there."""
    path = CACHE / name / f"{stream.file}.npy"
    if not (reuse and path.exists()):
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, PEERS[name](stream))
    scores = np.load(path)
    flagged = scores > np.quantile(scores[stream.warmup // 2 : stream.warmup], 0.999)
    flagged[: stream.warmup] = False
    steps = Tracker().scan(2.0 * flagged, 0, 1.0)
    return Run(scores, flagged, [step.index_ for step in steps if step.type == "opened"])
