"""The daemon's client on kafka-python. Its reader serves beside either client."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property, partial
from typing import Any

from kafka import (
    AsyncConsumerRebalanceListener,
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    OffsetAndMetadata,
    TopicPartition,
    errors,
)
from kafka.admin import MemberToRemove, TransactionState
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.structs import MemberState

from streamer.errors import StreamerError
from streamer.kafka import batches, client, internals
from streamer.kafka.client import (
    Client,
    Generation,
    Listener,
    Outgoing,
    Place,
    Position,
    Retriable,
    milliseconds,
)
from streamer.kafka.connection import python_options
from streamer.kafka.errors import classified, name_of
from streamer.process.threads import in_thread
from streamer.records import Messages
from streamer.settings.kafka import KafkaSettings

FETCH_BYTES = 4 << 20
"""Compressed bytes of one partition in a fetch. A broker's answer holds four times as many."""
_FULL_BATCH_BYTES = 1 << 20
"""A broker that has this much for a member answers at once, without waiting for more."""
_JOIN_POLL = 1.0
"""Seconds of a poll that joins the group. A join that ends between two polls is thrown away."""
_LOOKUP_TIMEOUT = 5.0
"""Seconds for a question about offsets, and for connecting. The caller asks again."""
_TOPIC_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@contextmanager
def translated(settings: KafkaSettings) -> Iterator[None]:
    try:
        yield
    except errors.OffsetOutOfRangeError as error:
        raise client.OutOfRange(_places(error.args[0])) from error
    except errors.LogTruncationError as error:
        raise client.OutOfRange(_places(error.divergent_offsets)) from error
    except errors.KafkaError as error:
        # After a failure the producer raises a plain KafkaError, with the cause as an argument.
        cause = next((arg for arg in error.args if isinstance(arg, errors.KafkaError)), error)
        raise classified(name_of(cause), str(cause).removesuffix(": None"), settings) from error


def connect(settings: KafkaSettings, kind: Any, **own: Any) -> Any:
    """One of the library's clients, for a daemon that has already reached the brokers once."""
    own["bootstrap_timeout_ms"] = milliseconds(max(_LOOKUP_TIMEOUT, settings.connect_timeout))
    if kind is not KafkaAdminClient:
        own |= {"metrics_enabled": False, "metadata_max_age_ms": milliseconds(client.METADATA_AGE)}
    try:
        options = python_options(settings, kind, **own)
    except StreamerError as error:  # The token server is away, or a file is being replaced.
        raise Retriable(str(error)) from error
    with translated(settings):
        return internals.new_client(kind, options)


def remove_member(settings: KafkaSettings, member: str) -> None:
    """Leave the group in that member's name. It is no error if the group does not have it."""
    with closing(connect(settings, KafkaAdminClient)) as admin, translated(settings):
        admin.remove_group_members(settings.group, [MemberToRemove(member)])


def _places(partitions: Iterable[Any]) -> list[Place]:
    return [Place(*partition) for partition in partitions]


def _offsets(offsets: Mapping[Place, Position]) -> dict[Any, Any]:
    return {TopicPartition(*place): OffsetAndMetadata(*at, -1) for place, at in offsets.items()}


class _Consumer:
    """What a member and a reader have in common."""

    def __init__(
        self,
        settings: KafkaSettings,
        fetch_wait: float,
        fetch_bytes: int = FETCH_BYTES,
        poll_bytes: int = client.POLL_BYTES,
        **options: Any,
    ) -> None:
        self._settings = settings
        self._consumer = connect(
            settings,
            KafkaConsumer,
            enable_auto_commit=False,
            isolation_level="read_committed",
            fetch_max_wait_ms=milliseconds(fetch_wait),
            max_partition_fetch_bytes=fetch_bytes,
            fetch_max_bytes=4 * FETCH_BYTES,
            max_poll_records=poll_bytes // batches.CHUNK_BYTES,
            **{"group_id": settings.group} | options,
        )
        self._fetches = internals.ChunkedFetches(self._consumer)

    def fetch(self, timeout: float) -> dict[Place, Messages]:
        with translated(self._settings):
            fetched = self._consumer.poll(milliseconds(timeout))
        return {Place(*place): batches.columns(chunks) for place, chunks in fetched.items()}

    def pause(self, place: Place) -> None:
        if place in self._consumer.assignment():
            self._consumer.pause(TopicPartition(*place))
            self._fetches.ends.pop(place, None)  # It will be out of date.

    def resume(self, place: Place) -> None:
        if place in self._consumer.assignment():
            self._consumer.resume(TopicPartition(*place))

    def position(self, place: Place) -> int:
        return self._fetches.positions.get(place, 0)

    def seek(self, place: Place, offset: int) -> None:
        if place not in self._consumer.assignment():
            raise Retriable("the partition has moved on")
        self._fetches.positions[place] = offset
        self._consumer.seek(TopicPartition(*place), offset)
        self.resume(place)


