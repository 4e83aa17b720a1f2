"""A group member on confluent-kafka."""

import logging
import threading
from contextlib import suppress
from itertools import groupby
from typing import Any

from confluent_kafka import (
    OFFSET_END,
    OFFSET_INVALID,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)

from streamer.errors import StreamerError
from streamer.kafka import client
from streamer.kafka.client import Listener, Progress
from streamer.kafka.confluent_client.commits import Commits
from streamer.kafka.confluent_client.shared import (
    columns,
    consume,
    failure,
    new_consumer,
    translated,
)
from streamer.kafka.triage import triage
from streamer.records import Messages
from streamer.settings.kafka import KafkaSettings


class ConfluentMember:
    def __init__(self, settings: KafkaSettings, listener: Listener) -> None:
        self._settings, self._listener = settings, listener
        self._ends_reached: dict[int, int] = {}
        self._commits = Commits(settings)
        options: dict[str, Any] = {
            "auto.offset.reset": "error",
            "session.timeout.ms": int(settings.session_timeout * 1000),
            "heartbeat.interval.ms": int(client.heartbeat_interval(settings) * 1000),
            "max.poll.interval.ms": int(
                max(settings.max_poll_interval, settings.session_timeout) * 1000
            ),
            "partition.assignment.strategy": "cooperative-sticky",
            "on_commit": self._commits.answered,
        }
        if settings.instance_id:
            options["group.instance.id"] = settings.instance_id
        with translated(self._settings):
            self._consumer = new_consumer(settings, options)
            self._consumer.subscribe(
                [settings.topic],
                on_assign=self._assigned,
                on_revoke=lambda _, places: self._revoke([p.partition for p in places]),
                on_lost=lambda _, places: listener.lost([p.partition for p in places]),
            )

    def _assigned(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        partitions = [place.partition for place in places]
        # With no offset given, a partition could not be sought until the committed one arrived.
        consumer.incremental_assign([self._place(number, OFFSET_END) for number in partitions])
        consumer.pause(places)
        self._listener.assigned(partitions)

    def _revoke(self, partitions: list[int]) -> None:
        handover = threading.Thread(target=self._listener.revoked, args=[partitions], daemon=True)
        handover.start()
        while handover.is_alive():
            self._commits.send_and_wait(self._consumer)
            handover.join(0.005)

    def poll(self, timeout: float) -> dict[int, Messages]:
        with translated(self._settings):
            self._commits.send(self._consumer)
            messages, events = consume(self._consumer, timeout)
        out_of_range = [event.partition() for event in events if self._is_out_of_range(event)]
        if out_of_range:
            # The messages are dropped, so their partitions start over as well.
            out_of_range += map(Message.partition, messages)
            raise client.OutOfRange({number for number in out_of_range if number is not None})
        runs: dict[Any, list[Message]] = {}
        for partition, run in groupby(messages, Message.partition):
            runs.setdefault(partition, []).extend(run)
        return {partition: columns(run) for partition, run in runs.items()}

    def _is_out_of_range(self, event: Any) -> bool:
        error = event.error()
        if error.code() == KafkaError._PARTITION_EOF:
            self._ends_reached[event.partition()] = event.offset()
        elif error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION):
            return True
        elif error.code() == KafkaError._FATAL:  # only a duplicate instance id is, to a consumer
            raise triage("FENCED_INSTANCE_ID", error.str(), self._settings)
        elif isinstance(refusal := failure(error, self._settings), StreamerError):
            raise refusal
        else:
            logging.getLogger("librdkafka").warning(error.str())
        return False

    def seek(self, partition: int, offset: int) -> None:
        self._ends_reached.pop(partition, None)
        with translated(self._settings):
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
        self._commits.request(partition, offset)

    def close(self, partitions: list[int]) -> None:
        self._revoke(partitions)
        with suppress(KafkaException):
            self._consumer.close()

    def _place(self, partition: int, offset: int = OFFSET_INVALID) -> TopicPartition:
        return TopicPartition(self._settings.topic, partition, offset)
