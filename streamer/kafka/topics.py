"""The input topics and the daemon's own: what each must be like, and making it so."""

import difflib
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import structlog
from kafka import KafkaAdminClient, errors
from kafka.admin import ConfigResource
from kafka.protocol.api_key import ApiKey

from streamer.errors import StreamerError
from streamer.kafka.admin import ask
from streamer.kafka.errors import refusal
from streamer.settings.kafka import LARGEST_BATCH, SHADOW, KafkaSettings

log = structlog.get_logger()

_COMPACTED = {"cleanup.policy": "compact"}
_SMALL_SEGMENTS = (
    {"segment.bytes": str(16 << 20), "segment.ms": "600000", "delete.retention.ms": "3600000"},
    {"segment.bytes": str(50 << 20), "segment.ms": "14400000"},
    {"segment.bytes": str(50 << 20)},
)
"""A state topic's newest segment is never compacted, and a new owner reads all that is not. Where
a policy refuses these, the next are tried. Confluent Cloud allows no segment under 50 MiB."""
_POLICY_REFUSALS = (errors.PolicyViolationError, errors.InvalidConfigurationError)
_FENCING_COMMIT_VERSION = 3
"""Of the TxnOffsetCommit request: the first with the group's generation, from Kafka 2.5."""


class NoSuchTopic(StreamerError):
    pass


@dataclass(frozen=True)
class Topic:
    """A topic as it would be created, and the ACLs needed on it."""

    name: str
    partitions: int
    operations: tuple[str, ...]
    config: dict[str, str] = field(default_factory=dict)
    holds_state: bool = False


class Found(NamedTuple):
    """A topic as the brokers describe it."""

    id: str
    """Empty from brokers before 2.8."""
    partitions: int
    leaderless: frozenset[int]


@dataclass(frozen=True)
class Survey:
    inputs: dict[str, int]
    """The partitions of each input topic."""
    scored: dict[str, int]
    """The same, or with `kafka.rekey` those of the internal topic."""
    present: list[Topic]
    missing: list[Topic]


def prepare(settings: KafkaSettings) -> int:
    """Verify the topics, make the daemon's own as they must be, count the partitions to score."""
    input_name(settings)

    def question(admin: KafkaAdminClient) -> int:
        found = _survey(admin, settings, validate_only=False)
        if found.missing:
            admin.wait_for_topics([topic.name for topic in found.missing])
            _survey(admin, settings, validate_only=False)  # Another replica may have been first.
        return sum(found.scored.values())

    return ask(settings, question)


def survey(settings: KafkaSettings) -> Survey:
    """Raise what `prepare` would, but change nothing."""
    input_name(settings)
    return ask(settings, lambda admin: _survey(admin, settings, validate_only=True))


def input_name(settings: KafkaSettings) -> str:
    if not settings.topic:
        raise StreamerError("no topic: give --topic, or set kafka.topic")
    return settings.topic


def input_names(admin: KafkaAdminClient, settings: KafkaSettings) -> list[str]:
    """The topics that `kafka.topic` lists, whether they exist or not, and those that it matches.

    A pattern matches neither Kafka's own topics nor those of the daemon and its shadows.
    """
    given = settings.topic.split(",")
    names, patterns = {name for name in given if "*" not in name}, [n for n in given if "*" in n]
    own = [str(name) for setting, name in settings if setting.endswith("_topic") and name]
    own = ["__*", f"{settings.group}{SHADOW}*", *(name.replace("{topic}", "*") for name in own)]
    for name in admin.list_topics() if patterns else ():
        if _matches(name, patterns) and not _matches(name, own):
            names.add(name)
    return sorted(names)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def describe(admin: KafkaAdminClient, names: Iterable[str]) -> dict[str, Found]:
    """Those of the topics that exist and may be described."""
    found = {}
    for topic in admin.describe_topics(sorted(names)):
        error = errors.for_code(topic["error_code"])
        if error is errors.NoError:
            identity = str(topic.get("topic_id") or "")
            partitions = topic["partitions"]
            found[topic["name"]] = Found(
                "" if re.fullmatch("[0-]*", identity) else identity,
                len(partitions),
                frozenset(one["partition_index"] for one in partitions if one["leader_id"] < 0),
            )
        elif error not in (
            errors.UnknownTopicOrPartitionError,
            errors.TopicAuthorizationFailedError,
        ):
            raise error(topic["name"])
    return found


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
            create(admin, settings, [topic])
            admin.wait_for_topics([topic.name])

    ask(settings, question)


