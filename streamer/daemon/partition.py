"""One owned input partition: from fetched messages to commits."""

import dataclasses
import time
from concurrent import futures
from functools import partial
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from streamer.daemon.commands import Commands
from streamer.daemon.commit import Commit, Lease, Replaced, StateRecords
from streamer.daemon.inbox import Inbox
from streamer.daemon.mirror import SKIPPED, Duplicates, with_times
from streamer.daemon.outbox import Outbox, with_true_reason
from streamer.daemon.recovery import open_incidents, reconcile
from streamer.daemon.restore import Restored
from streamer.daemon.schedule import Schedule
from streamer.daemon.scorer import Scorer
from streamer.daemon.shared import Shared
from streamer.decode import Unavailable
from streamer.decode.locate import Locator
from streamer.decode.times import TimeReader
from streamer.events import KafkaSource
from streamer.kafka.batches import rows
from streamer.kafka.client import MESSAGE_OVERHEAD, Outgoing, Position, Retriable
from streamer.pipeline import Result
from streamer.records import Messages
from streamer.settings.stages import GatherSettings
from streamer.state import Checkpoint, Record, Store

IDLE, _AWAITING_BACKLOG, _AWAITING_COMMIT = 0.35, 0.05, 0.01
"""Seconds that the loop may spend in a poll, by what a partition is waiting for. The first is above
the default `daemon.batch_delay`, or every other poll would end just before its fetch does."""
_USUAL_COMMIT = 1.0
"""Seconds after which the loop no longer expects a commit to end at any moment."""
STALLED_AFTER = 10.0
"""Seconds without progress after which a partition counts as stalled."""
_BACKLOG_BYTES = 256 * 1024
"""A poll that brings this much is taken as a sign that the next will bring more."""
_OUTBOX_BYTES = 8 << 20
"""Unsent output past which no batch is begun."""
_REGISTRY_RETRY = 2.0


class _Pending(NamedTuple):
    done: futures.Future[int]
    outbox: Outbox
    began: float


