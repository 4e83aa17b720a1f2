"""A Parquet file's rows as messages, whose columns are read with their own types."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow import parquet

from streamer.decode.columns import Columns, Wanted, join
from streamer.decode.files.layout import TableLayout, name_columns
from streamer.decode.files.table import Verbatim, to_columns, with_plain_numbers
from streamer.decode.formats import Format
from streamer.decode.results import Unusable
from streamer.decode.values import Record
from streamer.errors import StreamerError

_CELLS_AT_ONCE = 2**18
"""A few megabytes."""
_BUFFER_BYTES = 2**16
"""Read ahead for each column, so that memory does not grow with a row group."""


class _Row(bytes):
    """Stands for a row of a table in memory, and has about its size."""

    table: pa.Table
    place: int


class ParquetFormat(Format):
    def __init__(
        self, file: IO[bytes], spellings: Sequence[str], verbatim: Verbatim, mark: str | None
    ) -> None:
        """The decimal `mark` serves only numbers that are stored as text."""
        if not file.seekable():
            raise StreamerError("Parquet cannot be read from a pipe: give the file's name")
        with _explained():
            self._file = parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            empty = _flat(self._file.schema_arrow.empty_table())
            read = [_plain(column) is not None for column in empty.columns]
        names, repeated = name_columns(empty.column_names, spellings)
        left_out = tuple(name for name, kept in zip(names, read, strict=True) if not kept)
        self.layout = TableLayout("", names, mark, repeated, left_out)
        self._verbatim = verbatim

    def rows(self) -> Iterator[bytes]:
        names, size = self.layout.names, bytes(len(self.layout.names) or 1)
        with _explained():
            for batch in self._file.iter_batches(_CELLS_AT_ONCE // len(size), use_threads=False):
                columns = map(_plain, _flat(pa.Table.from_batches([batch])).columns)
                named = zip(names, columns, strict=True)
                table = pa.table({name: one for name, one in named if name and one is not None})
                table = with_plain_numbers(table, self._verbatim, self.layout.decimal)
                for place in range(len(table)):
                    row = _Row(size)
                    row.table, row.place = table, place
                    yield row

    def parse(self, value: Any) -> list[Record | Unusable]:
        return list(value.table.slice(value.place, 1).to_pylist())

    def to_message(self, value: bytes, record: Record | Unusable) -> bytes:
        return msgspec.json.encode(record)

    def columns(self, values: Sequence[Any], wanted: Wanted) -> Columns:
        parts, start = [], 0
        for _, group in groupby(values, key=lambda row: id(row.table)):
            rows = list(group)
            table = rows[0].table.take([row.place for row in rows])
            message = np.arange(start, start := start + len(rows))
            parts.append(to_columns(table, wanted, message, set(table.column_names)))
        return join(wanted, parts)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise StreamerError(str(error)) from None


def _flat(table: pa.Table) -> pa.Table:
    """A struct's fields become columns with dotted names, as in JSON."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """The column as numbers, booleans or text; None for lists, maps and bytes."""
    kind, types = column.type, pa.types
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(pa.chunked_array([one.storage for one in column.chunks], kind.storage_type))
    if types.is_dictionary(kind):
        return _plain(column.cast(kind.value_type))
    if kind == pa.binary(16) or types.is_string_view(kind):  # older Arrows cannot cast a view
        cells = column.to_pylist()
        texts = [str(uuid.UUID(bytes=c)) if isinstance(c, bytes) else c for c in cells]
        return pa.chunked_array([texts], pa.string())
    if types.is_integer(kind) or types.is_boolean(kind):
        return column
    if types.is_floating(kind) or types.is_null(kind):
        return column.cast(pa.float64())
    if types.is_duration(kind):
        return column.cast(pa.int64())
    if types.is_decimal(kind) and kind.scale > 0:  # a whole one may be a key too long for a float
        return column.cast(pa.string()).cast(pa.float64())
    is_text = kind in (pa.string(), pa.large_string()) or types.is_decimal(kind)
    return column.cast(pa.string()) if is_text or types.is_temporal(kind) else None
