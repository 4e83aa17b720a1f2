"""A trickle is scored in batches, and its state is stored no faster than it comes."""

import itertools
import re
import time
from unittest.mock import Mock

import numpy as np

from streamer.kafka import clients
from streamer.kafka.client import Place
from streamer.settings.kafka import KafkaSettings
from tests.support.daemon import eventually
from tests.support.workload import Feed, messages, send


def test_a_trickle_is_gathered_for_the_batch_delay(broker, client):
    """Ten sends a second, and a fetch is held for one. A message comes in the first after it."""
    place, listener, batches = Place(broker.topic(), 0), Mock(), []
    settings = KafkaSettings(
        brokers=broker.address, topic=place.topic, group=place.topic, client=client
    )
    member = clients.choose(settings).member(settings, 1.0, listener)
    member.subscribe([place.topic])
    eventually(lambda: member.poll(0.1) or listener.assigned.called)
    member.seek(place, 0)

    with Feed(broker.address, place.topic, 1, rate=10):
        began = time.monotonic()
        while len(batches) < 4:
            assert time.monotonic() - began < 60
            batches += member.poll(0.05).values()
    member.close([place])

    assert time.monotonic() - began > 3
    offsets = np.concatenate([batch.offsets for batch in batches])
    assert offsets.tolist() == list(range(len(offsets)))
    assert len(offsets) > 2 * len(batches)


def test_state_is_not_stored_again_until_the_input_is_twice_its_size(broker, start):
    topic = broker.topic()
    send(broker, topic, 0, 250)
    daemon = start(topic, settings={"daemon.checkpoint_interval": "1ms"})

    def heads():
        return [one for one in broker.read(daemon.state_topic) if one.key.startswith(b"head")]

    broker.wait_until_consumed(daemon.group, topic)
    eventually(lambda: daemon.metric("streamer_state_written_bytes_total") > 5000)
    stored, before = daemon.metric("streamer_state_written_bytes_total"), heads()
    sizes = [len(key + value) for key, value in itertools.islice(messages(0, 1), 250, 5000)]
    little, enough = 250 + np.cumsum(sizes).searchsorted([1.5 * stored, 2 * stored]) + 1

    send(broker, topic, 250, little)
    broker.wait_until_consumed(daemon.group, topic)
    assert heads() == before

    send(broker, topic, little, enough)
    eventually(lambda: heads() != before)


def test_large_partitions_are_restored_one_at_a_time(broker, start):
    daemon = start(broker.topic(4), faults={"large_state": True})
    daemon.wait_for_log("partition restored", 4)
    steps = re.findall("restore began|partition restored", daemon.output)
    assert steps == ["restore began", "partition restored"] * 4
