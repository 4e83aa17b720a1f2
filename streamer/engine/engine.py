"""The streams of one partition or file: a batch's way through them, and the operator's commands."""

from collections.abc import Callable, Generator, Iterable, Mapping
from functools import lru_cache
from itertools import groupby

import msgspec
import numpy as np

from streamer.detector.refit import Refit, Refitted
from streamer.detector.stream import FIRST_ROW, Stream
from streamer.detector.votes import LEAST_KEYS
from streamer.engine import status
from streamer.engine.closeup import Closeup, closeup
from streamer.engine.feed import Feeder
from streamer.engine.ledger import Ledger
from streamer.engine.output import Cursor, Output, SharedCause, Work
from streamer.engine.policy import MutedTime, Policy
from streamer.engine.review import Reviews
from streamer.engine.roster import GONE, SILENT_STEPS, Roster, Sweep
from streamer.engine.snapshot import Snapshots
from streamer.engine.status import Inspection, StreamStatus
from streamer.events import Event, Feedback, FileSource, Source
from streamer.model import Recipe
from streamer.model.arrays import DAY, Ints, index_of, select
from streamer.records import Batch, Feature, Level, Priors
from streamer.settings.detection import DetectionSettings
from streamer.state.saved import Seeds

_LOOK_AHEAD = 1 << 16
"""Rows whose keys are looked up at once. An eviction makes that be done again."""
_MUTE_KEPT = 30 * DAY
"""Seconds after its end for which a mute stays, for a key whose records lag."""

