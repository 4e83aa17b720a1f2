"""The gathering stage: one vector for each key and span of time, from the records of a log.

This module gives each record its group: a key in a span. `totals` has what is kept of each group.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from streamer.clock import FAR_RECORDS, LONGEST_TIMEOUT, Clock
from streamer.decode import Decoded, Notice, limits
from streamer.decode.batches import LazyContext, keys_and_fleets
from streamer.decode.features import describe, is_ignored
from streamer.decode.results import Floats, Ints
from streamer.decode.routing import passing_rows
from streamer.decode.values import quoted
from streamer.errors import StreamerError
from streamer.records import Batch, Tallies
from streamer.settings import Settings
from streamer.settings.stages import MeasureSettings
from streamer.stages.base import OnceEach, Stage, Staged, Vectors, split_at_changes
from streamer.stages.totals import (
    Commonest,
    Context,
    Distinct,
    Highest,
    Records,
    StoredTotal,
    Sum,
    Total,
)

OTHERS = "(others)"
"""The key of records that find no room under `input.gather.limit`."""
COMPACT_EVERY = 16_384
"""Records between two compactions, or as many as the last left entries, which keeps the cost of a
record constant. It goes by count, so that the totals do not depend on the batches."""
GRACE = 900.0
"""Seconds beyond the wait for which a record still counts, in the oldest open span. A flow sensor
writes a flow that times out some minutes after its last packet."""
MOST_SPANS = 4096
"""Open spans past which a record far ahead of the clock is dropped, as its span may never close."""
ABSENT_AFTER = 1000
"""Records without a field that a feature needs, after which that is said."""
BATCH_ROWS = 16_384
"""Bounds what the engine is handed at once, when a span with very many keys ends."""
_PART = "spans"
_LABEL = ""
"""Stands for a replay's label among a record's numbers. No field has that name."""
_LATE = -1
"""In place of a slot."""


class FilteredTotal(NamedTuple):
    """A total, and the measure whose filter its records must pass."""

    name: str
    total: Total
    measure: MeasureSettings = MeasureSettings()


class _Stored(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """Format 2 lacks the last two fields, which then take their defaults."""

    layout: tuple[float, list[tuple[str, str, int]]]
    """The span's seconds, and each total's name, kind and number of context fields."""
    now: float
    latest: float
    first_open: float
    far_records: int
    until_compaction: int
    spans: list[tuple[int, list[str]]]
    """Each open span's number and keys."""
    places: list[tuple[int, int]]
    totals: list[StoredTotal]
    clock: Clock | None = None
    """It has `now` and `far_records` too, which were all of the clock in format 2."""
    fleets: list[str] = []
    """Of each group."""


