import json
from itertools import chain

from tests.support.command import error_line, streamer
from tests.support.daemon import Daemon
from tests.support.kafka import unique
from tests.support.pump import FAULT, PUMP_SETTINGS, comparable, pump_rows
from tests.support.replay import write_csv


def produce(broker, file, topic, *flags):
    return streamer("produce", file, "--brokers", broker.address, "--topic", topic, *flags)


def test_a_file_sent_through_kafka_gives_the_events_of_its_replay(broker, tmp_path):
    file = write_csv(tmp_path / "pump.csv", pump_rows(2000))
    topic = broker.topic(3)

    assert produce(broker, file, topic).stderr == f"Sent 2,000 messages to {topic}.\n"
    with Daemon(broker.address, topic, settings=PUMP_SETTINGS, forked=True) as daemon:
        broker.wait_until_consumed(daemon.group, topic)
        published = broker.read_json(daemon.alerts_topic)

    replayed = streamer("replay", file, settings=PUMP_SETTINGS).stdout.splitlines()
    assert comparable(published) == comparable(map(json.loads, replayed))
    assert any(e["type"] == "opened" and e["source"]["offset"] in FAULT for e in published)


def test_each_key_keeps_to_one_partition_and_to_its_order(broker, tmp_path):
    pumps = [pump_rows(50, pump=f"pump-{n}") for n in range(12)]
    file = write_csv(tmp_path / "pumps.csv", list(chain(*zip(*pumps, strict=True))))
    topic = unique()

    assert produce(broker, file, topic, "--key", "pump", "--partitions", 3).exit_code == 0

    messages = broker.read(topic)
    assert {message.partition for message in messages} == {0, 1, 2}
    for rows in pumps:
        own = [message for message in messages if message.key == rows[0]["pump"].encode()]
        assert len({message.partition for message in own}) == 1
        assert [float(json.loads(m.value)["flow"]) for m in own] == [row["flow"] for row in rows]


def test_a_message_that_the_broker_refuses_fails_the_command(broker, tmp_path):
    file = write_csv(tmp_path / "wide.csv", [{"flow": 1, "note": "x" * 5000}])
    topic = broker.topic(configs={"max.message.bytes": "1000"})

    message = error_line(produce(broker, file, topic))

    assert message.startswith(f"message 1 did not reach '{topic}'")
    assert message.endswith("larger than Kafka accepts")


def test_a_missing_file_leaves_no_topic_behind(broker, tmp_path):
    topic = unique()
    assert "absent.csv" in error_line(produce(broker, tmp_path / "absent.csv", topic))
    assert topic not in broker.topics()


def test_the_rate_spaces_the_messages(broker, tmp_path):
    file, topic = write_csv(tmp_path / "pump.csv", pump_rows(21)), broker.topic()

    produce(broker, file, topic, "--rate", 20)

    messages = broker.read(topic)
    assert messages[-1].timestamp - messages[0].timestamp >= 500
