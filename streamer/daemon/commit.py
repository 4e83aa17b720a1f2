"""The commit order. docs/guarantees.md follows it step by step.

A replica has one producer, and one transaction takes the commits of all its partitions that are
waiting. Its offsets carry the group's generation, so the brokers refuse the whole transaction from
a replica that has been evicted (KIP-447). The producer has the transactional id of one partition
that the replica owns. So that partition's next owner can end an open transaction at once.
"""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import structlog

from streamer.daemon.watch import TopicWatch, View
from streamer.export import Metrics
from streamer.kafka.client import (
    Client,
    Generation,
    Outgoing,
    Place,
    Position,
    Retriable,
    Writer,
    heartbeat_interval,
    transactional_id,
)
from streamer.settings.kafka import KafkaSettings

log = structlog.get_logger()

_TRANSACTION_BYTES = 64 << 20
"""A transaction takes no further commits past this size, so that it ends within its timeout."""
_VIEW_AGE = 1.0
"""Seconds for which the topics count as unchanged. Before state is written, they are looked at."""
_RETRY_AFTER = 0.2
_WARN_EVERY = 10.0


@dataclass(eq=False)
class Lease:
    """One period of owning a partition. It is ended before the group can reassign the partition."""

    place: Place
    ended: bool = False
    restored_bytes: int = 0
    """Of its state topic, read so far."""


class StateRecords(NamedTuple):
    parts: Sequence[Outgoing] = ()
    head: Sequence[Outgoing] = ()
    deletions: Sequence[Outgoing] = ()


@dataclass(eq=False)
class Commit:
    lease: Lease
    output: Sequence[Outgoing]
    offsets: Mapping[Place, Position]
    topic_ids: Mapping[str, str]
    """The commit is refused if one of these topics has been made anew."""
    checkpoint: Callable[[], StateRecords] | None = None
    """Called once, on the committer's thread."""
    waits_for_topics: bool = True
    """Otherwise it fails if one of its topics cannot be used."""
    done: Future[int] = field(default_factory=Future)
    """Gives the bytes of state written."""
    state: StateRecords = field(default_factory=StateRecords)
    state_bytes: int = 0


class Replaced(Retriable):
    """Nothing of the commit has been written."""

    def __init__(self, topic: str) -> None:
        super().__init__(f"topic {topic!r} has been made anew")
        self.topic = topic


