"""Where a batch's values come from, and the sources that serve the stages.

`fields` has the source for records that are whole vectors.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.decode import limits, routing
from streamer.decode.choice import TRIAL_STEPS, Trend, has_value, left_out_notices, why_not
from streamer.decode.columns import Columns, Wanted
from streamer.decode.features import (
    describe,
    is_ignored,
    missing_values,
)
from streamer.decode.format2 import StoredSensors
from streamer.decode.results import Notice, TextColumn
from streamer.decode.values import Cell, distinct_texts, to_code, to_numbers
from streamer.records import Feature
from streamer.settings import Settings
from streamer.settings.input import table_for

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


class RecordFacts(NamedTuple):
    """What is known of a batch's records before their values are read."""

    usable: Mask
    """Wanted, and with a good key and time."""
    keys: TextColumn
    texts: dict[str, TextColumn]


class Values(NamedTuple):
    """The values of a batch's records."""

    matrix: Floats
    features: tuple[Feature, ...]
    codes: dict[float, str]
    """The text of each category code."""
    empty: Mask
    """Records that have nothing to learn from."""
    skipped: Mask
    """Records that had a value, but none that counts: they are filtered, and no errors."""
    notices: list[Notice]


class ValueSource(ABC):
    """Knows which fields to read, and makes a batch's values of them."""

    name: str
    """Says in the stored state whose it is."""
    features: tuple[Feature, ...] | None
    wanted: Wanted

    @abstractmethod
    def values(self, columns: Columns, rows: RecordFacts) -> Values:
        """The values of the next records."""

    def dump(self) -> bytes:
        return b""

    def load(self, state: bytes) -> None:  # noqa: B027
        """Go on from a dump, under the current settings."""


class LogFields(ValueSource):
    """The numbers that the gathering stage reads. A record counts even if it has none."""

    name = "log"

    def __init__(self, settings: Settings) -> None:
        names = settings.input.gather.number_fields
        self._missing = settings.input.missing
        self.features = tuple(map(Feature, names))
        self.wanted = Wanted(names, ())

    def values(self, columns: Columns, rows: RecordFacts) -> Values:
        matrix, nothing = columns.numbers, np.zeros(len(rows.usable), bool)
        matrix[np.isinf(matrix) | is_missing(matrix, self._missing)] = np.nan
        return Values(matrix, self.features or (), {}, nothing, nothing, [])


