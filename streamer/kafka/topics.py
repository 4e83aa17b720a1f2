"""The input topic and the daemon's own: what each must be like, and making it so."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import structlog
from kafka import KafkaAdminClient, errors
from kafka.admin import ConfigResource

from streamer.errors import StreamerError
from streamer.kafka.admin import ask
from streamer.kafka.errors import refusal
from streamer.settings.kafka import KafkaSettings

log = structlog.get_logger()

# The newest segment is never compacted, and a new owner reads all that is not.
STATE_CONFIG = {
    "cleanup.policy": "compact",
    "segment.bytes": str(16 << 20),
    "segment.ms": "600000",
    "delete.retention.ms": "3600000",
}
LARGEST_BATCH = 1_000_512


class NoSuchTopic(StreamerError):
    pass


@dataclass(frozen=True)
class Topic:
    """A topic as it would be created, and the ACLs needed on it."""

    name: str
    partitions: int
    operations: tuple[str, ...]
    config: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Survey:
    partitions: int
    """Of the input topic."""
    present: list[Topic]
    missing: list[Topic]


def prepare(settings: KafkaSettings) -> int:
    """Verify the topics, create those of the daemon that are missing, count input partitions."""
    input_name(settings)

    def question(admin: KafkaAdminClient) -> int:
        found = _survey(admin, settings)
        if found.missing:
            _create(admin, settings, found.missing)
            admin.wait_for_topics([topic.name for topic in found.missing])
            _survey(admin, settings)  # Another replica may have been first, with other settings.
        return found.partitions

    return ask(settings, question)


def survey(settings: KafkaSettings) -> Survey:
    """Raise what `prepare` would, but create nothing."""
    input_name(settings)

    def question(admin: KafkaAdminClient) -> Survey:
        found = _survey(admin, settings)
        if found.missing:
            _create(admin, settings, found.missing, validate_only=True)
        return found

    return ask(settings, question)


def input_name(settings: KafkaSettings) -> str:
    if not settings.topic:
        raise StreamerError("no topic: give --topic, or set kafka.topic")
    return settings.topic


def existing(admin: KafkaAdminClient, settings: KafkaSettings, name: str, operation: str) -> int:
    """The partitions of a topic that must exist and allow `operation`."""
    if partitions := count_partitions(admin, settings, name, [operation]):
        return partitions
    others = [topic for topic in admin.list_topics() if not topic.startswith("__")]
    nearest = difflib.get_close_matches(name, others, n=1)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
    raise NoSuchTopic(f"Kafka at {settings.brokers} has no topic {name!r}{hint}")


def count_partitions(
    admin: KafkaAdminClient, settings: KafkaSettings, name: str, operations: Sequence[str]
) -> int:
    """0 if there is no such topic. Raises if an ACL for one of `operations` is lacking."""
    (found,) = admin.describe_topics([name])
    error = errors.for_code(found["error_code"])
    if error is errors.UnknownTopicOrPartitionError:
        return 0
    if error is errors.TopicAuthorizationFailedError:
        lacking = list(operations)
    elif error is not errors.NoError:
        raise error(name)
    else:
        allowed = found.get("authorized_operations")  # Not every broker tells.
        lacking = [op for op in operations if allowed and op.upper() not in allowed]
    if lacking:
        needed = f"{' and '.join(lacking)} on topic {name!r}"
        raise StreamerError(refusal("TOPIC_AUTHORIZATION_FAILED", needed, settings))
    return len(found["partitions"])


def ensure(settings: KafkaSettings, topic: Topic) -> None:
    """Create one topic unless it exists."""

    def question(admin: KafkaAdminClient) -> None:
        if not count_partitions(admin, settings, topic.name, topic.operations):
            _create(admin, settings, [topic])
            admin.wait_for_topics([topic.name])

    ask(settings, question)


def own_topics(settings: KafkaSettings, partitions: int) -> list[Topic]:
    topics = [
        Topic(settings.alerts_topic, 1, ("Write",)),
        Topic(settings.dead_letter_topic, 1, ("Write",)),
        Topic(settings.state_topic, partitions, ("Read", "Write"), STATE_CONFIG),
        Topic(settings.feedback_topic, 1, ("Read",)),
    ]
    if settings.anomalies_topic:
        topics.append(Topic(settings.anomalies_topic, partitions, ("Write",)))
    return topics


def _survey(admin: KafkaAdminClient, settings: KafkaSettings) -> Survey:
    found = Survey(existing(admin, settings, settings.topic, "Read"), [], [])
    state = None
    for topic in own_topics(settings, found.partitions):
        partitions = count_partitions(admin, settings, topic.name, topic.operations)
        (found.present if partitions else found.missing).append(topic)
        if partitions and topic.name == settings.state_topic:
            state = topic, partitions
    if state:
        _verify_state(admin, settings, *state)
    return found


def _verify_state(
    admin: KafkaAdminClient, settings: KafkaSettings, topic: Topic, partitions: int
) -> None:
    if partitions < topic.partitions:
        raise StreamerError(
            f"{settings.topic!r} has {topic.partitions} partitions but the state topic only "
            f"{partitions}; keys that have moved will warm up again once you run: "
            f"{_tool('topics', settings, topic)} --alter --partitions {topic.partitions}"
        )
    config = _config(admin, topic)
    if not config:
        log.warning("cannot verify that the state topic is compacted", needs="DescribeConfigs")
        return
    alter = f"{_tool('configs', settings, topic)} --alter --add-config"
    if config.get("cleanup.policy", "compact") != "compact":
        raise StreamerError(
            f"the state topic has cleanup.policy={config['cleanup.policy']}, which would delete "
            f"state in use; run: {alter} {','.join(_pairs(topic))}"
        )
    if int(config.get("max.message.bytes", LARGEST_BATCH)) < LARGEST_BATCH:
        raise StreamerError(
            f"the state topic's max.message.bytes={config['max.message.bytes']} is too small for "
            f"the state; run: {alter} max.message.bytes=1048588"
        )


def _config(admin: KafkaAdminClient, topic: Topic) -> dict[str, str]:
    """Empty without the ACL, and from a broker that hangs up on the request, as the demo's does."""
    try:
        found = admin.describe_configs([ConfigResource("topic", topic.name)], config_filter="all")
    except (errors.IncompatibleBrokerVersion, errors.KafkaConnectionError):
        return {}
    return {name: entry["value"] for name, entry in found["topic"][topic.name].items()}


