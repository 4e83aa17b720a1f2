"""What a user should hear about the input. Nothing here changes a record's fate."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from shlex import quote

import numpy as np

from streamer.decode.choice import FirstRecords, has_value, why_not, words_of
from streamer.decode.columns import Columns
from streamer.decode.features import is_candidate, missing_values, unmarked
from streamer.decode.names import listing
from streamer.decode.results import SENSOR, Decoded, Floats, Notice, TextColumn
from streamer.decode.routing import fits
from streamer.decode.values import Record, quoted, to_number, to_text
from streamer.records import Batch, Feature, Messages
from streamer.settings import Settings
from streamer.settings.input import HOME, InputSettings

VANISHED_AFTER = 1000
"""Records in a row without a feature."""
_MOST_OF_A_KIND = 32
"""Notices of one kind in the life of a process, for input whose field names never end."""
_HOUR = 3600

_SENTINELS = [
    *(sign * (10**digits - 1) for sign in (1, -1) for digits in range(3, 8)),
    *(-99, -99.9, -999.9, -999.25, -200, -127, -1000, 999.9, 3276.7, -3276.8, 6553.5),
    *(32767, -32767, -32768, 65535, 2**31 - 1, -(2**31), 2**32 - 1),
]
"""What loggers write for "no reading": rows of nines, the ends of integers, and makers' codes."""
_SENTINEL_ROWS = 32
"""Rows that a batch needs before its extremes are compared with its other values."""
_HOME_RECORDS = 2048
"""The first records, which are compared with `input.home`."""
_OUTSIDE_RECORDS = 64
"""Records with neither end in it that show it to be wrong, if they are also a quarter of all."""
_ADDRESS = re.compile(r"\d{1,3}(\.\d{1,3}){3}|[\da-fA-F]{0,4}(:[\da-fA-F]{0,4}){2,7}")
_VALUE_WORDS = {"value", "val", "v", "reading", "measurement"}
_SENSOR_WORDS = {
    *("sensor", "metric", "tag", "name", "signal", "channel", "variable", "parameter", "point"),
    *("node", "topic", "measurement", "field", "quantity", "type"),
}
_PLAIN_NAME = re.compile(r"[\w .@/-]{1,64}")


class Observer:
    """Looks at each batch, and says each thing once in the life of the process."""

    def __init__(self, settings: Settings, place: str) -> None:
        """`place` is what the user calls an offset."""
        self._settings, self._place = settings, place
        self._said: Counter[str] = Counter()
        self._unreadable: set[str] = set()
        self._gaps: dict[str, int] = {}
        self._vanished: set[str] = set()
        self._sentinels = SentinelCheck(settings)
        self._home_check = HomeCheck(settings.input)
        self._time = np.nan

    def annotate(
        self, messages: Messages, columns: Columns, decoded: Decoded, kept: Sequence[Feature]
    ) -> Decoded:
        """`decoded`, which came of `messages` by way of `columns`, with what is new in them.

        `kept` are the features from now on: without those that the batch has had left out.
        """
        found = decoded.notices + self._not_numbers(messages, columns)
        found += self._home_check.notices(columns)
        steps: list[int] = []
        if decoded.batch and not self._settings.input.gather.features:
            found += self._sentinels.notices(decoded.batch, decoded.texts)
        if decoded.batch and not self._settings.input.staged:  # stages expect gaps and disorder
            found += self._vanishing(decoded.batch, kept)
            steps = self._steps_back(decoded.batch)
        if steps and not self._said["out_of_order"]:
            what = f"the time goes back by over an hour at {self._place} {steps[0]}"
            found.append(Notice("out_of_order", f"{what}: records are scored as they come"))
        notices = []
        for notice in found:
            self._said[notice.kind] += 1
            if self._said[notice.kind] <= _MOST_OF_A_KIND:
                notices.append(notice)
        return replace(decoded, notices=notices, out_of_order=len(steps))

    def _steps_back(self, batch: Batch) -> list[int]:
        """The offset of each record that is over an hour older than the dated one before it."""
        dated = ~np.isnan(batch.times)
        times = np.concatenate([[self._time], batch.times[dated]])
        self._time = times[-1]
        return list(batch.offsets[dated][times[1:] < times[:-1] - _HOUR].tolist())

    def _not_numbers(self, messages: Messages, columns: Columns) -> list[Notice]:
        found = []
        for message, name, cell in sorted(columns.unreadable, key=lambda first: first[:2]):
            said = name in self._unreadable or len(self._unreadable) >= _MOST_OF_A_KIND
            if not said and has_value(cell, missing_values(self._settings, name)):
                self._unreadable.add(name)
                where = f"at {self._place} {messages.offsets[message]}"
                what = f"{quoted(name)} is {quoted(cell)} {where}, which is no number"
                found.append(Notice("unreadable", f"{what}: such values count as missing"))
        return found

    def _vanishing(self, batch: Batch, kept: Sequence[Feature]) -> list[Notice]:
        if len(self._vanished) >= _MOST_OF_A_KIND:
            return []
        missing = np.isnan(batch.values)
        before, self._gaps, found = self._gaps, {}, []
        for column in np.flatnonzero(missing.any(axis=0)).tolist():
            feature = batch.features[column]
            name, is_filled = feature.name, feature.fill is not None or feature.kind == "category"
            if is_filled or name in self._vanished:
                continue
            present = np.flatnonzero(~missing[:, column])
            gaps = np.diff(present, prepend=-1 - before.get(name, 0), append=len(batch)) - 1
            self._gaps[name] = int(gaps[-1])
            # Rows above a feature's first value are no gap, as it may only then have been taken.
            longest = gaps[1 if len(present) and name not in before else 0 :].max()
            if longest >= VANISHED_AFTER and feature in kept:
                self._vanished.add(name)
                what = f"{quoted(name)} has had no value in {VANISHED_AFTER} records in a row"
                found.append(Notice("vanished", what))
        return found


