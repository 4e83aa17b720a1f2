"""The daemon's client, on confluent-kafka."""

import logging
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
from confluent_kafka import (
    OFFSET_END,
    OFFSET_INVALID,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)

from streamer.errors import StreamerError
from streamer.kafka import client, connection, refusals
from streamer.kafka.client import REQUEST_TIMEOUT, Listener, Member, Outgoing, Progress
from streamer.records import Messages
from streamer.settings.kafka import KafkaSettings

_MESSAGES_PER_POLL = 20_000


def _failure(error: KafkaError, settings: KafkaSettings) -> Exception:
    return refusals.failure(error.name(), error.str(), settings)


@contextmanager
def _translated(settings: KafkaSettings) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise _failure(error.args[0], settings) from error


def _options(settings: KafkaSettings) -> dict[str, Any]:
    return connection.confluent_options(settings) | {
        "allow.auto.create.topics": False,
        "reconnect.backoff.max.ms": 2000,
    }


def _consumer(settings: KafkaSettings, options: dict[str, Any]) -> Consumer:
    common = {
        "group.id": settings.group,
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "enable.partition.eof": True,
        "isolation.level": "read_committed",
        "fetch.wait.max.ms": 200,
        "fetch.queue.backoff.ms": 10,
        "max.partition.fetch.bytes": client.FETCH_BYTES,
        "fetch.max.bytes": 4 * client.FETCH_BYTES,
        "queued.max.messages.kbytes": 4 * client.FETCH_BYTES // 1024,
    }
    return Consumer(_options(settings) | common | options)


def _consume(consumer: Consumer, timeout: float) -> tuple[list[Message], list[Message]]:
    """Messages, and events such as errors. `consume` alone would wait to fill its list."""
    if (first := consumer.poll(timeout)) is None:
        return [], []
    fetched = [first, *consumer.consume(_MESSAGES_PER_POLL, 0)]
    events = list(filter(Message.error, fetched))
    return [m for m in fetched if not m.error()] if events else fetched, events


def _columns(messages: list[Any]) -> Messages:
    times = map(itemgetter(1), map(Message.timestamp, messages))
    return Messages(
        values=list(map(Message.value, messages)),
        keys=list(map(Message.key, messages)),
        offsets=np.fromiter(map(Message.offset, messages), np.int64, len(messages)),
        timestamps=np.fromiter(times, np.int64, len(messages)),
    )


class _Member:
    def __init__(self, settings: KafkaSettings, listener: Listener) -> None:
        self._settings, self._listener = settings, listener
        self._ends_reached: dict[int, int] = {}
        self._committing = threading.Lock()
        self._closed = False
        options: dict[str, Any] = {
            "auto.offset.reset": "error",
            "session.timeout.ms": int(settings.session_timeout * 1000),
            "heartbeat.interval.ms": int(client.heartbeat_interval(settings) * 1000),
            "max.poll.interval.ms": int(
                max(settings.max_poll_interval, settings.session_timeout) * 1000
            ),
            "partition.assignment.strategy": "cooperative-sticky",
        }
        if settings.instance_id:
            options["group.instance.id"] = settings.instance_id
        with _translated(self._settings):
            self._consumer = _consumer(settings, options)
            self._consumer.subscribe(
                [settings.topic],
                on_assign=self._assigned,
                on_revoke=lambda _, places: listener.revoked([p.partition for p in places]),
                on_lost=lambda _, places: listener.lost([p.partition for p in places]),
            )

    def _assigned(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        partitions = [place.partition for place in places]
        # With no offset given, a partition could not be sought until the committed one arrived.
        consumer.incremental_assign([self._place(number, OFFSET_END) for number in partitions])
        consumer.pause(places)
        self._listener.assigned(partitions)

    def poll(self, timeout: float) -> dict[int, Messages]:
        with _translated(self._settings):
            messages, events = _consume(self._consumer, timeout)
        out_of_range = [event.partition() for event in events if self._is_out_of_range(event)]
        if out_of_range:
            # The messages are dropped, so their partitions start over as well.
            out_of_range += map(Message.partition, messages)
            raise client.OutOfRange({number for number in out_of_range if number is not None})
        runs: dict[Any, list[Message]] = {}
        for partition, run in groupby(messages, Message.partition):
            runs.setdefault(partition, []).extend(run)
        return {partition: _columns(run) for partition, run in runs.items()}

    def _is_out_of_range(self, event: Any) -> bool:
        error = event.error()
        if error.code() == KafkaError._PARTITION_EOF:
            self._ends_reached[event.partition()] = event.offset()
        elif error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION):
            return True
        elif error.code() == KafkaError._FATAL:  # only a duplicate instance id is, to a consumer
            raise refusals.failure("FENCED_INSTANCE_ID", error.str(), self._settings)
        elif isinstance(failure := _failure(error, self._settings), StreamerError):
            raise failure
        else:
            logging.getLogger("librdkafka").warning(error.str())
        return False

    def seek(self, partition: int, offset: int) -> None:
        self._ends_reached.pop(partition, None)
        with _translated(self._settings):
            self._consumer.resume([self._place(partition)])
            self._consumer.seek(self._place(partition, offset))

    def pause(self, partition: int) -> None:
        self._consumer.pause([self._place(partition)])

    def resume(self, partition: int) -> None:
        self._consumer.resume([self._place(partition)])

    def progress(self, partition: int) -> Progress:
        _, end = self._consumer.get_watermark_offsets(self._place(partition), cached=True)
        return Progress(self._ends_reached.get(partition), end if end >= 0 else None)

    def commit(self, partition: int, offset: int) -> None:
        with self._committing, _translated(self._settings):
            if self._closed:
                raise client.Interrupted("the consumer is closed")
            offsets = [self._place(partition, offset)]
            for place in self._consumer.commit(offsets=offsets, asynchronous=False):
                if place.error:
                    raise _failure(place.error, self._settings)

    def close(self) -> None:
        # Closing frees what a commit on another thread would still be using.
        if self._committing.acquire(timeout=1):
            self._closed = True
            with suppress(KafkaException):
                self._consumer.close()
            self._committing.release()

    def _place(self, partition: int, offset: int = OFFSET_INVALID) -> TopicPartition:
        return TopicPartition(self._settings.topic, partition, offset)


