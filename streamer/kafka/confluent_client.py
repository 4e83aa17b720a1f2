"""The daemon's client on confluent-kafka."""

import logging
import queue
import struct
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
from confluent_kafka import (
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)

from streamer.errors import StreamerError
from streamer.kafka import client
from streamer.kafka.client import (
    REQUEST_TIMEOUT,
    Client,
    Generation,
    Listener,
    Outgoing,
    Place,
    Position,
    Retriable,
    milliseconds,
)
from streamer.kafka.connection import REQUEST_BYTES, confluent_options
from streamer.kafka.errors import classified
from streamer.kafka.python_client import Reader, remove_member
from streamer.process.threads import complete
from streamer.records import Messages
from streamer.settings.kafka import KafkaSettings

FETCH_BYTES = 64 << 10
"""Compressed bytes in a broker's answer. librdkafka decompresses all of them at once."""
_QUEUE_KIB = 8 << 10
"""Decompressed messages past which librdkafka stops fetching."""
_SLICE = 500
"""Messages taken from librdkafka between two looks at their size."""
_REMOVE_EVERY = 0.5
"""Seconds between tries to take a former member out of the group."""
_GROUP_METADATA = struct.Struct("=7si")
"""How librdkafka's group metadata begins: a magic word and the generation. Then come the group
and the member, each ended by a zero byte."""
_GONE = (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION)
_UNPARSED = (KafkaError._BAD_COMPRESSION, KafkaError._BAD_MSG, KafkaError._NOT_IMPLEMENTED)
_PURGED = (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT)


def _failure(error: KafkaError, settings: KafkaSettings) -> Exception:
    return classified(error.name(), error.str(), settings)


@contextmanager
def _translated(settings: KafkaSettings) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise _failure(error.args[0], settings) from error
    except SystemError as error:
        # After raising a fatal error, such as being fenced, the library still runs callbacks.
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if not isinstance(cause, KafkaException):
            raise
        raise _failure(cause.args[0], settings) from error


def _options(settings: KafkaSettings, own: dict[str, Any]) -> dict[str, Any]:
    try:
        return confluent_options(settings, own)
    except StreamerError as error:  # The token server is away, or a file is being replaced.
        raise Retriable(str(error)) from error


def _places(partitions: Iterable[TopicPartition]) -> list[Place]:
    return [Place(partition.topic, partition.partition) for partition in partitions]


def _offsets(offsets: Mapping[Place, Position]) -> list[TopicPartition]:
    return [TopicPartition(*place, *position) for place, position in offsets.items()]


def generation_in(metadata: bytes) -> Generation | None:
    """None outside the group. The brokers would not check such metadata."""
    magic, number = _GROUP_METADATA.unpack_from(metadata)
    if magic != b"CGMDv2:":
        raise StreamerError("this confluent-kafka is too new: use --client kafka-python")
    member = metadata[_GROUP_METADATA.size :].split(b"\0")[1].decode()
    return Generation(member, number, metadata) if number >= 0 and member else None


