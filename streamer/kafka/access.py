"""Trying what the daemon needs beyond its topics, without joining its group."""

from collections.abc import Iterator
from contextlib import contextmanager

from kafka import KafkaAdminClient, errors

from streamer.kafka.admin import ask
from streamer.kafka.client import transactional_id
from streamer.kafka.connection import confluent_options
from streamer.kafka.errors import explained
from streamer.settings.kafka import KafkaSettings


def verify_access(settings: KafkaSettings) -> None:
    """Raise if the group or its transactions are forbidden, or the chosen client cannot connect."""

    def question(admin: KafkaAdminClient) -> None:
        with _only_refusals():
            group = admin.describe_groups([settings.group])[settings.group]
            if "READ" not in (group.get("authorized_operations") or ["READ"]):
                raise errors.GroupAuthorizationFailedError
        if settings.guarantee == "exactly_once":
            with _only_refusals():
                admin.describe_transactions([transactional_id(settings, 0)])

    ask(settings, question)
    if settings.client == "confluent":
        options = confluent_options(settings)
        from confluent_kafka.admin import AdminClient

        with explained(settings):
            AdminClient(options).list_topics(timeout=settings.connect_timeout)


@contextmanager
def _only_refusals() -> Iterator[None]:
    """Before the daemon's first run, neither the group nor its coordinator need exist."""
    try:
        yield
    except errors.AuthorizationError:
        raise
    except errors.KafkaError:
        return
