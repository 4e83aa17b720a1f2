"""State that cannot be used stops the daemon with the way on, and is left as it was."""

import itertools

from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition

from tests.support.daemon import eventually
from tests.support.workload import messages


def send(broker, topic, start, stop):
    broker.send(topic, [value for _, value in itertools.islice(messages(0, 1), start, stop)])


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


def test_added_partitions_stop_the_daemon_until_the_state_topic_has_as_many(broker, start):
    first = learned(broker, start)

    def widen(topic):
        with broker.admin() as admin:
            admin.create_partitions({topic: 2})
            eventually(lambda: len(admin.describe_topics([topic])[0]["partitions"]) == 2)

    widen(first.topic)
    assert "--alter --partitions 2" in last_words(start(first.topic))

    widen(first.state_topic)
    daemon = start(first.topic)
    daemon.wait_for_log("the input has gained partitions")
    daemon.wait_for_log("partition restored", 2)
    offsets = {entry["partition"]: entry["offset"] for entry in daemon.logs("partition restored")}
    assert offsets == {0: 250, 1: 0}
