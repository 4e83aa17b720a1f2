"""`kafka.rekey`: the input is copied to an internal topic that is partitioned by the key.

The replica that owns partition 0 of that topic copies all of the input, since only a reader that
sees every partition can keep one from running ahead. The copies and the input's offsets are one
commit, fenced like any other.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent import futures
from contextlib import closing
from typing import NamedTuple

import msgspec
import numpy as np
import structlog

from streamer.daemon import restore
from streamer.daemon.commit import Commit, Lease
from streamer.daemon.merge import Merge
from streamer.daemon.mirror import SKIPPED, Duplicates, key_numbers, with_times
from streamer.daemon.outbox import dead_letter, with_true_reason
from streamer.daemon.partition import STALLED_AFTER
from streamer.daemon.shared import Shared
from streamer.daemon.watch import View
from streamer.decode import Decoded, Rejected, Unavailable
from streamer.decode.locate import Located, Locator, partition_of
from streamer.decode.times import TimeReader
from streamer.kafka.client import (
    MAX_RECORD_BYTES,
    MESSAGE_OVERHEAD,
    Outgoing,
    Place,
    Position,
    Retriable,
    Unreadable,
)
from streamer.kafka.forwarded import Envelope, unwrapped
from streamer.kafka.python_client import Reader
from streamer.records import ForwardedKey, Messages

log = structlog.get_logger()

_FETCH_WAIT = 0.1
"""Seconds for which a fetch waits."""
_RETRY_AFTER = 2.0
_FETCH_BYTES, _POLL_BYTES = 256 << 10, 1 << 20
"""Small, since a partition that is ahead is paused, and what was fetched for it is thrown away."""
_WAITING_BYTES = 16 << 20
"""For the waiting messages of all partitions, though each may have `_FETCH_BYTES`."""
_COMMIT_BYTES = 2 << 20
"""Of the copies in one commit. Events wait for it, so it is kept short."""
_RENEW_EVERY = 600.0
"""Seconds between commits of all offsets. They expire, as the group does not subscribe to the
input."""
_TAIL = 1000
"""Messages at the end of each internal partition in which an input's last copies are sought."""


class _Copy(NamedTuple):
    """What becomes of one input message."""

    place: Place
    offset: int
    records: list[Outgoing]
    rejected: Rejected | None = None


