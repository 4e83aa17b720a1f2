"""The decoder of one partition or file."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from streamer.decode.assemble import Assembler
from streamer.decode.choice import choose
from streamer.decode.features import describe, listed_features
from streamer.decode.format2 import StoredDecoder
from streamer.decode.formats import Format, message_format
from streamer.decode.names import absent_names
from streamer.decode.results import Decoded, Notice
from streamer.decode.sample import Sample
from streamer.decode.watch import Watch
from streamer.errors import StreamerError
from streamer.records import Feature, Messages
from streamer.settings import Settings

_Message = tuple[bytes | None, bytes | None, int, int]


class Decoder:
    """Turns messages into batches, the same way however the messages are grouped.

    Features come from the argument, the settings, or else the first usable records, whose
    messages are held until then. After that, `features` is all the state worth storing.
    """

    def __init__(
        self,
        settings: Settings,
        features: Sequence[Feature] | None = None,
        *,
        reader: Format | None = None,
        label: str | None = None,
    ) -> None:
        """`reader` and `label` are for a file: its format, and the field to keep from the model."""
        self._settings, self._label = settings, label
        self._reader = reader or message_format(settings.input)
        self._place = "row" if reader else "offset"
        self._sample: Sample | None = Sample(settings, label)
        self._held: list[_Message] = []
        self._said: set[Notice] = set()
        self._names_checked = False
        self._bind(listed_features(settings) if features is None else tuple(features))
        if self.features == ():
            raise StreamerError("input.ignore leaves none of input.features")

    @property
    def held(self) -> int:
        """How many messages are waiting for the choice of features."""
        return len(self._held)

    def decode(self, messages: Messages) -> Decoded:
        """Bad data never raises. `Unavailable` means that none of `messages` was consumed."""
        self._reader.prepare(messages.values)
        if self._sample is None:
            return self._read(messages)

        stamps = messages.offsets.tolist(), messages.timestamps.tolist()
        waiting = zip(messages.values, messages.keys, *stamps, strict=True)
        unusable: list[_Message] = []
        ready: list[_Message] = []
        notices: list[Notice] = []
        for message in waiting:
            value, key = message[:2]
            usable = self._sample.add(self._reader.records(value), key, len(value or b""))
            (ready if self.features else self._held if usable else unusable).append(message)
            if self._sample.overdue:
                notices += self._check_names(self._sample)
            if self._sample.full or (self.features and self._sample.overdue):
                notices += self._conclude(self._sample)
                (ready if self.features else unusable).extend(self._release())
            if self._sample is None:
                break
        return self._finish(unusable, [*ready, *waiting], notices)

    def flush(self) -> Decoded:
        """At the end of a file or sample, choose features from however few records are held."""
        if self._sample is None or not self._sample.seen:
            return Decoded()
        notices, held = self._conclude(self._sample), self._release()
        return self._finish([], held, notices)

    def dump(self) -> bytes:
        """The state, which is complete only while no message is held."""
        names = self.features and [feature.name for feature in self.features]
        return msgspec.msgpack.encode(StoredDecoder(names or None))

    def load(self, part: bytes) -> None:
        """Go on from a dump. Features are read as the current settings describe them."""
        if names := msgspec.msgpack.decode(part, type=StoredDecoder).features:
            self._bind(tuple(describe(self._settings, name) for name in names))

    def _bind(self, features: tuple[Feature, ...] | None) -> None:
        self.features = features
        self._assembler = Assembler(self._settings.input, features or (), self._label)
        self._watch = Watch(self._settings, features or (), self._place)

    def _release(self) -> list[_Message]:
        held, self._held = self._held, []
        return held

    def _check_names(self, sample: Sample) -> list[Notice]:
        if self._names_checked:
            return []
        self._names_checked = True
        absent = absent_names(self._settings, sample.fields, self._label)
        return [Notice("absent", name.message) for name in absent]

    def _conclude(self, sample: Sample) -> list[Notice]:
        """Close the sample. If it has no feature to offer, start another."""
        notices = self._check_names(sample)
        if self.features is None:
            features, reasons = choose(self._settings, sample.records, self._label)
            notices += [reason for reason in reasons if features or reason not in self._said]
            if not features:
                self._said = set(reasons)
                self._sample = Sample(self._settings, self._label)
                return notices
            self._bind(features)
        self._watch.expect(sample.fields)
        self._sample = None
        return notices

    def _finish(
        self, unusable: list[_Message], ready: list[_Message], notices: list[Notice]
    ) -> Decoded:
        """Read `ready`. With no features to have values for, `unusable` gives no batch."""
        messages = _gather(unusable)
        featureless = Assembler(self._settings.input, (), None)
        columns = self._reader.columns(messages.values, featureless.wanted)
        early, late = featureless.assemble(messages, columns), self._read(_gather(ready))
        return replace(
            late,
            rejected=early.rejected + late.rejected,
            filtered=early.filtered + late.filtered,
            notices=notices + late.notices,
        )

    def _read(self, messages: Messages) -> Decoded:
        columns = self._reader.columns(messages.values, self._assembler.wanted)
        return self._watch.annotate(messages, columns, self._assembler.assemble(messages, columns))


def _gather(messages: Sequence[_Message]) -> Messages:
    values, keys, offsets, stamps = zip(*messages, strict=True) if messages else [()] * 4
    return Messages(values, keys, np.array(offsets, np.int64), np.array(stamps, np.int64))
