"""Options, errors and messages of kafka-python, as its member, writer and reader need them."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

import numpy as np
from kafka import KafkaConsumer, errors

from streamer.kafka import client, connection
from streamer.kafka.triage import triage
from streamer.records import Messages
from streamer.settings.kafka import KafkaSettings

TIMEOUT_MS = int(client.REQUEST_TIMEOUT * 1000)


@contextmanager
def translated(settings: KafkaSettings) -> Iterator[None]:
    try:
        yield
    except errors.OffsetOutOfRangeError as error:
        raise client.OutOfRange(place.partition for place in error.args[0]) from error
    except errors.LogTruncationError as error:
        raise client.OutOfRange(place.partition for place in error.divergent_offsets) from error
    except errors.KafkaError as error:
        # After a failure the producer raises a plain KafkaError, with the cause as an argument.
        cause = next((arg for arg in error.args if isinstance(arg, errors.KafkaError)), error)
        name = getattr(cause, "message", None) or ""
        raise triage(name, str(cause).removesuffix(": None"), settings) from error


def common_options(settings: KafkaSettings) -> dict[str, Any]:
    return connection.python_options(settings) | {
        "allow_auto_create_topics": False,
        "metrics_enabled": False,
        "reconnect_backoff_max_ms": 2000,
    }


def new_consumer(settings: KafkaSettings, **options: Any) -> Any:
    common = {
        "group_id": settings.group,
        "enable_auto_commit": False,
        "isolation_level": "read_committed",
        "fetch_max_wait_ms": int(client.FETCH_WAIT * 1000),
        "max_partition_fetch_bytes": client.FETCH_BYTES,
        "fetch_max_bytes": 4 * client.FETCH_BYTES,
        # A fetch that is only partly drained holds back the next one for its partition.
        "max_poll_records": sys.maxsize,
    }
    return KafkaConsumer(**common_options(settings) | common | options)


def columns(records: Sequence[Any]) -> Messages:
    return Messages(
        values=list(map(attrgetter("value"), records)),
        keys=list(map(attrgetter("key"), records)),
        offsets=np.fromiter(map(attrgetter("offset"), records), np.int64, len(records)),
        timestamps=np.fromiter(map(attrgetter("timestamp"), records), np.int64, len(records)),
    )
