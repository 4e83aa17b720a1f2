"""Every use of kafka-python beyond its public interface. They are why 3.0 is pinned.

tests/kafka/test_internals.py has a test for each, which fails if the library changes.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from typing import Any

from kafka.errors import KafkaConnectionError
from kafka.net.compat import KafkaNetClient
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport

from streamer.kafka import batches
from streamer.kafka.client import Place

_READ_BYTES = 256 << 10
"""The most that one call takes from a socket."""


def new_client(kind: Any, options: Mapping[str, Any]) -> Any:
    """`kind(**options)`, but it creates no topics, and leaves nothing behind if it fails.

    The library drops `allow_auto_create_topics` on the way to its metadata requests. A client that
    reaches no broker keeps its thread and descriptors, which a long outage would use up.
    """
    with ExitStack() as on_failure:

        def network(**config: Any) -> Any:
            client = on_failure.enter_context(closing(KafkaNetClient(**config)))
            client.cluster.config["allow_auto_create_topics"] = False
            return client

        made = kind(**options, kafka_client=network)
        on_failure.pop_all()
        return made


class _InLargeReads:
    """Stands in for a transport, which reads 4 KB at a time and gives up the GIL for each."""

    def __init__(self, transport: Any) -> None:
        self._sock, self._transport = self, transport

    def recv(self, _: int) -> Any:
        return self._transport._sock.recv(_READ_BYTES)

    def __str__(self) -> str:
        return str(self._transport)


def _keeping_last_answer(receive: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The library drops an answer that arrives together with the end of the connection, as the
    refusal of a password does. The next read finds the end again."""

    def receive_all(transport: Any) -> tuple[bytes, Exception | None]:
        data, error = receive(_InLargeReads(transport))
        return data, None if data else error

    return receive_all


for _transport in (KafkaTCPTransport, KafkaSSLTransport):
    _transport._sock_recv = _keeping_last_answer(_transport._sock_recv)


def advertised_brokers(admin: Any) -> list[str]:
    """The public way needs a connection to one of them."""
    return [f"{broker.host}:{broker.port}" for broker in admin._manager.cluster.brokers()]


class ChunkedFetches:
    """Makes a consumer's `poll` return `batches.Chunk`s, and count those as its records."""

    def __init__(self, consumer: Any) -> None:
        self.positions: dict[Place, int] = {}
        """The offset after the last chunk that `poll` has taken."""
        self.ends: dict[Place, int] = {}
        """The last stable offset, as of the last fetch."""
        self._parse = consumer._fetcher._parse_fetched_data
        consumer._fetcher._parse_fetched_data = self._parse_in_chunks

    def _parse_in_chunks(self, fetch: Any) -> Any:
        """The library still deals with the partition's error code."""
        if records := self._parse(fetch):
            self.ends[Place(*fetch.topic_partition)] = fetch.partition_data.last_stable_offset
            records.record_iterator = self._chunks(fetch, records)
        return records

    def _chunks(self, fetch: Any, records: Any) -> Iterator[batches.Chunk]:
        data, place = fetch.partition_data, Place(*fetch.topic_partition)
        aborted = [(one.first_offset, one.producer_id) for one in data.aborted_transactions or ()]
        content = bytes(data.records or b"")
        records.bytes_read = len(content)  # which gives the other partitions the next turn
        for chunk in batches.chunks(content, fetch.fetched_offset, aborted):
            self.positions[place] = records.next_fetch_offset = chunk.next_offset
            records.leader_epoch = chunk.leader_epoch
            if chunk.messages:
                yield chunk
        records.drain()


async def sleep_beside_heartbeats(consumer: Any, seconds: float) -> None:
    """A rebalance listener runs on the library's own event loop, which is not asyncio's."""
    await consumer._net.sleep(seconds)


def must_join(consumer: Any) -> bool:
    """Whether the next poll will join the group.

    A member without heartbeats must, though the library overlooks two cases. A duplicate instance
    id only stops them, and joining again makes the poll raise it. A join for an added partition or
    topic is forgotten, with the heartbeats off for good, if it outlasts the poll that began it.
    """
    coordinator = consumer._coordinator
    if not coordinator._heartbeat_enabled:
        coordinator.request_rejoin()
    return bool(coordinator.need_rejoin())


def forget_assignment(assignor: Any) -> None:
    """Or the next join would still claim the partitions that were lost."""
    assignor.member_assignment = None


def keep_transaction_requests(producer: Any) -> None:
    """The library forgets a transaction's request if connecting to the coordinator raises, as it
    does when that broker restarts. If told that the broker is not ready, it tries again."""
    client = producer._sender._client
    await_ready = client.await_ready

    def is_ready(node_id: object, timeout_ms: float) -> bool:
        try:
            return bool(await_ready(node_id, timeout_ms))
        except KafkaConnectionError:
            return False

    client.await_ready = is_ready


def stop_sending(producer: Any) -> None:
    """`close` gives up, and leaves the sending thread running, if its flush times out."""
    producer._sender.force_close()
