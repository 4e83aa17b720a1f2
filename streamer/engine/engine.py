"""The streams of one partition or file, and a batch's way through them."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from streamer.engine import codec
from streamer.engine.epochs import Epochs
from streamer.engine.keys import Keys
from streamer.engine.learner import Context
from streamer.engine.prepare import Columns
from streamer.engine.refit import Refit
from streamer.engine.snapshot import Snapshots
from streamer.engine.status import StreamStatus
from streamer.engine.work import Work
from streamer.events import Anomaly, Event, Feedback, Source
from streamer.model.arrays import Floats
from streamer.model.fit import Fitted
from streamer.model.recipe import Recipe, Spec
from streamer.records import Batch, Feature, Priors
from streamer.settings.detection import DetectionSettings

_EPOCHS = "epochs"


@dataclass(frozen=True, slots=True)
class Output:
    """All that came of one batch."""

    scores: Floats
    """(n,) NaN while a record's stream is warming up."""
    events: list[Event]
    anomalies: list[Anomaly]
    filled: int
    """Missing values."""
    shared: int
    """Records that went to the shared stream."""
    evicted: int
    refits: list[int]
    """The rows at which a new model took effect."""


class Engine:
    """The same records give the same output, whatever the batch sizes and refit times."""

    def __init__(
        self,
        settings: DetectionSettings,
        features: Sequence[Feature],
        origin: Source,
        priors: Priors | None = None,
        explain_all: bool = False,
        recipe: Recipe | None = None,
    ) -> None:
        columns = Columns(features)
        spec = Spec(
            columns.min_deviations,
            columns.logs,
            columns.categories,
            settings.detector.false_alarm_rate,
            settings.detector.n_components,
            recipe or Recipe(),
        )
        self._context = Context(settings, columns, spec)
        self._origin, self._explain_all = origin, explain_all
        self._refits: list[Refit] = []
        self._keys = Keys(self._context, priors or Priors(), self._refits.append)
        self._streams, self._snapshots = self._keys.streams, Snapshots()
        self._running: Generator[None, None, Output] | None = None

    @property
    def busy(self) -> bool:
        """Whether a batch has been pushed whose output has not yet been returned."""
        return self._running is not None

    def push(self, batch: Batch) -> None:
        assert not self.busy
        self._running = self._run(batch)

    def advance(self) -> Output | None:
        """Go on with the batch. None if a model is due that has not been delivered."""
        assert self._running
        try:
            return next(self._running)
        except StopIteration as finished:
            self._running = None
            output: Output = finished.value
            return output

    def take_refits(self) -> list[Refit]:
        refits = self._refits.copy()
        self._refits.clear()
        return refits

    def deliver(self, refit: Refit, fitted: Fitted | None) -> None:
        """Hand in a refit's result, or None if it failed: the last model then stays."""
        stream = self._streams.get(refit.key)
        if stream and stream.awaited is refit:
            stream.awaited = None
            stream.inbox = [fitted]

    def process(self, batch: Batch) -> Output:
        """A whole batch, with its refits run in place."""
        self.push(batch)
        while True:
            output = self.advance()
            for refit in self.take_refits():
                self.deliver(refit, refit.run())
            if output:
                return output

    def peek(self, batch: Batch) -> Floats:
        """The score that `process` would give a batch of one record, with nothing changed."""
        stream = self._streams.get(batch.keys[batch.key_index[0]])
        return stream.peek(batch) if stream else np.full(len(batch), np.nan)

    def feedback(self, feedback: Feedback) -> bool:
        """Apply a verdict. False if no stream here remembers the incident."""
        for key, stream in self._streams.items():
            if stream.judge(feedback):
                self._keys.changed.add(key)
                return True
        return False

    def resolve_idle(self) -> list[Event]:
        """End all open incidents, for a driver whose whole input has gone silent."""
        keys = sorted((k for k, stream in self._streams.items() if stream.watch.incident), key=repr)
        self._keys.changed.update(keys)
        return [
            event
            for key in keys
            for event in self._streams[key].reporter.resolve_idle(self._origin)
        ]

    def status(self) -> list[StreamStatus]:
        return [stream.status(self._origin) for stream in self._streams.values()]

    def dump(self) -> dict[str, bytes | None]:
        """The parts of the state that have changed since the last dump; None for a deleted one."""
        assert not self.busy
        parts: dict[str, bytes | None] = {_EPOCHS: codec.encode(self._keys.epochs)}
        for key in self._keys.changed:
            parts.update(self._snapshots.changes(key, self._streams.get(key)))
        self._keys.changed = set()
        return parts

    def load(self, parts: Mapping[str, bytes]) -> None:
        """Go on from stored parts. Refits that were under way are requested again."""
        if _EPOCHS in parts:
            self._keys.epochs = codec.decode(parts[_EPOCHS], Epochs)
        own = {name: data for name, data in parts.items() if name != _EPOCHS}
        for stream in self._snapshots.restore(own, self._context):
            self._keys.adopt(stream)
            if stream.learner.progress.requested_at is not None:
                stream.request()

    def _run(self, batch: Batch) -> Generator[None, None, Output]:
        work = Work(batch, self._origin, self._explain_all, np.full(len(batch), np.nan))
        start = shared = evicted = 0
        while start < len(batch):
            times = batch.times[start : start + 65536]
            count, ended = self._keys.epochs.consume(times, self._context.settings.keys.idle_after)
            jobs = self._keys.route(batch, start, start + count)
            shared += sum(len(which) for stream, which in jobs if stream.learner.key is None)
            while jobs := [(s, left) for s, which in jobs if len(left := s.feed(work, which))]:
                yield
            start += count
            if ended:
                evicted += self._keys.sweep(work, start - 1)
        return Output(
            work.scores,
            [event for _, event in sorted(work.events, key=lambda pair: pair[0])],
            [anomaly for _, anomaly in sorted(work.anomalies, key=lambda pair: pair[0])],
            int(np.count_nonzero(np.isnan(batch.values))),
            shared,
            evicted,
            sorted(work.refits),
        )
