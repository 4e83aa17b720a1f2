"""A file opened as a sequence of messages, with the format that reads them."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO

from streamer.decode.features import describe
from streamer.decode.files.layout import find_layout
from streamer.decode.files.lines import BOM, line_blocks, line_messages, table_rows, take
from streamer.decode.files.table import TableFormat
from streamer.decode.formats import Format
from streamer.decode.formats.influx import InfluxFormat, is_line_protocol
from streamer.decode.formats.json import JsonFormat
from streamer.errors import StreamerError
from streamer.settings import Settings
from streamer.settings.input import InputSettings

_HEAD_ROWS, _HEAD_BYTES = 1000, 2**19


@dataclass(frozen=True, slots=True)
class Source:
    """An open file. Blank lines, and a table's header and titles, are not among its rows."""

    reader: Format
    head: list[bytes]
    """The first rows, to look at before reading."""
    rows: Iterator[bytes]
    """All of the rows."""
    file: IO[bytes]


@contextmanager
def open_source(path: Path, settings: Settings, label: str | None = None) -> Iterator[Source]:
    """Open a table, JSON Lines or line protocol.

    Any failure inside the block comes out as a `StreamerError` that names the file.
    """
    try:
        with path.open("rb") as file:
            packed = file.peek(2).startswith(b"\x1f\x8b")
            stream = io.BufferedReader(gzip.GzipFile(fileobj=file)) if packed else file
            reader = _line_format(path, settings.input, stream.peek(4096))
            if reader:
                rows = line_messages(line_blocks(stream), isinstance(reader, InfluxFormat))
            else:
                reader, rows = _table(line_blocks(stream), settings, label)
            head = take(rows, _HEAD_ROWS, _HEAD_BYTES)
            yield Source(reader, head, chain(head, rows), file)
    except UnicodeDecodeError:
        raise StreamerError(f"{path}: not UTF-8 text; save it as CSV UTF-8") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise StreamerError(f"{path}: damaged gzip data ({error})") from None
    except OSError as error:
        raise StreamerError(f"{path}: {error.strerror}") from None
    except StreamerError as error:
        raise StreamerError(f"{path}: {error}") from None


def _line_format(path: Path, given: InputSettings, start: bytes) -> Format | None:
    """The format of a file with a message on each line; None for a table."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".csv", ".tsv"):
        return None
    first = start.removeprefix(BOM).lstrip()[:1]
    if suffix in (".json", ".jsonl", ".ndjson") or first in (b"{", b"["):
        return JsonFormat(given)
    if given.format == "influx":
        return InfluxFormat()
    if is_line_protocol(start.partition(b"\n")[0]):
        raise StreamerError('this is line protocol: set input.format = "influx"')
    return None


def _table(
    blocks: Iterator[list[bytes]], settings: Settings, label: str | None
) -> tuple[Format, Iterator[bytes]]:
    given = settings.input
    first: list[bytes] = []
    while len(first) < _HEAD_ROWS and sum(map(len, first)) < _HEAD_BYTES:
        if (block := next(blocks, None)) is None:
            break
        first += block
    first[:1] = [line.removeprefix(BOM) for line in first[:1]]
    lines = [line.decode() + "\n" for line in first[:_HEAD_ROWS]]
    named = [*given.key, given.time, *given.features, *given.ignore, *given.filter, label]
    layout = find_layout(lines, given, filter(None, [*named, *settings.features]))
    categories = [name for name in layout.names if describe(settings, name).kind == "category"]
    reader = TableFormat(layout, verbatim={*given.key, *given.filter, *categories})
    return reader, table_rows(chain([first[layout.first_line :]], blocks), layout.delimiter)
