"""A group member on kafka-python."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from kafka import AsyncConsumerRebalanceListener, OffsetAndMetadata, TopicPartition, errors
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor

from streamer.kafka import client
from streamer.kafka.client import Listener, Progress
from streamer.kafka.python_client.shared import columns, new_consumer, translated
from streamer.records import Messages
from streamer.settings.kafka import KafkaSettings

_JOIN_POLL_MS = 1000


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


class PythonMember:
    def __init__(self, settings: KafkaSettings, listener: Listener) -> None:
        self._settings, self._listener = settings, listener
        assignor = CooperativeStickyAssignor()
        with translated(self._settings):
            self._consumer = new_consumer(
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
        with translated(settings):
            self._consumer.partitions_for_topic(settings.topic)  # or the first join may assign none

    def poll(self, timeout: float) -> dict[int, Messages]:
        coordinator = self._consumer._coordinator
        if coordinator.stable() and not coordinator._heartbeat_enabled:
            coordinator.request_rejoin()  # a duplicate instance id only stops the heartbeats
        # A join that completes between two polls is thrown away, so stay in the poll for it.
        wait_ms = _JOIN_POLL_MS if coordinator.need_rejoin() else int(timeout * 1000)
        with translated(self._settings):
            fetched = self._consumer.poll(wait_ms)
        return {place.partition: columns(records) for place, records in fetched.items()}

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
        with translated(self._settings):
            self._consumer.commit({self._place(partition): OffsetAndMetadata(offset, "", -1)})

    def close(self, partitions: list[int]) -> None:
        self._listener.revoked(partitions)
        with suppress(errors.KafkaError):
            self._consumer.close(autocommit=False, timeout_ms=3000)

    def _place(self, partition: int) -> Any:
        return TopicPartition(self._settings.topic, partition)