class ConfluentMember:
    def __init__(self, settings: KafkaSettings, fetch_wait: float, listener: Listener) -> None:
        self._settings, self._listener = settings, listener
        self._ends_reached: dict[Place, int] = {}
        self._wanted: dict[Place, int] = {}
        """The offset after the last message handed out."""
        self._unparsed: set[Place] = set()
        self._commits: queue.SimpleQueue[tuple[list[TopicPartition], Future[None]]]
        self._commits = queue.SimpleQueue()
        self._member_id = ""
        """The last under which it was in the group."""
        self._rejoined_or_closed = threading.Event()
        options: dict[str, Any] = {
            "group.id": settings.group,
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            "isolation.level": "read_committed",
            "auto.offset.reset": "error",
            "check.crcs": True,
            "fetch.wait.max.ms": milliseconds(fetch_wait),
            "fetch.min.bytes": FETCH_BYTES,
            "fetch.max.bytes": FETCH_BYTES,
            "max.partition.fetch.bytes": FETCH_BYTES,
            "message.max.bytes": FETCH_BYTES,  # the least that fetch.max.bytes may be
            "fetch.queue.backoff.ms": 10,
            "queued.max.messages.kbytes": _QUEUE_KIB,
            "topic.metadata.refresh.interval.ms": milliseconds(client.METADATA_AGE),
            "session.timeout.ms": milliseconds(settings.session_timeout),
            "heartbeat.interval.ms": milliseconds(client.heartbeat_interval(settings)),
            "max.poll.interval.ms": milliseconds(
                max(settings.max_poll_interval, settings.session_timeout)
            ),
            "partition.assignment.strategy": "cooperative-sticky",
        }
        if settings.instance_id:
            options["group.instance.id"] = settings.instance_id
        with _translated(settings):
            self._consumer = Consumer(_options(settings, options))

    def subscribe(self, topics: Sequence[str]) -> None:
        with _translated(self._settings):
            self._consumer.subscribe(
                list(topics),
                on_assign=self._assigned,
                on_revoke=lambda _, partitions: self._revoke(_places(partitions)),
                on_lost=lambda _, partitions: self._lost(_places(partitions)),
            )

    def poll(self, timeout: float) -> dict[Place, Messages]:
        if self._unparsed:
            return self._read_unparsed(self._unparsed.pop())
        with _translated(self._settings):
            self._send_commits()
            messages, events = self._consume(timeout)
            runs: dict[Place, list[Any]] = {}
            for topic, of_topic in groupby(messages, Message.topic):
                for partition, run in groupby(of_topic, Message.partition):
                    runs.setdefault(Place(topic or "", partition or 0), []).extend(run)
            gone = [place for event in events if (place := self._note(event))]
            self._report_generation()
        if gone:
            raise client.OutOfRange(gone)
        fetched = {place: _columns(run) for place, run in runs.items()}
        for place in self._unparsed & fetched.keys():
            del fetched[place]  # Some may lie past the batch that is missing.
        self._wanted |= {place: int(run.offsets[-1]) + 1 for place, run in fetched.items()}
        return fetched

    def seek(self, place: Place, offset: int) -> None:
        self._ends_reached.pop(place, None)
        self._wanted[place] = offset
        with _translated(self._settings):
            try:
                self._consumer.seek(TopicPartition(*place, offset))
            except KafkaException as error:
                # After an offset out of range it has stopped fetching, and cannot be sought.
                if error.args[0].code() != KafkaError._STATE:
                    raise
                if place not in _places(self._consumer.assignment()):
                    raise
                self._consumer.incremental_unassign([TopicPartition(*place)])
                self._consumer.incremental_assign([TopicPartition(*place, offset)])
            self._consumer.resume([TopicPartition(*place)])

    def pause(self, place: Place) -> None:
        with suppress(KafkaException):  # Its topic may be gone.
            self._consumer.pause([TopicPartition(*place)])

    def resume(self, place: Place) -> None:
        """A pause goes back to the last message handed out, even one from before a seek."""
        self.seek(place, self._wanted[place])

    def position(self, place: Place) -> int:
        return self._ends_reached.get(place, 0)

    def commit(self, offsets: Mapping[Place, Position]) -> None:
        """Only the thread that polls may use the consumer, so it is asked to."""
        answer: Future[None] = Future()
        self._commits.put((_offsets(offsets), answer))
        try:
            answer.result(REQUEST_TIMEOUT)
        except TimeoutError:
            answer.cancel()
            raise Retriable("the group's coordinator did not answer") from None

    def close(self, places: list[Place]) -> None:
        self._revoke(places)
        self._rejoined_or_closed.set()
        with suppress(KafkaException):
            self._consumer.close()

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._report_generation()
        places = _places(partitions)
        # With no offset given, a partition could not be sought until the committed one arrived.
        # With OFFSET_END, a late answer could move it to the end after the seek.
        consumer.incremental_assign([TopicPartition(*place, 0) for place in places])
        consumer.pause(partitions)
        self._listener.assigned(places)

    def _revoke(self, places: list[Place]) -> None:
        self._report_generation()
        self._unparsed.difference_update(places)
        handover = threading.Thread(target=self._listener.revoked, args=[places], daemon=True)
        handover.start()
        while handover.is_alive():
            self._report_generation()
            self._send_commits()
            handover.join(0.005)

    def _lost(self, places: list[Place]) -> None:
        self._listener.lost(places)
        if self._member_id and not (self._settings.instance_id or self._generation()):
            self._rejoined_or_closed.clear()
            former, self._member_id = self._member_id, ""
            threading.Thread(target=self._remove_former_member, args=[former], daemon=True).start()

    def _remove_former_member(self, former: str) -> None:
        """After a session's time without brokers, librdkafka joins under a new id. Restarted
        brokers still have the old one, and would keep the group waiting for another session."""
        while not self._rejoined_or_closed.wait(_REMOVE_EVERY):
            with suppress(Retriable, StreamerError):
                remove_member(self._settings, former)
                return

    def _generation(self) -> Generation | None:
        metadata: Any = b""
        with suppress(KafkaException, RuntimeError):  # It has none while it closes.
            metadata = self._consumer.consumer_group_metadata()
        return generation_in(metadata) if metadata else None

    def _report_generation(self) -> None:
        if (generation := self._generation()) and generation.member != self._member_id:
            self._member_id = generation.member
            self._rejoined_or_closed.set()
        self._listener.joined(generation)

    def _send_commits(self) -> None:
        while not self._commits.empty():
            offsets, answer = self._commits.get()
            complete(answer, partial(self._commit_now, offsets))

    def _commit_now(self, offsets: list[TopicPartition]) -> None:
        with _translated(self._settings):
            for done in self._consumer.commit(offsets=offsets, asynchronous=False):
                if done.error:
                    raise KafkaException(done.error)

    def _consume(self, timeout: float) -> tuple[list[Message], list[Message]]:
        """Messages, and events such as errors. `consume` alone would wait to fill its list."""
        if (first := self._consumer.poll(timeout)) is None:
            return [], []
        fetched, size, count = [first], len(first), 1
        while size < client.POLL_BYTES:
            fitting = (client.POLL_BYTES - size) * len(fetched) // max(1, size)
            count = max(1, min(_SLICE, 8 * count, fitting))
            fetched += (more := self._consumer.consume(count, 0))
            size += sum(map(len, more)) + client.MESSAGE_OVERHEAD * len(more)
            if len(more) < count:
                break
        events = list(filter(Message.error, fetched))
        return [m for m in fetched if not m.error()] if events else fetched, events

    def _note(self, event: Any) -> Place | None:
        """Deal with an event. Returns its partition if the position there is gone."""
        error, place = event.error(), Place(event.topic(), event.partition())
        if error.code() == KafkaError._PARTITION_EOF:
            if place not in self._unparsed:
                self._ends_reached[place] = event.offset()
        elif error.code() in _GONE:
            return place
        elif error.code() in _UNPARSED and place in self._wanted:
            self._unparsed.add(place)
        elif error.code() == KafkaError._FATAL:  # only a duplicate instance id is, to a consumer
            raise classified("FENCED_INSTANCE_ID", error.str(), self._settings)
        elif isinstance(refusal := _failure(error, self._settings), StreamerError):
            raise refusal
        else:
            logging.getLogger("librdkafka").warning(error.str())
        return None

    def _read_unparsed(self, place: Place) -> dict[Place, Messages]:
        """librdkafka would fetch such a batch for ever, or skip it without a word."""
        with closing(Reader(self._settings, 0.0, strict=True)) as reader:
            reader.follow({place: (start := self._wanted[place])})
            deadline = time.monotonic() + self._settings.connect_timeout
            while time.monotonic() < deadline:
                messages, position = reader.read(place, 0.1), reader.position(place)
                if position > start or not reader.has_more(place):
                    self.seek(place, position)
                    self._ends_reached[place] = position
                    return {place: messages} if messages else {}
        raise Retriable(f"offset {start} of {place.topic} cannot be read")