def _create(
    admin: KafkaAdminClient,
    settings: KafkaSettings,
    topics: Sequence[Topic],
    validate_only: bool = False,
) -> None:
    """The replication factor is the brokers' default."""
    wanted: dict[str, Any] = {
        topic.name: {"num_partitions": topic.partitions, "configs": topic.config}
        for topic in topics
    }
    refused: dict[str, str] = {}
    try:
        answer = admin.create_topics(wanted, validate_only=validate_only, raise_errors=False)
    except errors.IncompatibleBrokerVersion:
        answer, refused = {"topics": []}, dict.fromkeys(wanted, "the brokers are too old")
    for result in answer["topics"]:
        error = errors.for_code(result["error_code"])
        if error.retriable:
            raise error(result["name"])
        if issubclass(error, errors.AuthorizationError):
            refused[result["name"]] = "no Create ACL"
        elif error not in (errors.NoError, errors.TopicAlreadyExistsError):
            refused[result["name"]] = result["error_message"] or error.message
        elif error is errors.NoError and not validate_only:
            log.info("topic created", topic=result["name"])
    if refused:
        commands = [_creation(settings, topic) for topic in topics if topic.name in refused]
        raise StreamerError(
            f"cannot create topics ({'; '.join(dict.fromkeys(refused.values()))}); "
            f"have an administrator run: {' && '.join(commands)}"
        )


def _creation(settings: KafkaSettings, topic: Topic) -> str:
    create = f"{_tool('topics', settings, topic)} --create --partitions {topic.partitions}"
    return " --config ".join([create, *_pairs(topic)])


def _pairs(topic: Topic) -> list[str]:
    return [f"{name}={value}" for name, value in topic.config.items()]


def _tool(name: str, settings: KafkaSettings, topic: Topic) -> str:
    login = (
        "" if settings.security.protocol == "PLAINTEXT" else " --command-config admin.properties"
    )
    return f"kafka-{name}.sh --bootstrap-server {settings.brokers}{login} --topic {topic.name}"
