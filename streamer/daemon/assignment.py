"""The partitions that the group has given this replica, as they come, fail and go."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Self

import structlog

from streamer.daemon.commit import Lease
from streamer.daemon.partition import STALLED_AFTER, Partition
from streamer.daemon.rekey import Rekeyer
from streamer.daemon.restore import Readers, Restored, restore
from streamer.daemon.shared import Shared
from streamer.errors import StreamerError
from streamer.export import Label
from streamer.kafka import client
from streamer.kafka.client import Generation, InstanceFenced, Member, OutOfRange, Place, Retriable
from streamer.process.threads import in_thread

log = structlog.get_logger()

HANDOVER_TIMEOUT = 15.0
"""Seconds for the last commits of partitions that are given up."""
_BATCH_BYTES = 16 << 20
"""For the next batches of all partitions, though each may have `_LEAST_BATCH_BYTES`."""
_LEAST_BATCH_BYTES = 1 << 20
_HELD_BYTES = 64 << 20
"""Of messages and output in all partitions, past which nothing is fetched."""
_RESTORES_AT_ONCE, _LARGE_STATE_BYTES = 4, 32 << 20
"""A restore needs twice its state's size. Small ones wait for the brokers, and so run together;
none begins beside a large one."""
_SHOWS_SIZE_AFTER = 2.0
"""Seconds in which the restore of a large state has read that much."""
_DUPLICATE_AFTER, _DUPLICATE_WITHIN = 3, 120.0
"""Losses of the instance id, and in how many seconds, that show another replica to have it. One
shows nothing: a join that a network cut has held up can arrive after this replica's next one."""


class _Restoring(NamedTuple):
    future: Future[Restored]
    began: float


class _Failing(NamedTuple):
    since: float
    cause: str


