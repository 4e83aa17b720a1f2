"""Where a batch's values come from, and the sources that serve the stages.

`fields` has the source for records that are whole vectors.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np

from streamer.decode import limits, routing
from streamer.decode.choice import has_value, left_out_notices, why_not
from streamer.decode.columns import Columns, Wanted
from streamer.decode.features import describe, has_kind, is_ignored, marked, missing_values
from streamer.decode.formats.metrics import COUNT, KIND, POOL
from streamer.decode.names import listing
from streamer.decode.results import Floats, Ints, Mask, Notice, TextColumn
from streamer.decode.series import Pooling
from streamer.decode.stored import StoredSensors
from streamer.decode.trend import Kind, Trend
from streamer.decode.values import Cell, distinct_texts, factorize, to_code, to_numbers
from streamer.records import Feature
from streamer.settings import Settings
from streamer.settings.input import table_for


class RecordFacts(NamedTuple):
    """What is known of a batch's records before their values are read."""

    usable: Mask
    """Wanted, and with a good key and time."""
    keys: TextColumn
    seconds: Floats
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
    sensors: TextColumn | None = None
    """Of single readings."""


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


class _Rule(NamedTuple):
    """What the settings say about a sensor."""

    kind: str | None
    """None if it is unwanted, and "any" if its values are to tell."""
    missing: tuple[str, ...]
    declared: bool
    """Whether the settings name it."""


