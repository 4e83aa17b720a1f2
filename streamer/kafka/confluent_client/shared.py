"""Options, errors and messages of confluent-kafka, as its member, writer and reader need them."""

from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import numpy as np
from confluent_kafka import Consumer, KafkaError, KafkaException, Message

from streamer.kafka import client, connection
from streamer.kafka.triage import triage
from streamer.records import Messages
from streamer.settings.kafka import KafkaSettings

_MESSAGES_PER_POLL = 20_000


def failure(error: KafkaError, settings: KafkaSettings) -> Exception:
    return triage(error.name(), error.str(), settings)


@contextmanager
def translated(settings: KafkaSettings) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise failure(error.args[0], settings) from error


def common_options(settings: KafkaSettings) -> dict[str, Any]:
    return connection.confluent_options(settings) | {
        "allow.auto.create.topics": False,
        "reconnect.backoff.max.ms": 2000,
    }


def new_consumer(settings: KafkaSettings, options: dict[str, Any]) -> Consumer:
    common = {
        "group.id": settings.group,
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "enable.partition.eof": True,
        "isolation.level": "read_committed",
        "fetch.wait.max.ms": int(client.FETCH_WAIT * 1000),
        "fetch.queue.backoff.ms": 10,
        "max.partition.fetch.bytes": client.FETCH_BYTES,
        "fetch.max.bytes": 4 * client.FETCH_BYTES,
        "queued.max.messages.kbytes": 4 * client.FETCH_BYTES // 1024,
    }
    return Consumer(common_options(settings) | common | options)


def consume(consumer: Consumer, timeout: float) -> tuple[list[Message], list[Message]]:
    """Messages, and events such as errors. `consume` alone would wait to fill its list."""
    if (first := consumer.poll(timeout)) is None:
        return [], []
    fetched = [first, *consumer.consume(_MESSAGES_PER_POLL, 0)]
    events = list(filter(Message.error, fetched))
    return [m for m in fetched if not m.error()] if events else fetched, events


def columns(messages: list[Any]) -> Messages:
    times = map(itemgetter(1), map(Message.timestamp, messages))
    return Messages(
        values=list(map(Message.value, messages)),
        keys=list(map(Message.key, messages)),
        offsets=np.fromiter(map(Message.offset, messages), np.int64, len(messages)),
        timestamps=np.fromiter(times, np.int64, len(messages)),
    )