_Steps = Generator[None, None, None]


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
        seeds: Seeds | None = None,
    ) -> None:
        """`explain_all` fills `Output.anomalies`, and `bands` fills `Output.bands`."""
        self._seeds = seeds
        self._is_read: Callable[[str], bool] | None = None
        self._settings, self._origin, self._bands = settings, origin, bands
        self._priors, self._timezone = priors or Priors(), timezone
        policy = self._policy = Policy(settings, timezone, recipe or Recipe())
        self._streams: dict[str | None, Stream] = {}
        self._by_id: dict[int, Stream] = {}
        """Those in the roster: all but the fleets'."""
        self._roster = Roster(settings)
        self._ledger = Ledger(self._roster, policy)
        self._reviews = Reviews(policy, self._ledger, self._priors.faults)
        self._feeder = Feeder(self._ledger, self._reviews, self._streams, explain_all)
        self._snapshots = Snapshots(self._roster, policy)
        self._new: list[Stream] = []
        """Those that have yet to learn their history."""
        self._running: Generator[None, None, Output] | None = None

    # Batches

    @property
    def busy(self) -> bool:
        """Whether a batch has been pushed whose output has not yet been returned."""
        return self._running is not None

    def push(self, batch: Batch) -> None:
        assert not self.busy
        self._running = self._run(Work(batch, self._origin, self._timezone, self._bands))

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
        refits, self._reviews.asked = self._reviews.asked, []
        return refits

    def deliver(self, refit: Refit, result: Refitted | None) -> None:
        """Hand in a refit's result, or None if it failed: the last model then stays."""
        stream = self._streams.get(refit.key)
        if stream and stream.awaited is refit:
            stream.awaited, stream.inbox = None, [result]

    def process(self, batch: Batch) -> Output:
        """A whole batch, with its refits run in place."""
        self.push(batch)
        while True:
            output = self.advance()
            self.fit_in_place()
            if output:
                return output

    # One record at a time, of a lone key that has a stream, with refits run in place

    def peek(self, work: Work) -> float:
        """The score that `take` would give, with nothing changed."""
        if (stream := self._streams.get(work.key(0))) is None:
            return np.nan
        if stream.inbox and stream.memory.request and stream.memory.request.immediate:
            self._reviews.install(stream, None)
        return stream.peek(work.boxed, self._feeder.places(stream, work.batch).own)

    def take(self, work: Work) -> None:
        """As `process`, but that the roster is not told, as no other key can be silent."""
        for _ in self._feeder.feed(work, [(self._streams[work.key(0)], FIRST_ROW)]):
            self.fit_in_place()
        self.fit_in_place()

    def fit_in_place(self) -> None:
        for refit in self.take_refits():
            self.deliver(refit, refit.run())

    # Commands, between batches

    def feedback(self, feedback: Feedback) -> list[Event] | None:
        """Apply a verdict, which may resolve an incident. None if no stream here remembers it."""
        for stream in self._streams.values():
            if feedback.incident in stream.memory.cases.by_id:
                return self._reviews.judge(stream, feedback.incident, feedback.verdict)
        return None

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
        events, shared, stream = [], self._streams.get(None), self._streams.get(key)
        cases = shared.memory.cases.by_id if shared else {}
        if shared and (names := [name for name, one in cases.items() if one.key == key]):
            own = [one for one in shared.novelties() if one.key == key]
            events = self._ledger.resolve_each(shared, own, "new_normal", None)
            for name in [name for name in names if cases[name].verdict is None]:
                del cases[name]
            shared.revised = True
        elif stream is None:
            return None
        if stream:
            events += self._ledger.resolve_each(stream, stream.memory.incidents, "new_normal", None)
            self._remove(stream)
            self._stream(key, fleet=stream.id < 0, anew=True)
        return events

    def resolve_idle(self) -> list[Event]:
        """End all open novelties, for a driver whose whole input has gone silent."""
        streams = sorted(self._streams.values(), key=lambda stream: repr(stream.key))
        resolve = self._ledger.resolve_each
        return [event for one in streams for event in resolve(one, one.novelties(), "idle", None)]

    def expect_moves(self, caught_up: bool) -> None:
        """The input has gained partitions, so a key that stops here has probably moved there.

        That holds until a while after a call that is `caught_up` with the time of the change.
        """
        self._roster.moves_until = np.nan if caught_up else np.inf

    def rename(self, incident: str, to: str) -> None:
        """Let an open incident go on under another id."""
        for stream in self._streams.values():
            for one in stream.memory.incidents:
                if one.id == incident and one.latest:
                    one.id, one.latest = to, msgspec.structs.replace(one.latest, incident=to)
                    stream.memory.cases.by_id[to] = stream.memory.cases.by_id.pop(incident)
                    stream.revised = True

    # Questions, at any time

    def status(self) -> list[StreamStatus]:
        return status.statuses(list(self._streams.values()), self._roster, self._policy)

    def inspect(self, key: str) -> Inspection | None:
        """For a key with no stream of its own, the shared one, if it has had an incident there."""
        stream, shared = self._streams.get(key), self._streams.get(None)
        if not stream and shared and any(c.key == key for c in shared.memory.cases.by_id.values()):
            stream = shared
        return status.inspect(stream, key, self._roster, self._policy) if stream else None

    def closeup(self, incident: str) -> Closeup | None:
        """None if no stream here remembers it."""
        streams = (one for one in self._streams.values() if incident in one.memory.cases.by_id)
        return next((closeup(one, incident, self._timezone) for one in streams), None)

    def readings(self, keys: Iterable[str]) -> dict[str, list[tuple[str, float, float]]]:
        """By key, the name, last reading and expected value of each number that is watched."""
        streams = (stream for key in keys if (stream := self._streams.get(key)) and stream.scorer)
        return {stream.key or "": status.readings(stream) for stream in streams}

    # Stored state

    def dump(self, whole: bool = False) -> dict[str, bytes | None]:
        """The parts of the state that have changed since the last dump; None for a deleted one."""
        assert not self.busy
        return self._snapshots.dump(self._streams, whole)

    def load(
        self, parts: Mapping[str, bytes], is_read: Callable[[str], bool] | None = None
    ) -> None:
        """Go on from stored parts. Refits that were under way are asked for again.

        A feature that no longer `is_read` is dropped, and so is a stream that no record can reach.
        """
        one_population, self._is_read = self._settings.detector.peers == "always", is_read
        for stream in self._snapshots.load(parts):
            self._add(stream)
            unreached = not self._settings.detector.siblings if stream.id < 0 else False
            if unreached or (one_population and stream.key is not None):
                self._remove(stream)
            else:
                self._resume(stream)

    def _resume(self, stream: Stream) -> None:
        names = (one.name for one in stream.layout.features)
        if unread := {name for name in names if self._is_read and not self._is_read(name)}:
            self._reviews.drop(stream, unread, None)
        else:
            self._reviews.resume(stream)

    def _run(self, work: Work) -> Generator[None, None, Output]:
        batch, start, peers = work.batch, 0, self._settings.detector.peers
        muted = self._policy.muted(batch.keys, batch.key_index, batch.times)
        work.muted = int(np.count_nonzero(muted))
        levels = list(batch.siblings.levels) if batch.siblings else []
        odd = dict(batch.siblings.odd) if batch.siblings else {}
        for name in {*batch.siblings.fleets} & self._streams.keys() if batch.siblings else ():
            if name and self._streams[name].id < 0:
                work.shared_causes[name] = [SharedCause.of(self._streams[name], 0)]
        while start < len(batch):
            ids = self._find_streams(batch, start, min(odd, default=len(batch)) + 1)
            shared = self._streams.get(None)
            sharing = ids == (shared.id if shared else -1)
            count, sweep = self._roster.listen(ids, batch.times[start : start + len(ids)], sharing)
            rows, ids, sharing = np.arange(start, start + count), ids[:count], sharing[:count]
            start += count
            while self._new:
                yield from self._learn_history(self._new.pop(0))
            if due := [level for level in levels if level.row < start]:
                yield from self._judge_fleets(work, due)
                del levels[: len(due)]
            work.uses_shared_model[rows], unmuted = sharing, ~muted[rows]
            if peers != "always":
                work.shared += int(np.count_nonzero(unmuted & sharing))
            shares = self._shares(rows, ids)
            for stream, own in shares:
                if stream.memory.incidents and (incident := stream.incident("silent key")):
                    self._ledger.resolve(stream, incident, "recovered", Cursor(work, int(own[0])))
            if work.muted:
                shares = self._shares(rows[unmuted], ids[unmuted])
            yield from self._feeder.feed(work, [one for one in shares if one[0] is not shared])
            if len(rows := rows[unmuted if peers != "never" else unmuted & sharing]):
                shared = self._stream(None)
                while self._new:
                    yield from self._learn_history(self._new.pop(0))
                yield from self._feeder.feed(work, [(shared, rows)])
            place = Cursor(work, start - 1)
            if (found := odd.pop(place.row, None)) and unmuted[-1] and not sharing[-1]:
                self._ledger.tell_odd(self._by_id[int(ids[-1])], place, found)
            if sweep:
                self._act_on(sweep, place)
        return work.output()

    def _find_streams(self, batch: Batch, start: int, stop: int) -> Ints:
        """For each of these rows. New keys get streams in order, while there is room."""
        index = batch.key_index[start : min(start + _LOOK_AHEAD, stop)]
        if self._settings.detector.peers == "always":
            return np.full(len(index), self._stream(None).id)
        ids = np.array(
            [one.id if one else -1 for one in map(self._streams.get, batch.keys)], np.intp
        )
        if len(unknown := index[ids[index] < 0]):
            new, first = np.unique(unknown, return_index=True)
            room = max(self._settings.keys.limit - len(self._by_id) + (None in self._streams), 0)
            for one in new[np.argsort(first)][:room].tolist():
                ids[one] = self._stream(batch.keys[one]).id
            if (ids[index] < 0).any():
                ids[ids < 0] = self._stream(None).id
        return np.asarray(ids[index])

    def _shares(self, rows: Ints, ids: Ints) -> list[tuple[Stream, Ints]]:
        """Each stream with its rows."""
        order = np.argsort(ids, kind="stable")
        rows, ids = rows[order], ids[order]
        starts = np.flatnonzero(np.diff(ids, prepend=-1)).tolist()
        ends = zip(ids[starts].tolist(), starts, [*starts[1:], len(rows)], strict=False)
        return [(self._by_id[one], rows[first:end]) for one, first, end in ends]

    def _judge_fleets(self, work: Work, levels: list[Level]) -> _Steps:
        """Their medians go first, so that a key knows of its fleet's incident at once."""
        if self._policy.mutes or self._settings.mutes:
            levels = [one for one in levels if self._is_mostly_unmuted(one)]
        batch, names = work.batch, [one.name for one in work.batch.features]
        features = _of_medians(batch.features)
        ordered = sorted(levels, key=lambda one: one.fleet)
        for (name, own), group in groupby(ordered, lambda one: (one.fleet, one.features)):
            levels = list(group)
            rows, times = [one.row for one in levels], np.array([one.time for one in levels])
            pairs = np.array([(one.values, one.radius) for one in levels])
            pairs, index = select(pairs, index_of(names, own)), np.zeros(len(rows), np.int64)
            values, pairs[:, 0] = pairs[:, 0].copy(), np.nan
            offsets, items = batch.offsets[rows], batch.items[rows]
            medians = Batch(values, times, offsets, items, index, [name], {}, features)
            part = Work(medians, self._origin, self._timezone, siblings=pairs)
            part.levels, part.shared_causes, part.peaks = levels, work.shared_causes, work.peaks
            if (stream := self._stream(name, fleet=True)).id < 0:
                work.shared_causes.setdefault(name, [SharedCause.of(stream, rows[0])])
                yield from self._feeder.feed(part, [(stream, np.arange(len(rows)))])
            work.events += [(rows[row], event) for row, event in part.events]

    def _is_mostly_unmuted(self, level: Level) -> bool:
        members = list({*level.members})
        return 2 * len(self._ledger.unmuted(members, level.time)) > len(members)

    def _learn_history(self, stream: Stream) -> _Steps:
        """As a replay would, but that nobody hears of its incidents."""
        history = self._priors.history
        if history and len(rows := history.rows_serving(stream.key)):
            work = Work(history, FileSource("history", 0), self._timezone)
            yield from self._feeder.feed(work, [(stream, rows)])
            self._ledger.resolve_each(stream, stream.memory.incidents, "idle", None)
            stream.memory.silent, stream.memory.withheld = [], {}

    def _stream(self, key: str | None, fleet: bool = False, anew: bool = False) -> Stream:
        """A new one starts from the saved models, unless it is to learn `anew`."""
        if (stream := self._streams.get(key)) is not None:
            return stream
        seed = self._seeds.stream(key, self._streams) if self._seeds and not anew else None
        stream = seed[0] if seed else Stream(key)
        if fleet:
            stream.memory.members = stream.memory.members or []
        else:
            stream.id = self._roster.enter(shared=key is None)
            self._new += [stream] * (self._priors.history is not None and not seed)
        self._add(stream)
        if seed:
            self._roster.inherited |= {stream.id: seed[1]} if len(seed[1]) and not fleet else {}
            self._resume(stream)
        else:
            self._reviews.schedule(stream)
        return stream

    def _add(self, stream: Stream) -> None:
        self._streams[stream.key] = stream
        if stream.id >= 0:
            self._by_id[stream.id] = stream

    def _remove(self, stream: Stream) -> None:
        del self._streams[stream.key]
        self._new = [one for one in self._new if one is not stream]
        if self._by_id.pop(stream.id, None):
            self._roster.leave(stream.id)

    def _act_on(self, sweep: Sweep, place: Cursor) -> None:
        ledger = self._ledger
        silent, falling, gone, idle, evicted = (
            sorted((self._by_id[one] for one in ids.tolist()), key=lambda stream: stream.key or "")
            for ids in sweep[:-1]
        )
        ledger.silence(silent, falling, place)
        for stream in gone:
            self._roster.presence["silence"][stream.id] = GONE
            ledger.resolve_each(stream, stream.memory.incidents, "idle", place)
        for stream in idle:
            ledger.resolve_each(stream, stream.novelties(), "idle", place)
        for stream in evicted:
            ledger.resolve_each(stream, stream.memory.incidents, "idle", place)
            self._remove(stream)
        place.work.evicted += len(evicted)
        if sweep.periodic:
            unlisted = [one for one in self._streams.values() if one.key is None or one.id < 0]
            ended = [one for one in unlisted if self._end_if_idle(one, place) and one.id < 0]
            # An idle fleet keeps its model, up to as many as `keys.limit` has room for.
            for stream in ended[: -max(self._settings.keys.limit // LEAST_KEYS, 1)]:
                self._remove(stream)

    def _end_if_idle(self, stream: Stream, place: Cursor) -> bool:
        """The shared stream and the fleets' get no records once their keys have gone."""
        live, usual = stream.live, stream.memory.learner.seconds(SILENT_STEPS)
        recent = self._roster.clock.now - live.heads["time"][0] < usual
        if idle := live.swept == stream.seen and not recent:
            self._ledger.resolve_each(stream, stream.memory.incidents, "idle", place)
            memory = stream.memory
            stream.revised |= bool(memory.nearing or memory.drifts)
            memory.nearing, memory.drifts = {}, {}
            place.work.note_fleet(stream, place.row)
        live.swept, stream.changed = stream.seen, True
        return idle


@lru_cache(maxsize=64)
def _of_medians(features: tuple[Feature, ...]) -> tuple[Feature, ...]:
    """The medians of counters are rates already, and one that is missing is a gap."""
    return tuple(
        msgspec.structs.replace(
            one, kind="number" if one.kind == "counter" else one.kind, fill=None
        )
        for one in features
    )
