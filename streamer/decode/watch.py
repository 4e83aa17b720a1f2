"""Notices about the input: a field that appears, vanishes or turns to text; time that goes back."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from streamer.decode import limits, routing
from streamer.decode.columns import Columns
from streamer.decode.features import is_candidate
from streamer.decode.names import listing
from streamer.decode.results import Decoded, Notice
from streamer.decode.values import quoted
from streamer.records import Batch, Feature, Messages
from streamer.settings import Settings
from streamer.settings.input import MESSAGE_KEY

VANISHED_AFTER = 1000
"""Records in a row without a feature."""
_MOST_APPEARANCES = 20
_HOUR = 3600


class Watch:
    """Says each thing once in the life of the process. It changes no record's fate."""

    def __init__(self, settings: Settings, features: Sequence[Feature], place: str) -> None:
        """`place` is what the user calls an offset."""
        self._settings, self._place = settings, place
        self._names = [feature.name for feature in features]
        self._known: set[str] | None = None
        self._appearances = 0
        self._unreadable: set[str] = set()
        self._gap = np.zeros(len(features), np.int64)
        self._vanished = np.zeros(len(features), bool)
        self._time = np.nan
        self._went_back = False

    def expect(self, fields: Iterable[str]) -> None:
        """From now on, a field that is not one of these is new."""
        self._known = {*fields, *self._names}

    def annotate(self, messages: Messages, columns: Columns, decoded: Decoded) -> Decoded:
        """`decoded`, which came of `messages` by way of `columns`, with what is new in them."""
        found = self._appeared(messages, columns) + self._not_numbers(messages, columns)
        steps: list[int] = []
        if decoded.batch:
            found += self._gone(decoded.batch)
            steps = self._steps_back(decoded.batch)
        if steps and not self._went_back:
            self._went_back = True
            what = f"the time goes back by over an hour at {self._place} {steps[0]}"
            found.append(Notice("out_of_order", f"{what}: records are scored as they come"))
        return replace(decoded, notices=found, out_of_order=len(steps))

    def _steps_back(self, batch: Batch) -> list[int]:
        """The offset of each record that is over an hour older than the dated one before it."""
        dated = ~np.isnan(batch.times)
        times = np.concatenate([[self._time], batch.times[dated]])
        self._time = times[-1]
        return list(batch.offsets[dated][times[1:] < times[:-1] - _HOUR].tolist())

    def _appeared(self, messages: Messages, columns: Columns) -> list[Notice]:
        if self._known is None or self._settings.input.features:
            return []  # whoever lists the features has no use for word of other fields
        found = []
        for message, record in sorted(columns.shapes.values(), key=lambda first: first[0]):
            if self._appearances == _MOST_APPEARANCES or len(self._known) > limits.FIELDS:
                break
            new = [name for name in record if name not in self._known]
            new = [name for name in new if is_candidate(self._settings, name)]
            keyed = {**record, MESSAGE_KEY: messages.keys[message]}
            if new and routing.is_wanted(self._settings.input, keyed):
                self._known.update(new)
                self._appearances += 1
                where = f"new at {self._place} {messages.offsets[message]}"
                found.append(Notice("appeared", f"{where}, and not learned from: {listing(new)}"))
        return found

    def _not_numbers(self, messages: Messages, columns: Columns) -> list[Notice]:
        found = []
        for message, name, cell in sorted(columns.unreadable, key=lambda first: first[:2]):
            if name not in self._unreadable:
                self._unreadable.add(name)
                where = f"at {self._place} {messages.offsets[message]}"
                what = f"{quoted(name)} is {quoted(cell)} {where}, which is no number"
                found.append(Notice("unreadable", f"{what}: such values count as missing"))
        return found

    def _gone(self, batch: Batch) -> list[Notice]:
        missing = np.isnan(batch.values)
        patchy = missing.any(axis=0)
        self._gap[~patchy] = 0
        found = []
        for column in np.flatnonzero(patchy & ~self._vanished).tolist():
            present = np.flatnonzero(~missing[:, column])
            gaps = np.diff(present, prepend=-1 - self._gap[column], append=len(batch)) - 1
            self._gap[column] = gaps[-1]
            if gaps.max() >= VANISHED_AFTER:
                self._vanished[column] = True
                what = f"{quoted(self._names[column])} has had no value in {VANISHED_AFTER} records"
                found.append(Notice("vanished", f"{what} in a row, and is being filled in"))
        return found