class _Writer:
    def __init__(self, settings: KafkaSettings, partition: int, member: Member) -> None:
        self._settings, self._partition, self._member = settings, partition, member
        self._transactional = settings.guarantee == "exactly_once"
        self._errors: list[KafkaError] = []
        errors = self._errors
        options = _options(settings) | {
            "acks": "all",
            "linger.ms": 20,
            "max.in.flight": 1,
            "message.max.bytes": 1 << 20,
            "message.timeout.ms": int(client.TRANSACTION_TIMEOUT * 1000),
            "partitioner": "murmur2_random",  # as kafka-python and Java
            "retry.backoff.ms": 10,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: errors.append(error),
        }
        with _translated(self._settings):
            if self._transactional:
                options["transactional.id"] = client.transactional_id(settings, partition)
                options["transaction.timeout.ms"] = int(client.TRANSACTION_TIMEOUT * 1000)
                outsider = _consumer(settings, {})
                self._group = outsider.consumer_group_metadata()
                outsider.close()
            self._producer = Producer(options)
            if self._transactional:
                self._producer.init_transactions(REQUEST_TIMEOUT)

    def begin(self) -> None:
        if self._transactional:
            with _translated(self._settings):
                self._producer.begin_transaction()

    def send(self, records: Iterable[Outgoing]) -> None:
        with _translated(self._settings):
            for some in client.portions(records):
                for r in some:
                    partition = -1 if r.partition is None else r.partition
                    self._producer.produce(r.topic, r.value, r.key, partition, headers=[*r.headers])
                if self._producer.flush(client.TRANSACTION_TIMEOUT):
                    raise client.Interrupted("the brokers did not acknowledge in time")
                if self._errors:
                    raise _failure(self._errors[0], self._settings)

    def send_offset(self, offset: int) -> None:
        if not self._transactional:
            self._member.commit(self._partition, offset)
            return
        place = TopicPartition(self._settings.topic, self._partition, offset)
        with _translated(self._settings):
            self._producer.send_offsets_to_transaction([place], self._group, REQUEST_TIMEOUT)

    def end(self) -> None:
        if self._transactional:
            with _translated(self._settings):
                self._producer.commit_transaction(REQUEST_TIMEOUT)
                self._producer.poll(0)  # hands on the library's log lines

    def close(self) -> None:
        """The producer itself goes with its last reference, when no thread can be inside it."""
        with suppress(KafkaException):
            self._producer.purge(blocking=False)


class _Reader:
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        with _translated(self._settings):
            self._consumer = _consumer(settings, {"auto.offset.reset": "earliest"})
        self._position = 0

    def bounds(self, topic: str, partition: int) -> tuple[int, int]:
        place = TopicPartition(topic, partition)
        with _translated(self._settings):
            return self._consumer.get_watermark_offsets(place, REQUEST_TIMEOUT)

    def committed(self, topic: str, partition: int) -> int | None:
        with _translated(self._settings):
            [place] = self._consumer.committed([TopicPartition(topic, partition)], REQUEST_TIMEOUT)
        if place.error:
            raise _failure(place.error, self._settings)
        return place.offset if place.offset >= 0 else None

    def seek(self, topic: str, partition: int, offset: int) -> None:
        self._position = offset
        with _translated(self._settings):
            self._consumer.assign([TopicPartition(topic, partition, offset)])

    def poll(self, timeout: float) -> tuple[Messages, int]:
        with _translated(self._settings):
            messages, events = _consume(self._consumer, timeout)
        if messages:
            self._position = (messages[-1].offset() or 0) + 1
        for event in events:
            if (error := event.error()) and error.code() != KafkaError._PARTITION_EOF:
                raise _failure(error, self._settings)
            self._position = max(self._position, event.offset() or 0)
        return _columns(messages), self._position

    def close(self) -> None:
        with suppress(KafkaException):
            self._consumer.close()


CLIENT = client.Client(_Member, _Writer, _Reader)
