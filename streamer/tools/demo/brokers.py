"""A Kafka for the demo, as the environment that points a daemon at it."""

import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

import structlog
from kafka import KafkaAdminClient
from pydantic import SecretStr

from streamer.errors import StreamerError
from streamer.kafka import admin, topics
from streamer.kafka.connection import require_confluent
from streamer.settings.kafka import KafkaSettings, SecuritySettings
from streamer.settings.load import load_settings

log = structlog.get_logger()

Environment = dict[str, str]


def kafka_settings(environment: Environment) -> KafkaSettings:
    return load_settings(environment=environment).kafka


@contextmanager
def embedded() -> Iterator[Environment]:
    """librdkafka's test broker: an older protocol, no transactions, no requests to make topics."""
    require_confluent("the demo without --brokers")
    from confluent_kafka import Producer

    host = Producer({"test.mock.num.brokers": 1, "logger": logging.getLogger("librdkafka")})
    (broker,) = host.list_topics(timeout=10).brokers.values()
    environment = _environment(
        f"{broker.host}:{broker.port}",
        "streamer-demo",
        api_version="2.3",
        guarantee="at_least_once",
    )
    for name in _topic_names(kafka_settings(environment)):
        host.list_topics(name, timeout=10)  # It makes the topics that it is asked about.
    yield environment  # It lives as long as `host`.


@contextmanager
def real(brokers: str, security: SecuritySettings) -> Iterator[Environment]:
    """Topics and a group with a name of their own, deleted at the end."""
    login = {
        f"security__{name}": value.get_secret_value() if isinstance(value, SecretStr) else value
        for name, value in security
        if value is not None
    }
    environment = _environment(brokers, f"streamer-demo-{secrets.token_hex(4)}", **login)
    settings = kafka_settings(environment)

    def remove(client: KafkaAdminClient) -> None:
        client.delete_topics([*{*_topic_names(settings)} & {*client.list_topics()}])
        client.delete_groups([settings.group])

    topics.ensure(settings, topics.Topic(settings.topic, 1, ("Read", "Write")))
    try:
        yield environment
    finally:
        try:
            admin.ask(settings, remove)
        except StreamerError as error:
            log.warning("topics are left behind", prefix=settings.group, cause=str(error))


def _environment(brokers: str, name: str, **more: object) -> Environment:
    kafka = {
        "brokers": brokers,
        "group": name,
        "topic": f"{name}.pumps",
        "alerts_topic": f"{name}.alerts",
        "state_topic": f"{name}.state",
        **more,
    }
    return {f"STREAMER_KAFKA__{setting.upper()}": str(value) for setting, value in kafka.items()}


def _topic_names(settings: KafkaSettings) -> list[str]:
    own = (topic.name for topic in topics.needed_topics(settings, {settings.topic: 1}))
    return [settings.topic, settings.answers_topic, *own]