def needed_topics(settings: KafkaSettings, scored: Mapping[str, int]) -> list[Topic]:
    """The daemon's own topics, given the partitions of each topic that it scores."""
    widest = max(scored.values(), default=1)
    state = _COMPACTED, True
    topics = [
        Topic(settings.alerts_topic, 1, ("Write",)),
        Topic(settings.dead_letter_topic, 1, ("Write",)),
        *(
            Topic(settings.state_topic_of(t), n, ("Read", "Write"), *state)
            for t, n in scored.items()
        ),
        Topic(settings.feedback_topic, 1, ("Read",)),
    ]
    for name in filter(None, (settings.anomalies_topic, settings.scores_topic)):
        topics.append(Topic(name, widest, ("Write",)))
    if settings.rekey:
        topics.append(
            Topic(settings.rekey_topic, widest, ("Read", "Write"), {"cleanup.policy": "delete"})
        )
    return topics


def _survey(admin: KafkaAdminClient, settings: KafkaSettings, validate_only: bool) -> Survey:
    _verify_fencing(admin, settings)
    inputs = {
        name: existing(admin, settings, name, "Read") for name in input_names(admin, settings)
    }
    if not inputs:
        raise NoSuchTopic(f"Kafka at {settings.brokers} has no topic that matches {settings.topic}")
    scored = inputs
    if settings.rekey:
        partitions = count_partitions(admin, settings, settings.rekey_topic, ("Read", "Write"))
        wanted = settings.rekey_partitions or max(inputs.values())
        scored = {settings.rekey_topic: partitions or wanted}
    found = Survey(inputs, scored, [], [])
    for topic in needed_topics(settings, scored):
        partitions = count_partitions(admin, settings, topic.name, topic.operations)
        (found.present if partitions else found.missing).append(topic)
        if partitions and topic.holds_state:
            verify_state(admin, settings, topic)
            add_partitions(admin, settings, topic, partitions, validate_only)
    if found.missing:
        create(admin, settings, found.missing, validate_only)
    return found


def _verify_fencing(admin: KafkaAdminClient, settings: KafkaSettings) -> None:
    _, newest = admin.api_versions().get(ApiKey.TxnOffsetCommit, (0, 0))
    if settings.guarantee == "exactly_once" and newest < _FENCING_COMMIT_VERSION:
        raise StreamerError(
            "exactly_once needs the transactions of Kafka 2.5 or later, which the brokers or "
            "kafka.api_version lack: set kafka.guarantee=at_least_once"
        )


def add_partitions(
    admin: KafkaAdminClient,
    settings: KafkaSettings,
    topic: Topic,
    partitions: int,
    validate_only: bool = False,
) -> None:
    """Give a state topic that has `partitions` as many as its input."""
    if partitions >= topic.partitions:
        return
    try:
        admin.create_partitions({topic.name: topic.partitions}, validate_only=validate_only)
    except errors.InvalidPartitionsError:
        return  # Another replica was first.
    except (errors.AuthorizationError, errors.IncompatibleBrokerVersion, *_POLICY_REFUSALS):
        raise StreamerError(
            f"the input has {topic.partitions} partitions but the state topic only {partitions}, "
            "and this client may not add any; keys that have moved will warm up again once you "
            f"run: {_tool('topics', settings, topic)} --alter --partitions {topic.partitions}"
        ) from None
    if not validate_only:
        log.info("partitions added", topic=topic.name, partitions=topic.partitions)


