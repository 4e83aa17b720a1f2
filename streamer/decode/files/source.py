"""A file opened as a sequence of messages, with the format that reads them."""

import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, cast

import pyarrow as pa

from streamer.decode.features import describe
from streamer.decode.files import lines
from streamer.decode.files.layout import Layout, find_layout, name_columns
from streamer.decode.files.table import TableFormat
from streamer.decode.formats import Format
from streamer.decode.formats.influx import InfluxFormat, is_line_protocol, record_lines
from streamer.decode.formats.json import JsonFormat
from streamer.decode.names import listing
from streamer.decode.times import time_fields
from streamer.errors import StreamerError
from streamer.settings import Settings
from streamer.settings.input import InputSettings

STDIN = Path("-")
_HEAD_ROWS, _HEAD_BYTES = 1000, 2**19
"""How much of a file is looked at to find its layout and to check the settings against it."""
_GZIP, _PARQUET = b"\x1f\x8b", b"PAR1\x15"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
"""The first bytes of .xlsx and .ods, which are zip archives, and of .xls."""


@dataclass(frozen=True, slots=True)
class OpenFile:
    """Blank lines, and a table's header and titles, are not among its rows."""

    reader: Format
    head: list[bytes]
    """The first rows, to look at before reading."""
    rows: Iterator[bytes]
    """All of the rows."""
    file: IO[bytes]

    @property
    def layout(self) -> Layout | None:
        """None unless the file is a table."""
        return self.reader.layout if isinstance(self.reader, TableFormat) else None


@contextmanager
def open_source(path: Path, settings: Settings, label: str | None = None) -> Iterator[OpenFile]:
    """Open a table, Parquet, JSON Lines or line protocol.

    Any failure inside the block comes out as a `StreamerError` that names the file.
    """
    name = "standard input" if path == STDIN else path
    try:
        with nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as file:
            stream = cast(io.BufferedReader, file)
            if stream.peek(2).startswith(_GZIP):
                stream = io.BufferedReader(gzip.GzipFile(fileobj=file))
            reader, rows = _rows(stream, path, settings, label)
            head = lines.take(rows, _HEAD_ROWS, _HEAD_BYTES)
            yield OpenFile(reader, head, chain(head, rows), file)
    except UnicodeDecodeError:
        raise StreamerError(f"{name}: not UTF-8 text; save it as CSV UTF-8") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise StreamerError(f"{name}: damaged gzip data ({error})") from None
    except OSError as error:
        raise StreamerError(f"{name}: {error.strerror or error}") from None
    except (StreamerError, pa.ArrowException) as error:
        raise StreamerError(f"{name}: {error}") from None


def _rows(
    stream: io.BufferedReader, path: Path, settings: Settings, label: str | None
) -> tuple[Format, Iterator[bytes]]:
    given, start = settings.input, stream.peek(4096)
    if start.startswith(_WORKBOOKS):
        raise StreamerError("this is a workbook or a zip archive: save the sheet as CSV UTF-8")
    named = [*given.key, *time_fields(given), *given.features, *given.ignore, *given.filter]
    spellings = list(filter(None, [*named, label, *settings.features]))
    if start.startswith(_PARQUET):
        layout, rows = _parquet(stream, given, spellings)
    elif reader := _line_format(path, given, start):
        text = lines.without_bom(lines.line_blocks(stream))
        is_json = isinstance(reader, JsonFormat)
        return reader, filter(None, map(bytes.strip, text)) if is_json else record_lines(text)
    else:
        layout, rows = _table(lines.line_blocks(stream), given, spellings)
    if label in layout.repeated:  # its copy would be learned from
        raise StreamerError(f"several columns are called {listing([label])}: rename all but one")
    categories = [name for name in layout.names if describe(settings, name).kind == "category"]
    return TableFormat(layout, verbatim={*given.text_fields, *categories}), rows


def _line_format(path: Path, given: InputSettings, start: bytes) -> Format | None:
    """The format of a file with a message on each line; None for a table."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".csv", ".tsv"):
        return None
    first = start.removeprefix(lines.BOM).lstrip()[:1]
    if suffix in (".json", ".jsonl", ".ndjson") or first in (b"{", b"["):
        return JsonFormat(given)
    if given.format == "influx":
        return InfluxFormat()
    if is_line_protocol(start.partition(b"\n")[0]):
        raise StreamerError('this is line protocol: set input.format = "influx"')
    return None


def _parquet(
    file: IO[bytes], given: InputSettings, spellings: list[str]
) -> tuple[Layout, Iterator[bytes]]:
    from streamer.decode.files.parquet import read_parquet  # slow to import, and rarely needed

    header, left_out, rows = read_parquet(file)
    names, repeated = name_columns(header, spellings)
    return Layout(",", names, given.decimal, repeated, left_out=tuple(left_out)), rows


def _table(
    blocks: Iterator[list[bytes]], given: InputSettings, spellings: list[str]
) -> tuple[Layout, Iterator[bytes]]:
    first: list[bytes] = []
    while len(first) < _HEAD_ROWS and sum(map(len, first)) < _HEAD_BYTES:
        if (block := next(blocks, None)) is None:
            break
        first += block
    first[:1] = [line.removeprefix(lines.BOM) for line in first[:1]]
    head = [line.decode() + "\n" for line in first[:_HEAD_ROWS]]
    layout, first_row = find_layout(head, given, spellings)
    fields = next((line for line in first[:first_row] if line.startswith(lines.ZEEK_FIELDS)), None)
    blocks = chain([first[first_row:]], blocks)
    if fields:
        blocks = lines.zeek_blocks(blocks, fields)
    elif layout.delimiter == " ":
        blocks = ([b" ".join(line.split()) for line in block] for block in blocks)
    return layout, lines.table_rows(blocks, layout.delimiter)
