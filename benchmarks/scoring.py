"""The model's cost beside scikit-learn's, at 32 features: `python -m benchmarks.scoring`."""

import time
import tracemalloc
from dataclasses import replace

import numpy as np
from scipy.signal import lfilter
from sklearn.svm import OneClassSVM
from threadpoolctl import threadpool_limits

from benchmarks.quality.detector import batch
from streamer.engine import Engine, Refit
from streamer.events import FileSource
from streamer.model import Recipe
from streamer.model.bag import PooledBag, median_squared_distance, pooled_weights
from streamer.settings.detection import DetectionSettings
from streamer.stream.window import gather

FEATURES, RECORDS = 32, 40_000
NAMES = [f"f{i}" for i in range(FEATURES)]


def least_seconds(*jobs, rounds=9) -> np.ndarray:
    """Each job's least CPU time, with the jobs taking turns."""
    seconds = np.empty((rounds, len(jobs)))
    for turn, index in np.ndindex(seconds.shape):
        start = time.process_time()
        jobs[index]()
        seconds[turn, index] = time.process_time() - start
    return seconds.min(axis=0)


def steady(autocorrelation: float) -> np.ndarray:
    """Gaussian records whose features are correlated with each other."""
    random = np.random.default_rng(0)
    mixing = np.eye(FEATURES) + 0.2 * random.normal(size=(FEATURES, FEATURES))
    noise = random.normal(size=(RECORDS, FEATURES)) @ mixing
    return lfilter([1], [1, -autocorrelation], noise, axis=0)


def new_engine() -> Engine:
    return Engine(DetectionSettings(), FileSource("", 0))


def refits_of(values: np.ndarray) -> list[Refit]:
    """Those that the engine asks for once its window is full."""
    engine, refits = new_engine(), []
    engine.push(batch(NAMES, values, np.full(len(values), np.nan)))
    while not engine.advance():
        for refit in engine.take_refits():
            engine.deliver(refit, refit.run())
            refits.append(refit)
    return [refit for refit in refits if sum(map(len, refit.window)) == 4096]


def scoring() -> str:
    recipe, random, rows = Recipe(), np.random.default_rng(0), steady(0).astype(np.float32)
    pool, new = rows[: recipe.pool], rows[-4096:]
    gamma = recipe.sharpness / median_squared_distance(pool)
    draws = random.integers(len(pool), size=(recipe.members, recipe.draw))
    members = [OneClassSVM(nu=recipe.nu, gamma=gamma).fit(pool[draw]) for draw in draws]
    weights = pooled_weights(pool, draws, recipe.nu, gamma)
    bag = PooledBag.of(pool[weights > 0], weights[weights > 0], gamma)
    ours, theirs = least_seconds(
        lambda: bag.score(new), lambda: [member.decision_function(new) for member in members]
    )
    return (
        f"| scoring a row | {1e6 * ours / len(new):.2f} µs "
        f"| ten members' `decision_function`: {1e6 * theirs / len(new):.1f} µs "
        f"| {theirs / ours:.0f} times as fast |"
    )


def refitting(name: str, autocorrelation: float) -> str:
    refits = refits_of(steady(autocorrelation))
    window = gather(refits[-1].window, refits[-1].window[-1].names).values
    window = window / window.std(axis=0)
    ours, theirs = least_seconds(refits[-1].run, lambda: OneClassSVM(nu=0.1).fit(window))
    warm = np.mean([refit.run().iterations for refit in refits])
    cold = np.mean([replace(refit, previous=None).run().iterations for refit in refits])
    return (
        f"| a whole refit, {name} | {1e3 * ours:.1f} ms "
        f"| one `OneClassSVM(nu=0.1)` fit: {1e3 * theirs:.0f} ms | {ours / theirs:.0%} |\n"
        f"| iterations of a warm start, {name} | {warm:.1f} | a cold start: {cold:.1f} "
        f"| {warm / cold:.0%} |"
    )


def memory(name: str, autocorrelation: float) -> str:
    """Of a key that is past 65,536 records, from where most rows wait to be admitted."""
    values, sizes = np.vstack([steady(autocorrelation)] * 2), []
    tracemalloc.start()
    engine = new_engine()
    for start in range(0, len(values), 100):
        times = 10.0 * np.arange(start, start + 100)
        engine.process(batch(NAMES, values[start : start + 100], times, start))
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    megabytes = np.mean(sizes[-100:]) / 1e6
    return f"| memory of a key with a full window, {name} | {megabytes:.2f} MB | | |"


if __name__ == "__main__":
    with threadpool_limits(1):
        print("| | streamer | beside | ratio |\n| --- | --- | --- | --- |")
        print(scoring())
        for measure in (refitting, memory):
            print(measure("independent rows", 0.0))
            print(measure("autocorrelated rows", 0.9))
