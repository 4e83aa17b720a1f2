"""Sending an operator's command to the replicas of a group, and saying what came of it.

Each function returns the sentence to show, and raises StreamerError if the command has failed.
A command that nobody has answered has not failed: it waits in Kafka.
"""

import os
import re
import secrets
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import msgspec
from kafka import KafkaAdminClient, KafkaConsumer
from msgspec.structs import replace

from streamer import wording
from streamer.commands import MAX_COMMAND_BYTES, Answer, Command, Judge
from streamer.errors import StreamerError
from streamer.events import Verdict
from streamer.kafka import admin, plain, topics
from streamer.settings.kafka import KafkaSettings

_INCIDENT = re.compile(r"[0-9a-f]{20}")
_GRACE = 1.0
"""Seconds to wait for more, once the answers so far would do."""
_CLOCK_OFF = 900.0
"""Seconds between a key's last record and now from which `mute` points out the difference."""


@dataclass
class Reply:
    """The answers to one command."""

    answers: list[Answer] = field(default_factory=list)
    other_topics: set[str] = field(default_factory=set)
    """Read by daemons of the group that were not meant."""
    silence: str = ""
    """Why there is no answer, if there is none."""

    @property
    def found(self) -> list[Answer]:
        return [answer for answer in self.answers if answer.found]

    @property
    def missing(self) -> int:
        """The partitions that have not answered in full, of the topics that have answered."""
        expected: dict[str, int] = {}
        for answer in self.answers:
            expected[answer.topic] = max(answer.partitions, expected.get(answer.topic, 0))
        done = {(answer.topic, answer.partition) for answer in self.answers if not answer.more}
        return max(0, sum(expected.values()) - len(done))

    @property
    def complete(self) -> bool:
        return bool(self.answers) and not self.missing

    @property
    def shortfall(self) -> str:
        """Who has not answered, as the start of a sentence."""
        if self.answers:
            return f"{wording.count(self.missing, 'partition')} did not answer"
        return self.silence

    def add(self, answer: Answer) -> None:
        """A partition's next owner may answer again. The first whole answer stands."""
        place = answer.topic, answer.partition
        if not any((a.topic, a.partition) == place and not a.more for a in self.answers):
            self.answers.append(answer)


def send(settings: KafkaSettings, command: Command, wait: float, one_will_do: bool) -> Reply:
    """Wait up to `wait` seconds for all partitions, or with `one_will_do` for one that acts."""
    sender = f"{os.environ.get('USER', '')}@{socket.gethostname()}".lstrip("@")
    command = replace(command, id=secrets.token_hex(10), sent=time.time(), by=sender)
    try:
        message = msgspec.json.encode(command)
    except UnicodeEncodeError:
        raise StreamerError("the key is not valid text: check the terminal's encoding") from None
    if len(message) > MAX_COMMAND_BYTES:
        raise StreamerError(f"the command is longer than {MAX_COMMAND_BYTES:,} bytes")
    deaf = admin.ask(settings, lambda client: _verify_topics(client, settings))
    reply = Reply(silence=deaf or f"No daemon answered within {wording.duration(wait)}")
    with ExitStack() as stack:
        if not deaf:
            consumer = stack.enter_context(plain.reading(settings, settings.answers_topic, 1))
            for partition, end in consumer.end_offsets(list(consumer.assignment())).items():
                consumer.seek(partition, end)
        with plain.sending(settings, settings.feedback_topic) as producer:
            producer.send(None, message)
        if not deaf:
            _listen(consumer, command, reply, wait, one_will_do)
    if reply.other_topics and not reply.answers:
        raise StreamerError(
            f"no daemon of group {settings.group!r} answered for topic {command.topic!r}; "
            f"those that run read {_listing(sorted(reply.other_topics))}"
        )
    return reply


def _verify_topics(client: KafkaAdminClient, settings: KafkaSettings) -> str:
    """Raise if no command can be sent. Return why no answer can be heard, or ""."""
    try:
        topics.existing(client, settings, settings.feedback_topic, "Write")
    except topics.NoSuchTopic as error:
        raise StreamerError(f"no daemon has run with --group {settings.group}: {error}") from None
    try:
        topics.existing(client, settings, settings.answers_topic, "Read")
    except topics.NoSuchTopic:
        return f"No daemon can answer, since none has made the topic {settings.answers_topic!r}"
    except StreamerError as error:
        return f"No answer can be read ({error})"
    return ""


def _listen(
    consumer: KafkaConsumer, command: Command, reply: Reply, wait: float, one_will_do: bool
) -> None:
    deadline = time.monotonic() + wait
    while time.monotonic() < deadline:
        for messages in consumer.poll(timeout_ms=100).values():
            for message in messages:
                try:
                    answer = msgspec.json.decode(message.value or b"", type=Answer)
                except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                    continue  # Not written by a daemon, so not meant for this command.
                if answer.command == command.id and command.topic in ("", answer.topic):
                    reply.add(answer)
                elif answer.command == command.id:
                    reply.other_topics.add(answer.topic)
        # With no topic named, a daemon of the group on another topic may yet have the key.
        if reply.complete and (reply.found or command.topic):
            return
        if reply.complete or (reply.found and one_will_do):
            deadline = min(deadline, time.monotonic() + _GRACE)


def judge(settings: KafkaSettings, incident: str, verdict: Verdict, wait: float) -> str:
    name = incident.strip(" \r\n\"',").lower()
    if not _INCIDENT.fullmatch(name):
        raise StreamerError(
            f"{incident!r} is no incident id: give the 20 characters of an event's `incident`"
        )
    reply = send(settings, Judge(incident=name, verdict=verdict), wait, one_will_do=True)
    if reply.found:
        return f"Incident {name} is marked {verdict}."
    return _queued(
        reply,
        settings,
        f"no stream of group {settings.group!r} remembers incident {name}; "
        "`streamer inspect KEY` lists a key's recent incidents",
    )


def _queued(reply: Reply, settings: KafkaSettings, failure: str) -> str:
    """For a command that no partition has acted on."""
    if reply.complete:
        raise StreamerError(failure)
    return (
        f"{reply.shortfall}. The command is queued in {settings.feedback_topic}, "
        "and takes effect once, as soon as a daemon has read it."
    )


def _listing(names: Sequence[str], most: int = 10) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
