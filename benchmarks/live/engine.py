"""The fleet in this process: the engine alone, beside one HalfSpaceTrees a key."""

import itertools
import time

import numpy as np

from benchmarks.live.fleet import FEATURES, NOW, Veterans, key_name, one_second
from benchmarks.throughput.peers import half_space_trees
from streamer.detector.siblings import Fleets

BATCH_ROWS = 200
SETTLING = 60
"""Seconds in which keys learn how they stand to their siblings."""


def _engine_seconds(veterans: Veterans, keys: int, shared: float = 0.0):
    """Each second's readings, and the CPU time of the siblings, the engine and its refits."""
    engine, fleets = veterans.engine(keys), Fleets(keys)
    for second, values in enumerate(veterans.seconds(keys, shared)):
        batches = [
            one_second(values, second, first, min(first + BATCH_ROWS, keys))
            for first in range(0, keys, BATCH_ROWS)
        ]
        start = time.process_time()
        outputs = [engine.process(fleets.push(batch).batch) for batch in batches]
        spent = time.process_time() - start
        if any(np.isnan(output.scores).any() for output in outputs):
            raise RuntimeError("a key has lost its model")
        yield values, spent


def cpu_a_record(veterans: Veterans, keys: int, seconds: int) -> tuple[float, float]:
    """The engine's CPU seconds, and the trees'. They take turns each second."""
    score, names, ours, theirs = half_space_trees(keys), list(map(key_name, range(keys))), 0.0, 0.0
    for second, (values, spent) in zip(
        range(seconds), _engine_seconds(veterans, keys), strict=False
    ):
        records = [
            dict(zip(FEATURES, row, strict=True), unit=name, time=NOW + second)
            for name, row in zip(names, values.tolist(), strict=True)
        ]
        start = time.process_time()
        for record in records:
            score(record)
        ours, theirs = ours + spent, theirs + time.process_time() - start
    return ours / (keys * seconds), theirs / (keys * seconds)


def cpu_by_fleet_size(veterans: Veterans, sizes: tuple[int, ...], seconds: int) -> np.ndarray:
    """CPU seconds a record in fleets whose keys follow each other. They take turns each second."""
    turns = zip(*(_engine_seconds(veterans, keys, 0.9) for keys in sizes), strict=True)
    measured = itertools.islice(turns, SETTLING, SETTLING + seconds)
    return np.mean([[spent for _, spent in turn] for turn in measured], axis=0) / sizes
