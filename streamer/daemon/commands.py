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
from typing import NamedTuple

import msgspec
import structlog
from msgspec.structs import replace

from streamer import commands
from streamer.commands import Answer, Command, Inspect, Judge, Mute, Reset, Unmute, severity
from streamer.daemon.watch import TopicWatch, View
from streamer.engine import Engine, StreamStatus
from streamer.errors import StreamerError
from streamer.events import Event, Feedback
from streamer.export.status import describe, learned_by, mutes_of, stream_of
from streamer.kafka import plain, topics
from streamer.kafka.client import Place, Retriable
from streamer.kafka.python_client import Reader
from streamer.kafka.truncation import truncated
from streamer.settings import Settings
from streamer.settings.input import matches
from streamer.settings.kafka import KafkaSettings
from streamer.state import Head
from streamer.wording import Units, units_of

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
_NEIGHBOURS = 4
"""Keys on each side of an unknown one that a partition offers in its place."""
_ANSWERS_CONFIG = {"retention.ms": "3600000"}


class _Entry(NamedTuple):
    offset: int
    command: Command


class _Read(NamedTuple):
    """The commands read so far from one life of the feedback topic."""

    topic_id: str
    entries: list[_Entry]


class CommandLog:
    """The feedback topic, which every replica reads from its start, and the way back."""

    def __init__(self, settings: KafkaSettings, watch: TopicWatch) -> None:
        self.settings = settings
        self._watch = watch
        self._read = _Read(self._topic_id or "", [])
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

    def since(self, topic_id: str, offset: int) -> _Read:
        """The commands from `offset` on, or all of them if the topic has been made anew."""
        read = self._read
        if self._is_replaced(read):
            return _Read(topic_id, [])
        if topic_id not in ("", read.topic_id):
            offset = 0
        first = bisect.bisect_left(read.entries, offset, key=lambda entry: entry.offset)
        return _Read(read.topic_id, read.entries[first:])

    def answer(self, answers: Sequence[Answer]) -> None:
        """Returns at once."""
        if answers:
            self._answers.put(answers)

    def follow(self) -> None:
        """Read until `close` is called."""
        while not self._closing.is_set():
            try:
                self._read_on()
            except Retriable as error:
                log.warning("cannot read commands; retrying", error=str(error))
                self._closing.wait(_RETRY_AFTER)

    def close(self) -> None:
        self._closing.set()
        self._answers.put([])

    @property
    def _topic_id(self) -> str | None:
        return self._watch.view.id(self.settings.feedback_topic)

    def _is_replaced(self, read: _Read) -> bool:
        return self._topic_id not in (None, read.topic_id)

    def _read_on(self) -> None:
        place = Place(self.settings.feedback_topic, 0)
        if self._is_replaced(self._read):
            self._read, self._position, self._ids = _Read(self._topic_id or "", []), 0, set()
        with closing(Reader(self.settings, _FETCH_WAIT, group_id=None)) as reader:
            first, end = reader.bounds(place)
            self._position = max(first, self._position)
            reader.follow({place: self._position})
            while not (self._closing.is_set() or self._is_replaced(self._read)):
                if self._position >= end:
                    self._caught_up_at = 0.0
                messages = reader.read(place, 0.5)
                for offset, value in zip(messages.offsets.tolist(), messages.values, strict=True):
                    if offset >= self._position:  # An earlier one is of a topic made anew.
                        self._add(offset, value or b"")
                self._position = max(self._position, reader.position(place))
                if messages:
                    kept = [entry for entry in self._read.entries if _is_needed(entry.command)]
                    self._read = self._read._replace(entries=kept)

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
        self._read.entries.append(_Entry(offset, command))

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
                        sender.send(None, truncated(msgspec.json.encode(answer)))
            except StreamerError as error:
                log.warning("cannot answer a command", error=str(error))
                self._can_answer = False


def _is_awaited(command: Command) -> bool:
    return bool(command.id) and time.time() - command.sent < _ANSWER_WITHIN


def _is_needed(command: Command) -> bool:
    return not isinstance(command, Inspect) or _is_awaited(command)