def verify_state(admin: KafkaAdminClient, settings: KafkaSettings, topic: Topic) -> None:
    """Raise unless an existing state topic keeps all that is written to it."""
    config = _config(admin, topic)
    if not config:
        log.warning("cannot verify that the state topic is compacted", needs="DescribeConfigs")
        return
    alter = f"{_tool('configs', settings, topic)} --alter --add-config"
    if config.get("cleanup.policy", "compact") != "compact":
        raise StreamerError(
            f"the state topic has cleanup.policy={config['cleanup.policy']}, which would delete "
            f"state in use; run: {alter} cleanup.policy=compact"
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


def create(
    admin: KafkaAdminClient,
    settings: KafkaSettings,
    topics: Sequence[Topic],
    validate_only: bool = False,
) -> None:
    """The replication factor is the brokers' default, unless `kafka.topic_config` has one."""
    refused: list[str] = []
    commands = []
    for topic in topics:
        choices = _configs_to_try(settings, topic)
        for config in choices:
            error, cause = _create(admin, topic, config, validate_only)
            if error not in _POLICY_REFUSALS:
                break
        if error in _POLICY_REFUSALS:
            commands.append(_creation(settings, topic, topic.config))
        elif cause:  # No policy has been seen, so name what the strictest known one allows.
            commands.append(_creation(settings, topic, choices[-2 if topic.holds_state else 0]))
        elif error is errors.NoError and not validate_only:
            log.info("topic created", topic=topic.name, config=config)
        refused += filter(None, [cause])
    if refused:
        raise StreamerError(
            f"cannot create topics ({'; '.join(dict.fromkeys(refused))}); "
            f"have an administrator run: {' && '.join(commands)}"
        )


def _configs_to_try(settings: KafkaSettings, topic: Topic) -> list[dict[str, str]]:
    """The best first. What the user has asked for is in all of them."""
    if not topic.holds_state:
        return [topic.config | settings.topic_config]
    asked = settings.topic_config | settings.state_topic_config
    return [topic.config | preferred | asked for preferred in (*_SMALL_SEGMENTS, {})]


def _create(
    admin: KafkaAdminClient, topic: Topic, config: Mapping[str, str], validate_only: bool
) -> tuple[Any, str | None]:
    """The class of the brokers' error, and why they refuse, if they do."""
    configs = dict(config)
    copies = int(configs.pop("replication.factor", -1))
    wanted = {"num_partitions": topic.partitions, "replication_factor": copies, "configs": configs}
    try:
        answer = admin.create_topics(
            {topic.name: wanted}, validate_only=validate_only, raise_errors=False
        )
    except errors.IncompatibleBrokerVersion:
        return errors.IncompatibleBrokerVersion, "the brokers are too old"
    (result,) = answer["topics"]
    error = errors.for_code(result["error_code"])
    if error.retriable:
        raise error(topic.name)
    if error in (errors.NoError, errors.TopicAlreadyExistsError):
        return error, None
    if issubclass(error, errors.AuthorizationError):
        return error, "no Create ACL"
    return error, result["error_message"] or error.message


def _creation(settings: KafkaSettings, topic: Topic, config: Mapping[str, str]) -> str:
    words = [_tool("topics", settings, topic), f"--create --partitions {topic.partitions}"]
    for name, value in config.items():
        if name == "replication.factor":
            words += "--replication-factor", value
        else:
            words += "--config", shlex.quote(f"{name}={value}")
    return " ".join(words)


def _tool(name: str, settings: KafkaSettings, topic: Topic) -> str:
    login = (
        "" if settings.security.protocol == "PLAINTEXT" else " --command-config admin.properties"
    )
    return f"kafka-{name}.sh --bootstrap-server {settings.brokers}{login} --topic {topic.name}"
