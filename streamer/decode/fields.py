"""The features of records that hold many values: fields that come and go.

Every decision is tied to a record, so it does not depend on how messages are cut into batches.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.decode import limits
from streamer.decode.choice import (
    TRIAL_STEPS,
    FirstRecords,
    Trend,
    has_value,
    left_out_notices,
    why_not,
)
from streamer.decode.columns import Columns, Wanted
from streamer.decode.features import (
    describe,
    is_candidate,
    listed_features,
    missing_values,
    name_order,
)
from streamer.decode.format2 import StoredField, StoredFields
from streamer.decode.names import listing
from streamer.decode.results import Notice
from streamer.decode.sources import (
    Floats,
    Mask,
    RecordFacts,
    Values,
    ValueSource,
    category_codes,
    is_missing,
    keyed,
)
from streamer.decode.values import Cell, Tag, to_number, to_numbers
from streamer.errors import StreamerError
from streamer.records import Feature
from streamer.settings import Settings
from streamer.settings.input import MAX_FEATURES, table_for

REVIEW_EVERY = 1024
"""Messages between two chances for retired fields to make room, when there is none."""
_RETIRED_AFTER = 8
"""A field is retired once it has been away for this many of its mean gaps, and a review."""
_CELLS_TO_JUDGE = 8
"""Values that a new field must show before it is judged, so that a stray one is no feature."""
_FIRST_STEPS, _FIRST_STEPS_A_KEY = 12, 3
"""Rises in the first records, in all and for each key, that show a counter or an index."""


@dataclass(slots=True)
class _Field:
    """A feature, or a field that may become one."""

    feature: Feature
    missing: tuple[str, ...]
    taken: bool = False
    declared: bool = False
    """Named by the settings, and so never judged."""
    cells: list[Cell] = field(default_factory=list)
    """Until it is taken, its first values."""
    trend: Trend | None = None
    """While it is open whether the field only rises."""
    first_seen: int = 0
    last_seen: int = 0
    """In messages since the start."""
    values: int = 0


@dataclass(slots=True)
class _Findings:
    """What turns up in one batch."""

    declared_missing: Mask
    """Records in which a feature had one of its missing values."""
    reasons: dict[str, str] = field(default_factory=dict)
    """Why each of these fields is left out from now on."""
    notices: list[Notice] = field(default_factory=list)


class Fields(ValueSource):
    """The features of records that hold many, chosen from the first ones and as new ones come.

    A new field waits until it has shown some values, and is then taken or left out. If it has
    only risen so far, it is taken on trial, and withdrawn if it goes on rising.
    """

    name = "fields"

    def __init__(
        self, settings: Settings, features: Sequence[Feature] | None, label: str | None
    ) -> None:
        self._settings, self._label = settings, label
        self._fields: dict[str, _Field] = {}
        self._left_out: dict[str, str] = {}
        self._listed = listed_features(settings)
        if self._listed == ():
            raise StreamerError("input.ignore leaves none of input.features")
        self.messages = 0
        self.crowded = False
        """Whether a field has found no room since the last review."""
        for feature in self._listed or features or ():
            if self._listed or is_candidate(settings, feature.name):
                self._add(feature.name).taken = True
        self._add_declared()

    def choose(self, first: FirstRecords) -> list[Notice]:
        """Take the features of the first records. If they have none, nothing is decided."""
        columns, declared = first.columns(), self._declared_names()
        reasons: dict[str, str] = {}
        for name in sorted({*columns, *declared}, key=name_order):
            if not self._is_new(name):
                continue
            trend = None
            if not table_for(self._settings.features, name):
                why = why_not(name, [cell for _, cell in columns[name]], first.fields)
                why, trend = (why, None) if why else _first_trend(columns[name])
                if why:
                    reasons[name] = why
                    continue
            if len(self._fields) == MAX_FEATURES:
                reasons[name] = "too many"
            else:
                added = self._add(name)
                added.taken, added.trend = True, trend
        notices = left_out_notices(reasons)
        if self._fields:
            shown = listing(self._fields, limit=64)
            notices.insert(0, Notice("chosen", f"features ({len(self._fields)}): {shown}"))
            self._left_out = {name: why for name, why in reasons.items() if why != "empty so far"}
            self.admit(self.unknown(first.fields))
        return notices

    def unknown(self, names: Iterable[str]) -> list[str]:
        """Those of the names that are yet to be judged, and are not being read."""
        return [] if self._listed else [name for name in names if self._is_new(name)]

    def has_room_for(self, count: int) -> bool:
        return not self.crowded and count <= self._room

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
                _screen(one, matrix[:, column], rows, found)
        reasons = found.reasons
        if new := self._judge_waiting(waiting, columns, rows, matrix, found):
            taken += [self._fields[name] for name in new]
            matrix = np.column_stack([matrix, *new.values()])
        present = ~np.isnan(matrix)
        self._note_presence(taken, present, columns.message)
        for name, why in reasons.items():
            del self._fields[name]
            self._left_out[name] = why
        if new or reasons:
            self._bind()
        bare, declared = ~present.any(axis=1), found.declared_missing
        features = tuple(one.feature for one in taken)
        notices = found.notices + left_out_notices(reasons)
        return Values(matrix, features, codes, bare & ~declared, bare & declared, notices)

    def dump(self) -> bytes:
        fields = [
            StoredField(
                name,
                one.taken,
                one.declared,
                one.cells,
                one.trend.stored() if one.trend else None,
                one.first_seen,
                one.last_seen,
                one.values,
            )
            for name, one in self._fields.items()
        ]
        stored = StoredFields(fields, self._left_out, self.messages, self.crowded)
        return msgspec.msgpack.encode(stored)

    def load(self, state: bytes) -> None:
        stored = msgspec.msgpack.decode(state, type=StoredFields)
        if self._listed or not stored.fields:
            return
        self._fields, self.messages, self.crowded = {}, stored.messages, stored.crowded
        tables = self._settings.features
        self._left_out = {n: why for n, why in stored.left_out.items() if not table_for(tables, n)}
        for old in stored.fields:
            if is_candidate(self._settings, old.name):
                one = self._add(old.name)
                one.first_seen, one.last_seen = old.first_seen, old.last_seen
                one.values, one.cells = old.values, list(old.cells)
                # A field that has lost its table is judged like any other.
                one.taken = one.declared or (old.taken and not old.declared)
                one.trend = Trend.restored(old.trend) if old.trend and not one.declared else None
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
        one = _Field(describe(settings, name), missing_values(settings, name))
        one.declared = table_for(settings.features, name) is not None
        self._fields[name] = one
        return one

    def _bind(self) -> None:
        """Bring `features` and `wanted` up to date."""
        taken = tuple(one.feature for one in self._fields.values() if one.taken)
        numbers = tuple(feature.name for feature in taken if feature.kind != "category")
        as_numbers = set(numbers)
        self.features = taken if self._fields or self.messages else None
        self.wanted = Wanted(numbers, tuple(n for n in self._fields if n not in as_numbers))

    def _matrix(self, columns: Columns, taken: list[_Field], codes: dict[float, str]) -> Floats:
        numbers = columns.numbers
        numbers[np.isinf(numbers)] = np.nan
        if numbers.shape[1] == len(taken):
            return numbers
        matrix = np.empty((len(numbers), len(taken)))
        matrix[:, [one.feature.kind != "category" for one in taken]] = numbers
        for column, one in enumerate(taken):
            if one.feature.kind == "category":
                matrix[:, column] = category_codes(
                    columns.cells[one.feature.name], one.missing, codes
                )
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
        reasons, notices = found.reasons, found.notices
        by_row: dict[int, list[_Field]] = {}
        for one in waiting:
            for row in _first_rows(one, columns.cells[one.feature.name], rows.usable):
                by_row.setdefault(row, []).append(one)
        new: dict[str, Floats] = {}
        for row in sorted(by_row):
            bare = np.isnan(matrix[row]).all() and all(math.isnan(c[row]) for c in new.values())
            taken = []
            for one in by_row[row]:
                name = one.feature.name
                if one.taken or name in reasons:
                    continue
                cell = columns.cells[name][row]
                number = math.nan if isinstance(cell, Tag) else to_number(cell)
                one.cells.append(number if math.isfinite(number) else str(cell)[:64])
                one.last_seen = self.messages + int(columns.message[row])
                if isinstance(cell, Tag):
                    reasons[name] = "tags"
                elif len(one.cells) < _CELLS_TO_JUDGE and not (bare and math.isfinite(number)):
                    continue
                elif why := why_not(name, one.cells, self._fields.keys() | self._left_out.keys()):
                    reasons[name] = why
                else:
                    one.taken, one.trend, one.cells = True, Trend(), []
                    new[name] = column = to_numbers(columns.cells[name])
                    column[:row] = column[np.isinf(column)] = np.nan
                    _screen(one, column, rows, found)
                    taken.append(name)
            if taken and len(notices) < _CELLS_TO_JUDGE:
                what = f"new, and watched once it has a history: {listing(taken)}"
                notices.append(Notice("appeared", what))
        for name in new:  # features keep the order in which they were taken
            self._fields[name] = self._fields.pop(name)
        return new

    def _note_presence(self, taken: list[_Field], present: Mask, at: NDArray[np.int64]) -> None:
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


def _screen(one: _Field, column: Floats, rows: RecordFacts, found: _Findings) -> None:
    """Blank a feature's missing values, and the rest of its column if it fails its trial."""
    missing = is_missing(column, one.missing)
    column[missing] = np.nan
    if one.trend:
        own = np.flatnonzero(rows.usable & ~np.isnan(column))
        if (place := one.trend.follow(keyed(rows.keys, own, column), TRIAL_STEPS)) is not None:
            if verdict := one.trend.verdict:
                found.reasons[one.feature.name] = verdict
                column[own[place] + 1 :], missing[own[place] + 1 :] = np.nan, False
            one.trend = None
    found.declared_missing |= missing


def _first_trend(column: list[tuple[str, Cell]]) -> tuple[str | None, Trend | None]:
    """Why a field's first values rule it out; or else a trial, if they leave that open."""
    readings = [(key, n) for key, cell in column if math.isfinite(n := to_number(cell))]
    undecided = False
    for series in ([("", number) for _, number in readings], readings):
        trend = Trend()
        if trend.follow(series, math.inf) is None:
            if trend.steps >= max(_FIRST_STEPS, _FIRST_STEPS_A_KEY * len(trend.last)):
                return trend.verdict, None
            undecided = True
    return None, Trend() if undecided else None


def _first_rows(one: _Field, cells: Sequence[Cell], usable: Mask) -> list[int]:
    """The rows of as many values as a waiting field still needs."""
    if len(distinct := set(cells)) < 4 and not any(has_value(c, one.missing) for c in distinct):
        return []
    found = []
    for row in np.flatnonzero(usable).tolist():
        if has_value(cells[row], one.missing):
            found.append(row)
            if len(one.cells) + len(found) >= _CELLS_TO_JUDGE:
                break
    return found
