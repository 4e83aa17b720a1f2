"""The daemon's client, on kafka-python. Its few private attributes are why 3.0 is pinned."""

import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from operator import attrgetter
from typing import Any

import numpy as np
from kafka import (
    AsyncConsumerRebalanceListener,
    KafkaConsumer,
    KafkaProducer,
    OffsetAndMetadata,
    TopicPartition,
    errors,
)
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor

from streamer.kafka import client, connection, refusals
from streamer.kafka.client import Listener, Member, Outgoing, Progress
from streamer.records import Messages
from streamer.settings.kafka import KafkaSettings

_TIMEOUT_MS = int(client.REQUEST_TIMEOUT * 1000)
_JOIN_POLL_MS = 1000


@contextmanager
def _translated(settings: KafkaSettings) -> Iterator[None]:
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
        raise refusals.failure(name, str(cause), settings) from error


def _options(settings: KafkaSettings) -> dict[str, Any]:
    return connection.python_options(settings) | {
        "allow_auto_create_topics": False,
        "metrics_enabled": False,
        "reconnect_backoff_max_ms": 2000,
    }


def _consumer(settings: KafkaSettings, **options: Any) -> Any:
    common = {
        "group_id": settings.group,
        "enable_auto_commit": False,
        "isolation_level": "read_committed",
        "fetch_max_wait_ms": 200,
        "max_partition_fetch_bytes": client.FETCH_BYTES,
        "fetch_max_bytes": 4 * client.FETCH_BYTES,
        # A fetch that is only partly drained holds back the next one for its partition.
        "max_poll_records": sys.maxsize,
    }
    return KafkaConsumer(**_options(settings) | common | options)


def _columns(records: Sequence[Any]) -> Messages:
    return Messages(
        values=list(map(attrgetter("value"), records)),
        keys=list(map(attrgetter("key"), records)),
        offsets=np.fromiter(map(attrgetter("offset"), records), np.int64, len(records)),
        timestamps=np.fromiter(map(attrgetter("timestamp"), records), np.int64, len(records)),
    )


class _Rebalances(AsyncConsumerRebalanceListener):  # type: ignore[misc]
    """Runs on the thread that sends heartbeats, while the poll loop waits in `poll`."""

    def __init__(self, consumer: Any, assignor: Any, listener: Listener) -> None:
        self._consumer, self._assignor, self._listener = consumer, assignor, listener

    async def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        for place in assigned:
            self._consumer.pause(place)
            self._consumer.seek(place, 0)  # or `poll` would wait for the committed offset
        self._listener.assigned([place.partition for place in assigned])

    async def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        partitions = [place.partition for place in revoked]
        handover = threading.Thread(target=self._listener.revoked, args=[partitions], daemon=True)
        handover.start()
        while handover.is_alive():
            await self._consumer._net.sleep(0.005)

    async def on_partitions_lost(self, lost: Iterable[Any]) -> None:
        self._assignor.member_assignment = None  # or the next join would still claim them
        self._listener.lost([place.partition for place in lost])


class _Member:
    def __init__(self, settings: KafkaSettings, listener: Listener) -> None:
        self._settings = settings
        assignor = CooperativeStickyAssignor()
        with _translated(self._settings):
            self._consumer = _consumer(
                settings,
                auto_offset_reset="none",
                group_instance_id=settings.instance_id,
                session_timeout_ms=int(settings.session_timeout * 1000),
                heartbeat_interval_ms=int(client.heartbeat_interval(settings) * 1000),
                max_poll_interval_ms=int(settings.max_poll_interval * 1000),
                partition_assignment_strategy=[assignor],
            )
        rebalances = _Rebalances(self._consumer, assignor, listener)
        self._consumer.subscribe([settings.topic], listener=rebalances)

    def poll(self, timeout: float) -> dict[int, Messages]:
        coordinator = self._consumer._coordinator
        if coordinator.stable() and not coordinator._heartbeat_enabled:
            coordinator.request_rejoin()  # a duplicate instance id only stops the heartbeats
        # A join that completes between two polls is thrown away, so stay in the poll for it.
        wait_ms = _JOIN_POLL_MS if coordinator.need_rejoin() else int(timeout * 1000)
        with _translated(self._settings):
            fetched = self._consumer.poll(wait_ms)
        return {place.partition: _columns(records) for place, records in fetched.items()}

    def seek(self, partition: int, offset: int) -> None:
        self._consumer.seek(self._place(partition), offset)
        self.resume(partition)

    def pause(self, partition: int) -> None:
        self._consumer.pause(self._place(partition))

    def resume(self, partition: int) -> None:
        self._consumer.resume(self._place(partition))

    def progress(self, partition: int) -> Progress:
        state = self._consumer._subscription.assignment[self._place(partition)]
        return Progress(state.position and state.position.offset, state.highwater)

    def commit(self, partition: int, offset: int) -> None:
        with _translated(self._settings):
            self._consumer.commit({self._place(partition): OffsetAndMetadata(offset, "", -1)})

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self._consumer.close(autocommit=False, timeout_ms=3000)

    def _place(self, partition: int) -> Any:
        return TopicPartition(self._settings.topic, partition)