class Rekeyer:
    """Copies while it has a lease. One thread does so, and never has two commits waiting."""

    def __init__(self, shared: Shared) -> None:
        self.lease: Lease | None = None
        """That of the internal topic's partition 0, once its last owner has been fenced."""
        self._shared, self._kafka = shared, shared.settings.kafka
        self._closing = threading.Event()
        self._pending: Commit | None = None
        self._rejected: list[Rejected] = []
        """The dead letters in the pending commit."""
        self._turned_at = self._committed_at = time.monotonic()
        self._failure: str | None = None

    @property
    def active(self) -> bool:
        return bool(self.lease and not self.lease.ended)

    def problem(self, now: float) -> str | None:
        """Why nothing is copied, if that is so."""
        if self._pending and now - self._committed_at > STALLED_AFTER:
            cause = self._shared.committer.problem or "a commit has had no answer"
        elif now - self._turned_at > STALLED_AFTER:
            cause = self._failure or "its offsets cannot be read"
        else:
            return None
        return f"the input cannot be re-keyed: {cause}"

    def follow(self) -> None:
        """Copy until `close` is called."""
        while not self._closing.wait(_FETCH_WAIT):
            if not (lease := self.lease) or lease.ended:
                self._turned_at = time.monotonic()
                continue
            try:
                self._settle(lease)
                reader = Reader(
                    self._kafka, _FETCH_WAIT, True, fetch_bytes=_FETCH_BYTES, poll_bytes=_POLL_BYTES
                )
                with closing(reader):
                    self._copy(lease, reader)
            except (Retriable, Unavailable) as error:
                if not lease.ended and str(error) != self._failure:
                    log.warning("re-keying starts over from its last commit", error=str(error))
                self._failure = str(error)
                self._closing.wait(_RETRY_AFTER)

    def close(self) -> None:
        self._closing.set()

    def _settle(self, lease: Lease) -> None:
        """Offsets can be read only after the last commit has ended. A failed one may have left its
        transaction open, and an empty one makes the producer that ends it."""
        try:
            self._collect(wait=True)
        finally:
            if self._failure:
                self._submit(Commit(lease, [], {}, {}), [])
                self._collect(wait=True)

    def _copy(self, lease: Lease, reader: Reader) -> None:
        """Returns when the lease ends or the topics change."""
        watch, settings = self._shared.watch, self._shared.settings
        view = watch.fresh(1.0)
        layout, partitions = self._layout(view), view.require(self._kafka.rekey_topic).partitions
        ids = {place.topic: view.found[place.topic].id for place in view.sources}
        if not (starts := {place: self._start(reader, place, ids) for place in view.sources}):
            raise Retriable("no input topic exists")
        locator = Locator(settings.input)
        done = {place: offset for place, (offset, _) in starts.items()}
        anew = any(not resumed for _, resumed in starts.values())
        copied = self._last_copied(reader, locator, partitions, lease) if anew else {}
        duplicates = {p: Duplicates(() if starts[p][1] else copied.get(p, ())) for p in done}
        reader.follow(done)
        log.info("re-keying begins", topics=sorted(ids), to=self._kafka.rekey_topic)

        clocks = {place: TimeReader(settings.input) for place in done}
        merge = Merge[Place, _Copy](done, self._kafka.rekey_wait)
        room = max(_FETCH_BYTES, _WAITING_BYTES // len(done))
        paused: set[Place] = set()
        committed: dict[Place, int] = {}
        # A freeze or a slow turn must not count as time in which earlier messages could have come.
        waited = 0.0
        backlog = False
        while not (lease.ended or self._closing.is_set()) and self._layout(watch.view) == layout:
            began = time.monotonic()
            for place, messages in reader.fetch(
                _FETCH_WAIT / 10 if backlog else _FETCH_WAIT
            ).items():
                located = locator.locate(messages, clocks[place], place.topic)
                copies = list(self._copies(place, messages, located, partitions))
                if count := duplicates[place].count(located):
                    copies[:count] = [_Copy(place, copy.offset, []) for copy in copies[:count]]
                    self._shared.metrics.late_records.inc(count)
                    log.warning(SKIPPED, **place._asdict(), messages=count)
                sizes = list(map(_memory_size, copies))
                merge.put(place, copies, located.times, sizes, waited, key_numbers(located))
            now = self._turned_at = time.monotonic()
            waited += min(now - began, 2 * _FETCH_WAIT)
            self._collect(wait=False)

            if not self._pending and (
                backlog or now - self._committed_at >= settings.daemon.batch_delay
            ):
                behind = [place for place in done if self._is_behind(reader, place)]
                copies = merge.take(waited, behind, _COMMIT_BYTES)
                backlog = sum(map(_memory_size, copies)) >= _FETCH_BYTES
                done |= {copy.place: copy.offset + 1 for copy in copies}
                # The reader's position also passes transaction markers.
                done |= {place: reader.position(place) for place in done if not merge.size(place)}
                if done != committed or now - self._committed_at > _RENEW_EVERY:
                    self._commit(lease, copies, done, ids)
                    committed = dict(done)
            for place in done:
                if merge.size(place) >= room and place not in paused:
                    paused.add(place)
                    reader.pause(place)
                elif merge.size(place) < room / 2 and place in paused:
                    paused.remove(place)
                    reader.resume(place)

    def _layout(self, view: View) -> object:
        names = [*view.inputs, self._kafka.rekey_topic]
        return {name: view.found[name][:2] for name in names if name in view.found}

    def _start(self, reader: Reader, place: Place, ids: Mapping[str, str]) -> tuple[int, bool]:
        """The first offset to copy, and whether the group had its place in this very topic."""
        committed = restore.committed_position(reader, place)
        source = restore.offsets(reader, place, committed, ids[place.topic])
        if committed and (source.committed is None or source.committed > source.end):
            log.warning("the input topic has been made anew; the models go on", **place._asdict())
            return source.first, False
        if source.committed is not None:
            restore.refuse_or_skip(self._shared.settings, place, source.committed, source.first)
        return restore.start_offset(self._kafka, source), source.committed is not None

    def _last_copied(
        self, reader: Reader, locator: Locator, partitions: int, lease: Lease
    ) -> dict[Place, tuple[float, ...]]:
        """For each input partition, the times of its last messages in the internal topic."""
        found: dict[Place, dict[int, float]] = defaultdict(dict)
        for place in (Place(self._kafka.rekey_topic, number) for number in range(partitions)):
            start = reader.bounds(place)[1] - _TAIL
            for copies in filter(None, restore.read_to_end(reader, place, lease, start)):
                messages = unwrapped(copies, place)
                times = locator.locate(messages, TimeReader(self._shared.settings.input)).times
                for key, seconds in zip(messages.keys, times.tolist(), strict=True):
                    assert isinstance(key, ForwardedKey)
                    found[Place(*key.origin[:2])][key.origin[2]] = seconds
        return {
            place: with_times((), np.array([times[offset] for offset in sorted(times)]))
            for place, times in found.items()
        }

    def _is_behind(self, reader: Reader, place: Place) -> bool:
        """Whether the partition has unread messages, or cannot tell."""
        watch = self._shared.watch
        found = watch.view.found.get(place.topic)
        unknown = watch.failing or not found or place.partition in found.leaderless
        seen_ahead = watch.ends.get(place, 0) > reader.position(place)
        return unknown or seen_ahead or reader.has_more(place)

    def _copies(
        self, place: Place, messages: Messages, located: Located, partitions: int
    ) -> Iterator[_Copy]:
        """A message goes to each partition that one of its records belongs to."""
        words, places = located.keys
        destinations = np.array([partition_of(word, partitions) for word in words])[places]
        targets: list[dict[int, list[int]]] = [defaultdict(list) for _ in range(len(messages))]
        for row, item, destination in zip(
            located.message.tolist(), located.item.tolist(), destinations.tolist(), strict=True
        ):
            targets[row][destination].append(item)
        stamps = messages.offsets.tolist(), messages.timestamps.tolist()
        for value, key, offset, stamp, target in zip(
            messages.values, messages.keys, *stamps, targets, strict=True
        ):
            records = []
            for destination, items in target.items():
                envelope = Envelope(*place, offset, stamp, key, items if len(target) > 1 else None)
                wrapped = msgspec.json.encode(envelope)
                records.append(Outgoing(self._kafka.rekey_topic, wrapped, value, destination))
            if isinstance(value, Unreadable) or any(r.size > MAX_RECORD_BYTES for r in records):
                detail = f"with kafka.rekey a message may have about {MAX_RECORD_BYTES} bytes"
                rejected = with_true_reason(Rejected(offset, 0, "too_large", detail, value, key))
                yield _Copy(place, offset, [dead_letter(rejected, self._kafka, place)], rejected)
            else:
                yield _Copy(place, offset, records)

    def _commit(
        self, lease: Lease, copies: list[_Copy], done: Mapping[Place, int], ids: Mapping[str, str]
    ) -> None:
        records = [record for copy in copies for record in copy.records]
        offsets = {place: Position(offset, ids[place.topic]) for place, offset in done.items()}
        rejected = [copy.rejected for copy in copies if copy.rejected]
        self._submit(Commit(lease, records, offsets, ids, waits_for_topics=False), rejected)

    def _submit(self, commit: Commit, rejected: list[Rejected]) -> None:
        self._pending, self._rejected, self._committed_at = commit, rejected, time.monotonic()
        self._shared.committer.submit(commit)

    def _collect(self, wait: bool) -> None:
        if not (commit := self._pending):
            return
        if wait:
            futures.wait([commit.done])
        if commit.done.done():
            self._pending = None
            commit.done.result()
            self._shared.metrics.decoded(Decoded(rejected=self._rejected))
            if commit.offsets:
                self._failure = None


def _memory_size(copy: _Copy) -> int:
    """The bytes that it takes in memory, or more."""
    return sum([record.size + 2 * MESSAGE_OVERHEAD for record in copy.records], MESSAGE_OVERHEAD)
