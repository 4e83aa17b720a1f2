"""Which keys have a stream: new ones up to the limit, one shared by the rest, and eviction."""

from collections.abc import Callable

import numpy as np

from streamer.engine.epochs import Epochs
from streamer.engine.learner import Context, Learner
from streamer.engine.priors import by_key, fault_rows
from streamer.engine.refit import Refit
from streamer.engine.stream import Stream
from streamer.engine.work import Work
from streamer.model.arrays import Ints
from streamer.records import Batch, Priors


class Keys:
    def __init__(self, context: Context, priors: Priors, submit: Callable[[Refit], None]) -> None:
        self.streams: dict[str | None, Stream] = {}
        """The shared stream's key is None."""
        self.changed: set[str | None] = set()
        """Since the state was last stored."""
        self.epochs = Epochs()
        self._context, self._submit = context, submit
        self._history = priors.history
        self._history_rows = dict(by_key(priors.history)) if priors.history else {}
        self._faults = {}
        if faults := priors.faults:
            columns = context.columns
            self._faults = {key: fault_rows(faults, rows, columns) for key, rows in by_key(faults)}

    def route(self, batch: Batch, start: int, stop: int) -> list[tuple[Stream, Ints]]:
        """Each stream with its rows. Keys that find no room go to the shared stream."""
        jobs, overflow = [], []
        for key, which in by_key(batch, start, stop):
            if key in self.streams or not self._full:
                jobs.append((self._hear(key), which))
            else:
                overflow.append(which)
        if overflow:
            jobs.append((self._hear(None), np.sort(np.concatenate(overflow))))
        return jobs

    def adopt(self, stream: Stream) -> None:
        key = stream.learner.key
        stream.faults = [self._faults[k] for k in sorted({"", key or ""}) if k in self._faults]
        stream.submit = self._submit
        self.streams[key] = stream

    def sweep(self, work: Work, row: int) -> int:
        """End an epoch: resolve the incidents of idle keys, and evict some. Returns how many."""
        epochs, full, before = self.epochs, self._full, len(self.streams)
        forget_after = self._context.settings.keys.forget_after
        idle = [key for key, stream in self.streams.items() if stream.watch.epoch < epochs.number]
        for key in sorted(idle, key=repr):
            stream = self.streams[key]
            if events := stream.reporter.resolve_idle(work.origin):
                work.events += [(row, event) for event in events]
                self.changed.add(key)
            if full or epochs.elapsed - stream.watch.heard_at > forget_after:
                del self.streams[key]
                self.changed.add(key)
        epochs.number, epochs.streams = epochs.number + 1, len(self.streams)
        return before - len(self.streams)

    @property
    def _full(self) -> bool:
        return len(self.streams) - (None in self.streams) >= self._context.settings.keys.limit

    def _hear(self, key: str | None) -> Stream:
        """The stream of a key that has records, which is made if need be."""
        if key not in self.streams:
            self.adopt(Stream(Learner(key, self._context)))
            which = self._history_rows.get(key or "", self._history_rows.get(""))
            if self._history and which is not None:
                self.streams[key].preload(self._history, which)
        stream = self.streams[key]
        stream.watch.epoch, stream.watch.heard_at = self.epochs.number, self.epochs.elapsed
        self.changed.add(key)
        return stream
