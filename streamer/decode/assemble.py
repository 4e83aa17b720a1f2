"""From columns to a batch: filter, key, date and check every record, a column at a time."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamer.decode import limits, routing, times
from streamer.decode.columns import Columns, Wanted
from streamer.decode.results import Decoded, Rejected, Unusable
from streamer.decode.values import distinct_texts, to_code, to_label
from streamer.records import Batch, Feature, Messages
from streamer.settings.input import MESSAGE_KEY, InputSettings

_NO_VALUES = Unusable("no_values", "the record has a value for none of the features")


class Assembler:
    """Builds batches of one set of features. It keeps nothing from one batch to the next."""

    def __init__(
        self, given: InputSettings, features: Sequence[Feature], label: str | None
    ) -> None:
        self._given, self._features, self._label = given, features, label
        self._number_columns = [i for i, one in enumerate(features) if one.kind != "category"]
        categories = [one.name for one in features if one.kind == "category"]
        cells = filter(None, [*given.key, given.time, *given.filter, *categories, label])
        self.wanted = Wanted(
            numbers=tuple(features[i].name for i in self._number_columns),
            cells=tuple(dict.fromkeys(cells)),
        )

    def assemble(self, messages: Messages, columns: Columns) -> Decoded:
        """Account for every record of `columns`, which were read from `messages`."""
        given, cells, count = self._given, columns.cells, len(columns.message)
        if MESSAGE_KEY in cells:
            cells[MESSAGE_KEY] = list(map(messages.keys.__getitem__, columns.message.tolist()))
        wanted = routing.wanted_rows(given, cells, count)
        keys, key_index = routing.keys_of(given, cells, count)
        seconds = self._seconds(messages, columns)
        values, texts = self._values(columns)

        key_faults = [routing.key_fault(given, key) for key in keys]
        bad_key = np.array([fault is not None for fault in key_faults], bool)[key_index]
        bad_time = seconds == times.UNREADABLE
        empty = np.isnan(values).all(axis=1)
        unusable = bad_key | bad_time | empty
        if given.skip_empty:
            wanted &= bad_key | bad_time | ~empty
        refused = list(columns.refused)
        for row in np.flatnonzero(wanted & unusable).tolist():
            fault = key_faults[key_index[row]]
            if fault is None and given.time and bad_time[row]:
                fault = times.bad_time(cells[given.time][row])
            refused.append((int(columns.message[row]), int(columns.item[row]), fault or _NO_VALUES))
        rejected, filtered = _rejections(messages, refused), count - int(wanted.sum())

        keep = wanted & ~unusable
        if not keep.any():
            return Decoded(None, rejected, filtered)
        rows = slice(None) if keep.all() else keep
        if rows is keep:
            used, key_index = np.unique(key_index[keep], return_inverse=True)
            keys = [keys[index] for index in used.tolist()]
        offsets, items = messages.offsets[columns.message[rows]], columns.item[rows]
        features = tuple(self._features)
        batch = Batch(values[rows], seconds[rows], offsets, items, key_index, keys, texts, features)
        if self._label is None:
            return Decoded(batch, rejected, filtered)
        words, index = distinct_texts(cells[self._label])
        labels = np.array(list(map(to_label, words)))[index[rows]]
        return Decoded(batch, rejected, filtered, labels=labels)

    def _seconds(self, messages: Messages, columns: Columns) -> NDArray[np.float64]:
        stamps = messages.timestamps[columns.message]
        seconds = np.where(stamps < 0, np.nan, stamps / 1e3)
        seconds[seconds > times.LATEST] = np.nan
        if self._given.time is None:
            return seconds
        own = times.to_seconds(columns.cells[self._given.time], self._given.time_format)
        return np.where(np.isnan(own), seconds, own)

    def _values(self, columns: Columns) -> tuple[NDArray[np.float64], dict[float, str]]:
        values = columns.numbers
        values[np.isinf(values)] = np.nan
        texts: dict[float, str] = {}
        if len(self._number_columns) < len(self._features):
            values = np.empty((len(values), len(self._features)))
            values[:, self._number_columns] = columns.numbers
        for column, feature in enumerate(self._features):
            if feature.kind == "category":
                words, index = distinct_texts(columns.cells[feature.name])
                codes = list(map(to_code, words))
                values[:, column] = np.array(codes)[index]
                pairs = zip(codes, words, strict=True)
                texts.update((code, word[: limits.KEY_LENGTH]) for code, word in pairs if word)
        return values, texts


def _rejections(messages: Messages, refused: list[tuple[int, int, Unusable]]) -> list[Rejected]:
    rejected, previous = [], -1
    for message, item, fault in sorted(refused, key=lambda refusal: refusal[:2]):
        value = None if message == previous else messages.values[message]
        offset, key = int(messages.offsets[message]), messages.keys[message]
        rejected.append(Rejected(offset, item, fault.reason, fault.detail, value, key))
        previous = message
    return rejected
