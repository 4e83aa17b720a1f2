"""The product's engine on one stream, with its default settings and no labels."""

from dataclasses import dataclass

import numpy as np

from benchmarks.quality.streams import Labelled
from streamer.engine import Engine
from streamer.events import Event, Feedback, FileSource
from streamer.records import Batch, Feature
from streamer.settings.detection import DetectionSettings


@dataclass(frozen=True)
class Run:
    scores: np.ndarray
    flagged: np.ndarray
    opened: list[int]
    """The rows at which incidents opened."""
    events: list[Event] = ()


def batch(values: np.ndarray, start: int = 0) -> Batch:
    n = len(values)
    zeros = np.zeros(n, np.int64)
    return Batch(values, np.full(n, np.nan), np.arange(start, start + n), zeros, zeros)


def engine_for(stream: Labelled, recipe=None) -> Engine:
    settings = DetectionSettings(detector={"warmup": stream.warmup})
    features = [Feature(name) for name in stream.names]
    return Engine(settings, features, FileSource(stream.file, 0), recipe=recipe)


def run(stream: Labelled, recipe=None, verdict: tuple[int, Feedback] | None = None) -> Run:
    """`verdict` is feedback to give, after that many rows."""
    engine, cut = engine_for(stream, recipe), verdict[0] if verdict else len(stream.values)
    outputs = [engine.process(batch(stream.values[:cut]))]
    if verdict:
        engine.feedback(verdict[1])
        outputs.append(engine.process(batch(stream.values[cut:], cut)))
    scores = np.concatenate([output.scores for output in outputs])
    events = [event for output in outputs for event in output.events]
    opened = [event.source.row for event in events if event.type == "opened"]
    return Run(scores, scores > 1, opened, events)
