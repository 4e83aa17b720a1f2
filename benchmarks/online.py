"""`StreamDetector` beside River's scaler and HalfSpaceTrees: `python -m benchmarks.online`.

Each scores and then learns the same records, refits included. They take turns every 1,000.
"""

import time

import numpy as np
from river import anomaly, preprocessing
from threadpoolctl import threadpool_limits

from benchmarks.live.fleet import FEATURES, readings
from benchmarks.markdown import print_table
from streamer import StreamDetector

RECORDS, TURN = 40_000, 1000


def table(records=RECORDS):
    yield ["CPU µs a record", "StreamDetector", "scaler + HalfSpaceTrees", "ratio"]
    values = readings(np.random.default_rng(0), records + TURN, 1)[:, 0].tolist()
    rows = [dict(zip(FEATURES, row, strict=True)) for row in values]
    for name, step in (("no times", None), ("a record a second", 1), ("one in five minutes", 300)):
        timed = [row | {"time": 1.7e9 + step * i} for i, row in enumerate(rows)] if step else rows
        peer = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
        models = (StreamDetector(time="time" if step else None), timed), (peer, rows)
        seconds = np.zeros(2)
        for start in range(0, len(rows), TURN):
            for index, (model, own) in enumerate(models):
                began = time.process_time()
                for row in own[start : start + TURN]:
                    model.score_one(row)
                    model.learn_one(row)
                # The first turn loads or compiles the step.
                seconds[index] += (time.process_time() - began) * (start > 0)
        costs = (f"{1e6 * one / records:.0f}" for one in seconds)
        yield [name, *costs, f"{seconds[0] / seconds[1]:.2f}"]


if __name__ == "__main__":
    with threadpool_limits(1):
        print_table(table())