class _Writer:
    def __init__(self, settings: KafkaSettings, partition: int, member: Member) -> None:
        self._settings, self._partition, self._member = settings, partition, member
        self._transactional = settings.guarantee == "exactly_once"
        options = _options(settings) | {
            "acks": "all",
            "batch_size": 1 << 18,
            "linger_ms": 20,
            "max_block_ms": _TIMEOUT_MS,
            "retry_backoff_ms": 10,
            "enable_idempotence": self._transactional,
            "max_in_flight_requests_per_connection": 1,
        }
        if self._transactional:
            options["transactional_id"] = client.transactional_id(settings, partition)
            options["transaction_timeout_ms"] = int(client.TRANSACTION_TIMEOUT * 1000)
        with _translated(self._settings):
            self._producer = KafkaProducer(**options)
            try:
                if self._transactional:
                    self._producer.init_transactions()
            except errors.KafkaError:
                self.close()
                raise

    def begin(self) -> None:
        if self._transactional:
            with _translated(self._settings):
                self._producer.begin_transaction()

    def send(self, records: Iterable[Outgoing]) -> None:
        with _translated(self._settings):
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
            self._member.commit(self._partition, offset)
            return
        place = TopicPartition(self._settings.topic, self._partition)
        with _translated(self._settings):
            self._producer.send_offsets_to_transaction(
                {place: OffsetAndMetadata(offset, "", -1)}, self._settings.group
            )

    def end(self) -> None:
        if self._transactional:
            with _translated(self._settings):
                self._producer.commit_transaction()

    def close(self) -> None:
        self._producer._sender.force_close()  # `close` gives up if its flush times out
        with suppress(errors.KafkaError):
            self._producer.close(timeout=0)


class _Reader:
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        with _translated(self._settings):
            self._consumer = _consumer(settings, auto_offset_reset="earliest")
        self._position = 0

    def bounds(self, topic: str, partition: int) -> tuple[int, int]:
        place = TopicPartition(topic, partition)
        with _translated(self._settings):
            first = self._consumer.beginning_offsets([place], _TIMEOUT_MS)
            return first[place], self._consumer.end_offsets([place], _TIMEOUT_MS)[place]

    def committed(self, topic: str, partition: int) -> int | None:
        place = TopicPartition(topic, partition)
        with _translated(self._settings):
            offset: int | None = self._consumer.committed(place, timeout_ms=_TIMEOUT_MS)
        return offset

    def seek(self, topic: str, partition: int, offset: int) -> None:
        self._place, self._position = TopicPartition(topic, partition), offset
        self._consumer.assign([self._place])
        self._consumer.seek(self._place, offset)

    def poll(self, timeout: float) -> tuple[Messages, int]:
        with _translated(self._settings):
            records = self._consumer.poll(int(timeout * 1000)).get(self._place, [])
            self._position = self._consumer.position(self._place, timeout_ms=0) or self._position
        return _columns(records), self._position

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self._consumer.close(autocommit=False, timeout_ms=1000)


CLIENT = client.Client(_Member, _Writer, _Reader)
