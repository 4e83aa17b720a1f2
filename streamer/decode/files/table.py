"""A table's rows as messages, with their cells read by Arrow's CSV reader."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from io import BufferedReader
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from streamer.decode.columns import Columns, Wanted
from streamer.decode.files import decimals, lines
from streamer.decode.files.layout import TableLayout, find_layout
from streamer.decode.formats import Format
from streamer.decode.results import Ints, Unusable
from streamer.decode.values import Record
from streamer.errors import StreamerError
from streamer.settings.input import InputSettings

Verbatim = Callable[[str], bool]
"""Whether a column holds names, whose text must be kept even if it is a number's."""
_BLANKS = ["", "-", "?", "NA", "N/A", "#N/A", "NaN", "nan", "null", "NULL", "None"]
"""The usual ways to write "no value". Rarer ones mean the same, and take a slower way."""
_EMPTY_CELL = re.compile(rb'\s*+(?:"\s*+"\s*+)?')
_JSON_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_RECORDS_AT_ONCE = 256
"""Rows that become records together: a call to Arrow costs as much as 100 rows."""


def open_csv(
    stream: BufferedReader, given: InputSettings, spellings: list[str], verbatim: Verbatim
) -> tuple["TableFormat", Iterator[bytes]]:
    """The format that reads a table's rows, and the rows below its header."""
    blocks = lines.line_blocks(stream)
    first: list[bytes] = []
    while len(first) < lines.HEAD_ROWS and sum(map(len, first)) < lines.HEAD_BYTES:
        if (block := next(blocks, None)) is None:
            break
        first += block
    first[:1] = [line.removeprefix(lines.BOM) for line in first[:1]]
    head = [line.decode() + "\n" for line in first[: lines.HEAD_ROWS]]
    layout, first_row = find_layout(head, given, spellings)
    fields = next((line for line in first[:first_row] if line.startswith(lines.ZEEK_FIELDS)), None)
    blocks = chain([first[first_row:]], blocks)
    if fields:
        blocks = lines.zeek_blocks(blocks, fields)
    elif layout.delimiter == " ":
        blocks = ([b" ".join(line.split()) for line in block] for block in blocks)
    return TableFormat(layout, verbatim), lines.table_rows(blocks, layout.delimiter)


def to_columns(table: pa.Table, wanted: Wanted, message: Ints, header: Collection[str]) -> Columns:
    """The wanted fields of rows that are these messages. `table` has those in the `header`."""
    columns = Columns.blank(wanted, message)
    if not len(table):
        return columns
    columns.names = dict.fromkeys(header, int(message[0]))
    columns.cells |= {name: table[name].to_pylist() for name in wanted.cells if name in header}
    floats: dict[int, pa.ChunkedArray] = {}
    for at, name in enumerate(wanted.numbers):
        try:
            floats |= {at: _floats(table[name])} if name in header else {}
        except pa.ArrowInvalid:  # a word, such as true or #DIV/0!
            columns.read_numbers(at, name, table[name].to_pylist())
    if floats:
        [batch] = pa.table({str(at): floats[at] for at in floats}).combine_chunks().to_batches()
        matrix = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
        columns.numbers[:, list(floats)] = matrix
    return columns


