import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from kafka.admin import ConfigResource

from streamer.errors import StreamerError
from streamer.kafka import topics
from streamer.settings.kafka import KafkaSettings
from tests.support.kafka import unique


def settings_for(broker, topic, **more):
    names = {"group": unique(), "alerts_topic": "{group}.alerts"}
    return KafkaSettings(brokers=broker.address, topic=topic, **names | more)


def test_the_state_topic_is_made_compacted_with_the_partitions_of_the_input(broker):
    settings = settings_for(broker, broker.topic(3), anomalies_topic="{group}.anomalies")

    assert topics.prepare(settings) == 3

    suffixes = {"alerts", "dead-letters", "feedback", "anomalies", f"state.{settings.topic}"}
    assert {f"{settings.group}.{suffix}" for suffix in suffixes} <= broker.topics()
    with broker.admin() as admin:
        (state,) = admin.describe_topics([settings.state_topic])
        described = admin.describe_configs([ConfigResource("topic", settings.state_topic)])
    config = described["topic"][settings.state_topic]
    assert len(state["partitions"]) == 3
    assert config["cleanup.policy"]["value"] == "compact"
    assert int(config["segment.bytes"]["value"]) <= 64 << 20


def test_replicas_that_start_together_all_find_their_topics(broker):
    settings = settings_for(broker, broker.topic(2))
    with ThreadPoolExecutor(3) as replicas:
        assert list(replicas.map(topics.prepare, [settings] * 3)) == [2, 2, 2]


@pytest.mark.parametrize(
    ("partitions", "configs", "advice"),
    [
        (2, {}, "would delete state in use; run: kafka-configs.sh .* cleanup.policy=compact"),
        (2, {"cleanup.policy": "compact,delete"}, "would delete state in use"),
        (2, {"cleanup.policy": "compact", "max.message.bytes": "100000"}, "too small"),
    ],
)
def test_an_unfit_state_topic_is_refused_with_the_cure(broker, partitions, configs, advice):
    state = broker.topic(partitions, configs=configs)
    with pytest.raises(StreamerError, match=advice):
        topics.prepare(settings_for(broker, broker.topic(2), state_topic=state))


def test_a_misspelt_topic_is_not_created_and_the_nearest_is_suggested(broker):
    topic = broker.topic()
    settings = settings_for(broker, f"{topic}s")
    with pytest.raises(StreamerError, match=f"no topic '{topic}s'; did you mean '{topic}'"):
        topics.prepare(settings)
    assert not {settings.topic, settings.state_topic} & broker.topics()


@pytest.mark.parametrize(("listens", "cause"), [(False, "connection refused"), (True, "no answer")])
def test_an_unreachable_broker_is_named_with_the_cause(listens, cause):
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        if listens:
            nobody.listen()
        address = f"127.0.0.1:{nobody.getsockname()[1]}"
        with pytest.raises(StreamerError, match=f"cannot reach Kafka at {address}: {cause}"):
            topics.prepare(KafkaSettings(brokers=address, topic="pumps", connect_timeout=0.5))
