"""Sending and reading outside any consumer group, for the commands beside the daemon."""

import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from kafka import KafkaProducer, errors

from streamer.errors import StreamerError
from streamer.kafka.batches import joined, rows
from streamer.kafka.client import Place
from streamer.kafka.connection import python_options
from streamer.kafka.errors import captured_errors, explain, explained, without_retries
from streamer.kafka.internals import new_client
from streamer.kafka.python_client import Reader
from streamer.records import Messages
from streamer.settings.kafka import KafkaSettings

_UNACKNOWLEDGED_BYTES = 1 << 20
_DELIVERY_SECONDS = 60
_FETCH_WAIT = 0.02
"""Seconds. A fetch that finds nothing holds up the reader's next partition for this long."""


class Sender:
    """Sends to one topic in order, with a bounded buffer, and stops at the first failure."""

    def __init__(self, producer: KafkaProducer, settings: KafkaSettings, topic: str) -> None:
        self._producer, self._settings, self._topic = producer, settings, topic
        self._pending: deque[tuple[Any, int]] = deque()
        self._pending_bytes = 0
        self.acknowledged = 0

    def send(self, key: bytes | None, value: bytes) -> None:
        """A key keeps to the partition that Java's producer would choose; no key, to the first."""
        try:
            partition = 0 if key is None else None
            future = self._producer.send(self._topic, value, key, partition=partition)
        except errors.KafkaError as error:
            self.flush()
            raise self._failure(error) from error
        self._pending.append((future, len(value)))
        self._pending_bytes += len(value)
        while self._pending and (
            self._pending_bytes > _UNACKNOWLEDGED_BYTES or self._pending[0][0].is_done
        ):
            self._settle_oldest()

    def flush(self) -> None:
        while self._pending:
            self._settle_oldest()

    def _settle_oldest(self) -> None:
        future, size = self._pending.popleft()
        self._pending_bytes -= size
        try:
            future.get(timeout=_DELIVERY_SECONDS)
        except errors.KafkaError as error:
            raise self._failure(error) from error
        self.acknowledged += 1

    def _failure(self, error: errors.KafkaError) -> StreamerError:
        if isinstance(error, errors.MessageSizeTooLargeError):
            cause: str | None = "it is larger than Kafka accepts"
        else:
            cause = explain(error, self._settings)
        return StreamerError(
            f"message {self.acknowledged + 1:,} did not reach {self._topic!r} "
            f"(those before it did): {cause}"
        )


@contextmanager
def sending(settings: KafkaSettings, topic: str) -> Iterator[Sender]:
    """When the block ends without an error, the brokers have every message."""
    with explained(settings), captured_errors():
        options = python_options(
            settings,
            KafkaProducer,
            linger_ms=5,
            batch_size=1 << 17,
            metrics_enabled=False,
            # A new topic can refuse the first batch and take the second, out of order.
            max_in_flight_requests_per_connection=1,
        )
        producer = new_client(KafkaProducer, options)
        try:
            sender = Sender(producer, settings, topic)
            yield sender
            sender.flush()
        finally:
            producer.close(timeout=5)


@contextmanager
def reading(settings: KafkaSettings, **options: Any) -> Iterator[Reader]:
    """With `group_id=None` it needs no ACL on the group, and cannot tell the group's offsets."""
    with (
        without_retries(settings),
        captured_errors(),
        closing(Reader(settings, _FETCH_WAIT, **options)) as reader,
    ):
        yield reader


def sample(settings: KafkaSettings, inputs: Mapping[str, int], each: int) -> dict[Place, Messages]:
    """Up to `each` messages of every partition that has any. `inputs` counts the partitions.

    They are the oldest if a new group starts at `earliest`, and otherwise the newest.
    """
    places = [Place(topic, number) for topic, count in inputs.items() for number in range(count)]
    runs: dict[Place, list[Messages]] = {place: [] for place in places}
    with reading(settings) as reader:
        starts = {}
        for place in places:
            first, end = reader.bounds(place)
            starts[place] = max(first, end - each) if settings.start == "latest" else first
        reader.follow(starts)
        deadline = time.monotonic() + 3 * settings.connect_timeout
        while places and time.monotonic() < deadline:
            for place, messages in reader.fetch(0.1).items():
                runs[place].append(messages)
            for place in list(places):
                if sum(map(len, runs[place])) >= each or not reader.has_more(place):
                    reader.pause(place)
                    places.remove(place)
    return {place: rows(joined(found), slice(each)) for place, found in runs.items() if found}
