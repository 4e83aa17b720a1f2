"""The feedback topic, which every replica reads from its start.

Each partition stores how far into it it has got, so a verdict that arrives while the partition
has no owner is still there for the next one.
"""

import bisect
import threading
from contextlib import closing
from operator import itemgetter

import msgspec
import structlog

from streamer.events import Feedback
from streamer.kafka.client import Client, Interrupted
from streamer.settings.kafka import KafkaSettings

log = structlog.get_logger()

_RETRY_AFTER = 2.0
_FETCH_WAIT = 5.0
"""Verdicts are rare, and a broker answers as soon as it has one."""


class FeedbackLog:
    def __init__(self, client: Client, settings: KafkaSettings) -> None:
        self._client, self._settings = client, settings
        self._entries: list[tuple[int, Feedback]] = []
        self._position = 0
        self._closing = threading.Event()

    def since(self, offset: int) -> list[tuple[int, Feedback]]:
        """The verdicts from `offset` on, each with its own offset."""
        return self._entries[bisect.bisect_left(self._entries, offset, key=itemgetter(0)) :]

    def follow(self) -> None:
        """Read until `close` is called."""
        while not self._closing.is_set():
            try:
                self._read()
            except Interrupted as error:
                log.warning("cannot read feedback; retrying", error=str(error))
                self._closing.wait(_RETRY_AFTER)

    def close(self) -> None:
        self._closing.set()

    def _read(self) -> None:
        with closing(self._client.reader(self._settings, _FETCH_WAIT)) as reader:
            first, _ = reader.bounds(self._settings.feedback_topic, 0)
            reader.seek(self._settings.feedback_topic, 0, max(first, self._position))
            while not self._closing.is_set():
                messages, self._position = reader.poll(0.5)
                for offset, value in zip(messages.offsets.tolist(), messages.values, strict=True):
                    try:
                        verdict = msgspec.json.decode(value or b"", type=Feedback)
                    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                        log.warning("feedback ignored", offset=offset, error=str(error)[:200])
                    else:
                        self._entries.append((offset, verdict))
