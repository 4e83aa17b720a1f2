"""Commands on their way through the daemon: read by every replica, applied by every partition.

A partition stores how far into the feedback topic it has got, in the same checkpoint as a command's
effect. So a command takes effect once, and waits there while the partition has no owner. Its answer
is sent after that commit, outside any transaction: an answer can be lost, but is never untrue.
"""

import bisect
import heapq
import queue
import threading
import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import msgspec
import structlog
from msgspec.structs import replace

from streamer import commands
from streamer.commands import Answer, Command, Inspect, Judge
from streamer.engine import Engine
from streamer.errors import StreamerError
from streamer.events import Event, Feedback
from streamer.export.status import describe, severity
from streamer.kafka import plain, topics
from streamer.kafka.client import Client, Interrupted
from streamer.settings.kafka import KafkaSettings

log = structlog.get_logger()

_RETRY_AFTER = 2.0
"""Seconds between tries to read the feedback topic."""
_FETCH_WAIT = 5.0
"""Seconds that a broker may hold a fetch. It answers as soon as it has a command."""
_CATCH_UP = 15.0
"""Seconds for which scoring waits, at the start, for queued commands that cannot be read."""
_ANSWER_WITHIN = 3600.0
"""Seconds after which nobody waits for a command's answer, even with a clock that is off."""
_ANSWER_BYTES = 256 * 1024
"""Of the streams in one answer: a quarter of what a broker accepts by default."""
_ANSWERS_CONFIG = {"retention.ms": "3600000"}


class _Entry(NamedTuple):
    offset: int
    command: Command


class CommandLog:
    """The feedback topic, which every replica reads from its start, and the way back."""

    def __init__(self, client: Client, settings: KafkaSettings) -> None:
        self.settings = settings
        self._client = client
        self._entries: list[_Entry] = []
        self._ids: set[str] = set()
        self._position = 0
        self._caught_up_at = time.monotonic() + _CATCH_UP
        self._closing = threading.Event()
        self._answers: queue.SimpleQueue[Sequence[Answer]] = queue.SimpleQueue()
        self._can_answer = self._prepare_answers()
        threading.Thread(target=self._send_answers, name="answers", daemon=True).start()

    @property
    def caught_up(self) -> bool:
        """Whether the commands that were queued when the replica started have been read."""
        return time.monotonic() >= self._caught_up_at

    def since(self, offset: int) -> list[_Entry]:
        entries = self._entries
        return entries[bisect.bisect_left(entries, offset, key=lambda entry: entry.offset) :]

    def answer(self, answers: Sequence[Answer]) -> None:
        """Returns at once."""
        if answers:
            self._answers.put(answers)

    def follow(self) -> None:
        """Read until `close` is called."""
        while not self._closing.is_set():
            try:
                self._read()
            except Interrupted as error:
                log.warning("cannot read commands; retrying", error=str(error))
                self._closing.wait(_RETRY_AFTER)

    def close(self) -> None:
        self._closing.set()
        self._answers.put([])

    def _read(self) -> None:
        topic = self.settings.feedback_topic
        with closing(self._client.reader(self.settings, _FETCH_WAIT)) as reader:
            first, end = reader.bounds(topic, 0)
            self._position = max(first, self._position)
            reader.seek(topic, 0, self._position)
            while not self._closing.is_set():
                if self._position >= end:
                    self._caught_up_at = 0.0
                messages, self._position = reader.poll(0.5)
                for offset, value in zip(messages.offsets.tolist(), messages.values, strict=True):
                    self._add(offset, value or b"")
                if messages:
                    self._entries = [e for e in self._entries if _still_matters(e.command)]

    def _add(self, offset: int, message: bytes) -> None:
        try:
            command = commands.decode(message)
        except ValueError as error:
            log.warning("feedback ignored", offset=offset, error=str(error)[:200])
            return
        if command.id and not isinstance(command, Inspect):
            if command.id in self._ids:
                return  # A producer has sent it again.
            self._ids.add(command.id)
        self._entries.append(_Entry(offset, command))

    def _prepare_answers(self) -> bool:
        topic = topics.Topic(self.settings.answers_topic, 1, ("Write",), _ANSWERS_CONFIG)
        try:
            topics.ensure(self.settings, topic)
        except StreamerError as error:
            log.warning("commands will take effect, but get no answer", because=str(error))
            return False
        return True

    def _send_answers(self) -> None:
        """Runs on a thread of its own. The empty list that `close` sends ends it."""
        while answers := list(self._answers.get()):
            self._can_answer = self._can_answer or self._prepare_answers()
            if not self._can_answer:
                continue
            try:
                with plain.sending(self.settings, self.settings.answers_topic) as sender:
                    while not (self._answers.empty() or self._closing.is_set()):
                        answers += self._answers.get()
                    for answer in answers:
                        sender.send(None, msgspec.json.encode(answer))
            except StreamerError as error:
                log.warning("cannot answer a command", error=str(error))
                self._can_answer = False


