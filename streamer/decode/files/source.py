"""A file opened as a sequence of messages, with the format that reads them."""

import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

from streamer.decode.features import describe
from streamer.decode.files import lines
from streamer.decode.files.document import json_rows
from streamer.decode.formats import Format, message_format
from streamer.decode.formats.influx import InfluxFormat, is_line_protocol, record_lines
from streamer.decode.formats.json import JsonFormat
from streamer.decode.values import quoted
from streamer.errors import StreamerError
from streamer.settings import Settings

if TYPE_CHECKING:
    from streamer.decode.files.layout import TableLayout

STDIN = Path("-")
_GZIP, _PARQUET = b"\x1f\x8b", b"PAR1\x15"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
"""The first bytes of .xlsx and .ods, which are zip archives, and of .xls."""
_Opened = tuple[Format, "TableLayout | None", Iterator[bytes]]


@dataclass(frozen=True, slots=True)
class OpenFile:
    """Blank lines, and a table's header and titles, are not among its rows."""

    reader: Format
    layout: "TableLayout | None"
    """None unless the file is a table."""
    head: list[bytes]
    """The first rows, to look at before reading."""
    rows: Iterator[bytes]
    """All of the rows."""
    file: IO[bytes]


@contextmanager
def open_source(path: Path, settings: Settings, label: str | None = None) -> Iterator[OpenFile]:
    """Open a table, Parquet, JSON or line protocol.

    Any failure inside the block comes out as a `StreamerError` that names the file.
    """
    name = "standard input" if path == STDIN else path
    try:
        with nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as file:
            stream = cast(io.BufferedReader, file)
            if stream.peek(2).startswith(_GZIP):
                stream = io.BufferedReader(gzip.GzipFile(fileobj=file))
            reader, layout, rows = _open(stream, path, settings, label)
            if layout and label and label in layout.repeated:  # its copy would be learned from
                what = f"several columns are called {quoted(label)}"
                raise StreamerError(f"{what}: rename all but one")
            head = lines.take(rows, lines.HEAD_ROWS, lines.HEAD_BYTES)
            yield OpenFile(reader, layout, head, chain(head, rows), file)
    except UnicodeDecodeError:
        raise StreamerError(f"{name}: not UTF-8 text; save it as CSV UTF-8") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise StreamerError(f"{name}: damaged gzip data ({error})") from None
    except OSError as error:
        raise StreamerError(f"{name}: {error.strerror or error}") from None
    except StreamerError as error:
        raise StreamerError(f"{name}: {error}") from None


def _open(stream: io.BufferedReader, path: Path, settings: Settings, label: str | None) -> _Opened:
    given, start = settings.input, stream.peek(4096)
    if start.startswith(_WORKBOOKS):
        raise StreamerError("this is a workbook or a zip archive: save the sheet as CSV UTF-8")
    if given.format == "sparkplug":
        raise StreamerError("Sparkplug needs its message keys, and is read only from a topic")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    is_parquet = start.startswith(_PARQUET)
    if not is_parquet and suffix not in (".csv", ".tsv"):
        first = start.removeprefix(lines.BOM).lstrip()[:1]
        if suffix in (".json", ".jsonl", ".ndjson") or first in (b"{", b"["):
            reader = message_format(given) if given.has_series else JsonFormat(given)
            return reader, None, json_rows(stream, given)
        if given.format == "influx":
            text = lines.without_bom(lines.line_blocks(stream))
            return InfluxFormat(), None, record_lines(text)
        if is_line_protocol(start.partition(b"\n")[0]):
            raise StreamerError('this is line protocol: set input.format = "influx"')
    return _open_table(stream, settings, label, is_parquet)


def _open_table(
    stream: io.BufferedReader, settings: Settings, label: str | None, is_parquet: bool
) -> _Opened:
    """Arrow is imported only here: it is slow to load, and most daemons read no table."""
    from streamer.decode.files.table import open_csv

    given = settings.input
    named = [*given.key, *given.fleet, *given.time_fields, *given.features, *given.ignore]
    spellings = list(filter(None, [*named, *given.filter, label, *settings.features]))

    @cache
    def verbatim(name: str) -> bool:
        return name in given.text_fields or describe(settings, name).kind == "category"

    if is_parquet:
        from streamer.decode.files.parquet import ParquetFormat

        file = ParquetFormat(stream, spellings, verbatim, given.decimal)
        return file, file.layout, file.rows()
    table, rows = open_csv(stream, given, spellings, verbatim)
    return table, table.layout, rows
