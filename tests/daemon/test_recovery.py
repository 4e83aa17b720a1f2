"""A start after things have changed: incidents still resolve, and unusable state is kept."""

import itertools

import pytest
from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition

from tests.support.workload import assert_paired, messages, published, send, undisturbed


def learned(broker, start, client="kafka-python"):
    topic = broker.topic()
    send(broker, topic, 0, 250)
    daemon = start(topic, client)
    broker.wait_until_consumed(daemon.group, topic)
    assert daemon.stop() == 0
    return daemon


def last_words(daemon):
    assert daemon.wait() == 1
    assert "Traceback" not in daemon.output
    return daemon.output.splitlines()[-1]


def move_group(broker, daemon, offset):
    with KafkaConsumer(bootstrap_servers=broker.address, group_id=daemon.group) as consumer:
        consumer.commit({TopicPartition(daemon.topic, 0): OffsetAndMetadata(offset, "", -1)})


def test_state_that_does_not_fit_is_kept_until_told_to_discard_it(broker, start):
    first = learned(broker, start)
    topic, stored = first.topic, broker.read(first.state_topic)

    message = last_words(start(topic, settings={"input.key": "site"}))
    assert "input.key" in message
    assert "daemon.on_bad_state=discard" in message
    move_group(broker, first, 10)
    assert "moved back to 10" in last_words(start(topic))
    assert broker.read(first.state_topic) == stored

    part = next(m for m in stored if m.key.startswith(b"part"))
    broker.send(first.state_topic, [part.value[:-1]], keys=[part.key])
    assert "does not match its checksum" in last_words(start(topic))

    daemon = start(topic, settings={"daemon.on_bad_state": "discard"})
    daemon.wait_for_log("state discarded")
    broker.wait_until_consumed(daemon.group, topic)
    assert daemon.metric("streamer_records_total", outcome="warming_up") == 128
    assert daemon.stop() == 0
    assert start(topic).wait_for_log("partition restored")["offset"] == 250


def test_deleted_input_stops_the_daemon_until_told_to_skip_it(broker, start, client):
    topic = learned(broker, start, client).topic
    send(broker, topic, 250, 290)
    with broker.admin() as admin:
        admin.delete_records({TopicPartition(topic, 0): 270})

    message = last_words(start(topic, client))
    assert "offsets 250 to 269" in message
    assert "daemon.on_lost_input=skip" in message

    daemon = start(topic, client, {"daemon.on_lost_input": "skip"})
    broker.wait_until_consumed(daemon.group, topic)
    assert daemon.metric("streamer_records_total", outcome="scored") == 20


@pytest.mark.parametrize(
    ("changed", "faults"),
    [
        ({"detector.warmup": 700}, None),
        ({"incidents.min_score": 1000, "detector.false_alarm_rate": 0.05}, None),
        ({"detector.warmup": 700}, {"ignored_stored_settings": True}),
        ({"detector.warmup": 400}, {"ignored_stored_settings": True}),
    ],
    ids=["warm-up", "thresholds", "a version that misses it", "a version that sees it otherwise"],
)
def test_an_incident_resolves_under_its_id_after_a_kill_and_a_change(
    broker, start, changed, faults
):
    topic, static = broker.topic(), {"kafka.instance_id": "only"}
    send(broker, topic, 0, 630)
    first = start(topic, settings=static)
    broker.wait_until_consumed(first.group, topic)
    first.kill()
    before = broker.read_json(first.alerts_topic)
    assert before[-1]["type"] != "resolved"

    send(broker, topic, 630, 890)
    second = start(topic, settings=static | changed, faults=faults)

    assert second.wait_for_log("partition restored")["rereads"] == 630
    broker.wait_until_consumed(first.group, topic)
    events = broker.read_json(first.alerts_topic)
    assert_paired(events)
    assert {event["incident"] for event in events[len(before) :]} == {before[-1]["incident"]}


def test_what_follows_a_committed_offset_among_markers_is_published(broker, start, client):
    """As after a crash: the group is past the checkpoint, and past the last message before it."""
    first = learned(broker, start, client)
    with KafkaProducer(bootstrap_servers=broker.address, transactional_id=first.topic) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        for key, value in itertools.islice(messages(0, pumps=1), 250, 280):
            producer.send(first.topic, value, key)
        producer.commit_transaction()
    move_group(broker, first, 281)
    send(broker, first.topic, 280, 450)

    daemon = start(first.topic, client)
    broker.wait_until_consumed(daemon.group, daemon.topic)
    assert published(broker, daemon)[0] == undisturbed(broker, daemon.topic)[0] != {}
