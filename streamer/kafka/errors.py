"""Both clients' failures: which are worth another try, and one line that names the cause."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from kafka import errors

from streamer.errors import StreamerError
from streamer.kafka.client import InstanceFenced, Retriable
from streamer.settings.kafka import KafkaSettings

NO_CONNECTION = (errors.KafkaConnectionError, errors.NodeNotReadyError)
TIMEOUTS = (errors.KafkaTimeoutError, errors.RequestTimedOutError)


def classified(name: str, detail: str, settings: KafkaSettings) -> StreamerError | Retriable:
    """`name` is the protocol's for the error, or librdkafka's."""
    match name:
        case "FENCED_INSTANCE_ID":
            return InstanceFenced(
                f"another replica has kafka.instance_id {settings.instance_id!r}: give each its own"
            )
        case "SASL_AUTHENTICATION_FAILED" | "_AUTHENTICATION" if settings.security.uses_tokens:
            return Retriable(f"Kafka refused a token, which may have expired ({name})")
        case "INVALID_SESSION_TIMEOUT":
            return StreamerError(
                "kafka.session_timeout is outside the brokers' "
                "group.min.session.timeout.ms and group.max.session.timeout.ms"
            )
        case "INCONSISTENT_GROUP_PROTOCOL":
            return StreamerError(
                f"another kind of consumer uses group {settings.group!r}: choose another --group"
            )
        case "MESSAGE_SIZE_TOO_LARGE" | "MSG_SIZE_TOO_LARGE" | "RECORD_LIST_TOO_LARGE":
            return StreamerError(
                "Kafka refused a record as too large: "
                "set max.message.bytes=1048588 on the topics that streamer writes to"
            )
        case "UNSUPPORTED_VERSION" | "_UNSUPPORTED_FEATURE":
            return StreamerError(
                f"the brokers lack a feature ({detail}); "
                "if they have no transactions, set kafka.guarantee=at_least_once"
            )
    if message := refusal(name, detail, settings):
        return StreamerError(message)
    return Retriable(detail)


@contextmanager
def without_retries(settings: KafkaSettings) -> Iterator[None]:
    """For a command, or the daemon's start, where nothing is tried again."""
    try:
        yield
    except Retriable as error:
        raise StreamerError(f"cannot reach Kafka at {settings.brokers}: {error}") from error


@contextmanager
def explained(settings: KafkaSettings) -> Iterator[None]:
    """Turn an exception of either client into a StreamerError."""
    try:
        yield
    except Exception as error:
        if message := explain(error, settings):
            raise StreamerError(message) from error
        raise


def explain(error: BaseException, settings: KafkaSettings) -> str | None:
    """What went wrong, or None if `error` comes from neither client."""
    confluent = sys.modules.get("confluent_kafka")
    if confluent and isinstance(error, confluent.KafkaException):
        cause = error.args[0]
        name, detail = cause.name(), cause.str()
    elif isinstance(error, errors.KafkaError):
        name, detail = name_of(error), str(error)
        if isinstance(error, (*NO_CONNECTION, errors.InvalidReceiveError)):
            name = "_TRANSPORT"
        elif isinstance(error, TIMEOUTS):
            name = "_TIMED_OUT"
    else:
        return None
    return refusal(name, detail, settings) or _failure(name, detail, settings)


def name_of(error: errors.KafkaError) -> str:
    """The protocol's name for one of kafka-python's errors, some of which it gives only as text."""
    if "InvalidTransactionTimeoutError" in str(error):
        return "INVALID_TRANSACTION_TIMEOUT"
    return getattr(error, "message", None) or ""


def refusal(name: str, detail: str, settings: KafkaSettings) -> str | None:
    """Explain a failure that trying again will not fix. `name` is the protocol's for the error."""
    security, brokers = settings.security, settings.brokers
    who = f"user {security.username!r}" if security.username else "this client"
    match name:
        case "SASL_AUTHENTICATION_FAILED" | "_AUTHENTICATION":
            proof = "token" if security.uses_tokens else "password"
            return f"Kafka at {brokers} refused the {proof} of {who} ({security.mechanism})"
        case "INVALID_TRANSACTION_TIMEOUT":
            return (
                f"kafka.transaction_timeout ({settings.transaction_timeout:g} s) is above the "
                "brokers' transaction.max.timeout.ms: lower it"
            )
        case "_INVALID_ARG" if "onfiguration property" in detail or "must be" in detail:
            return f"kafka.properties: {detail}"
        case "UNSUPPORTED_SASL_MECHANISM":
            return (
                f"Kafka at {brokers} does not offer kafka.security.mechanism {security.mechanism}"
            )
        case "ILLEGAL_SASL_STATE":
            return f"Kafka at {brokers} does not use SASL: check kafka.security.protocol"
        case "GROUP_AUTHORIZATION_FAILED":
            return f"{who} lacks an ACL: Read on group {settings.group!r}"
        case "TRANSACTIONAL_ID_AUTHORIZATION_FAILED":
            return f"{who} lacks an ACL: Write on transactional ids prefixed '{settings.group}:'"
        case "TOPIC_AUTHORIZATION_FAILED" | "CLUSTER_AUTHORIZATION_FAILED":
            return f"{who} lacks an ACL: {detail}"
    if found := re.search(r"certificate verify failed:? ?([^(]*)", detail):
        why = found[1].strip(" .")
        if "mismatch" in why:
            return f"the certificate of Kafka at {brokers} is for another host name ({why})"
        return (
            f"the certificate of Kafka at {brokers} is not trusted ({why}): "
            "check kafka.security.ca_file"
        )
    if re.search(r"alert (bad cert|unknown ca|certificate)", detail):
        fault = "refused the" if security.cert_file else "requires a"
        return f"Kafka at {brokers} {fault} client certificate: check kafka.security.cert_file"
    return None


def _failure(name: str, detail: str, settings: KafkaSettings) -> str:
    detail = re.sub(r"Kafka\w+Error: |\[Errno -?\d+\] ", "", detail)
    if name not in ("_TRANSPORT", "_TIMED_OUT", "_ALL_BROKERS_DOWN", "_RESOLVE"):
        return f"Kafka at {settings.brokers} failed: {detail}"
    unreachable = f"cannot reach Kafka at {settings.brokers}"
    if re.search(r"disconnect|reset|handshake|closed|frame", detail, re.IGNORECASE):
        return (
            f"{unreachable}: it hung up; is this a Kafka listener "
            f"for kafka.security.protocol {settings.security.protocol}?"
        )
    return f"{unreachable}: {'connection refused' if 'ECONNREFUSED' in detail else detail}"


class _ErrorCapture(logging.Handler):
    """Keeps the exceptions that kafka-python logs, but does not raise, while it connects."""

    def __init__(self) -> None:
        super().__init__()
        self.causes: list[errors.KafkaError] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.causes += (arg for arg in record.args or () if isinstance(arg, errors.KafkaError))


@contextmanager
def captured_errors() -> Iterator[list[errors.KafkaError]]:
    """Hold back kafka-python's log, and yield the growing list of the exceptions in it."""
    logger, handler = logging.getLogger("kafka"), _ErrorCapture()
    propagate, logger.propagate = logger.propagate, False
    logger.addHandler(handler)
    try:
        yield handler.causes
    finally:
        logger.removeHandler(handler)
        logger.propagate = propagate
