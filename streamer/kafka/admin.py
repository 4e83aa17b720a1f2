"""Admin requests on a new connection, with errors that name a wrong address or credential."""

from collections.abc import Callable
from typing import TypeVar

from kafka import KafkaAdminClient, errors
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from streamer.errors import StreamerError
from streamer.kafka import internals
from streamer.kafka.connection import python_options
from streamer.kafka.errors import (
    NO_CONNECTION,
    TIMEOUTS,
    captured_errors,
    explain,
    explained,
    refusal,
)
from streamer.settings.kafka import KafkaSettings

Answer = TypeVar("Answer")


def ask(settings: KafkaSettings, question: Callable[[KafkaAdminClient], Answer]) -> Answer:
    """Connect and call `question`, again if a broker fails meanwhile."""
    with explained(settings), captured_errors() as causes, _connect(settings, causes) as admin:
        try:
            return _retrying(settings)(question, admin)
        except NO_CONNECTION as error:
            advertised = ",".join(internals.advertised_brokers(admin))
            raise StreamerError(
                f"Kafka at {settings.brokers} sends its clients to {advertised}, "
                "which cannot be reached from here: check the brokers' advertised.listeners"
            ) from error


def _retrying(settings: KafkaSettings) -> Retrying:
    return Retrying(
        retry=retry_if_exception_type(errors.RetriableError),
        stop=stop_after_delay(settings.connect_timeout),
        wait=wait_fixed(0.1),
        reraise=True,
    )


def _connect(settings: KafkaSettings, causes: list[errors.KafkaError]) -> KafkaAdminClient:
    """The client retries even a wrong password until its timeout, so give it growing ones."""
    options = python_options(settings, KafkaAdminClient)
    remaining, timeout = settings.connect_timeout, 1.0
    while True:
        timeout = min(timeout, remaining)
        try:
            options["bootstrap_timeout_ms"] = timeout * 1000
            return internals.new_client(KafkaAdminClient, options)
        except errors.KafkaTimeoutError as error:
            for cause in causes:
                if message := refusal(getattr(cause, "message", ""), str(cause), settings):
                    raise StreamerError(message) from error
            remaining, timeout = remaining - timeout, 2 * timeout
            if remaining <= 0:
                told = [c for c in causes if not isinstance(c, TIMEOUTS)]
                silence = errors.KafkaTimeoutError(f"no answer in {settings.connect_timeout:g} s")
                raise StreamerError(explain(told[0] if told else silence, settings)) from error
