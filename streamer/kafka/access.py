"""Trying what the daemon needs beyond its topics, without joining its group."""

from contextlib import closing, suppress

from kafka import KafkaAdminClient, errors

from streamer.errors import StreamerError
from streamer.kafka import clients
from streamer.kafka.admin import ask
from streamer.kafka.client import Outgoing, Retriable
from streamer.kafka.connection import confluent_options
from streamer.kafka.errors import captured_errors, explained
from streamer.kafka.topics import Survey
from streamer.settings.kafka import KafkaSettings


def verify_access(settings: KafkaSettings, survey: Survey) -> None:
    """Raise if the group is forbidden, the chosen client cannot connect, or transactions fail."""

    def question(admin: KafkaAdminClient) -> None:
        try:
            group = admin.describe_groups([settings.group])[settings.group]
        except errors.AuthorizationError:
            raise
        except errors.KafkaError:
            return  # Before the daemon's first run, the group's coordinator need not exist.
        if "READ" not in (group.get("authorized_operations") or ["READ"]):
            raise errors.GroupAuthorizationFailedError

    ask(settings, question)
    if settings.client == "confluent":
        options = confluent_options(settings, {})
        from confluent_kafka.admin import AdminClient

        with explained(settings):
            AdminClient(options).list_topics(timeout=settings.connect_timeout)
    if settings.guarantee == "exactly_once":
        _try_transaction(settings, survey)


def _try_transaction(settings: KafkaSettings, survey: Survey) -> None:
    """It has an id that no daemon uses, deletes a key that no state has, and is aborted."""
    name = f"{settings.group}:{next(iter(survey.scored))}:check"
    probes = [Outgoing(t.name, b"check", None, 0) for t in survey.present if t.holds_state]
    try:
        with captured_errors(), closing(clients.choose(settings).writer(settings, name)) as writer:
            writer.begin()
            try:
                writer.send(probes)
            finally:
                with suppress(Retriable):
                    writer.abort()
    except Retriable as error:
        raise StreamerError(
            f"a transaction failed ({error}); "
            "brokers without transactions need kafka.guarantee=at_least_once"
        ) from error
