"""Finding a table's delimiter, header and decimal mark in its first lines."""

import csv
import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from streamer.decode import limits
from streamer.decode.files import decimals
from streamer.decode.values import quoted, to_number
from streamer.errors import StreamerError
from streamer.settings.input import InputSettings

_DELIMITERS = "\t;|,"  # the comma last: it also turns up in numbers and in text
_ROWS = 200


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
    if any("\0" in line for line in lines[:2]):
        raise StreamerError("not UTF-8 text; save it as CSV UTF-8")
    for delimiter in _DELIMITERS:
        rows = _split(lines, delimiter)
        widths = Counter(len(cells) for _, cells in rows[:_ROWS])
        width = max(widths, key=lambda width: (widths[width], width), default=0)
        if width > 1:
            break
    if not rows:
        raise StreamerError("there are no rows")
    if width == 2 and delimiter == "," and _is_one_column(rows):
        delimiter, width, rows = ";", 1, _split(lines, ";")

    at = _header_row(rows, width)
    if given.column_names:
        names, at = list(given.column_names), at if at is not None else -1
    elif at is None:
        raise StreamerError("found no header row: add one, or set input.columns")
    else:
        names = [unicodedata.normalize("NFC", name.strip()) for name in rows[at][1]]
    data = [cells for _, cells in rows[at + 1 :]]
    if len(names) == width - 1 and not given.columns and _has_row_names(data, width):
        names.insert(0, "")

    respelled = {name.casefold(): name for name in spellings if name not in names}
    names = [respelled.get(name.casefold(), name) for name in names]
    _check(names)
    decimal = given.decimal or decimals.find_mark(cell for cells in data for cell in cells)
    return Layout(delimiter, tuple(names), rows[at][0] if at >= 0 else 0, decimal)


def _split(lines: Sequence[str], delimiter: str) -> list[tuple[int, list[str]]]:
    """The rows that are not blank, each after the number of lines up to its end."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = []
    with suppress(csv.Error):
        for cells in reader:
            if any(map(str.strip, cells)):
                rows.append((reader.line_num, cells))
    return rows


def _is_number(cell: str) -> bool:
    return not math.isnan(to_number(decimals.to_plain(",", cell)))


def _is_one_column(rows: list[tuple[int, list[str]]]) -> bool:
    """Whether the commas are decimal ones, below a header of a single name."""
    return len(rows[0][1]) == 1 and all(_is_number(",".join(cells)) for _, cells in rows[1:])


def _header_row(rows: list[tuple[int, list[str]]], width: int) -> int | None:
    """Of the rows above the first numbers, the one with most names: not a title, nor units."""
    wide = [at for at, (_, cells) in enumerate(rows) if len(cells) >= max(1, width - 1)]
    numbers = {at: sum(map(_is_number, rows[at][1])) for at in wide[:_ROWS]}
    # A title such as "Interval,60" has a number too, but few cells.
    filled = {at: sum(map(bool, rows[at][1])) for at in numbers}
    usual = sorted(filled.values())[len(filled) // 2]
    data = next((at for at in numbers if numbers[at] and 2 * filled[at] >= usual), None)
    if data is None:
        return max(wide[:2], key=lambda at: filled[at])
    above = [at for at in wide if at < data and not numbers[at]]
    if above:
        return max(above, key=lambda at: len({cell.strip() for cell in rows[at][1]} - {""}))
    named = [cell for cell in rows[data][1] if cell]
    counts_up = len(named) > 1 and named == [str(place) for place in range(len(named))]
    return data if counts_up else None  # pandas names columns 0, 1, 2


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
