"""A Parquet file as the rows of a table, so that it means the same as the CSV of its values."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa
from pyarrow import csv, parquet

from streamer.decode.files.lines import table_rows
from streamer.errors import StreamerError

_CELLS_AT_ONCE = 2**18
"""A few megabytes of text."""
_BUFFER_BYTES = 2**16
"""Read ahead for each column, so that memory does not grow with a row group."""


def read_parquet(file: IO[bytes]) -> tuple[list[str], list[str], Iterator[bytes]]:
    """The columns' names, those of the columns that are left out, and comma-separated rows.

    Each row starts with a filler cell, without a name, so that a row of nulls is not blank.
    """
    if not file.seekable():
        raise StreamerError("Parquet cannot be read from a pipe: give the file's name")
    with _explained():
        source = parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        fields = _flat(source.schema_arrow.empty_table()).schema
    kept = [at for at, field in enumerate(fields) if _is_text_or_number(field.type)]

    def blocks() -> Iterator[list[bytes]]:
        size = max(1, _CELLS_AT_ONCE // max(1, len(fields)))
        with _explained():
            for batch in source.iter_batches(size, use_threads=False):
                table = _flat(pa.Table.from_batches([batch])).select(kept)
                text = io.BytesIO()
                table = table.add_column(0, "", pa.repeat(0, len(batch)))
                csv.write_csv(table, text, csv.WriteOptions(include_header=False))
                yield text.getvalue().splitlines()

    left_out = [field.name for field in fields if not _is_text_or_number(field.type)]
    return ["", *(fields.names[at] for at in kept)], left_out, table_rows(blocks(), ",")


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


def _is_text_or_number(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    tests = ("primitive", "decimal", "string", "large_string", "string_view")
    return any(getattr(pa.types, f"is_{test}")(kind) for test in tests)
