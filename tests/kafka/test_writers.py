"""A fenced producer is a reason to try again, however its library tells of it."""

from contextlib import closing

import pytest

from streamer.kafka import clients
from streamer.kafka.client import Outgoing, Retriable
from streamer.settings.kafka import KafkaSettings


@pytest.mark.parametrize("client", ["kafka-python", "confluent"])
@pytest.mark.parametrize("topic_is_new", [False, True], ids=["same topic", "another topic"])
def test_a_fenced_writer_is_interrupted_and_publishes_nothing(broker, client, topic_is_new):
    topics = broker.topic(), broker.topic()
    settings = KafkaSettings(brokers=broker.address, client=client)
    new_writer = clients.choose(settings).writer
    with closing(new_writer(settings, topics[0])) as fenced:
        fenced.begin()
        fenced.send([Outgoing(topics[0], b"", b"aborted")])
        new_writer(settings, topics[0]).close()

        with pytest.raises(Retriable):
            fenced.send([Outgoing(topics[topic_is_new], b"", b"refused")] * 100)

    assert not broker.read(topics[0]) + broker.read(topics[1])