class Gather(Stage):
    """All keys of a partition share one clock, as they come from one log."""

    def __init__(self, settings: Settings) -> None:
        self._input, self._given = settings.input, settings.input.gather
        listed = settings.input.features
        measures = {
            name: measure
            for name, measure in self._given.features.items()
            if not is_ignored(settings, name) and (name in listed or not listed)
        }
        if not measures:
            raise StreamerError("input.features and --ignore leave none of input.gather.features")
        self._features = tuple(describe(settings, name) for name in measures)
        self._columns = [
            FilteredTotal(name, _feature(name, one), one) for name, one in measures.items()
        ]
        """The features', and then those that only give context."""
        self._columns += [
            FilteredTotal(name, Context(name, name)) for name in settings.input.context
        ]
        self._columns += [column for pair in measures.items() for column in _context(*pair)]
        self._labels: Highest | None = None
        self._spans: dict[int, dict[str, int]] = {}
        """The slot of each open group, by the number of spans since the epoch, and by key."""
        self._places: list[tuple[int, int]] = []
        """By slot, the offset and item of a group's first record."""
        self._fleets: list[str] = []
        """By slot, that record's fleet."""
        self._free: list[int] = []
        self._groups = 0
        self._clock = Clock()
        self._latest = -math.inf
        """The last record's time."""
        self._first_open = -math.inf
        self._until_compaction = COMPACT_EVERY
        self._changed = False
        self._earliest = math.inf
        """The lowest time since the process began. It only serves a notice."""
        self._unseen = {field: name for name, one in measures.items() for field in _needed(one)}
        """Fields that have had no value since the process began, each with a feature of it."""
        self._records = 0
        self._done: list[tuple[int, dict[str, int]]] = []
        self._notices = OnceEach()

    def push(self, decoded: Decoded) -> Staged:
        if not (batch := decoded.batch):
            return Staged()
        numbers = {feature.name: batch.values[:, i] for i, feature in enumerate(batch.features)}
        if decoded.labels is not None:
            numbers[_LABEL] = decoded.labels
            self._labels = self._labels or Highest(_LABEL, None, {})
        records, ends = Records(numbers, decoded.texts), batch.times
        if self._given.duration:
            ends = ends + np.fmax(numbers[self._given.duration], 0).clip(max=limits.DURATION)
        vectors, late, start = [], 0, 0
        while start < len(batch):
            rows = np.arange(start, start := min(start + self._until_compaction, len(batch)))
            slots = np.array(self._slots(batch, ends, rows))
            late += int(np.count_nonzero(slots == _LATE))
            self._add(records, len(batch), rows[slots != _LATE], slots[slots != _LATE])
            vectors += self._vectors()
            self._until_compaction -= len(rows)
            if not self._until_compaction:
                left = max(column.total.compact() for column in self._columns)
                self._until_compaction = max(left, COMPACT_EVERY)
        self._changed, self._latest = True, float(batch.times[-1])
        self._earliest = min(self._earliest, float(batch.times.min()))
        self._note_fields(records, len(batch))
        return Staged(vectors, late, self._notices.take())

    def flush(self, quiet: float) -> Staged:
        # The last record may have a wrong clock. A short pause does not confirm its time.
        trusted = quiet >= self._given.wait + self._given.span
        span, passed = self._given.span, quiet - self._given.wait
        now = max(self._clock.now, self._latest if trusted else -math.inf) + passed
        for number in sorted(n for n in self._spans if (n + 1) * span <= now):
            self._close(number)
            if (number + 1) * span <= self._clock.now + min(passed, GRACE):
                self._first_open = number + 1
            self._changed = True
        if quiet == math.inf and self._earliest == self._clock.now == self._latest:
            what = "all records have the same time, and so fall in one span"
            self._notices.add(Notice("advice", f"{what}: name another field with --time"))
        return Staged(self._vectors(), 0, self._notices.take())

    @property
    def oldest_offset(self) -> int | None:
        firsts = (next(iter(groups.values())) for groups in self._spans.values())
        return min((self._places[slot][0] for slot in firsts), default=None)

    def dump(self, whole: bool = False) -> dict[str, bytes | None]:
        if not (self._changed or whole):
            return {}
        self._changed = False
        slots = [slot for groups in self._spans.values() for slot in groups.values()]
        stored = _Stored(
            self._layout(),
            self._clock.now,
            self._latest,
            self._first_open,
            self._clock.far_records,
            self._until_compaction,
            [(number, list(groups)) for number, groups in self._spans.items()],
            [self._places[slot] for slot in slots],
            [column.total.dump(np.array(slots, np.int64)) for column in self._columns],
            self._clock,
            [self._fleets[slot] for slot in slots],
        )
        return {_PART: msgspec.msgpack.encode(stored)}

    def load(self, parts: Mapping[str, bytes]) -> None:
        """Open spans that were gathered under other settings are dropped."""
        if _PART not in parts:
            return
        stored = msgspec.msgpack.decode(parts[_PART], type=_Stored)
        if stored.layout != self._layout():
            return
        self._clock = stored.clock or Clock(stored.now, stored.now, stored.far_records, FAR_RECORDS)
        self._latest, self._first_open = stored.latest, stored.first_open
        self._fleets = stored.fleets or [""] * len(stored.places)
        self._until_compaction, self._places = stored.until_compaction, stored.places
        for number, keys in stored.spans:
            self._spans[number] = {key: slot for slot, key in enumerate(keys, self._groups)}
            self._groups += len(keys)
        for column, total in zip(self._columns, stored.totals, strict=True):
            column.total.load(total)

    def _layout(self) -> tuple[float, list[tuple[str, str, int]]]:
        kinds = [(c.name, c.total.kind, len(c.measure.context)) for c in self._columns]
        return self._given.span, kinds

    def _slots(self, batch: Batch, ends: Floats, rows: Ints) -> list[int]:
        """Move the clock through these records, and find each one's group."""
        span, wait, spans, slots = self._given.span, self._given.wait, self._spans, []
        clock, far = self._clock, GRACE + wait + span
        keys = map(batch.keys.__getitem__, batch.key_index[rows].tolist())
        times = batch.times[rows].tolist(), ends[rows].tolist(), (ends[rows] // span).tolist()
        for row, key, start, end, number in zip(rows.tolist(), keys, *times, strict=True):
            # The clock follows the starts: in a log sorted by them, an end can lie far ahead.
            before = clock.now
            time = start if start > before else end if end < before else before
            jumped = clock.update(key, time, far, span)
            if (now := clock.now) < before:
                if jumped and clock.confirmed <= now:  # The open spans will not be reached again.
                    self._close_before(math.inf)
                self._first_open = min(self._first_open, (now - wait) // span)
            elif now - wait >= (self._first_open + 1) * span:
                self._close_before((now - wait) // span)
            if end < now - far - LONGEST_TIMEOUT or (start > now + far and len(spans) > MOST_SPANS):
                self._say_late(int(batch.offsets[row]), abs(now - end))
                slots.append(_LATE)
                continue
            if number < self._first_open:
                number = self._first_open
            try:
                slots.append(spans[number][key])
            except KeyError:
                slots.append(self._open(int(number), batch, row))
        return slots

    def _open(self, number: int, batch: Batch, row: int) -> int:
        """The slot of a record's new group, or of the one that takes the keys past the limit."""
        index, place = batch.key_index[row], (int(batch.offsets[row]), int(batch.items[row]))
        key, fleet = batch.keys[index], batch.fleets[index] if batch.fleets else ""
        if self._groups >= self._given.limit:
            what = f"over {self._given.limit:,} vectors are open (input.gather.limit)"
            self._notices.add(Notice("advice", f"{what}: further keys count as {OTHERS}"))
            number = int(max(self._clock.now // self._given.span, self._first_open))
            key, fleet = OTHERS, ""
        groups = self._spans.setdefault(number, {})
        if key not in groups:
            if not self._free:
                self._free.append(len(self._places))
                self._places.append(place)
                self._fleets.append(fleet)
            slot = groups[key] = self._free.pop()
            self._places[slot], self._fleets[slot] = place, fleet
            self._groups += 1
        return groups[key]

    def _add(self, records: Records, count: int, rows: Ints, slots: Ints) -> None:
        for _, total, one in self._columns:
            if one.filter or one.exclude:
                taken = passing_rows(self._input, one.filter, one.exclude, records.texts, count)
                total.add(records, rows[taken[rows]], slots[taken[rows]])
            else:
                total.add(records, rows, slots)
        if self._labels:
            self._labels.add(records, rows, slots)

    def _note_fields(self, records: Records, count: int) -> None:
        self._records += count
        self._unseen = {field: name for field, name in self._unseen.items() if records.lack(field)}
        if self._unseen and self._records >= ABSENT_AFTER:
            told = [f"{quoted(field)}, for {quoted(name)}" for field, name in self._unseen.items()]
            what = f"no record so far has a field that is gathered: {'; '.join(told)}"
            self._notices.add(Notice("absent", what))

    def _close_before(self, first_open: float) -> None:
        """A key that has just begun to report alone may be sending a backlog, and so closes only
        its own groups."""
        self._first_open, clock = first_open, self._clock
        alone = len(clock.last_times) == 1 and 0 <= clock.now - clock.alone_since < GRACE
        for number in sorted(number for number in self._spans if number < first_open):
            self._close(number, clock.last_times if alone else None)

    def _close(self, number: int, keys: Iterable[str] | None = None) -> None:
        groups = self._spans[number]
        closing = groups if keys is None else {k: groups.pop(k) for k in keys if k in groups}
        if keys is None or not groups:
            del self._spans[number]
        self._groups -= len(closing)
        self._done += [(number, closing)] if closing else []

    def _say_late(self, offset: int, seconds: float) -> None:
        message = (
            f"the record at position {offset} is {seconds:.6g} s from the others, and is dropped "
            "as late: if many are, sort the input by time or raise input.gather.wait"
        )
        self._notices.add(Notice("late", message))

    def _vectors(self) -> list[Vectors]:
        """Read out the groups that have closed, and free their slots."""
        done, self._done = self._done, []
        if not done:
            return []
        names = [(key, self._fleets[slot]) for _, groups in done for key, slot in groups.items()]
        freed = [slot for _, groups in done for slot in groups.values()]
        self._free += freed
        slots, places = np.array(freed), np.array([self._places[slot] for slot in freed])
        ends = [(number + 1) * self._given.span for number, _ in done]
        times = np.repeat(ends, [len(groups) for _, groups in done])
        closed = [column.total.close(slots) for column in self._columns]
        matrix = np.array([one.values for one in closed[: len(self._features)]]).T.copy()
        matrix /= [column.measure.per for column in self._columns[: len(self._features)]]
        matrix[np.isinf(matrix)] = np.nan
        readers = [one.context for one in closed if one.context]
        labels = self._labels.close(slots).values if self._labels else None
        vectors = []
        for start in range(0, len(names), BATCH_ROWS):
            part = slice(start, start + BATCH_ROWS)
            key_index, keys, fleets = keys_and_fleets(names[part], bool(self._input.fleet))
            context = LazyContext(partial(_tallies, readers), range(len(names))[part])
            rows = matrix[part], times[part], places[part, 0], places[part, 1], key_index, keys
            own = None if labels is None else np.where(np.isinf(labels), np.nan, labels)[part]
            batch = Batch(*rows, features=self._features, context=context, fleets=fleets)
            vectors += split_at_changes(batch, own)
        return vectors


def _tallies(readers: Sequence[Callable[[int], Tallies]], group: int) -> Tallies:
    return {name: counts for read in readers for name, counts in read(group).items()}


def _feature(name: str, measure: MeasureSettings) -> Total:
    if measure.distinct:
        return Distinct(measure.distinct)
    if measure.commonest:
        return Commonest(measure.commonest)
    if measure.max:
        return Highest(measure.max, measure.times, _context_names(name, measure))
    return Sum(measure.sum, measure.times)


def _needed(measure: MeasureSettings) -> list[str]:
    """The fields without which a feature has the same value in every vector."""
    counted = (measure.distinct or measure.commonest)[:1]
    return [*measure.filter, *counted, *filter(None, (measure.sum, measure.max))]


def _context(name: str, measure: MeasureSettings) -> Iterator[FilteredTotal]:
    """The further columns that a feature's context needs."""
    names = _context_names(name, measure)
    if measure.sum and names:
        yield FilteredTotal(name, Highest(measure.sum, measure.times, names), measure)
    elif not measure.max:
        yield from (
            FilteredTotal(shown, Context(field, shown), measure) for field, shown in names.items()
        )


def _context_names(feature: str, measure: MeasureSettings) -> dict[str, str]:
    return {field: f"{field} of {feature}" for field in measure.context}
