"""Keeps looking at the topics, since a client tells of none that is deleted or made anew.

It also asks where the partitions end, so that lag is known when no fetch succeeds.
"""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import structlog
from kafka import KafkaAdminClient, OffsetSpec, TopicPartition

from streamer.errors import StreamerError
from streamer.kafka import topics
from streamer.kafka.client import METADATA_AGE, Place, Retriable
from streamer.kafka.python_client import connect, translated
from streamer.kafka.topics import Found, Topic
from streamer.settings.kafka import KafkaSettings

log = structlog.get_logger()

_INTERVAL = 2.0
"""Seconds between looks, to which every 200 partitions add one, up to `METADATA_AGE`."""
_ANSWER_MS = 10_000
_REMAKE_AFTER = 5.0
"""Seconds for which a deleted topic of the daemon's stays missing, in case someone is making it."""


@dataclass(frozen=True)
class View:
    """The topics at one moment. A state topic with no entry in `problems` has been verified."""

    time: float = 0.0
    inputs: Sequence[str] = ()
    scored: Sequence[str] = ()
    """The inputs, or with `kafka.rekey` the internal topic."""
    found: Mapping[str, Found] = field(default_factory=dict)
    problems: Mapping[str, str] = field(default_factory=dict)
    """Why a topic cannot be used."""
    too_small: Mapping[str, str] = field(default_factory=dict)
    """Why a state topic has fewer partitions than its input."""

    @property
    def partitions(self) -> int:
        """How many the group scores."""
        return sum(self.found[name].partitions for name in self.scored if name in self.found)

    @property
    def sources(self) -> list[Place]:
        """The partitions that `kafka.rekey` copies from. Without it there are none."""
        names = [name for name in self.inputs if name in self.found and name not in self.scored]
        return [Place(name, n) for name in names for n in range(self.found[name].partitions)]

    def id(self, topic: str) -> str | None:
        """None if the topic cannot be used."""
        usable = topic in self.found and topic not in self.problems
        return self.found[topic].id if usable else None

    def require(self, topic: str) -> Found:
        if self.id(topic) is None:
            raise Retriable(self.problems.get(topic, f"topic {topic!r} is gone"))
        return self.found[topic]


