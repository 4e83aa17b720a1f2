"""The model's cost beside scikit-learn's, at 32 features: `python -m benchmarks.scoring`."""

import gc
import time
import tracemalloc
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.signal import lfilter
from sklearn.svm import OneClassSVM
from threadpoolctl import threadpool_limits

from benchmarks.markdown import print_table
from benchmarks.quality.detector import batch
from streamer.detector.window import gather
from streamer.engine import Engine, Refit
from streamer.events import FileSource
from streamer.model import Recipe
from streamer.model.bag import PooledBag, median_squared_distance, pooled_weights
from streamer.records import Batch
from streamer.settings.detection import DetectionSettings

FEATURES, RECORDS, ROUNDS = 32, 40_000, 9
DAYS, STEP = 35, 30.0
"""The age of the key whose memory is measured, and its seconds between records."""


def least_seconds(*jobs) -> np.ndarray:
    """Each job's least CPU time, with the jobs taking turns."""
    seconds = np.empty((ROUNDS, len(jobs)))
    for turn, index in np.ndindex(seconds.shape):
        start = time.process_time()
        jobs[index]()
        seconds[turn, index] = time.process_time() - start
    return seconds.min(axis=0)


def steady(autocorrelation: float, records: int) -> np.ndarray:
    """Gaussian records whose features are correlated with each other."""
    random = np.random.default_rng(0)
    mixing = np.eye(FEATURES) + 0.2 * random.normal(size=(FEATURES, FEATURES))
    noise = random.normal(size=(records, FEATURES)) @ mixing
    return lfilter([1], [1, -autocorrelation], noise, axis=0)


def records_of(values: np.ndarray, times: np.ndarray, first: int = 0) -> Batch:
    return batch([f"f{i}" for i in range(FEATURES)], values, times, first)


def new_engine() -> Engine:
    return Engine(DetectionSettings(), FileSource("", 0))


def refits_of(values: np.ndarray) -> list[Refit]:
    """Those that the engine asks for once its window is full."""
    engine, refits = new_engine(), []
    engine.push(records_of(values, np.full(len(values), np.nan)))
    while not engine.advance():
        for refit in engine.take_refits():
            engine.deliver(refit, refit.run())
            refits.append(refit)
    return [
        refit
        for refit in refits
        if refit.request.model and len(refit.window) == len(refits[-1].window)
    ]


def scoring() -> Iterator[list[str]]:
    recipe, random, rows = Recipe(), np.random.default_rng(0), steady(0, 8192).astype(np.float32)
    pool, new = rows[: recipe.pool], rows[-4096:]
    gamma = recipe.sharpness / median_squared_distance(pool)
    draws = random.integers(len(pool), size=(recipe.members, recipe.draw))
    members = [OneClassSVM(nu=recipe.nu, gamma=gamma).fit(pool[draw]) for draw in draws]
    weights = pooled_weights(pool, draws, recipe.nu, gamma)
    bag = PooledBag.of(pool[weights > 0], weights[weights > 0], gamma)
    ours, theirs = least_seconds(
        lambda: bag.score(new), lambda: [member.decision_function(new) for member in members]
    )
    yield [
        "scoring a row with the bag",
        f"{1e6 * ours / len(new):.2f} µs",
        f"ten members' `decision_function`: {1e6 * theirs / len(new):.1f} µs",
        f"{theirs / ours:.0f} times as fast",
    ]


def refitting(name: str, autocorrelation: float) -> Iterator[list[str]]:
    refits = refits_of(steady(autocorrelation, RECORDS))
    window = gather(refits[-1].window, refits[-1].window[-1].names).values
    window = window / window.std(axis=0)
    ours, theirs = least_seconds(refits[-1].run, lambda: OneClassSVM(nu=0.1).fit(window))
    warm = np.mean([refit.run().fitted.iterations for refit in refits])
    cold = np.mean([replace(refit, previous=None).run().fitted.iterations for refit in refits])
    beside = f"one `OneClassSVM(nu=0.1)` fit: {1e3 * theirs:.0f} ms"
    yield [f"a whole refit, {name}", f"{1e3 * ours:.1f} ms", beside, f"{ours / theirs:.0%}"]
    beside = f"a cold start: {cold:.1f}"
    yield [f"iterations of a warm start, {name}", f"{warm:.1f}", beside, f"{warm / cold:.0%}"]


def memory(name: str, autocorrelation: float) -> Iterator[list[str]]:
    """The most that is held between batches, by a key whose features all follow the day."""
    times, sizes = np.arange(0, DAYS * 86400, STEP), []
    values = steady(autocorrelation, len(times))
    values += 3 * values.std(axis=0) * np.sin(2 * np.pi * times / 86400)[:, None]
    new_engine().process(records_of(values[:1000], times[:1000]))  # Fills what all keys share.
    tracemalloc.start()
    engine = new_engine()
    for start in range(0, len(values), 1000):
        part = slice(start, start + 1000)
        engine.process(records_of(values[part], times[part], start))
        engine.dump()
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    title = f"memory of a key with a full window and calendar, {name}"
    yield [title, f"{max(sizes[-10:]) / 1e6:.2f} MB", "", ""]


def table() -> Iterator[list[str]]:
    yield ["", "streamer", "beside", "ratio"]
    yield from scoring()
    for measure in (refitting, memory):
        yield from measure("independent rows", 0.0)
        yield from measure("autocorrelated rows", 0.9)


if __name__ == "__main__":
    with threadpool_limits(1):
        print_table(table())