def _is_awaited(command: Command) -> bool:
    return bool(command.id) and time.time() - command.sent < _ANSWER_WITHIN


def _still_matters(command: Command) -> bool:
    return not isinstance(command, Inspect) or _is_awaited(command)


class Commands:
    """One partition's place in the feedback topic.

    Verdicts have an offset of their own, because a release that knows only verdicts moves its
    offset past the other commands without applying them.
    """

    def __init__(
        self,
        source: CommandLog,
        partition: int | str,
        partitions: int,
        feedback_offset: int,
        commands_offset: int,
    ) -> None:
        self.feedback_offset, self.commands_offset = feedback_offset, commands_offset
        self._source = source
        self._log = log.bind(partition=partition)
        self._blank = Answer(
            command="",
            topic=source.settings.topic,
            partition=partition,
            partitions=partitions,
            found=False,
        )
        self._uncommitted: list[Answer] = []

    @property
    def waiting(self) -> bool:
        """Whether there are, or may be, commands that must come before the next batch."""
        return not self._source.caught_up or bool(self._source.since(self.commands_offset))

    def apply(self, engine: Engine) -> tuple[bool, list[Event]]:
        """Apply the new commands. Returns whether a checkpoint is needed, and the events.

        A command that found nothing needs one too: after a crash it could find a key that has
        appeared meanwhile, though its sender was told that it had failed.
        """
        changed = False
        events: list[Event] = []
        in_doubt = bool(self._uncommitted)
        for offset, command in self._source.since(self.commands_offset):
            repeated = isinstance(command, Judge) and offset < self.feedback_offset
            self.commands_offset = offset + 1
            self.feedback_offset = max(self.feedback_offset, offset + 1)
            if repeated:
                continue
            answers = [replace(self._blank, command=command.id)]
            if command.topic in ("", self._blank.topic):
                answers = self._carry_out(command, engine, answers[0], events)
                changed |= not isinstance(command, Inspect)
            if _is_awaited(command):
                self._uncommitted += answers
        if not (changed or in_doubt):
            self.committed()
        return changed, events

    def committed(self) -> None:
        """Call once the checkpoint that `apply` asked for is stored."""
        answers, self._uncommitted = self._uncommitted, []
        self._source.answer(answers)

    def _carry_out(
        self, command: Command, engine: Engine, blank: Answer, events: list[Event]
    ) -> list[Answer]:
        answer = partial(replace, blank)
        match command:
            case Inspect():
                return _inspect(command, engine, blank)
            case Judge(incident=incident, verdict=verdict):
                result = answer(found=engine.feedback(Feedback(incident, verdict)))
            case _:
                result = blank
        if result.found:
            fields = msgspec.to_builtins(command)
            name = fields.pop("command")
            self._log.info(f"{name} applied", **{k: v for k, v in fields.items() if v})
        return [result]


def _inspect(command: Inspect, engine: Engine, blank: Answer) -> list[Answer]:
    streams, key = engine.status(), command.key
    if key is None:
        worst = heapq.nlargest(command.limit or len(streams), streams, key=severity)
        described = [describe(blank.partition, stream) for stream in worst]
    else:
        streams = [stream for stream in streams if stream.key == key and not stream.shared]
        described = [describe(blank.partition, s) for s in streams]
    portions: list[list[dict[str, object]]] = [[]]
    size = 0
    for stream in described:
        if size > _ANSWER_BYTES:
            portions.append([])
            size = 0
        portions[-1].append(stream)
        size += len(msgspec.json.encode(stream))
    return [
        *(replace(blank, streams=portion, more=True) for portion in portions[:-1]),
        replace(blank, found=bool(streams), keys=len(streams), streams=portions[-1]),
    ]
