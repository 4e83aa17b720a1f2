"""Sending an operator's command to the replicas of a group, and saying what came of it.

Each function returns what there is to show, and raises StreamerError if the command has failed.
A command that nobody has answered has not failed: it waits in Kafka.
"""

import difflib
import os
import re
import secrets
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
from kafka import KafkaAdminClient
from msgspec.structs import replace

from streamer import commands, wording
from streamer.commands import Answer, Command, Inspect, Judge, Mute, MuteWindow, Reset, Unmute
from streamer.errors import StreamerError
from streamer.events import Verdict
from streamer.kafka import admin, plain, topics
from streamer.kafka.client import Place
from streamer.records import Messages
from streamer.settings.input import matches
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


class Streams(msgspec.Struct):
    """What `inspect` has found."""

    streams: list[dict[str, Any]]
    """As in /status, worst first."""
    total: int
    """Before the limit was applied."""
    units: dict[str, str]
    mutes: list[MuteWindow]
    unanswered: int
    """Partitions whose streams are missing."""


def send(settings: KafkaSettings, command: Command, wait: float, one_will_do: bool) -> Reply:
    """Wait up to `wait` seconds for all partitions, or with `one_will_do` for one that acts."""
    sender = f"{os.environ.get('USER', '')}@{socket.gethostname()}".lstrip("@")
    command = replace(command, id=secrets.token_hex(10), sent=time.time(), by=sender)
    if not isinstance(command, Judge):  # An incident's id is unique, but a key may not be.
        command = replace(command, topic=settings.topic or "")
    try:
        message = msgspec.json.encode(command)
    except UnicodeEncodeError:
        raise StreamerError("the key is not valid text: check the terminal's encoding") from None
    if len(message) > commands.MAX_COMMAND_BYTES:
        raise StreamerError(f"the command is longer than {commands.MAX_COMMAND_BYTES:,} bytes")
    unanswerable = admin.ask(settings, lambda client: _verify_topics(client, settings))
    reply = Reply(silence=unanswerable or f"No daemon answered within {wording.duration(wait)}")
    answers = Place(settings.answers_topic, 0)
    with plain.reading(settings, group_id=None) as reader:
        if not unanswerable:
            reader.follow({answers: reader.bounds(answers)[1]})
        with plain.sending(settings, settings.feedback_topic) as producer:
            producer.send(None, message)
        if not unanswerable:
            _listen(partial(reader.read, answers, 0.1), command, reply, wait, one_will_do)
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
    read: Callable[[], Messages], command: Command, reply: Reply, wait: float, one_will_do: bool
) -> None:
    deadline = time.monotonic() + wait
    while time.monotonic() < deadline:
        for value in read().values:
            try:
                answer = msgspec.json.decode(value or b"", type=Answer)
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


def inspect(settings: KafkaSettings, key: str | None, limit: int | None, wait: float) -> Streams:
    reply = send(settings, Inspect(key=key, limit=limit), wait, one_will_do=key is not None)
    if not reply.found:
        if not reply.answers or (key is not None and reply.missing):
            raise StreamerError(f"{reply.shortfall}: is `streamer run` up in {settings.group!r}?")
        if key is not None and _INCIDENT.fullmatch(key):
            raise StreamerError(f"no stream of group {settings.group!r} remembers incident {key}")
        if key is not None:
            raise StreamerError(_unknown(key, reply, settings))
    # A list that a partition's next owner has sent again can repeat streams.
    streams = {
        (answer.topic, answer.partition, stream["key"], stream["shared"]): stream
        for answer in reply.answers
        for stream in answer.streams
    }
    in_order = sorted(streams.values(), key=lambda stream: stream["key"])
    return Streams(
        sorted(in_order, key=_severity, reverse=True)[:limit],
        sum(answer.keys for answer in reply.answers),
        {name: unit for answer in reply.answers for name, unit in answer.units.items()},
        sorted({mute for answer in reply.answers for mute in answer.mutes}),
        reply.missing,
    )


def _severity(stream: dict[str, Any]) -> tuple[float, float]:
    return commands.severity(
        (event["score"] for event in stream["open_incidents"]), stream["score"]
    )


