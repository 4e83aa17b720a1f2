"""A reader outside the group on confluent-kafka."""

from contextlib import suppress

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from streamer.kafka.client import REQUEST_TIMEOUT
from streamer.kafka.confluent_client.shared import (
    columns,
    consume,
    failure,
    new_consumer,
    translated,
)
from streamer.records import Messages
from streamer.settings.kafka import KafkaSettings


class ConfluentReader:
    def __init__(self, settings: KafkaSettings, fetch_wait: float) -> None:
        self._settings = settings
        options = {"auto.offset.reset": "earliest", "fetch.wait.max.ms": int(fetch_wait * 1000)}
        with translated(self._settings):
            self._consumer = new_consumer(settings, options)
        self._position = 0

    def bounds(self, topic: str, partition: int) -> tuple[int, int]:
        place = TopicPartition(topic, partition)
        with translated(self._settings):
            return self._consumer.get_watermark_offsets(place, REQUEST_TIMEOUT)

    def committed(self, topic: str, partition: int) -> int | None:
        with translated(self._settings):
            [place] = self._consumer.committed([TopicPartition(topic, partition)], REQUEST_TIMEOUT)
        if place.error:
            raise failure(place.error, self._settings)
        return place.offset if place.offset >= 0 else None

    def seek(self, topic: str, partition: int, offset: int) -> None:
        self._position = offset
        with translated(self._settings):
            self._consumer.assign([TopicPartition(topic, partition, offset)])

    def poll(self, timeout: float) -> tuple[Messages, int]:
        with translated(self._settings):
            messages, events = consume(self._consumer, timeout)
        if messages:
            self._position = (messages[-1].offset() or 0) + 1
        for event in events:
            if (error := event.error()) and error.code() != KafkaError._PARTITION_EOF:
                raise failure(error, self._settings)
            self._position = max(self._position, event.offset() or 0)
        return columns(messages), self._position

    def close(self) -> None:
        with suppress(KafkaException):
            self._consumer.close()