class Partition:
    """Only methods with a deadline wait. After Retriable, close it and restore it anew."""

    def __init__(self, shared: Shared, lease: Lease, restored: Restored) -> None:
        self.place, self.label = lease.place, shared.label(lease.place)
        self.scorer, self._store, self._head = restored.scorer, restored.store, restored.head
        self.position = self._head.offset
        """The offset after the last finished batch."""
        self.inbox = Inbox(self.position)
        self.quiet_for = 0.0
        """Seconds in which the partition has been caught up and had no message."""
        self._shared, self._lease = shared, lease
        self._log = structlog.get_logger().bind(partition=self.label)
        self._state_topic = shared.settings.kafka.state_topic_of(self.place.topic)
        self._state_topic_id, self._published = restored.state_topic_id, restored.committed
        self._recovery: Restored | None = restored
        """Until the input that was published before has been read again."""
        now = time.monotonic()
        self._schedule = Schedule(shared.settings.daemon, now, self.position, self._published)
        self._commands = Commands(
            shared.commands, shared.settings, self.place.topic, self.label, self._head
        )
        self._recent_times = self._head.recent_times
        self._duplicates = Duplicates(self._recent_times if self._head.skips_repeats else ())
        self._outbox = Outbox(shared.settings.kafka, self.place)
        self._pending: _Pending | None = None
        self._batch: Messages | None = None
        self._batch_bytes = 0
        self._state_is_needed = False
        """Whether the state has changed in a way that re-reading the input would not repeat."""
        self._state_is_lost = False
        self._filling = self._resolved_idle = self._expects_moves = False
        self._end_at_repartition: int | None = None
        self._flushed_after = self._retry_at = 0.0
        self._registry_failure: str | None = None
        if restored.stored is None:
            # With a head from the start, parts without one are damage, not a first try.
            self._begin_commit(now, Checkpoint(self._head, {}))

    @property
    def recovering(self) -> bool:
        return self._recovery is not None

    @property
    def wanted(self) -> int:
        """The first offset that has not been received."""
        return max(self.inbox.next, self.position)

    @property
    def held_bytes(self) -> int:
        return self.inbox.size + self._batch_bytes + self._outbox.size

    def problem(self, now: float) -> str | None:
        """Why the partition is stalled, if it is."""
        if self._pending and now - self._pending.began > STALLED_AFTER:
            return self._shared.committer.problem or "a commit has had no answer"
        return self._registry_failure

    def longest_wait(self) -> float:
        """How long the loop may wait for messages before it calls `step` again."""
        now = time.monotonic()
        began = self._pending.began if self._pending else 0.0
        if (self._outbox.records or self.inbox) and now - began < _USUAL_COMMIT:
            return _AWAITING_COMMIT
        if self._filling:
            return _AWAITING_BACKLOG
        if self.inbox and not self.scorer.busy:
            return _AWAITING_BACKLOG if self._is_blocked(now) else 0.0
        return IDLE

    def receive(self, messages: Messages | None, room: int) -> int:
        """Call after every poll. Returns the bytes that are new.

        Under a backlog, a batch grows until it fills `room` bytes.
        """
        size = self.inbox.put(messages) if messages else 0
        self._filling = size >= _BACKLOG_BYTES and self.inbox.size < room
        return size

    def passed(self, offset: int) -> None:
        """No message below `offset` is still to come: the rest are transaction markers."""
        if not (self.inbox or self.scorer.busy):
            self.position = max(self.position, offset)

    def step(self) -> None:
        now = time.monotonic()
        self._collect_commit()
        self._prepare_batch(now)
        if self.inbox and not (self.scorer.busy or self._filling or self._is_blocked(now)):
            self._begin_batch(now)
        if result := self.scorer.finish():
            self._end_batch(result)
        if not (self._pending or self.recovering):
            self._commit_what_is_due(time.monotonic())

    def hand_over(self, deadline: float) -> None:
        """Commit all finished batches, and the state unless one is half done."""
        self.wait_for_commit(deadline)
        self._notice_new_state_topic()
        can_dump = self.scorer.pipeline.can_dump
        if self.recovering or (self._state_is_needed and not can_dump):
            return
        if can_dump and (self._state_is_needed or self._schedule.state_is_behind(self.position)):
            self._begin_commit(time.monotonic(), self._checkpoint())
        elif self._schedule.offset_is_behind(self.position):
            self._begin_commit(time.monotonic(), None)

    def wait_for_commit(self, deadline: float) -> None:
        problems = self._shared.watch.view.problems
        if self._pending and not (problems.keys() & {self.place.topic, self._state_topic}):
            futures.wait([self._pending.done], max(0.0, deadline - time.monotonic()))
        self._collect_commit()
        if self._pending:
            raise Retriable(self._shared.committer.problem or "the brokers did not answer in time")

    def close(self) -> None:
        self.scorer.close()

    def _prepare_batch(self, now: float) -> None:
        """All that happens between two batches, other than by the input."""
        if self.inbox and not self.scorer.busy and self.inbox.first >= self._published:
            # What was published may end in transaction markers, or in aborted messages.
            self.position = max(self.position, self._published)
        if self.scorer.busy or self.position < self._published:
            return
        if self._recovery:
            self._recover(self._recovery)
        if self._pending or self.recovering:
            return
        self._notice_new_state_topic()
        changed, events = self._commands.apply(self.scorer.pipeline.engine, self._shared.watch.view)
        self._outbox.add_events(events)
        self._state_is_needed |= changed
        self._notice_added_partitions()
        if self.quiet_for > self._flushed_after and not self.inbox:
            self._flushed_after = self.quiet_for
            self._act_on_quiet()
        if self._state_is_needed and self.scorer.decoder.held and not self.scorer.busy:
            self.scorer.begin_held()
        if not self.scorer.busy and self._schedule.state_is_due(now, self.position):
            self._state_is_needed |= self.scorer.pipeline.can_dump

    def _recover(self, restored: Restored) -> None:
        """Go on with this daemon's settings, and with the incidents that were published."""
        shared, stored = self._shared, restored.stored
        if restored.parts is not None:
            if self.scorer.decoder.held:
                self.scorer.begin_held()
                return
            changed = {**restored.parts, **self.scorer.pipeline.dump()}
            parts = {name: part for name, part in changed.items() if part is not None}
            self.scorer.close()
            self.scorer = Scorer(shared, shared.settings, self.place, parts)
            self._store.replace(parts)
        self._recovery = None
        self._state_is_needed = stored not in (None, self._head)
        source = KafkaSource(*self.place, max(0, self.position - 1))
        published, found = self._store.open_incidents, open_incidents(self.scorer.streams())
        events, renamed = reconcile(published, found, source)
        if not (events or renamed):
            return
        self._state_is_needed = True
        if shared.settings.kafka.guarantee == "at_least_once" and stored == self._head:
            # Without transactions the record of open incidents can be ahead of the offset.
            ahead = [replace(e, type="resolved") for i, e in published.items() if i not in found]
            self._store.adopt([*ahead, *found.values()])
            return
        for incident, published_as in renamed.items():
            self.scorer.pipeline.engine.rename(incident, published_as)
        self._log.warning("open incidents reconciled with what was published", events=len(events))
        self._outbox.add_events(events)

    def _notice_new_state_topic(self) -> None:
        """Then all the state is written again, from memory."""
        topic_id = self._shared.watch.view.id(self._state_topic)
        if topic_id not in (None, self._state_topic_id):
            self._log.warning("the state topic has been made anew; storing all state again")
            published, self._store = self._store.open_incidents, Store()
            self._store.adopt(published.values())
            self._state_topic_id = topic_id or ""
            self._state_is_needed = self._state_is_lost = True

    def _notice_added_partitions(self) -> None:
        """Keys may leave from now until a little after the partition's end as it is now."""
        watch, engine = self._shared.watch, self.scorer.pipeline.engine
        found = watch.view.found.get(self.place.topic)
        if not found or found.partitions <= self._head.partitions:
            return
        if not self._expects_moves:
            engine.expect_moves(caught_up=False)
            self._expects_moves = self._state_is_needed = True
        if self._end_at_repartition is None:
            self._end_at_repartition = watch.ends.get(self.place)
        if self._end_at_repartition is not None and self.position >= self._end_at_repartition:
            engine.expect_moves(caught_up=True)
            self._log.info("keys that stop now are taken to have moved to an added partition")
            self._head = replace(self._head, partitions=found.partitions)
            self._expects_moves, self._end_at_repartition, self._state_is_needed = False, None, True

    def _act_on_quiet(self) -> None:
        pipeline = self.scorer.pipeline
        if pipeline.flush(self.quiet_for):
            self._state_is_needed = True
        elif self.quiet_for >= self._shared.settings.keys.idle_after and not self._resolved_idle:
            self._outbox.add_events(pipeline.engine.resolve_idle())
            self._state_is_needed |= pipeline.can_dump
            self._resolved_idle = True

    def _is_blocked(self, now: float) -> bool:
        """Whether the next batch must wait: for the registry, a command or a commit."""
        if now < self._retry_at:
            return True
        if self.position < self._published:
            return False
        if self.recovering or self._state_is_needed or self._outbox.size > _OUTBOX_BYTES:
            return True
        if self._pending and self._schedule.state_is_due(now, self.position):
            return True
        return self._commands.waiting

    def _begin_batch(self, now: float) -> None:
        batch = self.inbox.batch(boundary=self._published)
        try:
            if self._duplicates.active and self._skip_duplicates(batch):
                return
            self.scorer.begin(batch)
        except Unavailable as error:
            if not self._registry_failure:
                self._log.warning("the schema registry is unavailable; waiting", error=str(error))
            self._retry_at, self._registry_failure = now + _REGISTRY_RETRY, str(error)
            return
        self._batch, self._registry_failure = batch, None
        self._batch_bytes = self.inbox.remove(batch)
        self._schedule.read(self._batch_bytes - MESSAGE_OVERHEAD * len(batch))

    def _skip_duplicates(self, batch: Messages) -> bool:
        """False if the batch is to be scored as it is."""
        # `recent_times` are starts, also where records are gathered by their ends.
        given = self._shared.settings.input.model_copy(update={"gather": GatherSettings()})
        if count := self._duplicates.count(Locator(given).locate(batch, TimeReader(given))):
            self.inbox.remove(rows(batch, slice(count)))
            self.position = int(batch.offsets[count - 1]) + 1
            self._shared.metrics.late_records.inc(count)
            self._log.warning(SKIPPED, messages=count, offset=self.position)
        changed = bool(count) or not self._duplicates.active
        self._state_is_needed |= changed
        return changed

    def _end_batch(self, result: Result) -> None:
        batch, self._batch, self._batch_bytes = self._batch, None, 0
        if batch:
            self.position = int(batch.offsets[-1]) + 1
            if result.decoded.batch or self.scorer.decoder.held:
                self.quiet_for, self._flushed_after, self._resolved_idle = 0.0, 0.0, False
        if records := result.decoded.batch:
            self._recent_times = with_times(self._recent_times, records.times)
        if self.recovering:
            return
        rejected = list(map(with_true_reason, result.decoded.rejected))
        decoded = dataclasses.replace(result.decoded, rejected=rejected)
        self._outbox.add_dead_letters(rejected)
        self._shared.metrics.decoded(decoded)
        self._shared.metrics.late_records.inc(result.late)
        for scored in result.scored:
            self._outbox.add_scored(scored.batch, scored.output)
            self._shared.metrics.scored(scored.output)
        self._shared.advice.observe(self.label, batch, dataclasses.replace(result, decoded=decoded))

    def _commit_what_is_due(self, now: float) -> None:
        if self._state_is_needed:
            if self.scorer.pipeline.can_dump:
                self._begin_commit(now, self._checkpoint())
        elif self._outbox.records or self._schedule.offset_is_due(now, self.position):
            due = self.scorer.pipeline.can_dump and self._schedule.state_is_due(now, self.position)
            self._begin_commit(now, self._checkpoint() if due else None)

    def _checkpoint(self) -> Checkpoint:
        head = replace(
            self._commands.mark(self._head),
            offset=self.position,
            recent_times=self._recent_times,
            skips_repeats=self._duplicates.active,
        )
        parts = self.scorer.pipeline.dump(whole=self._state_is_lost)
        self._state_is_needed = self._state_is_lost = False
        return Checkpoint(head, parts)

    def _begin_commit(self, now: float, checkpoint: Checkpoint | None) -> None:
        outbox, self._outbox = self._outbox, Outbox(self._shared.settings.kafka, self.place)
        commit = Commit(
            self._lease,
            [*outbox.records, *self._to_state_topic(self._store.note(outbox.events))],
            {self.place: Position(self.position, self._head.topic_id)},
            {self.place.topic: self._head.topic_id, self._state_topic: self._state_topic_id},
            partial(self._state_records, self._store, checkpoint) if checkpoint else None,
        )
        self._shared.committer.submit(commit)
        self._pending = _Pending(commit.done, outbox, now)
        self._schedule.commit_began(now, self.position, checkpoint is not None)

    def _state_records(self, store: Store, checkpoint: Checkpoint) -> StateRecords:
        return StateRecords(*map(self._to_state_topic, store.write(checkpoint)))

    def _to_state_topic(self, records: list[Record]) -> list[Outgoing]:
        return [Outgoing(self._state_topic, *record, self.place.partition) for record in records]

    def _collect_commit(self) -> None:
        if not (self._pending and self._pending.done.done()):
            return
        (done, outbox, _), self._pending = self._pending, None
        try:
            state_bytes = done.result()
        except Replaced as error:
            if error.topic != self._state_topic:
                raise
            outbox.add_all(self._outbox)
            self._outbox = outbox
            self._notice_new_state_topic()
            return
        self._schedule.commit_ended(state_bytes)
        self._commands.committed()
        self._shared.metrics.committed(outbox.events, state_bytes)
        self._shared.alertmanager.publish(outbox.events)
        for e in outbox.events:
            fields = {"key": e.key, "incident": e.incident, "score": e.score, "reason": e.reason}
            self._log.info(f"incident {e.type}", **{k: v for k, v in fields.items() if v})
