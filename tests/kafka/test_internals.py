"""Each use of kafka-python's internals does what streamer/kafka/internals.py says."""

import gc
import os
import socket
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition, errors
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.net.compat import KafkaNetClient
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport

from streamer.kafka import batches, internals
from streamer.kafka.client import Outgoing, Place
from streamer.kafka.python_client import PythonWriter
from streamer.settings.kafka import KafkaSettings
from tests.support.daemon import eventually
from tests.support.kafka import unique


@pytest.fixture
def assignor():
    return CooperativeStickyAssignor()


@pytest.fixture
def member(broker, assignor):
    options = {"group_id": unique(), "partition_assignment_strategy": [assignor]}
    options |= {"bootstrap_servers": broker.address, "enable_auto_commit": False}
    with KafkaConsumer(**options) as consumer:
        consumer.subscribe([broker.topic()])
        yield consumer


def join(member):
    eventually(lambda: member.poll(1000) or member.assignment())


def test_a_producer_creates_no_topic(broker):
    topic, options = unique(), {"bootstrap_servers": broker.address, "max_block_ms": 700}
    with internals.new_client(KafkaProducer, options) as producer, pytest.raises(errors.KafkaError):
        producer.send(topic, b"").get(1)
    assert topic not in broker.topics()


@pytest.mark.parametrize("kind", [KafkaAdminClient, KafkaConsumer, KafkaProducer])
def test_a_client_that_reaches_no_broker_leaves_no_thread_or_descriptor(kind, caplog):
    caplog.set_level("CRITICAL", "kafka")  # A captured record would keep its error's socket.
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        options = {"bootstrap_servers": address, "bootstrap_timeout_ms": 50}
        threads, descriptors = set(threading.enumerate()), len(os.listdir("/dev/fd"))
        for _ in range(5):
            with pytest.raises(errors.KafkaTimeoutError):
                internals.new_client(kind, options)
        eventually(lambda: set(threading.enumerate()) <= threads, timeout=10)
        gc.collect()  # which closes the sockets that were refused
        assert len(os.listdir("/dev/fd")) < descriptors + 5


@pytest.mark.parametrize("kind", [KafkaTCPTransport, KafkaSSLTransport])
def test_an_answer_just_before_the_end_of_a_connection_is_kept(kind):
    ours, theirs = socket.socketpair()
    with theirs:
        theirs.send(b"refused")
    with ours:
        transport = SimpleNamespace(_sock=ours)
        assert kind._sock_recv(transport) == (b"refused", None)
        assert isinstance(kind._sock_recv(transport)[1], errors.KafkaConnectionError)


def test_a_socket_is_read_in_large_pieces():
    sizes = []
    sock = SimpleNamespace(recv=lambda size: sizes.append(size) or b"")
    KafkaTCPTransport._sock_recv(SimpleNamespace(_sock=sock))
    assert sizes == [256 << 10]


def test_the_advertised_brokers_are_known(broker):
    with KafkaAdminClient(bootstrap_servers=broker.address) as admin:
        assert internals.advertised_brokers(admin) == [broker.address]


def test_a_poll_returns_a_bounded_number_of_chunks(broker):
    place = Place(broker.topic(), 0)
    broker.send(place.topic, [bytes(batches.CHUNK_BYTES)] * 5, compression_type="zstd")
    with KafkaConsumer(bootstrap_servers=broker.address, max_poll_records=2) as consumer:
        fetches = internals.ChunkedFetches(consumer)
        consumer.assign([TopicPartition(*place)])
        consumer.seek(TopicPartition(*place), 1)
        polls = [eventually(lambda: consumer.poll(100))[place] for _ in range(2)]
    assert [batches.columns(chunks).offsets.tolist() for chunks in polls] == [[1, 2], [3, 4]]
    assert fetches.positions == fetches.ends == {place: 5}


def test_a_join_is_foreseen_also_after_the_heartbeats_have_stopped(member):
    assert internals.must_join(member)
    join(member)
    assert not internals.must_join(member)
    member._coordinator._disable_heartbeat()
    assert internals.must_join(member)


@pytest.mark.parametrize("gained", ["partition", "topic"])
def test_a_join_that_outlasts_its_poll_is_taken_up_again(broker, member, gained):
    join(member)
    (topic,) = member.subscription()
    if gained == "topic":
        member.subscribe([topic, broker.topic()])
    else:
        with broker.admin() as admin:
            admin.create_partitions({topic: 2})
    eventually(lambda: member.topics() and internals.must_join(member))

    generation = member.group_metadata().generation_id
    member.poll(0)
    eventually(lambda: member.group_metadata().generation_id > generation)

    assert internals.must_join(member)
    eventually(lambda: member.poll(1000) or len(member.assignment()) == 2)


def test_a_forgotten_assignment_is_not_claimed_again(member, assignor):
    join(member)
    assert assignor.metadata(member.subscription()).owned_partitions
    internals.forget_assignment(assignor)
    assert not assignor.metadata(member.subscription()).owned_partitions


def test_a_listener_can_sleep_on_the_library_s_loop(member):
    began = time.monotonic()
    member._net.run(internals.sleep_beside_heartbeats, member, 0.05)
    assert time.monotonic() - began >= 0.05


def test_a_commit_outlives_a_failure_to_connect_to_its_coordinator(broker, monkeypatch):
    await_ready, failures = KafkaNetClient.await_ready, []

    def flaky(client, node_id, timeout_ms):
        if failures:
            raise failures.pop()
        return await_ready(client, node_id, timeout_ms)

    monkeypatch.setattr(KafkaNetClient, "await_ready", flaky)
    topic = broker.topic()
    with closing(PythonWriter(KafkaSettings(brokers=broker.address), unique())) as writer:
        writer.begin()
        writer.send([Outgoing(topic=topic, partition=0, key=b"", value=b"kept")])
        failures.append(errors.KafkaConnectionError("not ready"))
        writer.end()
    assert not failures
    assert [one.value for one in eventually(lambda: broker.read(topic))] == [b"kept"]


def test_a_stopped_producer_sends_nothing_more_and_leaves_no_thread(broker):
    topic, before = broker.topic(), set(threading.enumerate())
    with closing(KafkaProducer(bootstrap_servers=broker.address, linger_ms=20_000)) as producer:
        producer.send(topic, b"unsent")
        internals.stop_sending(producer)
    eventually(lambda: set(threading.enumerate()) <= before, timeout=10)
    assert not broker.read(topic)