class Commands:
    """One partition's place in the feedback topic."""

    def __init__(
        self, source: CommandLog, settings: Settings, topic: str, partition: int | str, head: Head
    ) -> None:
        self._settings = settings
        self._source, self._topic, self._partition = source, topic, partition
        self._topic_id, self._offset = head.feedback_topic_id, head.feedback_offset
        self._log = log.bind(partition=partition)
        self._uncommitted: list[Answer] = []

    @property
    def waiting(self) -> bool:
        """Whether there are, or may be, commands that must come before the next batch."""
        unread = self._source.since(self._topic_id, self._offset).entries
        return bool(unread) or not self._source.caught_up

    def mark(self, head: Head) -> Head:
        """The head of a checkpoint, with this place in it."""
        return replace(head, feedback_topic_id=self._topic_id, feedback_offset=self._offset)

    def apply(self, engine: Engine, view: View) -> tuple[bool, list[Event]]:
        """Apply the new commands. Returns whether a checkpoint is needed, and the events.

        A command that found nothing needs one too: after a crash it could find a key that has
        appeared meanwhile, though its sender was told that it had failed.
        """
        topic_id, entries = self._source.since(self._topic_id, self._offset)
        if self._topic_id not in ("", topic_id):
            self._offset = 0
        self._topic_id = topic_id
        changed, in_doubt = False, bool(self._uncommitted)
        events: list[Event] = []
        for offset, command in entries:
            self._offset = offset + 1
            blank = self._blank(command, view)
            if command.topic not in ("", blank.topic):
                answers = [blank]
            elif isinstance(command, Inspect):
                answers = _inspect(command, engine, blank, units_of(self._settings))
            else:
                answers = [_execute(command, engine, self._settings, blank, events)]
                changed = True
                if answers[0].found:
                    fields = {k: v for k, v in msgspec.to_builtins(command).items() if v}
                    self._log.info(f"{fields.pop('command')} applied", **fields)
            if _is_awaited(command):
                self._uncommitted += answers
        if not (changed or in_doubt):
            self.committed()
        return changed, events

    def committed(self) -> None:
        """Call once the checkpoint that `apply` asked for is stored."""
        answers, self._uncommitted = self._uncommitted, []
        self._source.answer(answers)

    def _blank(self, command: Command, view: View) -> Answer:
        """A command may name all that the daemon reads, or one topic of several."""
        topic, partitions = self._source.settings.topic, view.partitions
        if command.topic == self._topic and self._topic in view.found:
            topic, partitions = self._topic, view.found[self._topic].partitions
        return Answer(
            command=command.id,
            topic=topic,
            partition=self._partition,
            partitions=partitions,
            found=False,
        )


def _execute(
    command: Judge | Mute | Unmute | Reset,
    engine: Engine,
    settings: Settings,
    blank: Answer,
    events: list[Event],
) -> Answer:
    """Adds to `events` those that the command causes."""
    match command:
        case Judge(incident=incident, verdict=verdict):
            resolved = engine.feedback(Feedback(incident, verdict))
            events += resolved or []
            names = [event.incident for event in resolved or ()]
            return replace(blank, found=resolved is not None, resolved=names)
        case Mute():
            return _mute(command, engine, settings, blank)
        case Unmute(pattern=pattern):
            return replace(blank, found=engine.unmute(pattern), mutes=mutes_of(engine))
        case Reset(key=key, pattern=True):
            keys = [one.key for one in engine.status() if not one.shared and matches(one.key, key)]
            resolved = [event for one in keys for event in engine.reset(one) or ()]
            events += resolved
            names = [event.incident for event in resolved]
            return replace(blank, found=bool(keys), keys=len(keys), resolved=names)
        case Reset(key=key):
            if (resolved := engine.reset(key)) is None:
                return replace(blank, similar=_similar(key, engine.status()))
            events += resolved
            return replace(blank, found=True, keys=1, resolved=[e.incident for e in resolved])


def _mute(command: Mute, engine: Engine, settings: Settings, blank: Answer) -> Answer:
    """A pattern is kept for keys yet to come, and any key where the shared stream may score it."""
    streams, pattern = engine.status(), command.pattern
    own = [stream for stream in streams if not stream.shared and matches(stream.key, pattern)]
    is_full = sum(not stream.shared for stream in streams) >= settings.keys.limit
    if not (own or "*" in pattern or is_full or settings.detector.peers == "always"):
        return replace(blank, similar=_similar(pattern, streams))
    engine.mute(pattern, command.start, command.end)
    last_time = max((s.last_time for s in own if s.last_time is not None), default=None)
    return replace(blank, found=True, keys=len(own), last_time=last_time)


def _similar(key: str, streams: Sequence[StreamStatus]) -> list[str]:
    """The neighbours in alphabetical order, since comparing with every key would stop the loop."""
    keys = sorted((stream.key for stream in streams if not stream.shared), key=str.casefold)
    place = bisect.bisect_left(keys, key.casefold(), key=str.casefold)
    return keys[max(0, place - _NEIGHBOURS) : place + _NEIGHBOURS]


def _inspect(command: Inspect, engine: Engine, blank: Answer, units: Units) -> list[Answer]:
    streams, key = engine.status(), command.key
    closeup = engine.closeup(key) if key else None
    key = closeup.key if closeup else key
    if key is None:
        chosen, learned = (
            heapq.nlargest(command.limit or len(streams), streams, key=_severity),
            None,
        )
        last = replace(blank, found=bool(streams), keys=len(streams), mutes=mutes_of(engine))
    elif (learned := learned_by(engine, key)) and (own := stream_of(key, streams)):
        chosen, last = [own], replace(blank, found=True, keys=1)
        learned |= {"closeup": msgspec.to_builtins(closeup)} if closeup else {}
    else:
        return [replace(blank, similar=_similar(key, streams))]
    names = {f.name for stream in chosen for event, _ in stream.incidents for f in event.features}
    names |= {feature["name"] for feature in (learned or {}).get("features", ())}
    last = replace(last, units={name: unit for name in names if (unit := units(name))})
    described = [describe(blank.partition, stream, learned) for stream in chosen]
    portions: list[list[dict[str, object]]] = [[]]
    size = 0
    for stream in described:
        length = len(msgspec.json.encode(stream))
        if size and size + length > _ANSWER_BYTES:
            portions.append([])
            size = 0
        portions[-1].append(stream)
        size += length
    return [
        *(replace(blank, streams=portion, more=True) for portion in portions[:-1]),
        replace(last, streams=portions[-1]),
    ]


def _severity(stream: StreamStatus) -> tuple[float, float]:
    return severity((event.score for event, _ in stream.incidents), stream.score)