class Committer:
    """Tries a commit until it succeeds, its lease ends, or its outcome is not known."""

    def __init__(
        self, settings: KafkaSettings, client: Client, watch: TopicWatch, metrics: Metrics
    ) -> None:
        self.generation: Generation | None = None
        self.commit_offsets: Callable[[Mapping[Place, Position]], None] | None = None
        """The member's, for commits without a transaction."""
        self.problem: str | None = None
        """Why the waiting commits have not been made."""
        self._settings, self._client, self._watch, self._metrics = settings, client, watch, metrics
        self._transactional = settings.guarantee == "exactly_once"
        self._changed = threading.Condition()
        self._waiting: list[Commit] = []
        self._writer: Writer | None = None
        self._writer_ids: dict[str, str] = {}
        self._id_lease: Lease | None = None
        """The partition whose transactional id the writer has."""
        self._writing = False
        self._warn_at = 0.0
        threading.Thread(target=self._serve, name="commits", daemon=True).start()

    def submit(self, commit: Commit) -> None:
        """Commits that wait together must be for different partitions' offsets."""
        with self._changed:
            self._waiting.append(commit)
            self._changed.notify_all()

    def wait_for_released_id(self, timeout: float) -> None:
        """Let a transaction end that has the id of a partition which has just been given up."""
        with self._changed:
            self._changed.wait_for(
                lambda: not (self._writing and self._id_lease and self._id_lease.ended), timeout
            )

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._waiting = [commit for commit in self._waiting if not commit.done.done()]
                self._writing = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._waiting)
                waiting, self._writing = list(self._waiting), True
            try:
                self._try(waiting)
            except Retriable as error:
                self._retry_later(error)
            except Exception as error:
                self._close_writer()
                for commit in waiting:
                    if not commit.done.done():
                        commit.done.set_exception(error)

    def _try(self, waiting: list[Commit]) -> None:
        for commit in waiting:
            if commit.lease.ended:
                commit.done.set_exception(Retriable("the partition has moved on"))
        if not (waiting := [commit for commit in waiting if not commit.done.done()]):
            return
        view = self._watch.fresh(0.0 if any(one.checkpoint for one in waiting) else _VIEW_AGE)
        if not (commits := self._choose(waiting, view)):
            time.sleep(_RETRY_AFTER)
            return
        self._membership(commits)
        writer = self._writer_for(commits, view)
        try:
            self._write(writer, commits)
        except Retriable:
            self._metrics.commits.labels("failed").inc()
            self._abort(writer)
            raise
        self.problem = None
        for commit in commits:
            commit.done.set_result(commit.state_bytes)

    def _write(self, writer: Writer, commits: list[Commit]) -> None:
        """In a transaction the steps take effect together. Without one, each is acknowledged before
        the next begins, so an offset never passes its events and state never passes the offset."""
        offsets = {place: at for commit in commits for place, at in commit.offsets.items()}
        if not offsets:
            return
        if self._transactional:
            self._write_excess_parts(writer, commits[0])
            writer.begin()
        writer.send([*chain.from_iterable(commit.output for commit in commits)])
        if self._transactional:
            writer.send_offsets(offsets, self._membership(commits))
        else:
            for commit in commits:
                commit.output = ()  # Another try need not repeat it.
            self._membership(commits)
            assert self.commit_offsets
            self.commit_offsets(offsets)
        for step in zip(*(commit.state for commit in commits), strict=True):
            writer.send([*chain.from_iterable(step)])
        if self._transactional:
            try:
                writer.end()
            except Retriable as error:  # Only a restore can tell whether it took effect.
                for commit in commits:
                    commit.done.set_exception(error)
                raise

    def _write_excess_parts(self, writer: Writer, commit: Commit) -> None:
        """Parts mean nothing until a head lists them, so a huge checkpoint's can go ahead."""
        while _size(parts := commit.state.parts) > _TRANSACTION_BYTES:
            count = max(1, len(parts) * _TRANSACTION_BYTES // _size(parts))
            self._membership([commit])
            writer.begin()
            writer.send(parts[:count])
            writer.end()
            commit.state = commit.state._replace(parts=parts[count:])

    def _choose(self, waiting: list[Commit], view: View) -> list[Commit]:
        """The commits for the next transaction. One whose topics cannot be used has to wait."""
        chosen: list[Commit] = []
        size = 0
        for commit in waiting:
            used = {*commit.topic_ids, *(record.topic for record in commit.output)}
            ids = commit.topic_ids.items()
            if replaced := [name for name, known in ids if view.id(name) not in (None, known)]:
                commit.done.set_exception(Replaced(replaced[0]))
            elif unusable := [name for name in used if view.id(name) is None]:
                cause = view.problems.get(unusable[0], f"topic {unusable[0]!r} is gone")
                if commit.waits_for_topics:
                    self.problem = cause
                else:
                    commit.done.set_exception(Retriable(cause))
            else:
                if checkpoint := commit.checkpoint:
                    commit.state, commit.checkpoint = checkpoint(), None
                    commit.state_bytes = sum(map(_size, commit.state))
                size += _size(commit.output) + commit.state_bytes
                if chosen and size > _TRANSACTION_BYTES:
                    break
                chosen.append(commit)
        return chosen

    def _membership(self, commits: list[Commit]) -> Generation:
        """The leases are looked at second. If they still hold, they held in that generation."""
        if (generation := self.generation) is None:
            raise Retriable(f"this replica is not in group {self._settings.group!r}")
        if any(commit.lease.ended for commit in commits):
            raise Retriable("a partition has moved on")
        return generation

    def _writer_for(self, commits: list[Commit], view: View) -> Writer:
        """A producer keeps sequence numbers by topic name, so it goes with a topic made anew."""
        ids = {name: found.id for name, found in view.found.items()}
        replaced = any(ids.get(name, known) != known for name, known in self._writer_ids.items())
        if replaced or (self._transactional and self._id_lease and self._id_lease.ended):
            self._close_writer()
        if self._writer is None:
            if self._id_lease is None or self._id_lease.ended:
                self._id_lease = min((commit.lease for commit in commits), key=lambda it: it.place)
            name = transactional_id(self._settings, self._id_lease.place)
            try:
                self._writer = self._client.writer(
                    self._settings, name if self._transactional else None
                )
            except Retriable as error:
                advice = "brokers without transactions need kafka.guarantee=at_least_once"
                raise Retriable(f"{error} (if this lasts, {advice})") from error
        self._writer_ids |= ids
        return self._writer

    def _abort(self, writer: Writer) -> None:
        if not self._transactional:
            self._close_writer()
            return
        try:
            writer.abort()
        except Retriable:
            self._close_writer()
            # If the id's partition has moved, heartbeats tell so before a new writer fences it.
            time.sleep(3 * heartbeat_interval(self._settings))

    def _close_writer(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer, self._writer_ids = None, {}

    def _retry_later(self, error: Retriable) -> None:
        self.problem = f"a commit failed: {error}"
        if (now := time.monotonic()) >= self._warn_at:
            self._warn_at = now + _WARN_EVERY
            log.warning("a commit failed; retrying", error=str(error))
        time.sleep(_RETRY_AFTER)


def _size(records: Sequence[Outgoing]) -> int:
    return sum(record.size for record in records)
