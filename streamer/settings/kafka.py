"""Settings of the brokers, the topics and the way in."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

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
_OWN_TOPICS = ("alerts", "dead_letter", "state", "feedback", "anomalies", "answers", "scores")


def _to_brokers(value: object) -> object:
    if isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    if not isinstance(value, str):
        return value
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
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"], BeforeValidator(_upper)
    ] = "PLAIN"
    """The SASL mechanism."""
    username: str | None = None
    """The SASL user."""
    password: SecretStr | None = None
    """The SASL password."""
    password_file: Path | None = None
    """A file that holds `password`."""

    @property
    def tls(self) -> bool:
        return self.protocol.endswith("SSL")

    @property
    def sasl(self) -> bool:
        return self.protocol.startswith("SASL")

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        """Refuse credentials that the protocol would ignore, and so connect without."""
        if self.password and self.password_file:
            raise ValueError("give password or password_file, not both")
        if self.key_password and self.key_password_file:
            raise ValueError("give key_password or key_password_file, not both")
        has_password = self.password or self.password_file
        if self.sasl and not (self.username and has_password):
            raise ValueError(f"{self.protocol} needs username, and password or password_file")
        if not self.sasl and (self.username or has_password):
            raise ValueError("a username and password need protocol SASL_SSL or SASL_PLAINTEXT")
        if not self.tls and (self.ca_file or self.cert_file):
            raise ValueError("certificates need protocol SSL or SASL_SSL")
        if not self.cert_file and (self.key_file or self.key_password or self.key_password_file):
            raise ValueError("a private key needs cert_file")
        return self


class KafkaSettings(Section):
    """Where records come from, where results go, and how the consumer group behaves."""

    brokers: Annotated[str, BeforeValidator(_to_brokers)] = "localhost:9092"
    """HOST:PORT of one or more brokers, as a list or with commas between."""
    topic: Annotated[str, AfterValidator(_legal_topic)] = ""
    """The topic of input records."""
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
    api_version: str | None = Field(None, pattern=r"^\d+\.\d+(\.\d+)?$", coerce_numbers_to_str=True)
    """The newest Kafka version, such as "2.8", whose protocol kafka-python may speak."""
    security: SecuritySettings = SecuritySettings()

    @field_validator(*(f"{role}_topic" for role in _OWN_TOPICS))
    @classmethod
    def _fill_in(cls, name: str | None, info: ValidationInfo) -> str | None:
        if name is None:
            return None
        for field in ("group", "topic"):
            name = name.replace(f"{{{field}}}", info.data.get(field, field))
        return _legal_topic(name)

    @model_validator(mode="after")
    def _keep_topics_apart(self) -> Self:
        seen: dict[str, str] = {}
        for field in ("topic", *(f"{role}_topic" for role in _OWN_TOPICS)):
            name = getattr(self, field)
            if name and seen.setdefault(name, field) != field:
                raise ValueError(f"{seen[name]} and {field} are both {name!r}: they must differ")
        return self
