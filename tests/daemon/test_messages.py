"""Messages that a client library cannot parse hold nothing up."""

from pathlib import Path

import numpy as np
from kafka import KafkaProducer

from tests.support.daemon import Daemon
from tests.support.workload import messages, odd_header_keys, published, send, undisturbed


def test_a_header_key_that_is_not_utf_8_is_stepped_over(broker, start, client):
    topic, plain = broker.topic(), broker.topic()
    key, value = next(messages(0, pumps=1))
    with odd_header_keys(), KafkaProducer(bootstrap_servers=broker.address) as producer:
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
    broker.send(topic, [b"start" + b" " * 20_000_000], keys=["key"], **options)
    send(broker, topic, 0, 200)

    daemon = start(topic, client)

    broker.wait_until_consumed(daemon.group, topic)
    letter = broker.read(daemon.dead_letter_topic)[0]
    headers = dict(letter.headers)
    assert (headers["streamer.reason"], headers["streamer.offset"]) == (b"too_large", b"0")
    assert (letter.key, letter.value[:5], len(letter.value)) == (b"key", b"start", 995_901)
    assert headers["streamer.original_bytes"] == b"20000008"
    assert daemon.metric("streamer_records_total") == 201


def test_a_batch_damaged_on_the_broker_s_disk_is_set_aside(broker, start, client):
    topic = broker.topic()
    send(broker, topic, 0, 150)
    broker.send(topic, [b"intact"])
    send(broker, topic, 150, 200)
    with broker.admin() as admin:
        folder = admin.describe_log_dirs({topic: [0]})[0]["log_dirs"][0]["log_dir"]
    (segment,) = Path(folder).glob(f"{topic}-0/*.log")
    with segment.open("r+b") as file:
        file.seek(file.read().index(b"intact"))
        file.write(b"rotten")

    daemon = start(topic, client)

    broker.wait_until_consumed(daemon.group, topic)
    letters = [dict(letter.headers) for letter in broker.read(daemon.dead_letter_topic)]
    (lost,) = (letter for letter in letters if b"checksum" in letter["streamer.detail"])
    assert lost["streamer.offset"] == b"150"
    assert daemon.metric("streamer_records_total") == 201


def test_a_small_message_with_a_huge_score_record_does_not_stop_the_daemon(broker):
    topic, rng = broker.topic(), np.random.default_rng(0)
    broker.send(topic, [{"流" * 200: rng.integers(99, size=2000).tolist()} for _ in range(17)])
    scores = {"kafka.scores_topic": f"{topic}.scores", "kafka.scores_expected": "true"}
    settings = scores | {"detector.warmup": 16}
    with Daemon(broker.address, topic, settings=settings, forked=True) as daemon:
        broker.wait_until_consumed(daemon.group, topic)
    records = broker.read_json(f"{topic}.scores")
    assert [record["source"]["offset"] for record in records] == list(range(17))
    assert len(records[-1]["features"]) == 1024
