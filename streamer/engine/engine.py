"""The streams of one partition or file: a batch's way through them, and the operator's commands."""

from collections.abc import Generator, Iterable, Mapping
from itertools import repeat

import msgspec
import numpy as np

from streamer.engine.ledger import Ledger
from streamer.engine.output import Output, Place, Work
from streamer.engine.policy import MutedTime, Policy
from streamer.engine.refits import Refits
from streamer.engine.review import Reviews
from streamer.engine.roster import GONE, Roster, Sweep
from streamer.engine.rounds import Rounds
from streamer.engine.snapshot import Snapshots
from streamer.engine.status import Inspection, Inspector, StreamStatus
from streamer.engine.table import Table
from streamer.events import Event, Feedback, Source
from streamer.model import Recipe
from streamer.model.arrays import Floats, Ints
from streamer.records import Batch, Priors
from streamer.settings.detection import DetectionSettings
from streamer.stream.learner import Refit, Refitted
from streamer.stream.stream import Stream

_LOOK_AHEAD = 1 << 16
"""Rows whose keys are looked up at once. An eviction makes that be done again."""
_MUTE_KEPT = 30 * 86400.0
"""Seconds after its end for which a mute stays, for a key whose records lag."""
_WORKING_BYTES = 24 << 20
"""More than all arrays of one rectangle take, and under the 32 MB up to which glibc adapts."""