class TopicWatch:
    def __init__(self, settings: KafkaSettings) -> None:
        self.view = View()
        self.wanted: Sequence[Place] = ()
        """The partitions whose offsets are to be asked for."""
        self.ends: Mapping[Place, int] = {}
        """The last stable offsets, before which no transaction is open."""
        self.committed: Mapping[Place, int] = {}
        self.rekeying_lags = False
        """Whether input has waited unusually long to be copied to the internal topic."""
        self._awaited: tuple[float, Mapping[Place, int]] = 0.0, {}
        """A time, and where the sources ended then."""
        self._settings = settings
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._admin: Any = None
        self._inputs: Sequence[str] = ()
        self._list_at = 0.0
        self._verified: Mapping[str, tuple[str, int]] = {}
        self._missing_since: dict[str, float] = {}
        self._failure = ""

    @property
    def problem(self) -> str | None:
        """Why the brokers have not been heard for a while, if they have not."""
        silence = time.monotonic() - self.view.time
        if silence < self._interval + METADATA_AGE:
            return None
        return f"Kafka at {self._settings.brokers} does not answer{self._failure}"

    @property
    def failing(self) -> bool:
        """Whether the last look has failed, or is overdue."""
        return bool(self._failure) or time.monotonic() - self.view.time > 2 * self._interval

    def fresh(self, age: float) -> View:
        """A view that was at most `age` seconds old at the call. Any thread may ask."""
        since = time.monotonic() - age
        if self.view.time < since:
            with self._asking() as admin:
                if self.view.time < since:
                    self._look(admin)
        return self.view

    def follow(self) -> None:
        """Look until `close` is called."""
        while not self._closing.wait(self._interval):
            try:
                self.fresh(self._interval / 2)
                with self._asking() as admin:
                    self._ask_offsets(admin)
            except (Retriable, StreamerError) as error:
                self._failure = f" ({error})"

    def close(self) -> None:
        self._closing.set()

    @property
    def _interval(self) -> float:
        return min(METADATA_AGE, _INTERVAL + self.view.partitions / 200)

    @contextmanager
    def _asking(self) -> Iterator[Any]:
        with self._lock:
            self._admin = self._admin or connect(
                self._settings, KafkaAdminClient, request_timeout_ms=_ANSWER_MS
            )
            try:
                with translated(self._settings):
                    yield self._admin
            except Retriable:
                self._admin.close()  # It may remember a broker that has gone.
                self._admin = None
                raise

    def _look(self, admin: Any) -> None:
        now, settings = time.monotonic(), self._settings
        if now >= self._list_at:
            self._inputs, self._list_at = topics.input_names(admin, settings), now + METADATA_AGE
        scored = [settings.rekey_topic] if settings.rekey else self._inputs
        own = [topic.name for topic in topics.needed_topics(settings, dict.fromkeys(scored, 1))]
        former = map(settings.state_topic_before_rekey, self._inputs if settings.rekey else ())
        found = topics.describe(admin, {*self._inputs, *own, *former})
        problems: dict[str, str] = {}
        too_small: dict[str, str] = {}
        for name in set(settings.topic.split(",")).intersection(self._inputs) - found.keys():
            problems[name] = f"the input topic {name!r} has been deleted, or may not be read"
        widest = settings.rekey_partitions or max(
            (found[name].partitions for name in self._inputs if name in found), default=1
        )
        sizes = {
            name: found[name].partitions if name in found else widest
            for name in scored
            if name in found or settings.rekey
        }
        verified = {}
        for topic in topics.needed_topics(settings, sizes):
            try:
                if self._repair(admin, topic, found.get(topic.name), now, too_small):
                    verified[topic.name] = found[topic.name].id, topic.partitions
            except StreamerError as error:
                problems[topic.name] = f"topic {topic.name!r}: {error}"
        view = View(now, self._inputs, scored, found, problems, too_small)
        _log_changes(self.view, view)
        self.view, self._verified, self._failure = view, verified, ""

    def _repair(
        self, admin: Any, topic: Topic, found: Found | None, now: float, too_small: dict[str, str]
    ) -> bool:
        """Whether the topic is as it must be. Raises if it cannot be used at all."""
        if found is None:
            deleted = topic.name in self.view.found or topic.name in self._missing_since
            if (
                not deleted
                or now - self._missing_since.setdefault(topic.name, now) >= _REMAKE_AFTER
            ):
                topics.create(admin, self._settings, [topic])
            raise StreamerError("it has been deleted" if deleted else "it is being created")
        self._missing_since.pop(topic.name, None)
        if topic.holds_state and self._verified.get(topic.name) != (found.id, topic.partitions):
            topics.verify_state(admin, self._settings, topic)
            try:
                topics.add_partitions(admin, self._settings, topic, found.partitions)
            except StreamerError as error:
                too_small[topic.name] = str(error)
            return found.partitions >= topic.partitions
        return True

    def _ask_offsets(self, admin: Any) -> None:
        found = self.view.found
        places = [
            TopicPartition(topic, number)
            for topic, number in (*self.wanted, *self.view.sources)
            if topic in found
            and number < found[topic].partitions
            and number not in found[topic].leaderless
        ]
        if not places:
            return
        group, latest = self._settings.group, dict.fromkeys(places, OffsetSpec.LATEST)
        ends = admin.list_partition_offsets(latest, "read_committed", _ANSWER_MS)
        self.ends = {Place(*place): end.offset for place, end in ends.items()}
        committed = admin.list_group_offsets({group: places})[group]
        self.committed = {Place(*place): max(0, at.offset) for place, at in committed.items()}
        self._follow_rekeying()

    def _follow_rekeying(self) -> None:
        now, (since, awaited) = time.monotonic(), self._awaited
        ends = {place: self.ends.get(place, 0) for place in self.view.sources}
        # A topic that has been made anew ends earlier than it did.
        if all(self.committed.get(p, 0) >= min(end, ends.get(p, 0)) for p, end in awaited.items()):
            self._awaited, self.rekeying_lags = (now, ends), False
        else:
            self.rekeying_lags = now - since > self._settings.rekey_wait + _INTERVAL / 2


def _log_changes(before: View, now: View) -> None:
    for name, problem in now.problems.items():
        if before.problems.get(name) != problem:
            log.warning("a topic cannot be used", topic=name, cause=problem)
    for name in before.problems.keys() - now.problems.keys():
        log.info("a topic can be used again", topic=name)
    for name in now.inputs:
        if name in before.found and name in now.found:
            if (partitions := now.found[name].partitions) > before.found[name].partitions:
                log.warning("the input has gained partitions", topic=name, partitions=partitions)
        elif before.time and name not in before.inputs:
            log.info("a new topic matches kafka.topic", topic=name)