class Sensors(ValueSource):
    """One reading in each record. The batch has one column, which the pivot spreads out."""

    name = "sensors"

    def __init__(self, settings: Settings) -> None:
        value = settings.input.pivot.value
        assert value
        self._settings, self._value = settings, value
        self._trends: dict[str, Trend] = {}
        self._verdicts: dict[str, str | None] = {}
        self._texts: set[str] = set()
        """The sensors that have been named as text. Their numbers would still be taken."""
        self._rule = lru_cache(limits.FIELDS)(self._rule_for)
        self.features = (Feature(value),)
        self.wanted = Wanted((), (value,))

    def values(self, columns: Columns, rows: RecordFacts) -> Values:
        cells, count = columns.cells[self._value], len(rows.usable)
        numbers = to_numbers(cells)
        numbers[np.isinf(numbers)] = np.nan
        sensors = routing.combined(self._settings.input.pivot.name, rows.texts, count)
        codes: dict[float, str] = {}
        verdicts: dict[str, str] = {}
        taken = np.ones(len(sensors.words), bool)
        rows_of = _RowsByWord(sensors)
        for place, sensor in enumerate(sensors.words):
            kind, missing, declared = self._rule(sensor)
            if kind is None or (not declared and self._verdicts.get(sensor)):
                taken[place] = False
                continue
            if kind == "category":
                own = rows_of[place]
                numbers[own] = category_codes([cells[row] for row in own.tolist()], missing, codes)
            elif missing:
                own = rows_of[place]
                numbers[own[is_missing(numbers[own], missing)]] = np.nan
            if not declared and sensor not in self._verdicts:
                verdicts |= self._judge(sensor, rows_of[place], numbers, rows)
                verdicts |= self._text_so_far(sensor, [cells[row] for row in rows_of[place][:8]])
        nameless = [not 0 < len(sensor) <= limits.NAME_LENGTH for sensor in sensors.words]
        empty = np.array(nameless, bool)[sensors.places]
        skipped = (np.isnan(numbers) | ~taken[sensors.places]) & ~empty
        notices = left_out_notices(verdicts)
        return Values(numbers[:, None], self.features or (), codes, empty, skipped, notices)

    def dump(self) -> bytes:
        trends = {name: trend.stored() for name, trend in self._trends.items()}
        return msgspec.msgpack.encode(StoredSensors(trends, self._verdicts))

    def load(self, state: bytes) -> None:
        stored = msgspec.msgpack.decode(state, type=StoredSensors)
        self._trends = {name: Trend.restored(trend) for name, trend in stored.trends.items()}
        self._verdicts = stored.verdicts

    def _rule_for(self, sensor: str) -> tuple[str | None, tuple[str, ...], bool]:
        """A sensor's kind, or None if it is unwanted; its missing values; whether it is named."""
        settings, listed = self._settings, self._settings.input.features
        if is_ignored(settings, sensor) or (listed and sensor not in listed):
            return None, (), False
        declared = bool(listed or table_for(settings.features, sensor))
        return describe(settings, sensor).kind, missing_values(settings, sensor), declared

    def _judge(
        self, sensor: str, own: NDArray[np.int64], numbers: Floats, rows: RecordFacts
    ) -> dict[str, str]:
        """Follow the sensor's trend. If it only rises, blank the rest of it and say why."""
        own = own[rows.usable[own] & ~np.isnan(numbers[own])]
        if not len(own):
            return {}
        trend = self._trends.setdefault(sensor, Trend())
        if (place := trend.follow(keyed(rows.keys, own, numbers), TRIAL_STEPS)) is None:
            if len(self._trends) > limits.FIELDS:
                del self._trends[next(iter(self._trends))]
            return {}
        self._verdicts[sensor] = verdict = self._trends.pop(sensor).verdict
        if len(self._verdicts) > 8 * limits.FIELDS:
            del self._verdicts[next(iter(self._verdicts))]
        if not verdict:
            return {}
        numbers[own[place + 1 :]] = np.nan
        return {sensor: verdict}

    def _text_so_far(self, sensor: str, cells: Sequence[Cell]) -> dict[str, str]:
        """Say once that a sensor with no number yet is left out."""
        known = sensor in self._trends or sensor in self._verdicts or sensor in self._texts
        if known or len(self._texts) >= limits.FIELDS:
            return {}
        values = [cell for cell in cells if has_value(cell, self._rule(sensor)[1])]
        if not values or (why := why_not(sensor, values, ())) not in ("text", "unreadable numbers"):
            return {}
        self._texts.add(sensor)
        return {sensor: why}


def keyed(keys: TextColumn, rows: NDArray[np.int64], column: Floats) -> Iterator[tuple[str, float]]:
    """The key and value of each of the rows."""
    names = map(keys.words.__getitem__, keys.places[rows].tolist())
    return zip(names, column[rows].tolist(), strict=True)


def category_codes(
    cells: Sequence[Cell], missing: Sequence[str], codes: dict[float, str]
) -> Floats:
    """A category's column. The text of each code is added to `codes`."""
    words, places = distinct_texts(cells)
    if missing:
        words = [word if has_value(word, missing) else "" for word in words]
    numbers = list(map(to_code, words))
    pairs = zip(numbers, words, strict=True)
    codes.update((code, word[: limits.KEY_LENGTH]) for code, word in pairs if word)
    return np.array(numbers, np.float64)[places]


@lru_cache(limits.FIELDS)
def _numbers_among(missing: tuple[str, ...]) -> Floats:
    """The missing values as numbers, and as a float32 would hold them."""
    numbers = to_numbers(missing)
    with np.errstate(over="ignore"):
        return np.concatenate([numbers, numbers.astype(np.float32)])


def is_missing(values: Floats, missing: tuple[str, ...]) -> Mask:
    """Which of the values stand for "no reading"."""
    return np.asarray((values[..., None] == _numbers_among(missing)).any(axis=-1))


class _RowsByWord:
    """The rows that have each of a column's texts. They are sorted only if any are asked for."""

    def __init__(self, column: TextColumn) -> None:
        self._column = column
        self._rows: list[NDArray[np.int64]] = []

    def __getitem__(self, place: int) -> NDArray[np.int64]:
        if not self._rows:
            words, places = self._column
            ends = np.bincount(places, minlength=len(words)).cumsum()
            self._rows = np.split(np.argsort(places, kind="stable"), ends[:-1])
        return self._rows[place]
