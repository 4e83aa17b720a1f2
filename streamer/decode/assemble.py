"""From columns to a batch: filter, key, date and check every record, a column at a time."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import compress

import numpy as np

from streamer.decode import limits, routing, times
from streamer.decode.batches import LazyContext
from streamer.decode.columns import Columns, Wanted, own_records
from streamer.decode.formats.base import Parsed
from streamer.decode.names import listing
from streamer.decode.results import (
    SENSOR,
    Decoded,
    Ints,
    Rejected,
    TextColumn,
    Unusable,
)
from streamer.decode.sources import RecordFacts, ValueSource
from streamer.decode.values import Cell, distinct_texts, to_label, to_text
from streamer.records import Batch, ForwardedKey, Messages, Tallies
from streamer.settings.input import MESSAGE_KEY, InputSettings

_NO_VALUES = Unusable("no_values", "the record has a value for none of the features")
_NO_TIME = Unusable("bad_time", "input.pivot and input.gather need a time: name it with --time")


class Assembler:
    """Builds batches from the values that `source` gives."""

    def __init__(
        self,
        given: InputSettings,
        source: ValueSource,
        time_reader: times.TimeReader,
        label: str | None,
    ) -> None:
        self._given, self._source, self._times, self._label = given, source, time_reader, label
        self._gathered = (
            (*given.gather.text_fields, *given.context) if given.gather.features else ()
        )
        self._texts = {*given.routing_fields, *given.pivot.name, *self._gathered}
        self._cells = (*given.text_fields, *given.time_fields, *([label] if label else []))
        self._no_values = _NO_VALUES
        if given.pivot.name:
            detail = f"no sensor's name of up to {limits.NAME_LENGTH} characters in "
            self._no_values = Unusable("no_values", detail + listing(given.pivot.name))

    @property
    def wanted(self) -> Wanted:
        """The fields that the next call of `assemble` needs."""
        own = self._source.wanted
        return Wanted(own.numbers, tuple(dict.fromkeys([*self._cells, *own.cells])))

    def assemble(self, messages: Messages, columns: Columns) -> Decoded:
        """Account for every record of `columns`, which were read from `messages`."""
        if messages and isinstance(messages.keys[0], ForwardedKey):
            columns = own_records(columns, messages.keys)
        given, cells, count = self._given, columns.cells, len(columns.message)
        if MESSAGE_KEY in cells:
            cells[MESSAGE_KEY] = list(map(messages.keys.__getitem__, columns.message.tolist()))
        texts = {name: distinct_texts(cells[name]) for name in self._texts}
        wanted = routing.wanted_rows(given, texts, count)
        keys = routing.combined(given.key, texts, count)
        seconds = self._times.or_stamps(cells, messages.timestamps[columns.message])
        bad_time = ~np.isfinite(seconds) if given.staged else seconds == times.UNREADABLE
        good_key = routing.good_keys(given, keys)
        usable = wanted & good_key & ~bad_time
        offsets = messages.offsets[columns.message]
        values = self._source.values(columns, RecordFacts(usable, keys, seconds, texts))

        wanted &= ~(usable & (values.skipped | (values.empty & given.skip_empty)))
        keep = wanted & usable & ~values.empty
        refused = list(columns.refused)
        for row in np.flatnonzero(wanted & ~keep).tolist():
            fault = self._no_values
            if not good_key[row]:
                fault = routing.key_fault(given, keys.words[keys.places[row]])
            elif bad_time[row]:
                fault = _NO_TIME if np.isnan(seconds[row]) else self._times.fault(cells, row)
            refused.append((int(columns.message[row]), int(columns.item[row]), fault))
        rejected, filtered = _rejections(messages, refused), count - int(wanted.sum())
        if not keep.any():
            return Decoded(None, rejected, filtered, values.notices)

        kept = np.flatnonzero(keep)
        rows = slice(None) if len(kept) == count else kept
        keys, fleets = _within(keys, rows), list[str]()
        if given.fleet:
            of_records = _within(routing.combined(given.fleet, texts, count), rows)
            keys, fleets = _by_fleet(keys, of_records)
        context = None
        if given.context and not given.gather.features:
            context = LazyContext(partial(_context, {n: cells[n] for n in given.context}), kept)
        batch = Batch(
            values.matrix[rows],
            seconds[rows],
            offsets[rows],
            columns.item[rows],
            keys.places,
            keys.words,
            values.codes,
            values.features,
            context,
            fleets,
        )
        labels = None
        if self._label:
            words, places = distinct_texts(cells[self._label])
            labels = np.array(list(map(to_label, words)))[places[rows]]
        staged = {name: _within(texts[name], rows) for name in self._gathered}
        staged |= {SENSOR: _within(values.sensors, rows)} if values.sensors else {}
        return Decoded(batch, rejected, filtered, values.notices, labels, texts=staged)


def _context(cells: Mapping[str, Sequence[Cell]], row: int) -> Tallies:
    texts = {name: to_text(column[row]) for name, column in cells.items()}
    return {name: {text[: limits.CONTEXT_LENGTH]: 1} for name, text in texts.items() if text}


def _within(column: TextColumn, rows: slice | Ints) -> TextColumn:
    """The column of some rows, without the texts that they do not have."""
    if isinstance(rows, slice):
        return column
    places = column.places[rows]
    used = np.bincount(places, minlength=len(column.words)) > 0
    return TextColumn(list(compress(column.words, used.tolist())), used.cumsum()[places] - 1)


def _by_fleet(keys: TextColumn, fleets: TextColumn) -> tuple[TextColumn, list[str]]:
    """The keys, each listed once for each fleet that it has, and those fleets."""
    pairs, places = np.unique_inverse(keys.places * len(fleets.words) + fleets.places)
    key, fleet = (part.tolist() for part in np.divmod(pairs, len(fleets.words)))
    names = [fleets.words[place][: limits.KEY_LENGTH] for place in fleet]
    return TextColumn([keys.words[place] for place in key], places), names


def _rejections(messages: Messages, refused: list[tuple[int, int, Unusable]]) -> list[Rejected]:
    rejected, previous = [], -1
    for message, item, fault in sorted(refused, key=lambda refusal: refusal[:2]):
        value = None if message == previous else messages.values[message]
        value = bytes(value) if isinstance(value, Parsed) else value  # a producer takes no subclass
        offset, key = int(messages.offsets[message]), messages.keys[message]
        rejected.append(Rejected(offset, item, fault.reason, fault.detail, value, key))
        previous = message
    return rejected
