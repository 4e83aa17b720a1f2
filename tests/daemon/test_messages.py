"""Messages that a client library cannot parse hold nothing up."""

import struct

import crc32c
import pytest
from kafka import KafkaProducer
from kafka.record.default_records import DefaultRecordBatchBuilder

from tests.support.workload import messages, published, send, undisturbed


@pytest.fixture
def odd_header_keys(monkeypatch):
    """Lets the tests' producer write the header key "??" as two bytes that are not UTF-8."""
    build = DefaultRecordBatchBuilder.build

    def build_and_alter(builder):
        batch = bytearray(bytes(build(builder)).replace(b"\x04??", b"\x04\xff\xfe"))
        struct.pack_into(">I", batch, 17, crc32c.crc32c(bytes(batch[21:])))
        return batch

    monkeypatch.setattr(DefaultRecordBatchBuilder, "build", build_and_alter)


def test_a_header_key_that_is_not_utf_8_is_stepped_over(broker, start, client, odd_header_keys):
    topic, plain = broker.topic(), broker.topic()
    key, value = next(messages(0, pumps=1))
    with KafkaProducer(bootstrap_servers=broker.address) as producer:
        producer.send(topic, value, key, headers=[("??", b"")]).get(30)
    send(broker, topic, 1, 450)
    send(broker, plain, 0, 450)

    daemon = start(topic, client)

    broker.wait_until_consumed(daemon.group, topic)
    events, letters = published(broker, daemon)
    expected, expected_letters = undisturbed(broker, plain)
    assert [e["score"] for e in events[0]] == [e["score"] for e in expected[0]]
    assert letters == expected_letters
    assert daemon.metric("streamer_records_total") == 450
    assert daemon.stop() == 0


def test_a_message_that_decompresses_past_the_limit_is_set_aside(broker, start, client):
    topic = broker.topic()
    options = {"compression_type": "zstd", "max_request_size": 1 << 26}
    broker.send(topic, [b" " * 20_000_000], **options)
    send(broker, topic, 0, 200)

    daemon = start(topic, client)

    broker.wait_until_consumed(daemon.group, topic)
    headers = dict(broker.read(daemon.dead_letter_topic)[0].headers)
    assert (headers["streamer.reason"], headers["streamer.offset"]) == (b"too_large", b"0")
    assert daemon.metric("streamer_records_total") == 201
