"""The gathering stage: one vector for each key and span of time, from the records of a log.

A record becomes a row with one value for each feature and context field. A key's rows in a span
are kept as they are while they are few, and are folded into totals of bounded size when they are
many. So a quiet host costs little, and a flood costs no more than a busy one.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from river.sketch import NUnique

from streamer.decode import Decoded, Notice, limits
from streamer.decode.features import describe, is_ignored
from streamer.decode.routing import passing_rows
from streamer.decode.values import factorize
from streamer.records import Batch, Tallies
from streamer.settings import Settings
from streamer.settings.stages import MeasureSettings
from streamer.stages.base import CONTEXT_VALUES, OnceEach, Stage, Staged, Vectors
from streamer.stages.format2 import StoredGather, StoredGroup

OTHERS = "(others)"
"""The key of records that find no room under `input.gather.limit`."""
FOLD_ROWS = 32
"""Rows that are folded at once. The count is fixed, so sums do not depend on the batches."""
EXACT_DISTINCT, SKETCH_ERROR = 256, 0.033
"""Distinct values are counted exactly up to this many, and then by a HyperLogLog sketch with this
standard error, which takes 1,024 registers."""
COUNTED_VALUES = 64
"""Values that are counted to find the commonest. With more, the rarer half makes way."""
GRACE = 900.0
"""Seconds beyond the wait for which a record still counts, in the oldest open span. A flow sensor
writes a flow that times out some minutes after its last packet."""
LONGEST_TIMEOUT = 7200.0
"""Further seconds for a record among current ones. Zeek waits an hour for an idle SSH session."""
FAR_RECORDS = 16
"""Records in a row, all further than `GRACE` from the clock, that show the time to have moved."""
BATCH_ROWS = 16_384
"""Bounds what the engine is handed at once, when a span with very many keys ends."""
_PART = "spans"

Row = tuple[Any, ...]
_Kind = Literal["sum", "max", "distinct", "commonest"]


class Column(NamedTuple):
    """One value of each row: a feature's, a context field's, or the label."""

    name: str
    kind: _Kind
    """The values of `max` are a number with its record's context. Empty text is no value."""


@dataclass(slots=True)
class Group:
    """One key's records in one span."""

    place: tuple[int, int]
    """The offset and item of the first."""
    rows: list[Row] = field(default_factory=list)
    totals: list[Any] | None = None
    """For each column, what the earlier rows came to."""

    def fold(self, columns: Sequence[Column]) -> None:
        totals = self.totals or [None] * len(columns)
        parts = zip(columns, totals, zip(*self.rows, strict=True), strict=True)
        self.totals = [_folded(column.kind, total, values) for column, total, values in parts]
        self.rows = []