def _floats(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if cells.type == pa.string():
        text = pc.utf8_trim_whitespace(cells)
        cells = pc.if_else(pc.is_in(text, pa.array(_BLANKS)), None, text)
    return cells if cells.type == pa.float64() else cells.cast(pa.float64(), safe=False)


def with_plain_numbers(table: pa.Table, verbatim: Verbatim, mark: str | None) -> pa.Table:
    """The table with the numbers in its text columns spelled as `float` reads them."""
    columns = table.columns
    for at, name in enumerate(table.column_names):
        if columns[at].type == pa.string() and not verbatim(name):
            columns[at] = decimals.to_plain(columns[at], mark)
    return pa.table(columns, table.column_names)


class TableFormat(Format):
    """Reads the rows of one layout. A row with too few or too many cells costs only itself."""

    def __init__(self, layout: TableLayout, verbatim: Verbatim) -> None:
        self.layout, self._verbatim = layout, verbatim
        self._places = {name: str(place) for place, name in enumerate(layout.names) if name}
        mark = re.escape(layout.delimiter.encode())
        self._cell = re.compile(rb'(^|%b) *+(?:("(?:[^"]++|"")*+)"?)?([^%b]*+)' % (mark, mark))

    def parse(self, value: bytes) -> list[Record | Unusable]:
        return self._records([value])

    def records_of_each(self, values: Sequence[Any]) -> Iterator[list[Record | Unusable]]:
        for start in range(0, len(values), _RECORDS_AT_ONCE):
            yield from ([one] for one in self._records(values[start : start + _RECORDS_AT_ONCE]))

    def to_message(self, value: bytes, record: Record | Unusable) -> bytes:
        """An object that decodes to the same record. A bad row is sent as a string."""
        if isinstance(record, Unusable):
            return msgspec.json.encode(value.decode())
        fields: dict[str, object] = {}
        for name, cell in record.items():
            text = cell.strip()
            is_number = not self._verbatim(name) and _JSON_NUMBER.fullmatch(text)
            fields[name] = msgspec.Raw(text) if is_number else cell if text else None
        return msgspec.json.encode(fields)

    def columns(self, values: Sequence[Any], wanted: Wanted) -> Columns:
        types = {name: pa.float64() for name in wanted.numbers if name in self._places}
        types |= {name: pa.string() for name in wanted.cells if name in self._places}
        table, faults = self._read(values, types)
        table = with_plain_numbers(table, self._verbatim, self.layout.decimal)
        good = np.delete(np.arange(len(values)), list(faults))
        columns = to_columns(table, wanted, good, self._places)
        columns.refused = [(row, 0, fault) for row, fault in faults.items()]
        return columns

    def _records(self, rows: Sequence[bytes]) -> list[Record | Unusable]:
        table, faults = self._read(rows, dict.fromkeys(self._places, pa.string()))
        # All columns as one, since each call compiles its patterns anew.
        written = pc.utf8_ltrim(pa.chunked_array(table.columns, pa.string()), " ")
        texts = written.to_pylist()
        plain = decimals.to_plain(written, self.layout.decimal).to_pylist()
        count = len(rows) - len(faults)
        columns = {
            name: iter((texts if self._verbatim(name) else plain)[at * count : (at + 1) * count])
            for at, name in enumerate(self._places)
        }
        return [
            faults.get(row) or {name: next(cells) for name, cells in columns.items()}
            for row in range(len(rows))
        ]

    def _read(
        self, rows: Sequence[bytes], types: Mapping[str, pa.DataType]
    ) -> tuple[pa.Table, dict[int, Unusable]]:
        """The good rows' columns, and the others' faults. A column may come as text instead."""
        if not rows:
            return pa.table({}), {}
        text = b"\n".join(rows)
        # Arrow takes a quote after a space for text. One byte is found much faster than two.
        if not (b'"' in text and b' "' in text):
            with suppress(pa.ArrowInvalid):
                if len(table := self._arrow(text, types)) == len(rows):
                    return table, {}
        try:
            return self._read_untidy(rows, dict.fromkeys(types, pa.string()))
        except pa.ArrowException as error:
            raise StreamerError(str(error)) from None

    def _read_untidy(
        self, rows: Sequence[bytes], types: Mapping[str, pa.DataType]
    ) -> tuple[pa.Table, dict[int, Unusable]]:
        """Close stray quotes, drop empty cells past the header's, and refuse other lengths."""
        rows = [self._cell.sub(_tidy_cell, row) if b'"' in row else row for row in rows]
        text = b"\n".join(rows)
        text.decode()  # raises for a file that is not UTF-8
        lengths: dict[int, int] = {}
        table = self._arrow(text, types, lengths)
        width, faults = len(self.layout.names), {}
        for row, length in lengths.items():
            kept, *extra = rows[row].rsplit(self.layout.delimiter.encode(), max(length - width, 0))
            if extra and all(map(_EMPTY_CELL.fullmatch, extra)):
                rows[row] = kept
            else:
                detail = f"{length} cells, where the header has {width}"
                faults[row] = Unusable("wrong_length", detail)
        if len(faults) < len(lengths):
            table = self._arrow(b"\n".join(rows), types, {})
        return table, faults

    def _arrow(
        self, text: bytes, types: Mapping[str, pa.DataType], lengths: dict[int, int] | None = None
    ) -> pa.Table:
        """With `lengths`, a row of the wrong length is skipped and noted there."""

        def skip(row: Any) -> str:
            assert lengths is not None
            lengths[row.number - 1] = row.actual_columns
            return "skip"

        # To Arrow, no column means all, so a table that is read for its lengths alone keeps one.
        places = {self._places[name]: kind for name, kind in types.items()} or {"0": pa.string()}
        table = csv.read_csv(
            pa.py_buffer(text + b"\n"),
            csv.ReadOptions(
                column_names=list(map(str, range(len(self.layout.names)))),
                block_size=len(text) + 2,
                use_threads=False,
            ),
            csv.ParseOptions(
                delimiter=self.layout.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=None if lengths is None else skip,
            ),
            csv.ConvertOptions(
                include_columns=list(places),
                column_types=places,
                null_values=_BLANKS,
                decimal_point=self.layout.decimal or ".",
            ),
        )
        return table.rename_columns(list(types)) if types else table


def _tidy_cell(cell: re.Match[bytes]) -> bytes:
    """The cell without the spaces before it, and with its closing quote."""
    delimiter, in_quotes, rest = cell.groups()
    return delimiter + (in_quotes + b'"' if in_quotes else b"") + rest
