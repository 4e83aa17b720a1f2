"""A reader outside the group on kafka-python."""

from contextlib import suppress

from kafka import TopicPartition, errors

from streamer.kafka.python_client.shared import TIMEOUT_MS, columns, new_consumer, translated
from streamer.records import Messages
from streamer.settings.kafka import KafkaSettings


class PythonReader:
    def __init__(self, settings: KafkaSettings, fetch_wait: float) -> None:
        self._settings = settings
        with translated(self._settings):
            self._consumer = new_consumer(
                settings, auto_offset_reset="earliest", fetch_max_wait_ms=int(fetch_wait * 1000)
            )
        self._position = 0

    def bounds(self, topic: str, partition: int) -> tuple[int, int]:
        place = TopicPartition(topic, partition)
        with translated(self._settings):
            first = self._consumer.beginning_offsets([place], TIMEOUT_MS)
            return first[place], self._consumer.end_offsets([place], TIMEOUT_MS)[place]

    def committed(self, topic: str, partition: int) -> int | None:
        place = TopicPartition(topic, partition)
        with translated(self._settings):
            offset: int | None = self._consumer.committed(place, timeout_ms=TIMEOUT_MS)
        return offset

    def seek(self, topic: str, partition: int, offset: int) -> None:
        self._place, self._position = TopicPartition(topic, partition), offset
        self._consumer.assign([self._place])
        self._consumer.seek(self._place, offset)

    def poll(self, timeout: float) -> tuple[Messages, int]:
        with translated(self._settings):
            records = self._consumer.poll(int(timeout * 1000)).get(self._place, [])
            self._position = self._consumer.position(self._place, timeout_ms=0) or self._position
        return columns(records), self._position

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self._consumer.close(autocommit=False, timeout_ms=1000)
