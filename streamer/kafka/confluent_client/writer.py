"""A partition's writer on confluent-kafka."""

import threading
from collections.abc import Iterable
from contextlib import suppress

from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from streamer.kafka import client
from streamer.kafka.client import REQUEST_TIMEOUT, Member, Outgoing
from streamer.kafka.confluent_client.shared import common_options, failure, new_consumer, translated
from streamer.kafka.offsets import commit_offset
from streamer.settings.kafka import KafkaSettings


class ConfluentWriter:
    def __init__(self, settings: KafkaSettings, partition: int, member: Member) -> None:
        self._settings, self._partition, self._member = settings, partition, member
        self._transactional = settings.guarantee == "exactly_once"
        self._closed = threading.Event()
        self._errors: list[KafkaError] = []
        errors = self._errors
        options = common_options(settings) | {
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
        with translated(self._settings):
            if self._transactional:
                options["transactional.id"] = client.transactional_id(settings, partition)
                options["transaction.timeout.ms"] = int(client.TRANSACTION_TIMEOUT * 1000)
                outsider = new_consumer(settings, {})
                self._group = outsider.consumer_group_metadata()
                outsider.close()
            self._producer = Producer(options)
            if self._transactional:
                self._producer.init_transactions(REQUEST_TIMEOUT)

    def begin(self) -> None:
        if self._transactional:
            with translated(self._settings):
                self._producer.begin_transaction()

    def send(self, records: Iterable[Outgoing]) -> None:
        with translated(self._settings):
            for some in client.portions(records):
                for r in some:
                    partition = -1 if r.partition is None else r.partition
                    self._producer.produce(r.topic, r.value, r.key, partition, headers=[*r.headers])
                if self._producer.flush(client.TRANSACTION_TIMEOUT):
                    raise client.Interrupted("the brokers did not acknowledge in time")
                if self._errors:
                    raise failure(self._errors[0], self._settings)

    def send_offset(self, offset: int) -> None:
        if not self._transactional:
            commit_offset(self._member, self._partition, offset, self._closed)
            return
        place = TopicPartition(self._settings.topic, self._partition, offset)
        with translated(self._settings):
            self._producer.send_offsets_to_transaction([place], self._group, REQUEST_TIMEOUT)

    def end(self) -> None:
        if self._transactional:
            with translated(self._settings):
                self._producer.commit_transaction(REQUEST_TIMEOUT)
                self._producer.poll(0)  # hands on the library's log lines

    def close(self) -> None:
        """The producer itself goes with its last reference, when no thread can be inside it."""
        self._closed.set()
        with suppress(KafkaException):
            self._producer.purge(blocking=False)
