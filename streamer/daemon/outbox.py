"""What finished batches have to publish, as Kafka records."""

from collections.abc import Iterable
from dataclasses import replace

import msgspec

from streamer.decode import Rejected
from streamer.engine import Output
from streamer.events import Anomaly, Event
from streamer.export.scores import score_records
from streamer.kafka.client import MAX_RECORD_BYTES, Cut, Outgoing, Place, Unreadable
from streamer.kafka.truncation import truncated
from streamer.records import Batch, ForwardedKey
from streamer.settings.kafka import KafkaSettings

_MAX_KEY_BYTES = 64 * 1024
_MAX_DETAIL_BYTES = 1024
_HEADER_ROOM = 4096
"""Bytes of a dead letter that are kept free for its headers."""


class Outbox:
    def __init__(self, settings: KafkaSettings, place: Place) -> None:
        self.records: list[Outgoing] = []
        self.events: list[Event] = []
        self.size = 0
        self._settings, self._place = settings, place

    def add_events(self, events: list[Event]) -> None:
        self.events += events
        self._add_json(self._settings.alerts_topic, events)

    def add_scored(self, batch: Batch, output: Output) -> None:
        self.add_events(output.events)
        if self._settings.anomalies_topic:
            self._add_json(self._settings.anomalies_topic, output.anomalies)
        if self._settings.scores_topic:
            for key, value in score_records(batch, output, *self._place):
                self._add(Outgoing(self._settings.scores_topic, key, truncated(value, key)))

    def add_all(self, later: "Outbox") -> None:
        self.records += later.records
        self.events += later.events
        self.size += later.size

    def add_dead_letters(self, rejected: Iterable[Rejected]) -> None:
        for one in rejected:
            self._add(dead_letter(one, self._settings, self._place))

    def _add_json(self, topic: str, items: Iterable[Event | Anomaly]) -> None:
        for item in items:
            key = item.key.encode()
            self._add(Outgoing(topic, key, truncated(msgspec.json.encode(item), key)))

    def _add(self, record: Outgoing) -> None:
        self.records.append(record)
        self.size += record.size


def with_true_reason(rejected: Rejected) -> Rejected:
    """The decoder sees only the empty stand-in for a message that the client could not read."""
    if not isinstance(value := rejected.value, Unreadable):
        return rejected
    return replace(rejected, reason="malformed", detail=value.detail, value=b"")


def dead_letter(rejected: Rejected, settings: KafkaSettings, place: Place) -> Outgoing:
    """The message as it came, cut only where no broker would take it."""
    topic, partition, offset = *place, rejected.offset
    if isinstance(rejected.key, ForwardedKey):
        topic, partition, offset = rejected.key.origin
    headers = {
        "reason": rejected.reason,
        "detail": rejected.detail.encode(errors="replace")[:_MAX_DETAIL_BYTES].decode(
            errors="ignore"
        ),
        "topic": topic,
        "partition": partition,
        "offset": offset,
        "item": rejected.item,
    }
    key, value = bytes(rejected.key or b""), rejected.value
    size = len(key) + len(value or b"") + (value.missing if isinstance(value, Cut) else 0)
    if size > MAX_RECORD_BYTES - _HEADER_ROOM:
        headers["original_bytes"] = size
        key = key[:_MAX_KEY_BYTES]
        value = value and value[: MAX_RECORD_BYTES - _HEADER_ROOM - len(key)]
    encoded = [(f"streamer.{name}", str(text).encode()) for name, text in headers.items()]
    return Outgoing(settings.dead_letter_topic, key, value, headers=encoded)