def _folded(kind: _Kind, total: Any, values: Sequence[Any]) -> Any:
    if kind == "sum":
        return sum(values, total or 0.0)
    if kind == "max":
        return max(values) if total is None else max(total, *values)
    if isinstance(total, NUnique):
        return _sketched(total, set(values))
    counts = Counter[str]() if total is None else total
    counts.update(filter(None, values))
    if kind == "distinct":
        return _sketched(_sketch(), counts) if len(counts) > EXACT_DISTINCT else counts
    if len(counts) > COUNTED_VALUES:
        return Counter(dict(counts.most_common(COUNTED_VALUES // 2)))
    return counts


def _sketch() -> NUnique:
    return NUnique(SKETCH_ERROR, seed=0)


def _sketched(sketch: NUnique, texts: Iterable[str]) -> NUnique:
    for text in filter(None, texts):
        sketch.update(text)
    return sketch


def _measured(kind: _Kind, total: Any, values: Sequence[Any]) -> float:
    """A feature's value, from a group's total and its last rows. One of them may be missing."""
    if kind == "sum":
        return float(sum(values, total or 0.0))
    if kind == "max":
        highest = max([*values, total] if total else values)[0]
        return float(highest) if highest > -math.inf else math.nan
    if total is None:
        texts = set(filter(None, values))
        return len(texts) if kind == "distinct" else max(map(values.count, texts), default=0)
    if kind == "distinct":
        return total.get() if isinstance(total, NUnique) else len(total)
    return float(max(total.values(), default=0))


class Gather(Stage):
    """All keys of a partition share one clock, as they come from one log."""

    def __init__(self, settings: Settings) -> None:
        self._input = settings.input
        self._given, self._context = settings.input.gather, settings.input.context
        listed = settings.input.features
        self._measures = {
            name: measure
            for name, measure in self._given.features.items()
            if not is_ignored(settings, name) and (name in listed or not listed)
        }
        self._features = tuple(describe(settings, name) for name in self._measures)
        self._columns = [Column(name, _kind(one)) for name, one in self._measures.items()]
        self._columns += [Column(name, "commonest") for name in self._context]
        for name, one in self._measures.items():
            if one.sum and one.context:
                self._columns.append(Column(name, "max"))
            elif not one.max:
                self._columns += [Column(_context_name(t, name), "commonest") for t in one.context]
        self._spans: dict[int, dict[str, Group]] = {}
        """By the number of spans since the epoch, and by key."""
        self._groups = 0
        self._clock = self._latest = -math.inf
        """The highest time that is believed, and the last record's."""
        self._first_open = -math.inf
        self._far_records = 0
        self._changed = self._labelled = False
        self._earliest = math.inf
        """The lowest time since the process began. It only serves a notice."""
        self._done: list[tuple[int, str, Group]] = []
        self._notices = OnceEach()

    def push(self, decoded: Decoded) -> Staged:
        if not (batch := decoded.batch):
            return Staged()
        if decoded.labels is not None and not self._labelled:
            self._labelled = True
            self._columns.append(Column("", "max"))
        self._changed, late = True, 0
        span, wait = self._given.span, self._given.wait
        far = GRACE + wait + span
        numbers = {feature.name: batch.values[:, i] for i, feature in enumerate(batch.features)}
        ends = batch.times
        if self._given.duration:
            ends = ends + np.fmax(numbers[self._given.duration], 0).clip(max=limits.DURATION)
        keys = map(batch.keys.__getitem__, batch.key_index.tolist())
        places = zip(batch.offsets.tolist(), batch.items.tolist(), strict=True)
        rows = zip(*self._values(decoded, numbers, len(batch)), strict=True)
        for key, time, end, place, row in zip(
            keys, batch.times.tolist(), ends.tolist(), places, rows, strict=True
        ):
            # The clock follows the starts: in a log sorted by them, an end can lie far ahead.
            if time > self._clock + far or end < self._clock - far:
                self._far_records += 1
                if self._far_records >= FAR_RECORDS or self._clock == -math.inf:
                    self._move_clock(time)
                elif end < self._clock - far - LONGEST_TIMEOUT:
                    late += 1
                    self._say_late(place[0], self._clock - end)
                    continue
            else:
                self._far_records = 0
                if time > self._clock:
                    self._clock = time
                    if (time - wait) // span > self._first_open:
                        self._close_before((time - wait) // span)
            self._add(int(max(end // span, self._first_open)), key, place, row)
        self._latest = float(batch.times[-1])
        self._earliest = min(self._earliest, float(batch.times.min()))
        return Staged(self._vectors(), late, self._notices.take())

    def flush(self, quiet: float) -> Staged:
        now = max(self._clock, self._latest) + quiet - self._given.wait
        for number in sorted(n for n in self._spans if (n + 1) * self._given.span <= now):
            self._close(number)
            if number * self._given.span <= self._clock + GRACE:
                self._first_open = number + 1
            self._changed = True
        if quiet == math.inf and self._earliest == self._clock:
            what = "all records have the same time, and so fall in one span"
            self._notices.add(Notice("advice", f"{what}: name another field with --time"))
        return Staged(self._vectors(), 0, self._notices.take())

    @property
    def oldest_offset(self) -> int | None:
        firsts = (next(iter(groups.values())) for groups in self._spans.values())
        return min((group.place[0] for group in firsts), default=None)

    def dump(self) -> dict[str, bytes | None]:
        if not self._changed:
            return {}
        self._changed = False
        spans = {
            number: [_stored(key, group) for key, group in groups.items()]
            for number, groups in self._spans.items()
        }
        clocks = self._clock, self._latest, self._first_open, self._far_records
        stored = StoredGather(self._given.span, self._layout(), *clocks, spans)
        return {_PART: msgspec.msgpack.encode(stored)}

    def load(self, parts: Mapping[str, bytes]) -> None:
        """Open spans that were gathered under other settings are dropped."""
        if _PART not in parts:
            return
        stored = msgspec.msgpack.decode(parts[_PART], type=StoredGather)
        if (stored.span, stored.columns) != (self._given.span, self._layout()):
            return
        self._clock, self._latest = stored.clock, stored.latest
        self._first_open, self._far_records = stored.first_open, stored.far_records
        for number, groups in stored.spans.items():
            self._spans[number] = {group.key: _restored(group) for group in groups}
            self._groups += len(groups)

    def _layout(self) -> list[tuple[str, str]]:
        return [(column.name, column.kind) for column in self._columns if column.name]

    def _values(
        self, decoded: Decoded, numbers: Mapping[str, NDArray[np.float64]], count: int
    ) -> list[Sequence[Any]]:
        """The records' values for each of the columns."""
        texts = {
            name: np.array([word[: limits.CONTEXT_LENGTH] for word in words], object)[places]
            for name, (words, places) in decoded.texts.items()
        }
        features: list[Sequence[Any]] = []
        context: list[Sequence[Any]] = [texts[name].tolist() for name in self._context]
        for one in self._measures.values():
            taken = passing_rows(self._input, one.filter, one.exclude, decoded.texts, count)
            if fields := one.distinct or one.commonest:
                features.append(np.where(taken, _joined(decoded, fields), "").tolist())
            elif name := one.sum or one.max:
                factor = numbers[one.times] if one.times else np.ones(count)
                with np.errstate(over="ignore"):
                    values = numbers[name] * np.where(factor > 0, factor, 1)
                taken &= np.isfinite(values)
                if one.sum:
                    features.append(np.where(taken, values, 0.0).tolist())
                if one.max or one.context:
                    who = zip(*(texts[text].tolist() for text in one.context), strict=True)
                    highest = _with(np.where(taken, values, -math.inf), who, one.context)
                    (features if one.max else context).append(highest)
                continue
            else:
                features.append(taken.tolist())
            context += [np.where(taken, texts[text], "").tolist() for text in one.context]
        if decoded.labels is not None:
            context.append(_with(np.nan_to_num(decoded.labels, nan=-math.inf), iter(()), ()))
        return features + context

    def _add(self, number: int, key: str, place: tuple[int, int], row: Row) -> None:
        if (groups := self._spans.get(number)) is None or (group := groups.get(key)) is None:
            if self._groups >= self._given.limit:
                what = f"over {self._given.limit:,} vectors are open (input.gather.limit)"
                self._notices.add(Notice("advice", f"{what}: further keys count as {OTHERS}"))
                number, key = int(max(self._clock // self._given.span, self._first_open)), OTHERS
            groups = self._spans.setdefault(number, {})
            if (group := groups.get(key)) is None:
                group = groups[key] = Group(place)
                self._groups += 1
        group.rows.append(row)
        if len(group.rows) == FOLD_ROWS:
            group.fold(self._columns)

    def _move_clock(self, time: float) -> None:
        if time < self._clock:
            self._close_before(math.inf)
        self._clock, self._far_records = time, 0
        self._close_before((time - self._given.wait) // self._given.span)

    def _close_before(self, first_open: float) -> None:
        self._first_open = first_open
        for number in sorted(number for number in self._spans if number < first_open):
            self._close(number)

    def _close(self, number: int) -> None:
        groups = self._spans.pop(number)
        self._groups -= len(groups)
        self._done += [(number, key, group) for key, group in groups.items()]

    def _say_late(self, offset: int, seconds: float) -> None:
        message = (
            f"the record at position {offset} is {seconds:.6g} s behind the others, and is dropped "
            "as late: if many are, sort the input by time or raise input.gather.wait"
        )
        self._notices.add(Notice("late", message))

    def _vectors(self) -> list[Vectors]:
        done, self._done = self._done, []
        return [self._batch(done[at : at + BATCH_ROWS]) for at in range(0, len(done), BATCH_ROWS)]

    def _batch(self, done: list[tuple[int, str, Group]]) -> Vectors:
        numbers, names, groups = zip(*done, strict=True)
        wanted = [*range(len(self._features)), *[-1] * self._labelled]
        kinds = [(place, self._columns[place].kind) for place in wanted]
        nothing, rows = [None] * len(self._columns), []
        for group in groups:
            if group.totals and group.rows:
                group.fold(self._columns)
            totals = group.totals or nothing
            values = list(zip(*group.rows, strict=True)) or [()] * len(nothing)
            rows.append([_measured(kind, totals[at], values[at]) for at, kind in kinds])
        matrix = np.array(rows, np.float64)
        matrix[np.isinf(matrix)] = np.nan
        keys, key_index = factorize(names)
        offsets, items = np.array([group.place for group in groups], np.int64).T
        batch = Batch(
            matrix[:, : len(self._features)],
            (np.array(numbers) + 1) * self._given.span,
            offsets,
            items,
            key_index,
            keys,
            features=self._features,
            context=GroupContext(groups, self._columns, self._measures),
        )
        return Vectors(batch, matrix[:, -1] if self._labelled else None)


class GroupContext(Sequence[Tallies]):
    """The context of a batch's vectors, counted only when it is read."""

    def __init__(
        self,
        groups: Sequence[Group],
        columns: Sequence[Column],
        measures: Mapping[str, MeasureSettings],
    ) -> None:
        self._groups, self._columns, self._measures = groups, columns, measures

    def __len__(self) -> int:
        return len(self._groups)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return GroupContext(self._groups[index], self._columns, self._measures)
        group = self._groups[index]
        if group.rows:
            group.fold(self._columns)
        totals = list(zip(self._columns, group.totals or (), strict=True))
        tallies = {
            column.name: dict(total.most_common(CONTEXT_VALUES))
            for column, total in totals[len(self._measures) :]
            if column.kind == "commonest" and total
        }
        for (name, kind), total in totals:
            if kind == "max" and name and total[0] > -math.inf:
                texts = zip(self._measures[name].context, total[1], strict=False)
                tallies |= {_context_name(one, name): {text: 1} for one, text in texts if text}
        return tallies


def _kind(measure: MeasureSettings) -> _Kind:
    if measure.distinct:
        return "distinct"
    return "commonest" if measure.commonest else "max" if measure.max else "sum"


def _context_name(text_field: str, feature: str) -> str:
    return f"{text_field} of {feature}"


def _joined(decoded: Decoded, fields: Sequence[str]) -> NDArray[np.object_]:
    """One text for each record's combination of values. It is empty if the first field is."""
    columns = [decoded.texts[name] for name in fields]
    parts = [
        np.array([word[: limits.KEY_LENGTH] for word in words], object)[places]
        for words, places in columns
    ]
    joined = parts[0]
    for part in parts[1:]:
        joined = joined + "\n" + part
    return np.where(parts[0] == "", "", joined)


def _with(values: NDArray[np.float64], who: Iterator[Row], fields: Sequence[str]) -> list[Row]:
    """The values of a `max` column."""
    return list(zip(values.tolist(), who if fields else repeat(()), strict=False))


def _stored(key: str, group: Group) -> StoredGroup:
    def plain(total: Any) -> Any:
        if isinstance(total, NUnique):
            return bytes(total.buckets)
        return dict(total) if isinstance(total, Counter) else total

    return StoredGroup(
        key, group.place, group.rows, group.totals and list(map(plain, group.totals))
    )


def _restored(old: StoredGroup) -> Group:
    def live(total: Any) -> Any:
        if isinstance(total, bytes):
            sketch = _sketch()
            sketch.buckets = list(total)
            return sketch
        return Counter(total) if isinstance(total, dict) else total

    return Group(old.place, old.rows, old.totals and list(map(live, old.totals)))
