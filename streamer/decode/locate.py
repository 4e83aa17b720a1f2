"""Only the key and the time of each record: what it takes to send a message to its partition."""

import zlib
from typing import NamedTuple

import numpy as np

from streamer.decode import limits, routing
from streamer.decode.columns import Wanted
from streamer.decode.formats import message_format
from streamer.decode.results import Floats, Ints, TextColumn
from streamer.decode.times import TimeReader
from streamer.decode.values import distinct_texts
from streamer.records import Messages
from streamer.settings.input import MESSAGE_KEY, InputSettings


class Located(NamedTuple):
    """The records of some messages, unusable ones included. Those have the key ""."""

    message: Ints
    item: Ints
    keys: TextColumn
    """What decides a record's partition: its fleet, or its key if it has none."""
    times: Floats
    """For each message: the earliest of its records' times, in seconds; NaN if none has one.
    A record that is gathered by its end has that as its time, since a log is in that order."""


def partition_of(name: str, partitions: int) -> int:
    """Where `kafka.rekey` sends a fleet, or a key without one."""
    return zlib.crc32(name.encode()) % partitions


class Locator:
    def __init__(self, given: InputSettings) -> None:
        self._given, self._reader = given, message_format(given)
        self._reader.routing_only = True
        # A Sparkplug node's death ends all its devices, so they must be in its partition.
        self._key = ("@node",) if given.format == "sparkplug" else given.key
        self._wanted = Wanted(
            tuple(filter(None, [given.gather.duration])),
            tuple(dict.fromkeys([*self._key, *given.key, *given.fleet, *given.time_fields])),
        )

    def locate(self, messages: Messages, time_reader: TimeReader, topic: str = "") -> Located:
        """`time_reader` is that of the messages' partition. Only `Unavailable` is raised."""
        values = self._reader.prepare(messages.values, messages.keys, topic)
        columns = self._reader.columns(values, self._wanted)
        cells = columns.cells
        if MESSAGE_KEY in cells:
            cells[MESSAGE_KEY] = list(map(messages.keys.__getitem__, columns.message.tolist()))
        given, count = self._given, len(columns.message)
        texts = {name: distinct_texts(cells[name]) for name in (*self._key, *given.fleet)}
        keys, fleets = (routing.combined(names, texts, count) for names in (self._key, given.fleet))
        has_fleet = np.array(list(map(bool, fleets.words)), bool)[fleets.places]
        words = keys.words + fleets.words
        places = np.where(has_fleet, len(keys.words) + fleets.places, keys.places)

        seconds = time_reader.or_stamps(cells, messages.timestamps[columns.message])
        if self._wanted.numbers:
            seconds = seconds + np.fmax(columns.numbers[:, 0], 0).clip(max=limits.DURATION)
        times = np.full(len(messages), np.nan)
        np.fmin.at(times, columns.message, np.where(np.isfinite(seconds), seconds, np.nan))

        refused = np.array([one[:2] for one in columns.refused], np.int64).reshape(-1, 2)
        return Located(
            np.concatenate([columns.message, refused[:, 0]]),
            np.concatenate([columns.item, refused[:, 1]]),
            TextColumn([*words, ""], np.concatenate([places, np.full(len(refused), len(words))])),
            times,
        )