class Sensors(ValueSource):
    """One reading in each record. The batch has one column, which the pivot spreads out."""

    name = "sensors"

    def __init__(self, settings: Settings) -> None:
        value = settings.input.pivot.value
        assert value
        self._settings, self._value = settings, value
        self._trends: dict[str, Trend | None] = {}
        """None for a sensor that is a gauge for good."""
        self._pooling = Pooling({}, 0)
        self._texts: set[str] = set()
        """The sensors that have been named as text. Their numbers would still be taken."""
        self._rule = lru_cache(limits.FIELDS)(self._rule_for)
        self.features = (Feature(value),)
        self.wanted = Wanted((), (value, *(KIND, POOL, COUNT) * settings.input.has_series))

    def values(self, columns: Columns, rows: RecordFacts) -> Values:
        cells, count = columns.cells[self._value], len(rows.usable)
        numbers = to_numbers(cells)
        numbers[np.isinf(numbers) | ~rows.usable] = np.nan
        sensors = routing.combined(self._settings.input.pivot.name, rows.texts, count)
        codes: dict[float, str] = {}
        texts: dict[str, str] = {}
        for sensor, own in _rows_by_word(sensors, rows.usable):
            kind, missing, declared = self._rule(sensor)
            if kind == "category":
                numbers[own] = category_codes([cells[row] for row in own.tolist()], missing, codes)
            elif not kind or missing:
                numbers[own[is_missing(numbers[own], missing) | (not kind)]] = np.nan
            if kind and not declared and sensor not in self._trends and np.isnan(numbers[own[0]]):
                texts |= self._text_so_far(sensor, [cells[row] for row in own[:8]])
        nameless = [not 0 < len(sensor) <= limits.NAME_LENGTH for sensor in sensors.words]
        empty = np.array(nameless, bool)[sensors.places]
        numbers[empty] = np.nan
        counter, untyped = np.zeros(count, bool), np.ones(count, bool)
        if self._settings.input.has_series:
            kinds = np.array(columns.cells[KIND], object)
            counter, untyped = (kinds == "counter") | (kinds == "delta"), kinds == ""
            sensors = self._pool(sensors, numbers, columns, rows)
        changed = self._follow(sensors, numbers, counter, untyped & ~np.isnan(numbers), rows)
        pairs, places = np.unique_inverse(2 * sensors.places + counter)
        names = [marked(sensors.words[pair // 2], pair % 2) for pair in pairs.tolist()]
        notices = left_out_notices(texts) + kind_notices(changed) + self._pooling.notices
        self._pooling.notices = []
        skipped, features = np.isnan(numbers) & ~empty, self.features or ()
        sensors = TextColumn(names, places)
        return Values(numbers[:, None], features, codes, empty, skipped, notices, sensors)

    def dump(self) -> bytes:
        pooled = self._pooling.resources, self._pooling.until_sweep
        return msgspec.msgpack.encode(StoredSensors(self._trends, *pooled))

    def load(self, state: bytes) -> None:
        old = msgspec.msgpack.decode(state, type=StoredSensors)
        self._trends = {
            name: trend
            for name, trend in old.trends.items()
            if not (trend and trend.kind == "index" and self._rule(name).declared)
        }
        self._pooling = Pooling(old.resources, old.until_sweep)

    def _rule_for(self, sensor: str) -> _Rule:
        settings, listed = self._settings, self._settings.input.features
        if is_ignored(settings, sensor) or (listed and sensor not in listed):
            return _Rule(None, (), False)
        kind = describe(settings, sensor).kind if has_kind(settings, sensor) else "any"
        declared = bool(listed or table_for(settings.features, sensor))
        return _Rule(kind, missing_values(settings, sensor), declared)

    def _pool(
        self, sensors: TextColumn, numbers: Floats, columns: Columns, rows: RecordFacts
    ) -> TextColumn:
        """The feature of each reading of a series. `numbers` become the features' values."""
        names, keys, times = sensors.tolist(), rows.keys.tolist(), rows.seconds.tolist()
        kinds, pools, counts = (columns.cells[name] for name in (KIND, POOL, COUNT))
        settings, values = self._settings, numbers.tolist()
        for row in np.flatnonzero(~np.isnan(numbers)).tolist():
            named = settings.input.features or names[row] in settings.features
            series = keys[row], names[row], "" if named else pools[row], kinds[row]
            names[row], numbers[row] = self._pooling.take(
                *series, times[row], values[row], counts[row]
            )
        return TextColumn(*factorize(names))

    def _follow(
        self, sensors: TextColumn, numbers: Floats, counter: Mask, untyped: Mask, rows: RecordFacts
    ) -> dict[str, Kind]:
        """Mark the `untyped` readings that are a counter's. Return the kinds that have changed."""
        changed: dict[str, Kind] = {}
        for sensor, own in _rows_by_word(sensors, untyped):
            kind, _, declared = self._rule(sensor)
            if kind != "any" or self._trends.get(sensor, True) is None:
                continue
            trend = self._trends.get(sensor) or Trend.starting_as(may_be_index=not declared)
            ended, start = follow(trend, own, numbers, rows.keys), 0
            for end, was in [*ended, (len(numbers), trend.kind)]:
                counter[own[(own >= start) & (own < end)]], start = was == "counter", end
            changed |= {sensor: trend.kind} if ended else {}
            self._trends[sensor] = None if trend.settled else trend
            if len(self._trends) > 8 * limits.FIELDS:
                del self._trends[next(iter(self._trends))]
        return changed

    def _text_so_far(self, sensor: str, cells: Sequence[Cell]) -> dict[str, str]:
        """Say once that a sensor with no number yet is left out."""
        if sensor in self._texts or len(self._texts) >= limits.FIELDS:
            return {}
        values = [cell for cell in cells if has_value(cell, self._rule(sensor).missing)]
        if not values or (why := why_not(sensor, values, ())) not in ("text", "unreadable numbers"):
            return {}
        self._texts.add(sensor)
        return {sensor: why}


def follow(trend: Trend, rows: Ints, column: Floats, keys: TextColumn) -> list[tuple[int, Kind]]:
    """Give the trend these rows of a column, and blank those in which it is a running index.

    Returns each row at which a kind ended, with that kind.
    """
    names = map(keys.words.__getitem__, keys.places[rows].tolist())
    ended, start = trend.follow(zip(names, column[rows].tolist(), strict=True)), 0
    for end, kind in [*ended, (len(rows), trend.kind)]:
        if kind == "index":
            column[rows[start:end]] = np.nan
        start = end
    return [(int(rows[place]), kind) for place, kind in ended]


def kind_notices(kinds: Mapping[str, Kind]) -> list[Notice]:
    """What these fields are read as from now on."""
    notices = left_out_notices({n: "running indexes" for n in kinds if kinds[n] == "index"})
    for kind, what in (
        ("counter", "only rising, and read as a rate"),
        ("number", "read as a level"),
    ):
        if names := [name for name in kinds if kinds[name] == kind]:
            fix = "features.NAME.kind decides otherwise"
            notices.append(Notice("chosen", f"{what} from now on: {listing(names)} ({fix})"))
    return notices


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


def _rows_by_word(column: TextColumn, among: Mask) -> Iterator[tuple[str, Ints]]:
    """Each text that some of those rows have, with those rows."""
    rows = np.flatnonzero(among)
    rows = rows[column.places[rows].argsort(kind="stable")]
    places, starts = np.unique(column.places[rows], return_index=True)
    bounds = pairwise([*starts.tolist(), len(rows)])
    for place, (start, end) in zip(places.tolist(), bounds, strict=True):
        yield column.words[place], rows[start:end]
