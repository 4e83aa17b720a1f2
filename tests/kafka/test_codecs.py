import json

import pytest
from confluent_kafka import Producer

from tests.support.daemon import Daemon
from tests.support.pump import PUMP_SETTINGS, comparable, pump_rows

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]


@pytest.mark.parametrize("client", ["kafka-python", "confluent"])
def test_every_codec_gives_the_events_of_uncompressed_input(broker, client):
    topic = broker.topic(len(CODECS))
    # One batch, as a new topic may refuse the first of two and take the second.
    in_order = {"bootstrap.servers": broker.address, "linger.ms": 20_000}
    for partition, codec in enumerate(CODECS):
        # Written by librdkafka, so that kafka-python does not merely read its own framing.
        producer = Producer(in_order | {"compression.type": codec})
        for row in pump_rows():
            producer.produce(topic, json.dumps(row), partition=partition)
        assert producer.flush(30) == 0
    assert broker.read_json(topic) == pump_rows() * len(CODECS)

    settings = PUMP_SETTINGS | {"kafka.client": client}
    with Daemon(broker.address, topic, settings=settings, forked=True) as daemon:
        broker.wait_until_consumed(daemon.group, topic)
        events = broker.read_json(daemon.alerts_topic)
        plain, *compressed = (
            comparable(event for event in events if event["source"]["partition"] == partition)
            for partition in range(len(CODECS))
        )
        assert plain
        assert compressed == [plain] * 4
