"""A partition's writer on kafka-python."""

import threading
from collections.abc import Iterable
from contextlib import suppress

from kafka import KafkaProducer, OffsetAndMetadata, TopicPartition, errors

from streamer.kafka import client
from streamer.kafka.client import Member, Outgoing
from streamer.kafka.offsets import commit_offset
from streamer.kafka.python_client.shared import TIMEOUT_MS, common_options, translated
from streamer.settings.kafka import KafkaSettings


class PythonWriter:
    def __init__(self, settings: KafkaSettings, partition: int, member: Member) -> None:
        self._settings, self._partition, self._member = settings, partition, member
        self._transactional = settings.guarantee == "exactly_once"
        self._closed = threading.Event()
        options = common_options(settings) | {
            "acks": "all",
            "batch_size": 1 << 18,
            "linger_ms": 20,
            "max_block_ms": TIMEOUT_MS,
            "retry_backoff_ms": 10,
            "enable_idempotence": self._transactional,
            "max_in_flight_requests_per_connection": 1,
        }
        if self._transactional:
            options["transactional_id"] = client.transactional_id(settings, partition)
            options["transaction_timeout_ms"] = int(client.TRANSACTION_TIMEOUT * 1000)
        with translated(self._settings):
            self._producer = KafkaProducer(**options)
            try:
                if self._transactional:
                    self._producer.init_transactions()
            except errors.KafkaError:
                self.close()
                raise

    def begin(self) -> None:
        if self._transactional:
            with translated(self._settings):
                self._producer.begin_transaction()

    def send(self, records: Iterable[Outgoing]) -> None:
        with translated(self._settings):
            for some in client.portions(records):
                futures = [
                    self._producer.send(r.topic, r.value, r.key, list(r.headers), r.partition)
                    for r in some
                ]
                self._producer.flush(client.TRANSACTION_TIMEOUT)
                for future in futures:  # `flush` only logs a failure
                    future.get(client.REQUEST_TIMEOUT)

    def send_offset(self, offset: int) -> None:
        if not self._transactional:
            commit_offset(self._member, self._partition, offset, self._closed)
            return
        place = TopicPartition(self._settings.topic, self._partition)
        with translated(self._settings):
            self._producer.send_offsets_to_transaction(
                {place: OffsetAndMetadata(offset, "", -1)}, self._settings.group
            )

    def end(self) -> None:
        if self._transactional:
            with translated(self._settings):
                self._producer.commit_transaction()

    def close(self) -> None:
        self._closed.set()
        self._producer._sender.force_close()  # `close` gives up if its flush times out
        with suppress(errors.KafkaError):
            self._producer.close(timeout=0)