class Engine:
    """The same records give the same output, whatever the batch sizes and refit times."""

    def __init__(
        self,
        settings: DetectionSettings,
        origin: Source,
        priors: Priors | None = None,
        explain_all: bool = False,
        bands: bool = False,
        timezone: str = "UTC",
        recipe: Recipe | None = None,
    ) -> None:
        """`explain_all` fills `Output.anomalies`, and `bands` fills `Output.bands`."""
        # Once glibc has freed a block this large it keeps as much for reuse, where it would else
        # give each rectangle's memory back and fault it in again: see M_MMAP_THRESHOLD in mallopt.
        np.empty(_WORKING_BYTES, np.uint8)
        self._settings, self._origin, self._bands = settings, origin, bands
        policy = self._policy = Policy(settings, timezone, recipe or Recipe())
        table, roster = self._table, self._roster = Table(policy), Roster(settings)
        self._ledger = Ledger(table, roster, policy)
        self._refits = Refits(table, policy, priors or Priors())
        self._reviews = Reviews(table, policy, self._ledger, self._refits)
        self._rounds = Rounds(table, self._ledger, self._refits, self._reviews, explain_all)
        self._inspector = Inspector(table, roster, policy)
        self._snapshots = Snapshots(table, roster, policy)
        self._running: Generator[None, None, Output] | None = None

    # Batches

    @property
    def busy(self) -> bool:
        """Whether a batch has been pushed whose output has not yet been returned."""
        return self._running is not None

    def push(self, batch: Batch) -> None:
        assert not self.busy
        self._running = self._run(Work(batch, self._origin, self._bands))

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
        refits, self._refits.asked = self._refits.asked, []
        return refits

    def deliver(self, refit: Refit, result: Refitted | None) -> None:
        """Hand in a refit's result, or None if it failed: the last model then stays."""
        stream = self._table.get(refit.key)
        if stream and stream.awaited is refit:
            stream.awaited, stream.inbox = None, [result]
            if self._table.heads["blocked"][stream.id] and not self.busy:
                self._refits.install(stream)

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
        stream = self._table.get(batch.keys[batch.key_index[0]])
        return np.array([self._rounds.peek(stream, batch) if stream and stream.memory else np.nan])

    # Commands, between batches

    def feedback(self, feedback: Feedback) -> bool:
        """Apply a verdict. False if no stream here remembers the incident."""
        for stream in self._table:
            if case := stream.cases.by_id.get(feedback.incident):
                self._reviews.judge(stream, case, feedback.verdict)
                return True
        return False

    def mute(self, pattern: str, start: float, end: float) -> None:
        """Skip the records of the keys that match, for this span of their own time."""
        recent = [
            one for one in self._policy.mutes if not one.end + _MUTE_KEPT < self._roster.clock.now
        ]
        self._policy.mutes = [*dict.fromkeys([*recent, MutedTime(pattern, start, end)])]

    def unmute(self, pattern: str) -> bool:
        """End the mutes that were set with this pattern. False if there were none."""
        before = self._policy.mutes
        self._policy.mutes = [one for one in before if one.pattern != pattern]
        return len(self._policy.mutes) < len(before)

    def mutes(self) -> list[MutedTime]:
        return list(self._policy.mutes)

    def reset(self, key: str) -> list[Event] | None:
        """Forget a key, which then warms up anew. None if it is not known here."""
        events, shared, stream = [], self._table.get(None), self._table.get(key)
        if shared and (cases := [n for n, one in shared.cases.by_id.items() if one.key == key]):
            own = [one for one in shared.novelties() if one.key == key]
            events = self._ledger.resolve_each(shared, own, "new_normal", None)
            for name in cases:
                if shared.cases.by_id[name].verdict is None:
                    del shared.cases.by_id[name]
            self._table.touch(shared)
        elif stream is None:
            return None
        if stream:
            own = list(stream.incidents.values())
            events += self._ledger.resolve_each(stream, own, "new_normal", None)
            self._remove(stream)
            self._stream(key)
        return events

    def resolve_idle(self) -> list[Event]:
        """End all open novelties, for a driver whose whole input has gone silent."""
        streams = sorted((one for one in self._table if one.incidents), key=lambda s: repr(s.key))
        resolve = self._ledger.resolve_each
        return [event for one in streams for event in resolve(one, one.novelties(), "idle", None)]

    def rename(self, incident: str, to: str) -> None:
        """Let an open incident go on under another id."""
        for stream in self._table:
            for one in stream.incidents.values():
                if one.id == incident and one.latest:
                    one.id, one.latest = to, msgspec.structs.replace(one.latest, incident=to)
                    stream.cases.by_id[to] = stream.cases.by_id.pop(incident)
                    self._table.touch(stream)

    # Questions, at any time

    def status(self) -> list[StreamStatus]:
        return self._inspector.statuses()

    def inspect(self, key: str) -> Inspection | None:
        """For a key with no stream of its own, the shared one, if it has had an incident there."""
        stream, shared = self._table.get(key), self._table.get(None)
        if stream is None and shared and any(c.key == key for c in shared.cases.by_id.values()):
            stream = shared
        return self._inspector.inspect(stream, key) if stream else None

    def readings(self, keys: Iterable[str]) -> dict[str, list[tuple[str, float, float]]]:
        """By key, the name, last reading and expected value of each number that is watched."""
        return self._inspector.readings([*filter(None, map(self._table.get, keys))])

    # Stored state

    def dump(self, whole: bool = False) -> dict[str, bytes | None]:
        """The parts of the state that have changed since the last dump; None for a deleted one."""
        assert not self.busy
        return self._snapshots.dump(whole)

    def load(self, parts: Mapping[str, bytes]) -> None:
        """Go on from stored parts. Refits that were under way are asked for again."""
        self._snapshots.load(parts)
        for stream in self._table:
            self._refits.resume(stream)

    def _run(self, work: Work) -> Generator[None, None, Output]:
        batch, start = work.batch, 0
        muted = self._policy.muted(batch.keys, batch.key_index, batch.times)
        work.muted = int(np.count_nonzero(muted))
        while start < len(batch):
            ids = self._find_streams(batch, start)
            homeless = ids == self._table.ids.get(None, -1)
            times = batch.times[start : start + len(ids)]
            count, sweep = self._roster.listen(ids, times, homeless)
            rows, ids, homeless = np.arange(start, start + count), ids[:count], homeless[:count]
            self._end_silences(work, rows, ids)
            work.guests[rows], heeded = homeless, ~muted[rows]
            own = heeded & ~homeless
            if not self._table.one_population:
                work.shared += int(np.count_nonzero(heeded & homeless))
            yield from self._rounds.feed(work, rows[own], ids[own])
            rows = rows[heeded if self._settings.detector.peers != "never" else heeded & homeless]
            if len(rows):
                yield from self._rounds.feed(work, rows, np.full(len(rows), self._stream(None).id))
            start += count
            if sweep:
                self._act_on(sweep, Place(work, start - 1))
        return work.output()

    def _find_streams(self, batch: Batch, start: int) -> Ints:
        """For each row from `start` on. New keys get streams in order, while there is room."""
        table, index = self._table, batch.key_index[start : start + _LOOK_AHEAD]
        if self._settings.detector.peers == "always":
            return np.full(len(index), self._stream(None).id)
        ids = np.fromiter(map(table.ids.get, batch.keys, repeat(-1)), np.intp, len(batch.keys))
        if len(strangers := index[ids[index] < 0]):
            new, first = np.unique(strangers, return_index=True)
            room = max(self._settings.keys.limit - len(table.ids) + (None in table.ids), 0)
            for one in new[np.argsort(first)][:room].tolist():
                ids[one] = self._stream(batch.keys[one]).id
            if len(new) > room:
                ids[ids < 0] = self._stream(None).id
        return np.asarray(ids[index])

    def _stream(self, key: str | None) -> Stream:
        if (stream := self._table.get(key)) is None:
            self._table.add(stream := Stream(key))
            self._roster.enter(stream.id, shared=key is None)
            self._reviews.begin(stream)
        return stream

    def _remove(self, stream: Stream) -> None:
        self._roster.leave(stream.id)
        self._table.remove(stream)

    def _end_silences(self, work: Work, rows: Ints, ids: Ints) -> None:
        if len(notable := np.flatnonzero(self._table.heads["attention"][ids])):
            streams, first = np.unique(ids[notable], return_index=True)
            for one, row in zip(streams.tolist(), rows[notable[first]].tolist(), strict=True):
                stream = self._table.streams[one]
                if incident := stream.incident("silent key"):
                    self._ledger.resolve(stream, incident, "recovered", Place(work, row))

    def _act_on(self, sweep: Sweep, place: Place) -> None:
        streams, ledger = self._table.streams, self._ledger
        silent, falling, gone, idle, evicted = (
            sorted((streams[one] for one in ids.tolist()), key=lambda stream: stream.key or "")
            for ids in sweep
        )
        ledger.silence(silent, falling, place)
        for stream in gone:
            self._roster.presence["silence"][stream.id] = GONE
            if incident := stream.incident("silent key"):
                ledger.resolve(stream, incident, "idle", place)
        for stream in idle:
            ledger.resolve_each(stream, stream.novelties(), "idle", place)
        for stream in evicted:
            ledger.resolve_each(stream, list(stream.incidents.values()), "idle", place)
            self._remove(stream)
        place.work.evicted += len(evicted)
