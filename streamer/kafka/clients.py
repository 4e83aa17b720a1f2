"""The choice of a client library."""

from streamer.kafka.client import Client
from streamer.kafka.connection import require_confluent
from streamer.settings.kafka import KafkaSettings


def choose(settings: KafkaSettings) -> Client:
    if settings.client == "kafka-python":
        from streamer.kafka import python_client

        return python_client.CLIENT
    require_confluent("the confluent client")
    from streamer.kafka import confluent_client

    return confluent_client.CLIENT