def mute(
    settings: KafkaSettings, pattern: str, start: float | None, length: float, wait: float
) -> str:
    """With no `start`, the mute begins now."""
    now = time.time()
    begins = now if start is None else start
    if not 0 <= begins < begins + length <= commands.LAST_TIME:
        raise StreamerError("a mute must lie between the years 1970 and 9999")
    command = Mute(pattern=pattern, start=begins, end=begins + length)
    reply = send(settings, command, wait, one_will_do="*" not in pattern)
    if not reply.found or ("*" in pattern and reply.missing):
        return _queued(reply, settings, _unknown(pattern, reply, settings))
    span = f"from {wording.moment(command.start)} to {wording.moment(command.end)}"
    keys = sum(answer.keys for answer in reply.found)
    said = f"{pattern!r} is muted {span}."
    if "*" in pattern:
        said += f" It matches {wording.count(keys, 'key')} so far."
    elif not keys:
        said += " The key has no stream of its own, so its spelling could not be checked."
    last = max((a.last_time for a in reply.found if a.last_time is not None), default=None)
    if last is not None and (
        last > command.end or (start is None and abs(last - now) > _CLOCK_OFF)
    ):
        said += (
            f" A mute goes by the records' own time, and the newest is of {wording.moment(last)}."
            " If their clock is off, mute again with --from."
        )
    return said


def unmute(settings: KafkaSettings, pattern: str, wait: float) -> str:
    reply = send(settings, Unmute(pattern=pattern), wait, one_will_do="*" not in pattern)
    left = sorted({mute.pattern for answer in reply.answers for mute in answer.mutes})
    if not reply.found or ("*" in pattern and reply.missing):
        others = f"; there are mutes of {_listing(left)}" if left else ""
        return _queued(reply, settings, f"no mute was given as {pattern!r}{others}")
    if covering := [other for other in left if matches(pattern, other)]:
        return f"The mute of {pattern!r} has ended, but it also falls under {_listing(covering)}."
    return f"The mute of {pattern!r} has ended."


def matching(settings: KafkaSettings, pattern: str, wait: float) -> list[str]:
    """The keys with a stream of their own. A key that is spelled like the pattern stands alone."""
    found = inspect(settings, None, None, wait)
    if found.unanswered:
        missing = wording.count(found.unanswered, "partition")
        raise StreamerError(f"{missing} did not answer, so the keys cannot be listed")
    keys = {
        one["key"] for one in found.streams if not one["shared"] and matches(one["key"], pattern)
    }
    if not keys:
        raise StreamerError(f"no stream of group {settings.group!r} matches {pattern!r}")
    return [pattern] if pattern in keys else sorted(keys)


def reset_all(settings: KafkaSettings, pattern: str, wait: float) -> str:
    reply = send(settings, Reset(key=pattern, pattern=True), wait, one_will_do=False)
    if reply.missing or not reply.found:
        return _queued(
            reply, settings, f"no stream of group {settings.group!r} matches {pattern!r}"
        )
    keys = wording.count(sum(answer.keys for answer in reply.found), "key")
    ended = wording.count(sum(len(answer.resolved) for answer in reply.found), "incident")
    return f"Reset {keys}, and resolved {ended}."


def reset(settings: KafkaSettings, key: str, wait: float) -> str:
    reply = send(settings, Reset(key=key), wait, one_will_do=True)
    if not reply.found:
        return _queued(reply, settings, _unknown(key, reply, settings))
    resolved = [incident for answer in reply.found for incident in answer.resolved]
    ended = f" Resolved: {', '.join(resolved)}." if resolved else ""
    return f"{key!r} is reset, and its next records are a new warm-up.{ended}"


def _unknown(key: str, reply: Reply, settings: KafkaSettings) -> str:
    offered = {similar for answer in reply.answers for similar in answer.similar}
    close = difflib.get_close_matches(key, offered, cutoff=0)
    hint = f"the nearest: {_listing(close)}" if close else "`streamer inspect` lists them"
    return f"no stream of group {settings.group!r} has the key {key!r}; {hint}"


def _queued(reply: Reply, settings: KafkaSettings, failure: str) -> str:
    """For a command that has not taken effect everywhere that it should."""
    if reply.complete:
        raise StreamerError(failure)
    return (
        f"{reply.shortfall}. The command is queued in {settings.feedback_topic}, "
        "and takes effect once, as soon as a daemon has read it."
    )


def _listing(names: Sequence[str], most: int = 10) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
