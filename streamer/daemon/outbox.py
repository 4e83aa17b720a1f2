"""What finished batches have to publish, as Kafka records."""

from collections.abc import Iterable

import msgspec

from streamer.decode import Rejected
from streamer.events import Anomaly, Event
from streamer.kafka.client import MAX_RECORD_BYTES, Outgoing
from streamer.settings.kafka import KafkaSettings

_MAX_KEY_BYTES = 64 * 1024
_MAX_DETAIL_BYTES = 1024
_HEADER_ROOM = 4096


class Outbox:
    def __init__(self, settings: KafkaSettings, partition: int) -> None:
        self.records: list[Outgoing] = []
        self.events: list[Event] = []
        self.size = 0
        self._settings, self._partition = settings, partition

    def add_events(self, events: list[Event]) -> None:
        self.events += events
        self._add_json(self._settings.alerts_topic, events)

    def add_anomalies(self, anomalies: Iterable[Anomaly]) -> None:
        if self._settings.anomalies_topic:
            self._add_json(self._settings.anomalies_topic, anomalies)

    def add_dead_letters(self, rejected: Iterable[Rejected]) -> None:
        for one in rejected:
            self._add(dead_letter(one, self._settings, self._partition))

    def _add_json(self, topic: str, items: Iterable[Event | Anomaly]) -> None:
        for item in items:
            self._add(Outgoing(topic, item.key.encode(), msgspec.json.encode(item)))

    def _add(self, record: Outgoing) -> None:
        self.records.append(record)
        self.size += record.size


def dead_letter(rejected: Rejected, settings: KafkaSettings, partition: int) -> Outgoing:
    """The message as it came, cut only where no broker would take it."""
    headers = {
        "reason": rejected.reason,
        "detail": rejected.detail.encode(errors="replace")[:_MAX_DETAIL_BYTES].decode(
            errors="ignore"
        ),
        "topic": settings.topic,
        "partition": partition,
        "offset": rejected.offset,
        "item": rejected.item,
    }
    key, value = rejected.key or b"", rejected.value
    size = len(key) + len(value or b"")
    if size > MAX_RECORD_BYTES - _HEADER_ROOM:
        headers["original_bytes"] = size
        key = key[:_MAX_KEY_BYTES]
        value = value and value[: MAX_RECORD_BYTES - _HEADER_ROOM - len(key)]
    encoded = [(f"streamer.{name}", str(text).encode()) for name, text in headers.items()]
    return Outgoing(settings.dead_letter_topic, key, value, headers=encoded)