class PythonMember(_Consumer, AsyncConsumerRebalanceListener):  # type: ignore[misc]
    """The `on_` methods run on the thread that sends heartbeats, while the loop is in `poll`."""

    def __init__(self, settings: KafkaSettings, fetch_wait: float, listener: Listener) -> None:
        self._listener, self._assignor, self._member_id = listener, CooperativeStickyAssignor(), ""
        super().__init__(
            settings,
            fetch_wait,
            fetch_min_bytes=_FULL_BATCH_BYTES,
            auto_offset_reset="none",
            group_instance_id=settings.instance_id,
            session_timeout_ms=milliseconds(settings.session_timeout),
            heartbeat_interval_ms=milliseconds(client.heartbeat_interval(settings)),
            max_poll_interval_ms=milliseconds(settings.max_poll_interval),
            partition_assignment_strategy=[self._assignor],
        )

    def subscribe(self, topics: Sequence[str]) -> None:
        first = not self._consumer.subscription()
        self._consumer.subscribe(topics, listener=self)
        if first:
            with translated(self._settings):
                self._consumer.partitions_for_topic(topics[0])  # or the first join may assign none

    def poll(self, timeout: float) -> dict[Place, Messages]:
        try:
            return self.fetch(_JOIN_POLL if internals.must_join(self._consumer) else timeout)
        finally:
            self._report_generation()

    def commit(self, offsets: Mapping[Place, Position]) -> None:
        with translated(self._settings):
            self._consumer.commit(_offsets(offsets), milliseconds(client.REQUEST_TIMEOUT))

    def close(self, places: list[Place]) -> None:
        handover = self._hand_over(places)
        while handover.is_alive():
            self._report_generation()
            handover.join(0.005)
        with suppress(errors.KafkaError):
            self._consumer.close(autocommit=False, timeout_ms=3000)

    async def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        self._report_generation()
        for place in assigned:
            self._consumer.pause(place)
            self._consumer.seek(place, 0)  # or `poll` would wait for the committed offset
        self._listener.assigned(_places(assigned))

    async def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        self._report_generation()
        handover = self._hand_over(_places(revoked))
        while handover.is_alive():
            await internals.sleep_beside_heartbeats(self._consumer, 0.005)

    async def on_partitions_lost(self, lost: Iterable[Any]) -> None:
        internals.forget_assignment(self._assignor)
        self._listener.lost(_places(lost))

    def _hand_over(self, places: list[Place]) -> threading.Thread:
        handover = threading.Thread(target=self._listener.revoked, args=[places], daemon=True)
        handover.start()
        return handover

    def _report_generation(self) -> None:
        """The brokers do not check generation -1, and a new member owns nothing until stable."""
        group = self._consumer.group_metadata()
        if group.state == MemberState.STABLE:
            self._member_id = group.member_id
        valid = group.generation_id >= 0 and group.member_id and group.member_id == self._member_id
        self._listener.joined(
            Generation(group.member_id, group.generation_id, group) if valid else None
        )


