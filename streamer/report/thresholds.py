"""How many incidents other values of `incidents.min_score` would have opened."""

from dataclasses import dataclass

import numpy as np

from streamer.engine import Output
from streamer.engine.incidents import CALM, Tracker
from streamer.engine.priors import by_key
from streamer.model.arrays import Floats
from streamer.records import Batch
from streamer.report.incidents import SHARED, row_of

THRESHOLDS = (1.0, 1.1, 1.25, 1.5, 2.0, 3.0, 5.0, 10.0)


@dataclass(slots=True)
class _Watch:
    trackers: list[Tracker]
    position: int = 0


class Thresholds:
    """Runs the engine's incident rules at each threshold, on the streams that are not calm."""

    def __init__(self) -> None:
        self.counts = dict.fromkeys(THRESHOLDS, 0)
        self._watches: dict[str, _Watch] = {}

    def add(self, batch: Batch, output: Output) -> None:
        streams = set(batch.keys)
        adoptions: dict[str, list[int]] = {}
        for event in output.events:
            if event.reason == "new_normal":
                stream = event.key if event.key in streams else SHARED
                adoptions.setdefault(stream, []).append(row_of(event))
        for stream, which in by_key(batch):
            cuts = np.searchsorted(batch.offsets[which], adoptions.get(stream, []))
            for index, scores in enumerate(np.split(output.scores[which], cuts)):
                if index:
                    self._watches.pop(stream, None)
                self._scan(stream, scores)

    def _scan(self, stream: str, scores: Floats) -> None:
        if stream not in self._watches:
            if not (scores > 1).any():
                return
            self._watches[stream] = _Watch([Tracker() for _ in THRESHOLDS])
        watch = self._watches[stream]
        for threshold, tracker in zip(THRESHOLDS, watch.trackers, strict=True):
            steps = tracker.scan(scores, watch.position, threshold)
            self.counts[threshold] += sum(step.type == "opened" for step in steps)
        watch.position += len(scores)
        latest = max(
            (tracker.recent[-1] for tracker in watch.trackers if tracker.recent), default=0
        )
        if watch.position > latest + CALM:
            del self._watches[stream]