def _columns(messages: list[Any]) -> Messages:
    times = map(itemgetter(1), map(Message.timestamp, messages))
    return Messages(
        values=list(map(Message.value, messages)),
        keys=list(map(Message.key, messages)),
        offsets=np.fromiter(map(Message.offset, messages), np.int64, len(messages)),
        timestamps=np.fromiter(times, np.int64, len(messages)),
    )


class ConfluentWriter:
    def __init__(self, settings: KafkaSettings, transactional_id: str | None) -> None:
        self._settings, self._transactional = settings, transactional_id is not None
        self._undelivered: list[tuple[KafkaError, str]] = []
        undelivered = self._undelivered
        options: dict[str, Any] = {
            "acks": "all",
            "linger.ms": 20,
            "max.in.flight": 1,
            "message.max.bytes": REQUEST_BYTES,
            "message.timeout.ms": milliseconds(settings.transaction_timeout),
            "partitioner": "murmur2_random",  # as kafka-python and Java
            "retry.backoff.ms": 10,
            "topic.metadata.refresh.interval.ms": milliseconds(client.METADATA_AGE),
            "delivery.report.only.error": True,
            "on_delivery": lambda error, message: undelivered.append((error, message.topic())),
        }
        if transactional_id:
            options["transactional.id"] = transactional_id
            options["transaction.timeout.ms"] = milliseconds(settings.transaction_timeout)
        with _translated(settings):
            self._producer = Producer(_options(settings, options))
            if transactional_id:
                self._producer.init_transactions(REQUEST_TIMEOUT)

    def begin(self) -> None:
        self._undelivered.clear()
        with _translated(self._settings):
            self._producer.begin_transaction()

    def send(self, records: Iterable[Outgoing]) -> None:
        for some in client.portions(records):
            try:
                for r in some:
                    partition = -1 if r.partition is None else r.partition
                    self._producer.produce(r.topic, r.value, r.key, partition, headers=[*r.headers])
            except KafkaException as error:
                self._undelivered.append((error.args[0], r.topic))
            with _translated(self._settings):
                unsent = self._producer.flush(REQUEST_TIMEOUT)
            if self._undelivered:
                raise self._cause({record.topic for record in some})
            if unsent:
                raise Retriable(f"the brokers have not answered for {REQUEST_TIMEOUT:g} s")

    def send_offsets(self, offsets: Mapping[Place, Position], generation: Generation) -> None:
        with _translated(self._settings):
            self._producer.send_offsets_to_transaction(
                _offsets(offsets), generation.metadata, REQUEST_TIMEOUT
            )

    def end(self) -> None:
        with _translated(self._settings):
            self._producer.commit_transaction(REQUEST_TIMEOUT)
            self._producer.poll(0)  # hands on the library's log lines

    def abort(self) -> None:
        with _translated(self._settings):
            self._producer.abort_transaction(client.ABORT_TIMEOUT)

    def close(self) -> None:
        """The producer itself goes with its last reference, when no thread can be inside it."""
        with suppress(KafkaException):
            self._producer.purge(blocking=False)

    def _cause(self, topics: set[str]) -> Exception:
        """A failed transaction purges its messages, and tells why only to the next call."""
        error, topic = min(self._undelivered, key=lambda pair: pair[0].code() in _PURGED)
        named = repr(topic)
        if self._transactional and error.code() in (*_PURGED, KafkaError._STATE):
            try:
                self._producer.begin_transaction()
            except KafkaException as refusal:
                error, named = refusal.args[0], " or ".join(map(repr, sorted(topics)))
        return classified(error.name(), f"Write on topic {named}: {error.str()}", self._settings)


CLIENT = Client(ConfluentMember, ConfluentWriter)
