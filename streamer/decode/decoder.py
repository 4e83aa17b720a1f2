"""The decoder of one partition or file."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import msgspec
import numpy as np

from streamer.decode import stored
from streamer.decode.assemble import Assembler
from streamer.decode.batches import join_decoded
from streamer.decode.choice import FirstRecords
from streamer.decode.columns import Columns
from streamer.decode.fields import REVIEW_EVERY, Fields
from streamer.decode.formats import Format, message_format
from streamer.decode.names import absent_names
from streamer.decode.notices import Observer, RestartCheck, layout_advice
from streamer.decode.producers import misreading
from streamer.decode.results import Decoded, Notice, Unusable
from streamer.decode.sources import LogFields, Sensors, ValueSource
from streamer.decode.stored import StoredDecoder
from streamer.decode.times import TimeReader
from streamer.decode.values import Record
from streamer.records import Feature, Messages
from streamer.settings import Settings

_Message = tuple[bytes | None, bytes | None, int, int]
"""A value, key, offset and timestamp."""


class Decoder:
    """Turns messages into batches, the same way however the messages are grouped.

    The first features come from the settings, the argument, or else the first usable records,
    whose messages are held until then. Unless the settings list them, more may follow.
    """

    def __init__(
        self,
        settings: Settings,
        features: Sequence[Feature] | None = None,
        *,
        reader: Format | None = None,
        label: str | None = None,
        topic: str = "",
    ) -> None:
        """`reader` and `label` are for a file: its format, and the field to keep from the model."""
        self._settings, self._label, self._topic = settings, label, topic
        self.reader = reader or message_format(settings.input)
        """It may be replaced for the next file, once no message is held."""
        self._source = _source_for(settings, features, label)
        self._times = TimeReader(settings.input)
        self._assembler = Assembler(settings.input, self._source, self._times, label)
        self._observer = Observer(settings, "row" if reader else "offset")
        self._first: FirstRecords | None = FirstRecords(settings, label)
        self._restarts: RestartCheck | None = None
        self._held: list[_Message] = []
        self._said: set[Notice] = set()
        self._names_checked = False
        self._recognised = reader is not None  # a file is refused before it gets here

    @property
    def features(self) -> tuple[Feature, ...] | None:
        """The columns of the next batch, as far as they are known; None before the first choice."""
        return self._source.features

    @property
    def held(self) -> int:
        """How many messages are waiting for the choice of features."""
        return len(self._held)

    def decode(self, messages: Messages) -> Decoded:
        """Bad data never raises. `Unavailable` means that none of `messages` was consumed."""
        values = self.reader.prepare(messages.values, messages.keys, self._topic)
        messages, notices = replace(messages, values=values), []
        if not self._recognised and any(values):
            self._recognised, advice = True, misreading(self._settings, values, messages.keys)
            notices += [Notice("misread", advice)] if advice else []
        if self._first and self.features is None:
            decoded = self._choose_and_read(messages)
        else:
            notices += self._look_at(messages, self._first) if self._first else []
            decoded = self._read(messages)
        decoded.notices[:0] = notices
        return decoded

    def flush(self) -> Decoded:
        """At the end of a file or sample, choose features from however few records are held."""
        if self._first is None or not self._first.seen:
            return Decoded()
        if self.features is not None:
            return Decoded(notices=self._conclude(self._first))
        notices, held = self._conclude(self._first), self._release()
        return self._finish([], held, notices)

    def dump(self) -> bytes:
        """The state, which is complete only while no message is held."""
        source = self._source
        part = StoredDecoder(source.name, source.dump(), self._times.latest, self.reader.dump())
        return msgspec.msgpack.encode(part)

    def load(self, part: bytes) -> None:
        """Go on from a dump. Features are read as the current settings describe them."""
        old = stored.decode(part)
        self._times.latest = old.local_times
        if old.source == self._source.name:
            self._source.load(old.state)
        if old.reader:
            self.reader.load(old.reader)

    def _look_at(self, messages: Messages, first: FirstRecords) -> list[Notice]:
        """With the features known, the first records only serve to check the settings."""
        parsed = self.reader.records_of_each(messages.values)
        for records, value, key in zip(parsed, messages.values, messages.keys, strict=True):
            first.add(records, key, len(value or b""))
            if first.full or first.overdue:
                return self._conclude(first)
        return []

    def _choose_and_read(self, messages: Messages) -> Decoded:
        stamps = messages.offsets.tolist(), messages.timestamps.tolist()
        waiting = zip(messages.values, messages.keys, *stamps, strict=True)
        unusable: list[_Message] = []
        notices: list[Notice] = []
        parsed = self.reader.records_of_each(messages.values)
        for message, records in zip(waiting, parsed, strict=True):
            assert self._first
            value, key = message[:2]
            usable = self._first.add(records, key, len(value or b""))
            (self._held if usable else unusable).append(message)
            if self._first.overdue:
                notices += self._check_names(self._first)
            if self._first.full:
                notices += self._conclude(self._first)
                if self.features is not None:
                    return self._finish(unusable, [*self._release(), *waiting], notices)
                unusable += self._release()
        return self._finish(unusable, [], notices)

    def _release(self) -> list[_Message]:
        held, self._held = self._held, []
        return held

    def _check_names(self, first: FirstRecords) -> list[Notice]:
        if self._names_checked:
            return []
        self._names_checked = True
        absent = absent_names(self._settings, first.fields, self._label)
        return [Notice("absent", name.message) for name in absent]

    def _conclude(self, first: FirstRecords) -> list[Notice]:
        """Finish with the first records. If they have no feature to offer, collect others."""
        notices = self._check_names(first)
        if self.features is None and isinstance(self._source, Fields):
            reasons = self._source.choose(first)
            if self._source.features is None:
                notices += [reason for reason in reasons if reason not in self._said]
                self._said, self._first = set(reasons), FirstRecords(self._settings, self._label)
                return notices
            notices += reasons
        self._first, self._restarts = None, RestartCheck(self._settings, first, self.features or ())
        return notices + layout_advice(self._settings, first, self.features or ())

    def _finish(
        self, unusable: list[_Message], ready: list[_Message], notices: list[Notice]
    ) -> Decoded:
        """Read `ready`, and account for the messages that came before there were features."""
        if self.features is None:
            unusable, ready = unusable + ready, []
        given = self._settings.input
        nothing = Fields(Settings(), None, None)
        featureless = Assembler(given, nothing, TimeReader(given), None)
        messages = _as_messages(unusable)
        columns = self.reader.columns(messages.values, featureless.wanted)
        parts = [Decoded(notices=notices), featureless.assemble(messages, columns)]
        self.reader.forget()
        return join_decoded([*parts, self._read(_as_messages(ready))] if ready else parts)

    def _read(self, messages: Messages) -> Decoded:
        fields = self._source
        if not isinstance(fields, Fields):
            return self._assemble(messages, self._columns(messages))
        if not fields.crowded:
            columns = self._columns(messages)
            if fields.has_room_for(columns.names):
                return self._read_fields(fields, messages, columns)
            self.reader.forget()
        # Retired fields are dropped at fixed counts of messages, so that batch sizes do not matter.
        reviews = range(-fields.messages % REVIEW_EVERY, len(messages), REVIEW_EVERY)
        parts = []
        for start, stop in pairwise(sorted({0, *reviews, len(messages)})):
            if fields.crowded and start in reviews:
                fields.review()
                self.reader.forget()
            piece = _between(messages, start, stop)
            parts.append(self._read_fields(fields, piece, self._columns(piece)))
        return join_decoded(parts)

    def _columns(self, messages: Messages) -> Columns:
        return self.reader.columns(messages.values, self._assembler.wanted)

    def _read_fields(self, fields: Fields, messages: Messages, columns: Columns) -> Decoded:
        """New fields are admitted by their first message and then by name, and then read too."""
        if new := fields.unknown(columns.names):
            wanted = fields.wanted
            fields.admit(sorted(new, key=lambda name: (columns.names[name], name)))
            columns = columns if fields.wanted == wanted else self._columns(messages)
        decoded = self._assemble(messages, columns)
        fields.messages += len(messages)
        return decoded

    def _assemble(self, messages: Messages, columns: Columns) -> Decoded:
        decoded = self._assembler.assemble(messages, columns)
        if self._restarts and (batch := decoded.batch):

            def record(row: int) -> Record:
                value = messages.values[messages.offsets.searchsorted(batch.offsets[row])]
                found = self.reader.records(value)[batch.items[row]]
                return {} if isinstance(found, Unusable) else found

            decoded.notices.extend(self._restarts.notices(batch, record))
        return self._observer.annotate(messages, columns, decoded, self.features or ())


def _source_for(
    settings: Settings, features: Sequence[Feature] | None, label: str | None
) -> ValueSource:
    if settings.input.gather.features:
        return LogFields(settings)
    return Sensors(settings) if settings.input.pivot.name else Fields(settings, features, label)


def _as_messages(messages: Sequence[_Message]) -> Messages:
    values, keys, offsets, stamps = zip(*messages, strict=True) if messages else [()] * 4
    return Messages(values, keys, np.array(offsets, np.int64), np.array(stamps, np.int64))


def _between(messages: Messages, start: int, stop: int) -> Messages:
    part = slice(start, stop)
    return Messages(
        messages.values[part],
        messages.keys[part],
        messages.offsets[part],
        messages.timestamps[part],
    )
