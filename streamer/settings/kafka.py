"""Settings of the brokers, the topics and the way in."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from streamer.settings.section import Duration, Section

_BROKER = re.compile(r"(?:[\w.-]+|\[[\w:.%]+\])(?::(?P<port>\d{1,5}))?", re.ASCII)
_TOPIC = re.compile(r"[A-Za-z0-9._-]{1,249}")
_ROLES = ("alerts", "dead_letter", "state", "feedback", "anomalies", "answers", "scores", "rekey")
_OWN_TOPICS = tuple(f"{role}_topic" for role in _ROLES)
"""The settings that name a topic to which streamer writes."""
_GUARANTEE = "would break the guarantees"
_REFUSED_PROPERTIES = {
    r"(request\.required\.)?acks|enable\.idempotence|transactional\.id": _GUARANTEE,
    r"isolation\.level|.*auto\.(commit|offset|create).*": _GUARANTEE,
    r"max\.in\.flight.*|(message\.send\.max\.)?retries": _GUARANTEE,
    r"partition(er|\.assignment.*)|group\.(protocol|remote).*|.*serializer": _GUARANTEE,
    r"enable\.partition\.eof|delivery\.report.*|max\.poll\.records|kafka\.client": _GUARANTEE,
    r"topic\.(?!metadata\.).*|default\.topic\.config|plugin\..*|test\..*": _GUARANTEE,
    r"bootstrap\.servers|metadata\.broker\.list": "is set by kafka.brokers",
    r"group\.id": "is set by kafka.group",
    r"group\.instance\.id": "is set by kafka.instance_id",
    r"session\.timeout\.ms": "is set by kafka.session_timeout",
    r"max\.poll\.interval\.ms": "is set by kafka.max_poll_interval",
    r"transaction\.timeout\.ms": "is set by kafka.transaction_timeout",
    r"api\.version": "is set by kafka.api_version",
    r"fetch\.(wait\.max|max\.wait)\.ms": "is set by daemon.batch_delay",
    r"security\.protocol|sasl\..*|(enable\.)?ssl\..*": "is set by kafka.security",
}
"""Patterns of client properties that cannot be passed through, and why."""
SHADOW = ".shadow."
"""Stands between the live group and the name of a shadow, in its group and topics."""
LARGEST_BATCH = 1_000_512
"""Bytes of the largest record that the daemon writes, with its framing."""


def _with_commas(value: object) -> object:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


def _to_brokers(value: str) -> str:
    brokers = []
    for broker in value.replace(",", " ").split() or [""]:
        match = _BROKER.fullmatch(broker)
        if not match or int(match["port"] or 0) > 65535:
            raise ValueError("expected HOST:PORT, or several with commas between, and no scheme")
        brokers.append(broker if match["port"] else f"{broker}:9092")
    return ",".join(brokers)


def _legal_topic(name: str) -> str:
    if not _TOPIC.fullmatch(name):
        raise ValueError(f"{name!r} is no topic name: use up to 249 letters, digits, . _ or -")
    return name


def _is_several(topic: str) -> bool:
    return "," in topic or "*" in topic


def _to_inputs(value: str) -> str:
    names = dict.fromkeys(name.strip() for name in value.split(","))
    if len(names) > 1:
        names.pop("", None)
    for name in names:
        if not _TOPIC.fullmatch(name.replace("*", "x")):
            _legal_topic(name)
    return ",".join(names)


def _to_properties(value: object) -> object:
    """Dotted names with text values. TOML nests a dotted name, and a variable has underscores."""
    if not isinstance(value, dict):
        return value
    flat: dict[str, str] = {}
    for name, given in value.items():
        name = str(name).lower().replace("_", ".")
        if isinstance(nested := _to_properties(given), dict):
            flat |= {f"{name}.{inner}": text for inner, text in nested.items()}
        else:
            flat[name] = str(given).lower() if isinstance(given, bool) else str(given)
    return flat


def _safe_properties(properties: dict[str, str]) -> dict[str, str]:
    for name in properties:
        for pattern, reason in _REFUSED_PROPERTIES.items():
            if re.fullmatch(pattern, name):
                raise ValueError(f"{name} {reason}")
    return properties


def _safe_topic_config(config: dict[str, str]) -> dict[str, str]:
    for name in {"max.message.bytes", "replication.factor"} & config.keys():
        if not config[name].isdecimal():
            raise ValueError(f"{name} must be a whole number")
    if "cleanup.policy" in config:
        raise ValueError(f"cleanup.policy {_GUARANTEE}")
    if config.get("unclean.leader.election.enable", "").lower() == "true":
        raise ValueError(f"unclean.leader.election.enable {_GUARANTEE}")
    if int(config.get("max.message.bytes", LARGEST_BATCH)) < LARGEST_BATCH:
        raise ValueError(f"max.message.bytes under {LARGEST_BATCH} {_GUARANTEE}")
    return config


_Listed = Annotated[str, BeforeValidator(_with_commas)]
Properties = Annotated[
    dict[str, str], BeforeValidator(_to_properties), AfterValidator(_safe_properties)
]
TopicConfig = Annotated[
    dict[str, str], BeforeValidator(_to_properties), AfterValidator(_safe_topic_config)
]


def _upper(value: object) -> object:
    return value.upper() if isinstance(value, str) else value


class SecuritySettings(Section):
    """Encryption and authentication of the connections to Kafka."""

    protocol: Annotated[
        Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], BeforeValidator(_upper)
    ] = "PLAINTEXT"
    """The security protocol of the brokers' listener."""
    ca_file: Path | None = None
    """PEM certificates that vouch for the brokers. With none, the system's do."""
    cert_file: Path | None = None
    """The client's PEM certificate, for mutual TLS."""
    key_file: Path | None = None
    """The client's PEM private key, unless `cert_file` holds it too."""
    key_password: SecretStr | None = None
    """The password of the private key."""
    key_password_file: Path | None = None
    """A file that holds `key_password`."""
    mechanism: Annotated[
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"], BeforeValidator(_upper)
    ] = "PLAIN"
    """The SASL mechanism."""
    username: str | None = None
    """The SASL user. With OAUTHBEARER, the client id."""
    password: SecretStr | None = None
    """The SASL password. With OAUTHBEARER, the client secret."""
    password_file: Path | None = None
    """A file that holds `password`."""
    token_url: str | None = None
    """For OAUTHBEARER, the OIDC endpoint that grants tokens for client credentials."""
    token_ca_file: Path | None = None
    """PEM certificates that vouch for `token_url`. With none, the system's do."""
    scope: str | None = None
    """The scope to ask a token for."""
    aws_region: str | None = Field(None, pattern=r"^[a-z0-9-]+$")
    """For OAUTHBEARER on Amazon MSK with IAM, the cluster's region. It needs the extra `msk`."""
    extensions: dict[
        Annotated[str, Field(pattern=r"^[A-Za-z]+$")],
        Annotated[str, Field(pattern=r"^[!-+\--~]+$")],
    ] = Field(default_factory=dict)
    """SASL extensions sent with the token, such as Confluent Cloud's `logicalCluster`."""

    @field_validator("token_url")
    @classmethod
    def _is_http(cls, url: str | None) -> str | None:
        if url is not None and (urlsplit(url).scheme not in ("http", "https") or "@" in url):
            raise ValueError("expected an address that starts with https:// and has no password")
        return url

    @property
    def tls(self) -> bool:
        return self.protocol.endswith("SSL")

    @property
    def sasl(self) -> bool:
        return self.protocol.startswith("SASL")

    @property
    def uses_tokens(self) -> bool:
        return self.mechanism == "OAUTHBEARER"

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        """Refuse credentials that the protocol would ignore, and so connect without."""
        if self.password and self.password_file:
            raise ValueError("give password or password_file, not both")
        if self.key_password and self.key_password_file:
            raise ValueError("give key_password or key_password_file, not both")
        has_password = self.password or self.password_file
        if self.aws_region:
            if self.protocol != "SASL_SSL" or not self.uses_tokens:
                raise ValueError("aws_region needs protocol SASL_SSL and mechanism OAUTHBEARER")
            if self.username or has_password or self.token_url:
                raise ValueError("aws_region takes the place of username, password and token_url")
        elif self.sasl and not (self.username and has_password):
            raise ValueError(f"{self.protocol} needs username, and password or password_file")
        if not self.sasl and (self.username or has_password):
            raise ValueError("a username and password need protocol SASL_SSL or SASL_PLAINTEXT")
        if self.uses_tokens and not (self.sasl and (self.token_url or self.aws_region)):
            raise ValueError("OAUTHBEARER needs token_url, and protocol SASL_SSL or SASL_PLAINTEXT")
        for_tokens = self.token_url or self.token_ca_file or self.scope or self.extensions
        if for_tokens and not self.uses_tokens:
            raise ValueError("token_url, scope and extensions need mechanism OAUTHBEARER")
        if not self.tls and (self.ca_file or self.cert_file):
            raise ValueError("certificates need protocol SSL or SASL_SSL")
        if not self.cert_file and (self.key_file or self.key_password or self.key_password_file):
            raise ValueError("a private key needs cert_file")
        return self