class Assignment:
    """An assigned partition is waiting for its restore, or in it, or running."""

    def __init__(self, shared: Shared, rekeyer: Rekeyer) -> None:
        self.rekeyer = rekeyer
        self.running: dict[Place, Partition] = {}
        self.paused: set[Place] = set()
        self._waiting: dict[Place, float] = {}
        self._restoring: dict[Place, _Restoring] = {}
        self._leases: dict[Place, Lease] = {}
        self._failing: dict[Place, _Failing] = {}
        self._poll_failure: _Failing | None = None
        self._shared = shared
        self._readers = Readers(shared.settings.kafka)
        self._member_id = ""
        self._fenced = False
        self._fenced_at: list[float] = []
        self._topic_ids: dict[str, str] = {}
        self._topics: Sequence[str] = ()
        self.member = self._new_member()
        self._subscribe()

    @property
    def places(self) -> list[Place]:
        return sorted([*self._waiting, *self._restoring, *self.running])

    def problem(self, place: Place, now: float) -> str | None:
        """Why the partition is stalled, if it is."""
        failing = self._failing.get(place) or self._poll_failure
        if failing and now - failing.since > STALLED_AFTER:
            return failing.cause
        if place not in self.running:
            return None
        rekeys = self.rekeyer.lease is self._leases[place]
        return self.running[place].problem(now) or (self.rekeyer.problem(now) if rekeys else None)

    def joined(self, generation: Generation | None) -> None:
        if generation and generation.member != self._member_id:
            # A client that is evicted in a join says nothing, though it has lost its partitions.
            self._member_id = generation.member
            for place in list(self._leases):
                self.start_over(place, Retriable("this replica has joined the group anew"))
        self._shared.committer.generation = generation

    def assigned(self, places: list[Place]) -> None:
        if places:
            log.info("partitions assigned", partitions=self._labels(places))
        self._drop(places)
        self._waiting |= dict.fromkeys(sorted(places), 0.0)

    def revoked(self, places: list[Place]) -> None:
        leaving = [self.running[place] for place in places if place in self.running]
        deadline = time.monotonic() + HANDOVER_TIMEOUT
        for action in (Partition.hand_over, Partition.wait_for_commit):
            leaving = [partition for partition in leaving if _succeeds(action, partition, deadline)]
        if owned := set(places).intersection(self.places):
            log.info("partitions handed over", partitions=self._labels([*owned]))
        self._drop(places)
        self._shared.committer.wait_for_released_id(max(0.0, deadline - time.monotonic()))

    def lost(self, places: list[Place]) -> None:
        labels = self._labels(places)
        log.warning("partitions lost: the group has evicted this replica", partitions=labels)
        self._drop(places)

    def fetch(self, timeout: float) -> int:
        """Poll, fill the inboxes, and pause the partitions that hold enough. Returns the bytes."""
        fetched = {}
        try:
            fetched, self._poll_failure = self.member.poll(timeout), None
        except OutOfRange as error:
            for place in self.running.keys() & error.places:
                self.start_over(place, error)
            self._fetch_again()
        except InstanceFenced as error:
            self._note_fencing(error)
            time.sleep(0.2)
        except Retriable as error:
            if not self._poll_failure:
                log.warning("a poll failed", error=str(error))
            since = self._poll_failure.since if self._poll_failure else time.monotonic()
            self._poll_failure = _Failing(since, f"a poll failed: {error}")
            self._fetch_again()
            time.sleep(0.2)
        room = max(_LEAST_BATCH_BYTES, _BATCH_BYTES // max(1, len(self.running)))
        size = sum(one.receive(fetched.get(place), room) for place, one in self.running.items())
        full = sum(partition.held_bytes for partition in self.running.values()) > _HELD_BYTES
        for place, partition in list(self.running.items()):
            # Pausing throws away what a client has fetched ahead, so a batch gets its turn first.
            if (full or partition.inbox.size >= 2 * room) and place not in self.paused:
                self._pause(place)
            elif not full and partition.inbox.size < room and place in self.paused:
                self.paused.remove(place)
                try:
                    self.member.resume(place)
                except Retriable as error:
                    self.start_over(place, error)
        return size

    def restore(self) -> None:
        """Run the partitions whose restore has ended, and begin the restores that are due."""
        now = time.monotonic()
        for place, (future, began) in list(self._restoring.items()):
            if future.done():
                try:
                    self._run(place, future.result(), now - began)
                except Retriable as error:
                    label = self._shared.label(place)
                    log.warning("cannot restore yet; retrying", partition=label, error=str(error))
                    self._retry(place, _Failing(began, f"it cannot be restored: {error}"))
        for place, due in list(self._waiting.items()):
            if due <= now:
                if not self._has_room_to_restore(now):
                    break
                del self._waiting[place]
                lease = self._leases[place] = Lease(place)
                job = partial(restore, self._shared, self._readers, lease)
                self._restoring[place] = _Restoring(in_thread(job), now)
        if self._readers and not self._restoring:
            in_thread(self._readers.close_idle)

    @property
    def restoring(self) -> bool:
        return bool(self._restoring)

    def follow_topics(self) -> None:
        """Subscribe to a pattern's new topics. Join anew if a topic has been made anew, since a
        client keeps what it knew of the old one, or if its instance id has been fenced."""
        view = self._shared.watch.view
        known = self._topic_ids.items()
        replaced = {name for name, old in known if view.id(name) not in (None, old)}
        try:
            if replaced or self._fenced:
                member = self._new_member()
                if replaced:
                    log.warning("an input topic has been made anew", topics=sorted(replaced))
                self._drop([place for place in self.places if place.topic in replaced])
                self._leave()
                self.member, self._topics, self._topic_ids = member, (), {}
                self._fenced = False
            self._subscribe()
        except Retriable as error:
            log.warning("cannot subscribe yet; retrying", error=str(error))

    def start_over(self, place: Place, error: Retriable) -> None:
        """Forget what the partition has not committed, and take it over like any new one."""
        label = self._shared.label(place)
        log.warning("partition starts over from its last commit", partition=label, error=str(error))
        self._pause(place)
        self._retry(place, _Failing(time.monotonic(), str(error)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            self._drop(self.places)  # it may have left a partition halfway through a step
        self._leave()

    def _new_member(self) -> Member:
        settings = self._shared.settings
        return self._shared.client.member(settings.kafka, settings.daemon.batch_delay, self)

    def _note_fencing(self, error: InstanceFenced) -> None:
        self._drop(self.places)
        if self._fenced:
            return
        now, self._fenced = time.monotonic(), True
        self._fenced_at = [*(at for at in self._fenced_at if now - at < _DUPLICATE_WITHIN), now]
        if len(self._fenced_at) >= _DUPLICATE_AFTER:
            raise StreamerError(str(error)) from error
        log.warning("another join has claimed kafka.instance_id; joining again")

    def _subscribe(self) -> None:
        view = self._shared.watch.view
        self._shared.committer.commit_offsets = self.member.commit
        if view.scored and view.scored != self._topics:
            self.member.subscribe(view.scored)
            self._topics = view.scored
        ids = {name: view.found[name].id for name in view.scored if name in view.found}
        self._topic_ids = ids | self._topic_ids

    def _has_room_to_restore(self, now: float) -> bool:
        """A restore counts as large until it has had time to show, or another has been small."""
        sizes = {place: lease.restored_bytes for place, lease in self._leases.items()}
        if any(sizes[place] >= _LARGE_STATE_BYTES for place in self._restoring):
            return False
        known = any(sizes[place] < _LARGE_STATE_BYTES for place in self.running)
        shown = all(now - one.began > _SHOWS_SIZE_AFTER for one in self._restoring.values())
        return len(self._restoring) < _RESTORES_AT_ONCE and (known or shown)

    def _leave(self) -> None:
        """Hand everything over and leave the group, or give up if the brokers are away."""
        leaving = in_thread(partial(self.member.close, self.places))
        with suppress(TimeoutError):
            leaving.result(HANDOVER_TIMEOUT + 3)

    def _fetch_again(self) -> None:
        """A failed poll may have moved past messages that it did not hand out."""
        for place in list(self.running):
            try:
                self.member.seek(place, self.running[place].wanted)
                self.paused.discard(place)
            except Retriable as error:
                self.start_over(place, error)

    def _run(self, place: Place, restored: Restored, seconds: float) -> None:
        self.member.seek(place, restored.head.offset)
        del self._restoring[place]
        self._failing.pop(place, None)
        self.running[place] = Partition(self._shared, self._leases[place], restored)
        if self._shared.settings.kafka.rekey and place.partition == 0:
            self.rekeyer.lease = self._leases[place]
        self._shared.metrics.restore_seconds.observe(seconds)
        log.info(
            "partition restored",
            partition=self._shared.label(place),
            offset=restored.head.offset,
            rereads=restored.committed - restored.head.offset,
            seconds=round(seconds, 3),
        )

    def _retry(self, place: Place, failing: _Failing) -> None:
        since = self._failing.get(place, failing).since
        self._drop([place])
        self._failing[place] = _Failing(since, failing.cause)
        # If the partition has a new owner, heartbeats tell so before a restore could fence it.
        heartbeat = client.heartbeat_interval(self._shared.settings.kafka)
        self._waiting[place] = time.monotonic() + 3 * heartbeat

    def _pause(self, place: Place) -> None:
        self.member.pause(place)
        self.paused.add(place)

    def _drop(self, places: list[Place]) -> None:
        for place in places:
            if lease := self._leases.pop(place, None):
                lease.ended = True
            for table in (self._waiting, self._restoring, self._failing):
                table.pop(place, None)
            self.paused.discard(place)
            if partition := self.running.pop(place, None):
                partition.close()

    def _labels(self, places: list[Place]) -> list[Label]:
        return list(map(self._shared.label, sorted(places)))


def _succeeds(
    action: Callable[[Partition, float], object], one: Partition, deadline: float
) -> bool:
    try:
        action(one, deadline)
    except Exception as error:
        log.warning(
            "no last commit; the next owner re-reads", partition=one.label, error=str(error)
        )
        return False
    return True
