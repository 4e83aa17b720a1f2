"""The features of records that hold many values: fields that come and go.

Every decision is tied to a record, so it does not depend on how messages are cut into batches.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush
from itertools import islice

import msgspec
import numpy as np

from streamer.decode import limits
from streamer.decode.choice import (
    FirstRecords,
    has_value,
    left_out_notices,
    may_get_numbers,
    why_not,
)
from streamer.decode.columns import Columns, Wanted
from streamer.decode.features import (
    describe,
    has_kind,
    is_candidate,
    is_ignored,
    missing_values,
    name_order,
)
from streamer.decode.names import listing
from streamer.decode.results import Floats, Ints, Mask, Notice
from streamer.decode.sources import (
    RecordFacts,
    Values,
    ValueSource,
    category_codes,
    follow,
    is_missing,
    kind_notices,
)
from streamer.decode.stored import StoredField, StoredFields
from streamer.decode.trend import Kind, Trend
from streamer.decode.values import Cell, Tag, to_number, to_numbers
from streamer.errors import StreamerError
from streamer.records import Feature
from streamer.settings import Settings
from streamer.settings.input import MAX_FEATURES, table_for

REVIEW_EVERY = 1024
"""Messages between two chances for retired fields to make room, when there is none."""
_RETIRED_AFTER = 8
"""A field is retired once it has been absent for this many of its mean gaps, plus REVIEW_EVERY."""
_CELLS_TO_JUDGE = 8
"""Values that a new field must show before it is judged, so that a single one makes no feature."""


@dataclass(slots=True)
class _Field:
    """A feature, or a field that may become one."""

    name: str
    feature: Feature
    missing: tuple[str, ...]
    taken: bool = False
    declared: bool = False
    """Named by the settings, and so never left out."""
    numbers_only: bool = False
    """Left out as text, and waiting in case that only stood for "no data"."""
    cells: list[Cell] = field(default_factory=list)
    """Until it is taken, its first values."""
    trend: Trend | None = None
    """While its kind may change."""
    first_seen: int = 0
    last_seen: int = 0
    """In messages since the start."""
    values: int = 0

    @property
    def kind(self) -> Kind:
        return self.trend.kind if self.trend else "number"

    @property
    def watched(self) -> bool:
        return self.taken and self.kind != "index"


@dataclass(slots=True)
class _Findings:
    """What queue up in one batch."""

    declared_missing: Mask
    """Records in which a feature had one of its missing values."""
    reasons: dict[str, str] = field(default_factory=dict)
    """Why each of these fields is left out from now on."""
    ended: dict[str, list[tuple[int, Kind]]] = field(default_factory=dict)
    """For each field whose kind has changed: the rows at which one ended, and that kind."""
    notices: list[Notice] = field(default_factory=list)


class Fields(ValueSource):
    """The features of records that hold many, chosen from the first ones and as new ones come.

    A new field waits until it has shown some values, and is then taken or left out. Its trend
    says from which record on it is a counter, a running index, or neither.
    """

    name = "fields"

    def __init__(
        self, settings: Settings, features: Sequence[Feature] | None, label: str | None
    ) -> None:
        self._settings, self._label = settings, label
        self._fields: dict[str, _Field] = {}
        self._left_out: dict[str, str] = {}
        self._listed = [name for name in settings.input.features if not is_ignored(settings, name)]
        if settings.input.features and not self._listed:
            raise StreamerError("input.ignore leaves none of input.features")
        self.messages = 0
        self.crowded = False
        """Whether a field has found no room since the last review."""
        kinds = {feature.name: feature.kind for feature in features or ()}
        for name in self._listed or [name for name in kinds if is_candidate(settings, name)]:
            one = self._add(name)
            one.taken = True
            if one.trend and kinds.get(name) == "counter":
                one.trend = Trend.starting_as("counter", may_be_index=False)
            elif name in kinds:
                one.trend = None
        self._add_declared()

    def choose(self, first: FirstRecords) -> list[Notice]:
        """Take the features of the first records. If they have none, nothing is decided."""
        columns, declared = first.columns(), self._declared_names()
        reasons: dict[str, str] = {}
        for name in filter(self._is_new, sorted({*columns, *declared}, key=name_order)):
            readings = [(k, n) for k, cell in columns[name] if math.isfinite(n := to_number(cell))]
            why = None
            if not table_for(self._settings.features, name):
                why = why_not(name, [cell for _, cell in columns[name]], first.fields)
                why = why or ("running indexes" if _numbers_rows(readings) else None)
            if why := why or ("too many" if len(self._fields) == MAX_FEATURES else None):
                reasons[name] = why
                continue
            one = self._add(name)
            one.taken = True
            if one.trend:
                one.trend.look_ahead(readings)
        indexes = {name: "running indexes" for name, one in self._fields.items() if not one.watched}
        notices = left_out_notices(reasons | indexes)
        if len(indexes) == len(self._fields):
            self._fields = {}
            return notices
        names = [name for name in self._fields if name not in indexes]
        chosen = Notice("chosen", f"features ({len(names)}): {listing(names, limit=64)}")
        for name, why in reasons.items():
            if may_get_numbers(why, (cell for _, cell in columns[name])) and self._room > 0:
                self._add(name).numbers_only = True
            elif why != "empty so far":
                self._left_out[name] = why
        self.admit(self.unknown(first.fields))
        counters = {name: one.kind for name, one in self._fields.items() if one.kind == "counter"}
        return [chosen, *kind_notices(counters), *notices]

    def unknown(self, names: Iterable[str]) -> list[str]:
        """Those of the names that are yet to be judged, and are not being read."""
        return [] if self._listed else [name for name in names if self._is_new(name)]

    def has_room_for(self, names: Iterable[str]) -> bool:
        return len(self.unknown(names)) <= self._room

    def admit(self, names: Sequence[str]) -> None:
        """Start to read these fields, as far as there is room."""
        room = max(self._room, 0)
        self.crowded = self.crowded or len(names) > room
        for name in names[:room]:
            added = self._add(name)
            added.taken = added.declared
        self._bind()

    def review(self) -> None:
        """Make room by dropping the retired fields. One that returns is new again."""
        named = self._declared_names()
        for name, one in list(self._fields.items()):
            usual_gap = (one.last_seen - one.first_seen) / max(one.values, 1)
            away = self.messages - one.last_seen
            if away > REVIEW_EVERY + _RETIRED_AFTER * usual_gap and name not in named:
                del self._fields[name]
        if len(self._left_out) >= limits.FIELDS - MAX_FEATURES:
            self._left_out.clear()
        self.crowded = False
        self._bind()

    def values(self, columns: Columns, rows: RecordFacts) -> Values:
        taken = [one for one in self._fields.values() if one.taken]
        waiting = [one for one in self._fields.values() if not one.taken]
        codes: dict[float, str] = {}
        matrix = self._matrix(columns, taken, codes)
        found = _Findings(np.zeros(len(matrix), bool))
        for column, one in enumerate(taken):
            if one.trend or (one.missing and one.feature.kind != "category"):
                _blank_and_follow(one, matrix[:, column], rows, found)
        if new := self._judge_waiting(waiting, columns, rows, matrix, found):
            taken += [self._fields[name] for name in new]
            matrix = np.column_stack([matrix, *new.values()])
        present = ~np.isnan(matrix)
        self._note_presence(taken, present, columns.message)
        for name, why in found.reasons.items():
            if not self._fields[name].numbers_only:
                del self._fields[name]
                self._left_out[name] = why
        if new or found.reasons or found.ended:
            self._bind()
        features = self.features or ()
        if found.ended or len(features) < len(taken):
            features, matrix = self._by_kind(taken, matrix, found)
        empty, declared = ~present.any(axis=1), found.declared_missing
        notices = found.notices + left_out_notices(found.reasons)
        notices += kind_notices({name: self._fields[name].kind for name in found.ended})
        return Values(matrix, features, codes, empty & ~declared, empty & declared, notices)

    def dump(self) -> bytes:
        live = list(self._fields.values())
        fields = msgspec.convert(live, list[StoredField], from_attributes=True)
        part = StoredFields(fields, self._left_out, self.messages, self.crowded)
        return msgspec.msgpack.encode(part)

    def load(self, state: bytes) -> None:
        part = msgspec.msgpack.decode(state, type=StoredFields)
        if not self._listed and part.fields:
            self._fields, self.messages, self.crowded = {}, part.messages, part.crowded
            tables = self._settings.features
            self._left_out = {
                n: why for n, why in part.left_out.items() if not table_for(tables, n)
            }
        for old in part.fields:
            if old.name in self._listed if self._listed else is_candidate(self._settings, old.name):
                one = self._add(old.name)
                one.first_seen, one.last_seen = old.first_seen, old.last_seen
                one.values, one.cells = old.values, list(old.cells)
                # A field that has lost its table is judged like any other.
                one.taken = one.declared or (old.taken and not old.declared)
                one.numbers_only = old.numbers_only and not one.taken
                left_out = not old.taken or (old.trend and old.trend.kind == "index")
                if one.trend and one.taken and not (one.declared and left_out):
                    one.trend = old.trend
        self._add_declared()

    @property
    def _room(self) -> int:
        in_all = limits.FIELDS - len(self._left_out)
        return min(MAX_FEATURES, in_all) - len(self._fields)

    def _is_new(self, name: str) -> bool:
        known = name in self._fields or name in self._left_out or name == self._label
        return bool(name) and not known and is_candidate(self._settings, name)

    def _declared_names(self) -> list[str]:
        return [name for name in self._settings.features if "*" not in name]

    def _add_declared(self) -> None:
        if self._fields:
            self.admit(self.unknown(self._declared_names()))
        self._bind()

    def _add(self, name: str) -> _Field:
        settings = self._settings
        one = _Field(name, describe(settings, name), missing_values(settings, name))
        one.declared = bool(self._listed or table_for(settings.features, name))
        if not has_kind(settings, name):
            one.trend = Trend.starting_as(may_be_index=not one.declared)
        self._fields[name] = one
        return one

    def _bind(self) -> None:
        """Bring `features` and `wanted` up to date."""
        fields = self._fields.values()
        for one in fields:
            if one.trend and (one.kind == "counter") != (one.feature.kind == "counter"):
                one.feature = describe(self._settings, one.name, one.kind == "counter")
        numbers = {one.name: 0 for one in fields if one.taken and one.feature.kind != "category"}
        watched = tuple(one.feature for one in fields if one.watched)
        self.features = watched if self._fields or self.messages else None
        self.wanted = Wanted(tuple(numbers), tuple(n for n in self._fields if n not in numbers))

    def _by_kind(
        self, taken: list[_Field], matrix: Floats, found: _Findings
    ) -> tuple[tuple[Feature, ...], Floats]:
        """A column for each kind that a field has had among these records. An index has none."""
        columns: dict[Feature, Floats] = {}
        for one, values in zip(taken, matrix.T, strict=True):
            start = 0
            for end, kind in [*found.ended.get(one.name, ()), (len(values), one.kind)]:
                if kind != "index":
                    feature = describe(self._settings, one.name, kind == "counter")
                    column = columns.setdefault(feature, np.full(len(values), np.nan))
                    column[start:end] = values[start:end]
                start = end
        return tuple(columns), np.column_stack([matrix[:, :0], *columns.values()])

    def _matrix(self, columns: Columns, taken: list[_Field], codes: dict[float, str]) -> Floats:
        numbers = columns.numbers
        numbers[np.isinf(numbers)] = np.nan
        if numbers.shape[1] == len(taken):
            return numbers
        matrix = np.empty((len(numbers), len(taken)))
        matrix[:, [one.feature.kind != "category" for one in taken]] = numbers
        for column, one in enumerate(taken):
            if one.feature.kind == "category":
                matrix[:, column] = category_codes(columns.cells[one.name], one.missing, codes)
        return matrix

    def _judge_waiting(
        self,
        waiting: list[_Field],
        columns: Columns,
        rows: RecordFacts,
        matrix: Floats,
        found: _Findings,
    ) -> dict[str, Floats]:
        """The columns of the waiting fields that become features among these records.

        A number in a record that would otherwise be empty is judged at once, so that a new kind
        of device loses no record.
        """
        new: dict[str, Floats] = {}
        rows_of = {
            one.name: _rows_with_values(one, columns.cells[one.name], rows) for one in waiting
        }
        queue = [(row, name) for name, later in rows_of.items() for row in islice(later, 1)]
        heapify(queue)
        judged_at: dict[int, list[str]] = {}
        while queue:
            row, name = heappop(queue)
            one, cell = self._fields[name], columns.cells[name][row]
            earlier = (values for n, values in new.items() if n not in judged_at.get(row, ()))
            empty = np.isnan(matrix[row]).all() and all(math.isnan(c[row]) for c in earlier)
            number = math.nan if isinstance(cell, Tag) else to_number(cell)
            one.cells.append(number if math.isfinite(number) else str(cell)[:64])
            one.last_seen = self.messages + int(columns.message[row])
            if isinstance(cell, Tag):
                found.reasons[name], one.numbers_only = "tags", False
            elif len(one.cells) < _CELLS_TO_JUDGE and not (empty and math.isfinite(number)):
                pass  # It waits for more values.
            elif why := why_not(name, one.cells, self._fields.keys() | self._left_out.keys()):
                found.reasons[name] = why
                one.numbers_only, one.cells = may_get_numbers(why, one.cells), []
            else:
                one.taken, one.numbers_only, one.cells = True, False, []
                found.reasons.pop(name, None)
                new[name] = column = to_numbers(columns.cells[name])
                column[:row] = column[np.isinf(column)] = np.nan
                _blank_and_follow(one, column, rows, found)
                judged_at.setdefault(row, []).append(name)
            if not one.taken and (one.numbers_only or name not in found.reasons):
                for later in islice(rows_of[name], 1):
                    heappush(queue, (later, name))
        for names in islice(judged_at.values(), _CELLS_TO_JUDGE):
            what = f"new, and watched once it has a history: {listing(names)}"
            found.notices.append(Notice("appeared", what))
        for name in new:  # features keep the order in which they were taken
            self._fields[name] = self._fields.pop(name)
        return new

    def _note_presence(self, taken: list[_Field], present: Mask, at: Ints) -> None:
        if self._listed or not len(present):
            return
        if present.all():
            counts = [len(at)] * len(taken)
            firsts, lasts = [int(at[0])] * len(taken), [int(at[-1])] * len(taken)
        else:
            counts = present.sum(axis=0).tolist()
            firsts = at[present.argmax(axis=0)].tolist()
            lasts = at[::-1][present[::-1].argmax(axis=0)].tolist()
        for one, count, first, last in zip(taken, counts, firsts, lasts, strict=True):
            if count:
                one.first_seen = one.first_seen if one.values else self.messages + first
                one.last_seen = self.messages + last
                one.values += count


def _blank_and_follow(one: _Field, column: Floats, rows: RecordFacts, found: _Findings) -> None:
    """Blank a feature's missing values, and follow its trend."""
    missing = is_missing(column, one.missing)
    column[missing] = np.nan
    found.declared_missing |= missing
    if one.trend:
        own = np.flatnonzero(rows.usable & ~np.isnan(column))
        if ended := follow(one.trend, own, column, rows.keys):
            found.ended[one.name] = ended
        elif one.trend.settled and one.feature.kind != "counter":
            one.trend = None


def _numbers_rows(readings: list[tuple[str, float]]) -> bool:
    """Whether the values count the records of several keys together."""
    trend = Trend()
    if len({key for key, _ in readings}) > 1:
        trend.look_ahead([("", value) for _, value in readings])
    return trend.kind == "index"


def _rows_with_values(one: _Field, cells: Sequence[Cell], rows: RecordFacts) -> Iterator[int]:
    """The rows that a waiting field is judged by."""

    def counts(cell: Cell) -> bool:
        is_number = not one.numbers_only or math.isfinite(to_number(cell))
        return is_number and has_value(cell, one.missing)

    if any(map(counts, set(cells))):
        yield from (row for row in np.flatnonzero(rows.usable).tolist() if counts(cells[row]))
