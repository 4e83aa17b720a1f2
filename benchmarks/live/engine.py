"""The fleet in this process: the engine alone, beside one HalfSpaceTrees a key."""

import itertools
import time

import numpy as np

from benchmarks.live.fleet import FEATURES, NOW, Veterans, key_name, one_second
from benchmarks.throughput.peers import half_space_trees

BATCH_ROWS = 200


def cpu_a_record(veterans: Veterans, keys: int, seconds: int) -> tuple[float, float]:
    """The engine's CPU seconds, refits included, and the trees'. They take turns each second."""
    engine, names = veterans.engine(keys), list(map(key_name, range(keys)))
    score, ours, theirs = half_space_trees(keys), 0.0, 0.0
    for second, values in enumerate(itertools.islice(veterans.seconds(keys), seconds)):
        batches = [
            one_second(values, second, first, min(first + BATCH_ROWS, keys))
            for first in range(0, keys, BATCH_ROWS)
        ]
        records = [
            dict(zip(FEATURES, row, strict=True), unit=name, time=NOW + second)
            for name, row in zip(names, values.tolist(), strict=True)
        ]
        start = time.process_time()
        outputs = list(map(engine.process, batches))
        middle = time.process_time()
        for record in records:
            score(record)
        ours, theirs = ours + middle - start, theirs + time.process_time() - middle
        if any(np.isnan(output.scores).any() for output in outputs):
            raise RuntimeError("a key has lost its model")
    return ours / (keys * seconds), theirs / (keys * seconds)
