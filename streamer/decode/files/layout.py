"""Finding a table's delimiter, header and decimal mark in its first lines."""

import csv
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from streamer.decode import limits
from streamer.decode.files import decimals
from streamer.decode.files.header import (
    ROWS,
    Rows,
    header_row,
    is_number,
    usual_width,
    without_comments,
)
from streamer.decode.values import quoted
from streamer.errors import StreamerError
from streamer.settings.input import InputSettings

_DELIMITERS = "\t;|,"  # the comma last: it also turns up in numbers and in text


@dataclass(frozen=True, slots=True)
class Layout:
    """How to read a table's rows."""

    delimiter: str
    names: tuple[str, ...]
    """Empty for a column without a name, such as the row names of R and pandas. It is not read."""
    first_line: int
    """Where the data start, counted from 0."""
    decimal: str | None


def find_layout(lines: Sequence[str], given: InputSettings, spellings: Iterable[str]) -> Layout:
    """A header name that differs only in case from one of `spellings` takes that spelling."""
    if lines and "\0" in lines[0]:
        raise StreamerError("not UTF-8 text; save it as CSV UTF-8")
    delimiter = _find_delimiter(lines[:ROWS])
    rows = _split(lines, delimiter)
    if not rows:
        raise StreamerError("there are no rows")
    rows, spellings = without_comments(rows), list(spellings)
    width = usual_width(rows)
    at = header_row(rows, width, {name.casefold() for name in spellings})
    if given.column_names:
        names, at = list(given.column_names), at if at is not None else -1
    elif at is None:
        raise StreamerError("found no header row: add one, or set input.columns")
    else:
        names = [unicodedata.normalize("NFC", name.strip()) for name in rows[at][1]]
    while len(names) > width and not names[-1]:
        names.pop()
    data = [cells for _, cells in rows[at + 1 :]]
    if len(names) == width - 1 and not given.columns and _has_row_names(data, width):
        names.insert(0, "")

    respelled = {name.casefold(): name for name in spellings if name not in names}
    names = [respelled.get(name.casefold(), name) for name in names]
    _check(names)
    decimal = given.decimal or decimals.find_mark(cell for cells in data for cell in cells)
    return Layout(delimiter, tuple(names), rows[at][0] if at >= 0 else 0, decimal)


def _split(lines: Sequence[str], delimiter: str) -> Rows:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = []
    with suppress(csv.Error):
        for cells in reader:
            if any(map(str.strip, cells)):
                rows.append((reader.line_num, cells))
    return rows


def _find_delimiter(lines: Sequence[str]) -> str:
    """Of those that split most rows, the one that leaves the most text as numbers."""
    splits = {delimiter: _split(lines, delimiter) for delimiter in _DELIMITERS}
    fitting = [delimiter for delimiter, rows in splits.items() if usual_width(rows) > 1]
    if fitting == [","] and _is_one_column(splits[","]):
        return ";"

    def digits(delimiter: str) -> int:
        return sum(len(cell) for _, cells in splits[delimiter] for cell in cells if is_number(cell))

    return max(fitting, key=digits) if len(fitting) > 1 else next(iter(fitting), ";")


def _is_one_column(rows: Rows) -> bool:
    """Whether the commas are decimal ones, below a header of a single name."""
    return len(rows[0][1]) == 1 and all(is_number(",".join(cells)) for _, cells in rows[1:])


def _has_row_names(data: list[list[str]], width: int) -> bool:
    """Whether the extra column is the first, as R writes it, and not an empty last one."""
    return any(cells[-1].strip() for cells in data if len(cells) == width)


def _check(names: Sequence[str]) -> None:
    if len(names) > limits.FIELDS:
        raise StreamerError(f"a table may have {limits.FIELDS} columns; this has {len(names)}")
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise StreamerError(f"{count} columns are called {quoted(name)}: rename one")
        if len(name) > limits.NAME_LENGTH:
            raise StreamerError(f"a name may have {limits.NAME_LENGTH} characters: {quoted(name)}")