class Reader(_Consumer):
    """Reads committed messages without joining the group."""

    def __init__(
        self, settings: KafkaSettings, fetch_wait: float, strict: bool = False, **options: Any
    ) -> None:
        """A position that is gone raises OutOfRange if `strict`, or else becomes the first."""
        reset = "none" if strict else "earliest"
        super().__init__(settings, fetch_wait, auto_offset_reset=reset, **options)
        self._admin: Any = None

    @cached_property
    def _uncommitted(self) -> Any:
        """The isolation level is a whole consumer's, and only this one shows the very end."""
        options = {"isolation_level": "read_uncommitted", "enable_auto_commit": False}
        return connect(self._settings, KafkaConsumer, **options)

    def bounds(self, place: Place) -> tuple[int, int]:
        """The first offset, and the one after the last, whether that is committed or not."""
        asked, timeout = [TopicPartition(*place)], milliseconds(_LOOKUP_TIMEOUT)
        with translated(self._settings):
            first = self._uncommitted.beginning_offsets(asked, timeout)
            return first[place], self._uncommitted.end_offsets(asked, timeout)[place]

    def offset_at(self, place: Place, time_ms: int) -> int | None:
        """Of the first message that is no older, if there is one."""
        asked = {TopicPartition(*place): time_ms}
        with translated(self._settings):
            found = self._uncommitted.offsets_for_times(asked, milliseconds(_LOOKUP_TIMEOUT))[place]
        return found.offset if found else None

    def committed(self, place: Place) -> Position | None:
        """The group's offset. It waits for an open transaction that holds one."""
        with translated(self._settings):
            found = self._consumer.committed(
                TopicPartition(*place), metadata=True, timeout_ms=milliseconds(_LOOKUP_TIMEOUT)
            )
        # confluent-kafka ends the metadata with a zero byte. Other programs put other text there.
        topic_id = found and _TOPIC_ID.match(found.metadata or "")
        return Position(found.offset, topic_id[0] if topic_id else "") if found else None

    def fence(self, place: Place) -> None:
        """End a transaction that is open under the partition's id, by making a producer."""
        name = client.transactional_id(self._settings, place)
        self._admin = self._admin or connect(self._settings, KafkaAdminClient)
        try:
            last = self._admin.describe_transactions([name])[name]
        except errors.TransactionalIdNotFoundError:
            return
        except errors.KafkaError:
            self._admin.close()  # It may remember a coordinator that has moved.
            self._admin = None
        else:
            if last.state != TransactionState.ONGOING:
                return
        with closing(PythonWriter(self._settings, name)):
            pass

    def follow(self, offsets: Mapping[Place, int]) -> None:
        """Let `fetch` read these partitions, from these offsets."""
        self._consumer.assign([TopicPartition(*place) for place in offsets])
        for place, offset in offsets.items():
            self.seek(place, offset)

    def has_more(self, place: Place) -> bool:
        """Whether the partition has, or may have, messages that `fetch` has not returned."""
        return place not in self._fetches.ends or self.position(place) < self._fetches.ends[place]

    def read(self, place: Place, timeout: float) -> Messages:
        """`fetch`, for a reader that follows this partition alone."""
        return self.fetch(timeout).get(place) or batches.columns([])

    def close(self) -> None:
        if self._admin:
            self._admin.close()
        for consumer in filter(None, (self._consumer, vars(self).get("_uncommitted"))):
            with suppress(errors.KafkaError):
                consumer.close(autocommit=False, timeout_ms=1000)


class PythonWriter:
    def __init__(self, settings: KafkaSettings, transactional_id: str | None) -> None:
        self._settings = settings
        self._producer = connect(
            settings,
            KafkaProducer,
            acks="all",
            batch_size=1 << 18,
            linger_ms=20,
            max_block_ms=milliseconds(client.REQUEST_TIMEOUT),
            retry_backoff_ms=10,
            enable_idempotence=transactional_id is not None,
            max_in_flight_requests_per_connection=1,
            transactional_id=transactional_id,
            transaction_timeout_ms=milliseconds(settings.transaction_timeout),
        )
        try:
            if transactional_id:
                internals.keep_transaction_requests(self._producer)
                with translated(settings):
                    self._producer.init_transactions()
        except BaseException:
            self.close()
            raise

    def begin(self) -> None:
        with translated(self._settings):
            self._producer.begin_transaction()

    def send(self, records: Iterable[Outgoing]) -> None:
        with translated(self._settings):
            for some in client.portions(records):
                try:
                    futures = [
                        self._producer.send(r.topic, r.value, r.key, list(r.headers), r.partition)
                        for r in some
                    ]
                except ValueError as error:  # It has not heard of a topic's new partitions.
                    raise Retriable(str(error)) from error
                self._producer.flush(client.REQUEST_TIMEOUT)
                for future in futures:  # `flush` only logs a failure
                    future.get(client.REQUEST_TIMEOUT)

    def send_offsets(self, offsets: Mapping[Place, Position], generation: Generation) -> None:
        send = self._producer.send_offsets_to_transaction
        self._within(client.REQUEST_TIMEOUT, partial(send, _offsets(offsets), generation.metadata))

    def end(self) -> None:
        self._within(client.REQUEST_TIMEOUT, self._producer.commit_transaction)

    def abort(self) -> None:
        self._within(client.ABORT_TIMEOUT, self._producer.abort_transaction)

    def close(self) -> None:
        internals.stop_sending(self._producer)
        with suppress(errors.KafkaError):
            self._producer.close(timeout=0)

    def _within(self, seconds: float, step: Callable[[], None]) -> None:
        """The library's transaction calls have no timeout, and cannot be cancelled."""
        try:
            with translated(self._settings):
                in_thread(step).result(seconds)
        except TimeoutError:
            raise Retriable(f"the brokers have not answered for {seconds:g} s") from None


CLIENT = Client(PythonMember, PythonWriter)
