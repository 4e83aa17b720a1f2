"""A table's rows as messages. Regular stretches are read whole, and all others by `csv`."""

import csv
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.decode.columns import Columns, Wanted, join
from streamer.decode.files import decimals
from streamer.decode.files.layout import Layout
from streamer.decode.files.lines import split_cells
from streamer.decode.files.numeric import split_numbers
from streamer.decode.formats import Format
from streamer.decode.results import Unusable
from streamer.decode.values import Record

_STEP, _LEAST_STEP = 2048, 256
_JSON_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")


class TableFormat(Format):
    def __init__(self, layout: Layout, verbatim: Collection[str]) -> None:
        """The fields in `verbatim` are names, whose text must be kept even if it is a number's."""
        self._layout, self._verbatim = layout, verbatim
        self._places = {name: place for place, name in enumerate(layout.names) if name}
        self._plain = partial(decimals.to_plain, layout.decimal)
        # Columns that NumPy must leave as text, having had a gap, a word or a decimal comma.
        self._irregular = set(self._places if layout.decimal == "," else ())

    def _cells(self, value: bytes) -> list[str]:
        try:
            cells = next(split_cells([value.decode()], self._layout.delimiter))
        except csv.Error as error:
            raise Unusable("malformed", str(error)) from None
        width = len(self._layout.names)
        if len(cells) < width or any(map(str.strip, cells[width:])):
            raise Unusable("wrong_length", f"{len(cells)} cells, where the header has {width}")
        return cells

    def parse(self, value: bytes) -> list[Record | Unusable]:
        return [self._record(value)]

    def _record(self, value: bytes) -> Record:
        cells = self._cells(value)
        return {
            name: cells[place] if name in self._verbatim else self._plain(cells[place])
            for name, place in self._places.items()
        }

    def to_json(self, value: bytes) -> bytes:
        """The row as an object that decodes to the same record. A bad row is sent as a string."""
        try:
            record = self._record(value)
        except Unusable:
            return msgspec.json.encode(value.decode())
        for name, cell in record.items():
            if not cell.strip():
                record[name] = None
            elif name not in self._verbatim and _JSON_NUMBER.fullmatch(cell):
                record[name] = msgspec.Raw(cell)
        return msgspec.json.encode(record)

    def columns(self, values: Sequence[Any], wanted: Wanted) -> Columns:
        return self._in_steps(values, 0, _STEP, wanted)

    def _in_steps(self, values: Sequence[bytes], first: int, step: int, wanted: Wanted) -> Columns:
        """Shorter steps close in on a bad row, so that its neighbours are still read quickly."""
        parts = []
        for at in range(0, len(values), step):
            rows, start = values[at : at + step], first + at
            if numeric := self._numeric(rows, start, wanted):
                parts.append(numeric)
                continue
            table = self._load(rows, wanted, self._irregular)
            if table is None and (table := self._load(rows, wanted, self._places)) is not None:
                self._irregular.update(
                    name for name in wanted.numbers if not _all_numbers(table, self._places, name)
                )
            if table is not None:
                parts.append(self._columns(table, start, wanted))
            elif len(rows) > _LEAST_STEP:
                parts.append(self._in_steps(rows, start, len(rows) // 16 + 1, wanted))
            else:
                parts.append(self.plain_columns(enumerate(rows, start), wanted))
        return join(wanted, parts)

    def _numeric(self, rows: Sequence[bytes], start: int, wanted: Wanted) -> Columns | None:
        """None unless the wanted numbers are all plain, with no text between them."""
        layout, places = self._layout, self._places
        if not wanted.numbers or self._irregular or {*wanted.numbers, *wanted.cells} - {*places}:
            return None
        numbers = [places[name] for name in wanted.numbers]
        run = range(min(numbers), max(numbers) + 1)
        if any(places[name] in run for name in wanted.cells) or _too_long(rows):
            return None
        if not (split := split_numbers(rows, layout.delimiter.encode(), len(layout.names), run)):
            return None
        matrix, others = split
        columns = Columns.blank(wanted, np.arange(start, start + len(rows)))
        columns.numbers = matrix.take(np.subtract(numbers, run.start), axis=1)
        for name in wanted.cells:
            columns.cells[name] = self._tidy(name, list(map(bytes.decode, others[places[name]])))
        return columns

    def _load(
        self, rows: Sequence[bytes], wanted: Wanted, as_text: Collection[str]
    ) -> NDArray[np.void] | None:
        """None if a row has the wrong length, or a column outside `as_text` is not all numbers."""
        joined = b"".join(rows)  # a search for one byte is much quicker than for two
        if (b'"' in joined and b' "' in joined) or _too_long(rows):
            return None  # there the two readers would differ
        kinds = dict.fromkeys(wanted.numbers, "f8") | dict.fromkeys([*as_text, *wanted.cells], "O")
        read = {*wanted.numbers, *wanted.cells}
        try:
            table = np.loadtxt(
                list(map(bytes.decode, rows)),
                dtype=[
                    (str(place), kinds[name] if name in read else "U1")
                    for place, name in enumerate(self._layout.names)
                ],
                delimiter=self._layout.delimiter,
                comments=None,
                quotechar='"',
                ndmin=1,
            )
        except ValueError:
            return None
        return table if len(table) == len(rows) else None

    def _columns(self, table: NDArray[np.void], start: int, wanted: Wanted) -> Columns:
        columns = Columns.blank(wanted, np.arange(start, start + len(table)))
        for column, name in enumerate(wanted.numbers):
            if name in self._places:
                cells = table[str(self._places[name])]
                if cells.dtype == object:
                    texts = self._tidy(name, cells.tolist())
                    columns.read_numbers(column, name, [text or None for text in texts])
                else:
                    columns.numbers[:, column] = cells
        for name in filter(self._places.__contains__, wanted.cells):
            columns.cells[name] = self._tidy(name, table[str(self._places[name])].tolist())
        return columns

    def _tidy(self, name: str, cells: list[str]) -> list[str]:
        return cells if name in self._verbatim else decimals.all_plain(self._layout.decimal, cells)


def _too_long(rows: Sequence[bytes]) -> bool:
    return max(map(len, rows)) > csv.field_size_limit()


def _all_numbers(table: NDArray[np.void], places: dict[str, int], name: str) -> bool:
    with suppress(ValueError, KeyError):
        table[str(places[name])].astype(np.float64)
        return True
    return False