class KafkaSettings(Section):
    """Where records come from, where results go, and how the consumer group behaves."""

    brokers: Annotated[_Listed, AfterValidator(_to_brokers)] = "localhost:9092"
    """HOST:PORT of one or more brokers, as a list or with commas between."""
    topic: Annotated[_Listed, AfterValidator(_to_inputs)] = ""
    """The topic of input records, or several with commas between. `*` matches any text."""
    rekey: bool = False
    """Pass the input through `rekey_topic`, so that all records of a key meet in one partition."""
    group: str = Field("streamer", min_length=1)
    """The consumer group. Replicas with the same group share the work."""
    alerts_topic: str = "streamer.alerts"
    """Receives incident events. `{group}` and `{topic}` are filled in, here and below."""
    dead_letter_topic: str = Field("{group}.dead-letters", validate_default=True)
    """Receives messages that cannot be used, with the reason."""
    state_topic: str = Field("{group}.state.{topic}", validate_default=True)
    """Holds the windows, models and open incidents."""
    feedback_topic: str = Field("{group}.feedback", validate_default=True)
    """Carries verdicts and the other commands to the daemon."""
    answers_topic: str = Field("{group}.answers", validate_default=True)
    """Carries the daemon's answers to commands."""
    anomalies_topic: str | None = None
    """If set, receives every record that scores above 1."""
    scores_topic: str | None = None
    """If set, receives the score of every record."""
    scores_expected: bool = False
    """Add each feature's observed and expected value to the records of `scores_topic`."""
    rekey_topic: str = Field("{group}.rekeyed", validate_default=True)
    """With `rekey`, holds the input's messages in event-time order, partitioned by their key."""
    rekey_partitions: int | None = Field(None, ge=1)
    """Of a new `rekey_topic`. By default the widest input's, or 1 if all keys share a model."""
    rekey_wait: Duration = 1.0
    """With `rekey`, how long a new message waits for earlier ones from other partitions."""
    client: Literal["kafka-python", "confluent"] = "kafka-python"
    """The client library. `confluent` is faster and needs the extra `fast`."""
    guarantee: Literal["exactly_once", "at_least_once"] = "exactly_once"
    """`at_least_once` serves brokers without transactions; a repeated event keeps its id."""
    start: Literal["earliest", "latest"] = "earliest"
    """Where a new group starts to read."""
    instance_id: str | None = None
    """A name unique to this replica, so that a quick restart causes no rebalance."""
    connect_timeout: Duration = 10.0
    """How long a command tries to reach the brokers when it starts."""
    session_timeout: Duration = 45.0
    """Silence after which the group gives a replica's partitions to the others."""
    max_poll_interval: Duration = 300.0
    """Time without a poll after which a replica leaves the group."""
    transaction_timeout: Duration = 60.0
    """Time after which the brokers abort a commit. At most their `transaction.max.timeout.ms`."""
    api_version: str | None = Field(None, pattern=r"^\d+\.\d+(\.\d+)?$", coerce_numbers_to_str=True)
    """The newest Kafka version, such as "2.8", whose protocol kafka-python may speak."""
    properties: Properties = Field(default_factory=dict)
    """Other properties of the client library, such as `client.rack` or `compression.type`."""
    topic_config: TopicConfig = Field(default_factory=dict)
    """Settings for every topic that the daemon creates, `replication.factor` among them."""
    state_topic_config: TopicConfig = Field(default_factory=dict)
    """Further settings for the state topic, when the daemon creates it."""
    security: SecuritySettings = SecuritySettings()

    @property
    def several(self) -> bool:
        """Whether `topic` is a list or a pattern."""
        return _is_several(self.topic)

    def shadow(self, name: str, inputs: list[str]) -> "KafkaSettings":
        """For a daemon beside this one, whose group and topics all start with GROUP.shadow.NAME."""
        optional = [role for role in ("anomalies", "scores") if getattr(self, f"{role}_topic")]
        return KafkaSettings.model_validate(
            {field: value for field, value in self if field not in _OWN_TOPICS}
            | {f"{role}_topic": f"{{group}}.{role}" for role in ("alerts", *optional)}
            | {"group": f"{self.group}{SHADOW}{name}", "topic": inputs, "start": "latest"}
        )

    def state_topic_of(self, topic: str) -> str:
        """Each topic that is scored has a state topic of its own."""
        return self.state_topic.replace("{topic}", topic)

    def state_topic_before_rekey(self, topic: str) -> str:
        """The one that an input topic had while it was scored itself."""
        return topic.join(self.state_topic.rsplit("rekeyed", 1))

    @field_validator(*_OWN_TOPICS)
    @classmethod
    def _fill_in(cls, name: str | None, info: ValidationInfo) -> str | None:
        if name is None:
            return None
        name = name.replace("{group}", info.data.get("group", "group"))
        topic = info.data.get("topic", "topic")
        if info.field_name == "state_topic" and info.data.get("rekey"):
            topic = "rekeyed"
        elif info.field_name == "state_topic" and _is_several(topic):
            if "{topic}" not in name:
                raise ValueError("with several input topics, it must contain {topic}")
            _legal_topic(name.replace("{topic}", "x"))
            return name
        elif "{topic}" in name and _is_several(topic):
            raise ValueError("with several input topics, it cannot contain {topic}")
        return _legal_topic(name.replace("{topic}", topic))

    @model_validator(mode="after")
    def _keep_topics_apart(self) -> Self:
        seen = dict.fromkeys(self.topic.split(","), "topic")
        for field in _OWN_TOPICS:
            name = getattr(self, field)
            if name and seen.setdefault(name, field) != field:
                raise ValueError(f"{seen[name]} and {field} are both {name!r}: they must differ")
        return self