class SentinelCheck:
    """Finds values that probably mean "no reading", and names each once."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._unreported = set(map(float, _SENTINELS))

    def notices(self, batch: Batch, texts: Mapping[str, TextColumn]) -> list[Notice]:
        if len(batch) < _SENTINEL_ROWS:
            return []
        suspects = defaultdict(list)
        for feature, values in self._series(batch, texts):
            if feature.kind != "category" and not feature.log:
                for value in {np.fmin.reduce(values), np.fmax.reduce(values)} & self._unreported:
                    if _is_isolated(value, values):
                        suspects[value].append(feature.name)
        self._unreported.difference_update(suspects)
        return [
            Notice(
                "advice",
                f"{value:.12g} lies apart from the other values of {listing(names)}: if it means "
                f'"no reading", add --set input.missing={value:.12g}',
            )
            for value, names in suspects.items()
        ]

    def _series(
        self, batch: Batch, texts: Mapping[str, TextColumn]
    ) -> Iterator[tuple[Feature, Floats]]:
        """The features or sensors that have one of the values, each with all its readings."""
        if SENSOR in texts:
            readings, (names, places) = batch.values[:, 0], texts[SENSOR]
            hits = places[np.isin(readings, list(self._unreported))]
            for place in np.unique(hits)[:_MOST_OF_A_KIND].tolist():
                yield unmarked(self._settings, names[place]), readings[places == place]
            return
        lowest, highest = np.fmin.reduce(batch.values), np.fmax.reduce(batch.values)
        for column, extremes in enumerate(zip(lowest.tolist(), highest.tolist(), strict=True)):
            if not self._unreported.isdisjoint(extremes):
                yield batch.features[column], batch.values[:, column]


def _is_isolated(value: float, values: Floats) -> bool:
    """Whether an extreme comes again and again, with a wide gap between it and the rest."""
    others = values[(values != value) & ~np.isnan(values)]
    if len(others) < 8 or np.count_nonzero(values == value) < 2:
        return False
    low, high = np.percentile(others, [5, 95])
    return bool(value < 0 <= others.min() or np.abs(others - value).min() > 2 * (high - low))


class HomeCheck:
    """Finds that `input.home` is wrong: much of the first traffic has neither end in it.

    The ends are the filtered field and the fields of `input.context`.
    """

    def __init__(self, given: InputSettings) -> None:
        self._home = given.home
        self._sources = [name for name, values in given.filter.items() if HOME in values]
        self._ends = [*self._sources, *given.context]
        self._seen = 0 if self._sources else _HOME_RECORDS
        self._outside = 0
        self._addresses: Counter[str] = Counter()

    def notices(self, columns: Columns) -> list[Notice]:
        if self._seen >= _HOME_RECORDS:
            return []
        for cells in zip(*(columns.cells[name] for name in self._ends), strict=True):
            texts = list(map(to_text, cells))
            self._seen += 1
            if texts[0] and not any(fits(text, self._home) for text in texts):
                self._outside += 1
                self._addresses.update(filter(_ADDRESS.fullmatch, texts))
            if self._outside >= _OUTSIDE_RECORDS and 4 * self._outside > self._seen:
                self._seen = _HOME_RECORDS
                busiest = listing(address for address, _ in self._addresses.most_common(1))
                message = (
                    f"many records have neither end in input.home ({listing(self._home)}), and are "
                    f"passed over; the busiest address is {busiest or 'unreadable'}: name your own "
                    "ranges, as in --set input.home=private,198.51.100.0/24"
                )
                return [Notice("advice", message)]
            if self._seen >= _HOME_RECORDS:
                break
        return []


class RestartCheck:
    """Finds one series after another: the first key's time starts again, and a field changes that
    had been the same in all of the first records."""

    def __init__(
        self, settings: Settings, first: FirstRecords, features: Sequence[Feature]
    ) -> None:
        names = {feature.name for feature in features}
        self._key = first.records[0][0] if first.records else ""
        self._constant = {
            name: texts.pop()
            for name, cells in first.columns().items()
            if name not in names and is_candidate(settings, name) and _PLAIN_NAME.fullmatch(name)
            if len(texts := {to_text(cell) for key, cell in cells if key == self._key}) == 1
        }
        self._key_fields: list[str] = []
        self._start = self._last = np.nan
        watched = self._constant and settings.input.time and not settings.input.staged
        self._restarts = 0 if watched else _MOST_OF_A_KIND

    def notices(self, batch: Batch, record: Callable[[int], Record]) -> list[Notice]:
        """`record` gives that of a row."""
        if self._restarts >= _MOST_OF_A_KIND or self._key not in batch.keys:
            return []
        rows = np.flatnonzero(batch.key_index == batch.keys.index(self._key))
        times = np.concatenate([[self._last], batch.times[rows]])
        self._start, self._last = np.fmin(self._start, times[1]), times[-1]
        back = times[:-1] - times[1:] > np.abs(times[:-1] - self._start) / 2
        new: dict[str, None] = {}
        for one in map(record, rows[back][:_MOST_OF_A_KIND].tolist()):
            self._restarts += 1
            new |= {
                n: None for n, text in self._constant.items() if to_text(one.get(n, text)) != text
            }
        if not (added := [name for name in new if name not in self._key_fields]):
            return []
        self._key_fields += added
        flags = " ".join(f"--key {quote(name)}" for name in self._key_fields)
        what = f"the time starts again where {listing(self._key_fields)} changes"
        return [Notice("advice", f"{what}, so several series are learned as one: add {flags}")]


def layout_advice(
    settings: Settings, first: FirstRecords, features: Sequence[Feature]
) -> list[Notice]:
    """Name the settings for input whose first records look like parts of vectors."""
    if settings.input.staged:
        return []
    names = [feature.name for feature in features if feature.kind != "category"]
    advice = _single_readings(settings, first, names) or _partial_records(first, names)
    return [Notice("advice", advice)] if advice else []


def _single_readings(settings: Settings, first: FirstRecords, features: list[str]) -> str | None:
    """Advice if one column holds many series, which a text field tells apart."""
    named = [name for name in features if words_of(name)[-1] in _VALUE_WORDS]
    if len(features) > 3 or len(candidates := named or features) != 1:
        return None
    value, records = candidates[0], [record for _, record in first.records]
    kinds = {
        name: why_not(name, [cell for _, cell in cells], first.fields)
        for name, cells in first.columns().items()
        if name not in features and is_candidate(settings, name) and _PLAIN_NAME.fullmatch(name)
    }
    splits = {}
    for name in (name for name, kind in kinds.items() if kind != "timestamps"):
        series = _series(records, name, value)
        hinted = bool(_SENSOR_WORDS.intersection(words_of(name)))
        repeats = 2 * len(series) <= len(records)
        if len(series) > 1 and (repeats or (hinted and named)):
            splits[name] = (_explained(series) if repeats else 1.0, hinted, len(series))
    likely = [name for name, (share, hinted, _) in splits.items() if share > 0.8 or hinted]
    if not likely or not _PLAIN_NAME.fullmatch(value):
        return None
    sensor = max(likely, key=lambda name: (splits[name][0] > 0.8, splits[name][1], splits[name][0]))
    flags = f"--set input.pivot.name={quote(sensor)} --set input.pivot.value={quote(value)}"
    times = [name for name, kind in kinds.items() if kind == "timestamps"]
    if times and not settings.input.time_fields:
        flags += f" --time {quote(times[0])}"
    # A field that only repeats what the sensor's name says, such as its unit, names no device.
    pairs = {
        name: {(to_text(r.get(sensor)), to_text(r.get(name))) for r in records} for name in splits
    }
    devices = [name for name in splits if len(pairs[name]) > len(pairs[sensor])]
    if len(devices) == 1 and not settings.input.key:
        flags += f" --key {quote(devices[0])}"
    elif devices and not settings.input.key:
        flags += f", and --key for the field that names the device ({listing(devices)})"
    return (
        f"{quoted(value)} seems to hold a series for each {quoted(sensor)}, which are learned as "
        f"one: to make each a feature, add {flags}; for a stream of each, --key {quote(sensor)}"
    )


def _series(records: Sequence[Record], name: str, value: str) -> list[list[float]]:
    series = defaultdict(list)
    for record in records:
        text, number = to_text(record.get(name)), to_number(record.get(value))
        if text and abs(number) < 1e99:  # so that a variance cannot overflow
            series[text].append(number)
    return list(series.values())


def _explained(series: list[list[float]]) -> float:
    """The share of the variance that lies between the series and not within them."""
    values = np.concatenate(series)
    within = sum(np.var(one) * len(one) for one in series) / max(len(values) - len(series), 1)
    return float(1 - within / total) if (total := values.var(ddof=1)) else 0.0


def _partial_records(first: FirstRecords, features: list[str]) -> str | None:
    """Advice if a key's successive records mostly have no feature in common."""
    by_key = defaultdict(list)
    for key, record in first.records:
        by_key[key].append({name for name in features if has_value(record.get(name), ())})
    apart = [a.isdisjoint(b) for sets in by_key.values() for a, b in pairwise(sets) if a and b]
    if len(apart) < 8 or 3 * sum(apart) < len(apart):
        return None
    return (
        "each record holds only some of the features, so they cannot be compared with each other: "
        "to join them by their times, add --set input.pivot.join=true"
    )
