"""The partitions that the group has given this replica, as they come, fail and go."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Self

import structlog

from streamer.daemon.advice import Advice
from streamer.daemon.context import Context
from streamer.daemon.partition import Partition
from streamer.daemon.restore import Restored, restore
from streamer.kafka.client import Interrupted, OutOfRange, heartbeat_interval

log = structlog.get_logger()

HANDOVER_TIMEOUT = 15.0
_INBOX_BYTES = 16 << 20
"""Shared by all partitions, though each may hold at least `_LEAST_INBOX_BYTES`."""
_LEAST_INBOX_BYTES = 1 << 20
_RESTORES_AT_ONCE = 4


class _Restoring(NamedTuple):
    future: Future[Restored]
    unwanted: threading.Event
    began: float


class Assignment:
    """An assigned partition is waiting for its restore, or in it, or running."""

    def __init__(self, context: Context, advice: Advice) -> None:
        self.running: dict[int, Partition] = {}
        self.paused_at: dict[int, float] = {}
        self.received = False
        """Whether the last poll brought messages."""
        self._waiting: dict[int, float] = {}
        self._restoring: dict[int, _Restoring] = {}
        self._context, self._advice = context, advice
        self.member = context.client.member(context.settings.kafka, self)

    @property
    def numbers(self) -> list[int]:
        return sorted([*self._waiting, *self._restoring, *self.running])

    def assigned(self, partitions: list[int]) -> None:
        if partitions:
            log.info("partitions assigned", partitions=sorted(partitions))
        self._drop(partitions)
        self._waiting |= dict.fromkeys(partitions, 0.0)

    def revoked(self, partitions: list[int]) -> None:
        leaving = [self.running[number] for number in partitions if number in self.running]
        deadline = time.monotonic() + HANDOVER_TIMEOUT
        for action in (Partition.hand_over, Partition.wait_for_commit):
            leaving = [partition for partition in leaving if _tried(action, partition, deadline)]
        if owned := sorted(set(partitions).intersection(self.numbers)):
            log.info("partitions handed over", partitions=owned)
        self._drop(partitions)

    def lost(self, partitions: list[int]) -> None:
        log.warning("partitions lost: the group has evicted this replica", partitions=partitions)
        self._drop(partitions)

    def fetch(self, timeout: float) -> None:
        """Poll, fill the inboxes, and pause the partitions whose inbox is full."""
        fetched = {}
        try:
            fetched = self.member.poll(timeout)
        except OutOfRange as error:
            for number in set(error.partitions) & set(self.running):
                self.start_over(number, error)
        except Interrupted as error:
            log.warning("a poll failed", error=str(error))
            self._fetch_again()
            time.sleep(0.2)
        self.received = bool(fetched)
        room = max(_LEAST_INBOX_BYTES, _INBOX_BYTES // max(1, len(self.running)))
        for number, partition in self.running.items():
            partition.receive(fetched.get(number), room)
            # Pausing throws away what a client has fetched ahead, so a batch gets its turn first.
            if partition.inbox.size >= 2 * room and number not in self.paused_at:
                self._pause(number)
            elif partition.inbox.size < room and number in self.paused_at:
                del self.paused_at[number]
                self.member.resume(number)

    def restore(self) -> None:
        """Begin the restores that are due, and run the partitions whose restore has ended."""
        now = time.monotonic()
        for number, due in list(self._waiting.items()):
            if due <= now and len(self._restoring) < _RESTORES_AT_ONCE:
                del self._waiting[number]
                unwanted = threading.Event()
                job = partial(restore, self._context, self.member, number, unwanted)
                self._restoring[number] = _Restoring(
                    self._context.workers.start(job), unwanted, now
                )
        for number, (future, _, began) in list(self._restoring.items()):
            if future.done():
                try:
                    self._run(number, future.result(), now - began)
                except Interrupted as error:
                    log.warning("cannot restore yet; retrying", partition=number, error=str(error))
                    self._retry(number)

    def start_over(self, number: int, error: Interrupted) -> None:
        """Forget what the partition has not committed, and take it over like any new one."""
        log.warning(
            "partition starts over from its last commit", partition=number, error=str(error)
        )
        self._pause(number)
        self._retry(number)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        """Hand everything over and leave the group, or give up if the brokers are away."""
        if failure:
            self._drop(self.numbers)  # it may have left a partition halfway through a step
        leaving = self._context.workers.start(partial(self.member.close, self.numbers))
        with suppress(TimeoutError):
            leaving.result(HANDOVER_TIMEOUT + 3)

    def _fetch_again(self) -> None:
        """A failed poll may have moved past messages that it did not hand out."""
        for number in self.running.keys() - self.paused_at.keys():
            try:
                self.member.seek(number, self.running[number].wanted)
            except Interrupted as error:
                self.start_over(number, error)

    def _run(self, number: int, restored: Restored, seconds: float) -> None:
        self.member.seek(number, restored.head.offset)
        del self._restoring[number]
        self.running[number] = Partition(self._context, restored, self._advice)
        self._context.metrics.restored(seconds)
        log.info(
            "partition restored",
            partition=number,
            offset=restored.head.offset,
            rereads=restored.committed - restored.head.offset,
            seconds=round(seconds, 3),
        )

    def _retry(self, number: int) -> None:
        # If the partition has a new owner, heartbeats tell so before a restore could fence it.
        delay = 3 * heartbeat_interval(self._context.settings.kafka)
        self._drop([number])
        self._waiting[number] = time.monotonic() + delay

    def _pause(self, number: int) -> None:
        self.member.pause(number)
        self.paused_at[number] = time.monotonic()

    def _drop(self, partitions: list[int]) -> None:
        for number in partitions:
            self._waiting.pop(number, None)
            self.paused_at.pop(number, None)
            if restoring := self._restoring.pop(number, None):
                restoring.unwanted.set()
                restoring.future.add_done_callback(_close_unused)
            if partition := self.running.pop(number, None):
                partition.close()


def _tried(action: Callable[[Partition, float], object], one: Partition, deadline: float) -> bool:
    try:
        action(one, deadline)
    except Exception as error:
        log.warning(
            "no last commit; the next owner re-reads", partition=one.number, error=str(error)
        )
        return False
    return True


def _close_unused(future: Future[Restored]) -> None:
    if not future.exception():
        future.result().committer.writer.close()
