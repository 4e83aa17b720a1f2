"""The stored sample of state format 1: one pump, in an incident, after a verdict on another.

`python -m tests.support.state_sample` writes it. Once a release has stored this format, the file
must stay as it is: it stands for the state that users have.
"""

import itertools
from pathlib import Path

import msgspec
import numpy as np

from streamer.engine import Engine
from streamer.events import Feedback, KafkaSource
from streamer.records import Batch, Feature
from streamer.settings.detection import DetectionSettings, DetectorSettings
from streamer.state import Checkpoint, Head, Store
from tests.support.workload import readings

FILE = Path(__file__).parents[1] / "state" / "format-1.msgpack"
FEATURES = tuple(map(Feature, ("flow", "heat", "power")))
RECORDS = 620


def new_engine():
    settings = DetectionSettings(detector=DetectorSettings(warmup=128))
    return Engine(settings, FEATURES, KafkaSource("pumps", 0, 0))


def batch(start, stop):
    rows = list(itertools.islice(readings("pump", 0), start, stop))
    zeros = np.zeros(len(rows), np.int64)
    return Batch(
        values=np.array([[row[feature.name] for feature in FEATURES] for row in rows]),
        times=np.array([row["time"] for row in rows], float),
        offsets=np.arange(start, stop),
        items=zeros,
        key_index=zeros,
        keys=["pump"],
    )


def main():
    engine = new_engine()
    first = engine.process(batch(0, RECORDS)).events[0]
    assert engine.feedback(Feedback(first.incident, "real"))
    head = Head(
        group="streamer",
        topic="pumps",
        partition=0,
        partitions=1,
        key=("pump",),
        features=FEATURES,
        offset=RECORDS,
        feedback_offset=1,
    )
    records = itertools.chain(*Store().write(Checkpoint(head, engine.dump())))
    FILE.write_bytes(msgspec.msgpack.encode(list(records)))


if __name__ == "__main__":
    main()
