"""A file opened as a sequence of messages, with the format that reads them."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, AnyStr

from streamer.decode import limits
from streamer.decode.features import describe
from streamer.decode.files.layout import find_layout
from streamer.decode.files.table import TableFormat, table_rows
from streamer.decode.formats import Format
from streamer.decode.formats.influx import InfluxFormat
from streamer.decode.formats.json import JsonFormat
from streamer.errors import StreamerError
from streamer.settings import Settings
from streamer.settings.input import InputSettings

_HEAD_ROWS, _HEAD_BYTES = 1000, 2**19
_BOM = b"\xef\xbb\xbf"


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
        with path.open("rb") as file, ExitStack() as closing:
            packed = file.peek(2).startswith(b"\x1f\x8b")
            stream = io.BufferedReader(gzip.GzipFile(fileobj=file)) if packed else file
            reader = _line_format(path, settings.input, stream.peek(64))
            if reader:
                rows = _line_messages(_lines(stream, b""), isinstance(reader, InfluxFormat))
            else:
                text = closing.enter_context(io.TextIOWrapper(stream, "utf-8-sig"))
                reader, rows = _table(text, settings, label)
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


def take(rows: Iterator[AnyStr], count: int, size: int) -> list[AnyStr]:
    """The next `count` rows, or as many as it takes to reach `size` bytes."""
    taken = []
    for row in rows:
        taken.append(row)
        size -= len(row)
        if size <= 0 or len(taken) == count:
            break
    return taken


def _line_format(path: Path, given: InputSettings, start: bytes) -> Format | None:
    """The format of a file with a message on each line; None for a table."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".csv", ".tsv"):
        return None
    first = start.removeprefix(_BOM).lstrip()[:1]
    if suffix in (".json", ".jsonl", ".ndjson") or first in (b"{", b"["):
        return JsonFormat(given)
    return InfluxFormat() if given.format == "influx" else None


def _table(text: IO[str], settings: Settings, label: str | None) -> tuple[Format, Iterator[bytes]]:
    given, lines = settings.input, _lines(text, "")
    first = take(lines, _HEAD_ROWS, _HEAD_BYTES)
    named = [*given.key, given.time, *given.features, *given.ignore, *given.filter, label]
    layout = find_layout(first, given, filter(None, [*named, *settings.features]))
    categories = [name for name in layout.names if describe(settings, name).kind == "category"]
    reader = TableFormat(layout, verbatim={*given.key, *given.filter, *categories})
    return reader, table_rows(chain(first[layout.first_line :], lines), layout.delimiter)


def _lines(stream: IO[AnyStr], end: AnyStr) -> Iterator[AnyStr]:
    for line in iter(partial(stream.readline, limits.MESSAGE_BYTES + 1), end):
        if len(line) > limits.MESSAGE_BYTES:
            raise StreamerError(f"a line may have {limits.MESSAGE_BYTES} bytes; one has more")
        yield line


def _line_messages(lines: Iterator[bytes], comments: bool) -> Iterator[bytes]:
    for line in lines:
        line = line.removeprefix(_BOM).strip()
        if line and not (comments and line.startswith(b"#")):
            yield line
