"""One owned input partition: from fetched messages to commits."""

import time
from concurrent import futures
from functools import partial
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from streamer.daemon.advice import Advice
from streamer.daemon.context import Context
from streamer.daemon.inbox import Inbox
from streamer.daemon.outbox import Outbox
from streamer.daemon.restore import Restored
from streamer.daemon.schedule import Schedule
from streamer.decode import Unavailable
from streamer.events import Event
from streamer.kafka.client import TRANSACTION_TIMEOUT, Interrupted
from streamer.pipeline import Result
from streamer.records import Messages
from streamer.state import Checkpoint

IDLE, _AWAITING_BACKLOG, _AWAITING_COMMIT = 0.2, 0.05, 0.005
"""Seconds of patience."""
_BACKLOG_BYTES = 256 * 1024
"""A poll that brings this much is taken as a sign that the next will bring more."""
_OUTBOX_BYTES = 8 << 20
_REGISTRY_RETRY = 2.0


class _Commit(NamedTuple):
    future: futures.Future[int]
    events: list[Event]
    began: float


class Partition:
    """Only methods with a deadline wait. After Interrupted, close it and restore it anew."""

    def __init__(self, context: Context, restored: Restored, advice: Advice) -> None:
        self.scorer, self._committer, self._head, self._published = restored
        self.number = self._head.partition
        self.position = self._head.offset
        """The offset after the last finished batch."""
        self.inbox = Inbox(self.position)
        self._context, self._advice = context, advice
        self._log = structlog.get_logger().bind(partition=self.number)
        now = time.monotonic()
        self._schedule = Schedule(context.settings.daemon, now, self.position, self._published)
        self._outbox = Outbox(context.settings.kafka, self.number)
        self._commit: _Commit | None = None
        self._batch: Messages | None = None
        self._feedback_offset = self._head.feedback_offset
        self._heard_at: float | None = now
        self._gathering = False
        self._retry_at = 0.0

    @property
    def rereading(self) -> bool:
        return self.position < self._published

    @property
    def wanted(self) -> int:
        """The first offset that has not been received."""
        return max(self.inbox.next, self.position)

    def patience(self) -> float:
        """How long the loop may wait for messages before it calls `step` again."""
        if self._commit and (self._outbox.records or self.inbox):
            return _AWAITING_COMMIT
        if self._gathering:
            return _AWAITING_BACKLOG
        return 0.0 if self.inbox and not (self.scorer.busy or self._retry_at) else IDLE

    def receive(self, messages: Messages | None, room: int) -> None:
        """Call after every poll. Under a backlog, a batch gathers until it fills `room` bytes."""
        size = self.inbox.put(messages) if messages else 0
        self._gathering = size >= _BACKLOG_BYTES and self.inbox.size < room
        if size:
            self._heard_at = time.monotonic()

    def passed(self, offset: int) -> None:
        """No message below `offset` is still to come: the rest are transaction markers."""
        if not (self.inbox or self.scorer.busy):
            self.position = max(self.position, offset)

    def step(self) -> None:
        now = time.monotonic()
        self._collect_commit(now)
        if self.inbox and not (self.scorer.busy or self._gathering or self._held_back(now)):
            self._begin_batch(now)
        if finished := self.scorer.finish():
            self._end_batch(finished)
        if self._commit is None and not self.rereading:
            self._commit_what_is_due(time.monotonic())

    def hand_over(self, deadline: float) -> None:
        """Commit all finished batches, and the state unless one is half done."""
        self._collect_commit(time.monotonic(), deadline)
        with_state = self._can_store() and self._schedule.state_is_behind(self.position)
        behind = self._schedule.offset_is_behind(self.position)
        if (with_state or behind) and not (self._commit or self.rereading):
            self._begin_commit(time.monotonic(), with_state)

    def wait_for_commit(self, deadline: float) -> None:
        self._collect_commit(time.monotonic(), deadline)
        if self._commit:
            raise Interrupted("the brokers did not answer in time")

    def close(self) -> None:
        self.scorer.close()
        self._committer.writer.close()

    def _held_back(self, now: float) -> bool:
        """The registry is away, or a commit is under way and the next must come before a batch."""
        if now < self._retry_at:
            return True
        return self._commit is not None and (
            self._outbox.size > _OUTBOX_BYTES
            or self._schedule.state_is_due(now, self.position)
            or bool(self._context.feedback.since(self._feedback_offset))
        )

    def _begin_batch(self, now: float) -> None:
        batch = self.inbox.batch(boundary=self._published)
        try:
            self.scorer.begin(batch)
        except Unavailable as error:
            if not self._retry_at:
                self._log.warning("the schema registry is unavailable; waiting", error=str(error))
            self._retry_at = now + _REGISTRY_RETRY
            return
        self._batch, self._retry_at = batch, 0.0
        self._schedule.read(self.inbox.remove(batch))

    def _end_batch(self, result: Result) -> None:
        decoded, output = result.decoded, None
        assert self._batch is not None
        batch, self._batch = self._batch, None
        self.position = int(batch.offsets[-1]) + 1
        if self.position <= self._published:
            return
        self._outbox.add_dead_letters(decoded.rejected)
        self._context.metrics.decoded(decoded)
        for _, output, _ in result.scored:
            self._outbox.add_events(output.events)
            self._outbox.add_anomalies(output.anomalies)
            self._context.metrics.scored(output)
        self._advice.observe(self.number, batch, decoded, output)

    def _commit_what_is_due(self, now: float) -> None:
        with_state = self._can_store() and (
            self._apply_outside_inputs(now) or self._schedule.state_is_due(now, self.position)
        )
        if with_state or self._outbox.records or self._schedule.offset_is_due(now, self.position):
            self._begin_commit(now, with_state)

    def _can_store(self) -> bool:
        return self.scorer.pipeline.can_dump

    def _apply_outside_inputs(self, now: float) -> bool:
        """Whether the state has changed in a way that re-reading the input would not repeat."""
        engine, changed = self.scorer.pipeline.engine, False
        for offset, feedback in self._context.feedback.since(self._feedback_offset):
            self._feedback_offset = offset + 1
            if engine and engine.feedback(feedback):
                self._log.info(
                    "feedback applied", incident=feedback.incident, verdict=feedback.verdict
                )
                changed = True
        idle_after = self._context.settings.keys.idle_after
        if engine and not self.inbox and self._heard_at and now - self._heard_at >= idle_after:
            self._outbox.add_events(engine.resolve_idle())
            self._heard_at, changed = None, True
        return changed

    def _begin_commit(self, now: float, with_state: bool) -> None:
        state = None
        if with_state:
            head = replace(
                self._head,
                key=self._context.settings.input.key,
                offset=self.position,
                feedback_offset=self._feedback_offset,
            )
            state = Checkpoint(head, self.scorer.pipeline.dump())
        outbox, self._outbox = self._outbox, Outbox(self._context.settings.kafka, self.number)
        job = partial(self._committer.commit, outbox.records, self.position, state)
        self._commit = _Commit(self._context.workers.start(job), outbox.events, now)
        self._schedule.commit_began(now, self.position, with_state)

    def _collect_commit(self, now: float, deadline: float = 0.0) -> None:
        if self._commit is None:
            return
        future, events, began = self._commit
        try:
            if not futures.wait([future], max(0.0, deadline - now)).done:
                if now - began < TRANSACTION_TIMEOUT:
                    return
                raise Interrupted(f"a commit has had no answer for {TRANSACTION_TIMEOUT:.0f} s")
            state_bytes = future.result()
        except Interrupted:
            self._context.metrics.commit_failed()
            raise
        self._commit = None
        self._schedule.commit_ended(state_bytes)
        self._context.metrics.committed(events, state_bytes)
        self._context.alertmanager.publish(events)
        for e in events:
            fields = {"key": e.key, "incident": e.incident, "score": e.score, "reason": e.reason}
            self._log.info(f"incident {e.type}", **{k: v for k, v in fields.items() if v})
