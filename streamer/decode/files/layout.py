"""Finding a table's delimiter, header and decimal mark among the titles in its first lines.

Those lines differ in length, which Arrow does not allow, so the standard library splits them.
"""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

from streamer.decode import limits
from streamer.decode.files.decimals import find_mark, is_number
from streamer.decode.values import is_blank, quoted
from streamer.errors import StreamerError
from streamer.settings.input import InputSettings

_DELIMITERS = "\t;|,"  # the comma last: it also turns up in numbers and in text
_ROWS = 200
"""How many rows are looked at for the delimiter and the header."""
_UNIT = re.compile(
    r"\[.*\]|\(.*\)|%|°?[CF]|[kMm]?(?:W[hp]?|VAr?|var|V|Ah?|Hz|Ohm|Pa|bar)|rpm|[smh]|.{1,3}/.{1,3}"
)
_CHANNEL_TYPES = {"", "Analog", "Counter", "Status"}
"""What data loggers write between a channel's name and its unit."""
Rows = list[tuple[int, list[str]]]
"""The cells of each row that is not blank, after the number of lines up to its end."""


@dataclass(frozen=True, slots=True)
class TableLayout:
    """How to read a table's rows."""

    delimiter: str
    """A space stands for any run of spaces."""
    names: tuple[str, ...]
    """Empty for a column without a name, such as the row names of R and pandas. It is not read."""
    decimal: str | None
    repeated: tuple[str, ...] = ()
    """The names that the header has more than once."""
    left_out: tuple[str, ...] = ()
    """Parquet's columns of lists, maps and bytes."""


def find_layout(
    lines: Sequence[str], given: InputSettings, spellings: Sequence[str]
) -> tuple[TableLayout, int]:
    """The layout, and the line at which the data start. `spellings` are the settings' names."""
    if lines and "\0" in lines[0]:
        raise StreamerError("not UTF-8 text; save it as CSV UTF-8")
    delimiter = _find_delimiter(lines[:_ROWS])
    rows = _split(lines, delimiter)
    if not rows:
        raise StreamerError("there are no rows")
    rows = _without_comments(rows, delimiter)
    width = _usual_width(rows)
    at = _header_row(rows, width, {name.casefold() for name in spellings})
    if given.column_names:
        header, at = list(given.column_names), at if at is not None else -1
    elif at is None:
        raise StreamerError(f"found no header row: add one, or set input.columns={width}")
    else:
        at, cells = _header(rows, at, spellings)
        header = [unicodedata.normalize("NFC", name.strip()) for name in cells]
    while len(header) > width and not header[-1]:
        header.pop()
    data = [cells for _, cells in rows[at + 1 :]]
    if len(header) == width - 1 and not given.columns and _has_row_names(data, width):
        header.insert(0, "")

    names, repeated = name_columns(header, spellings)
    decimal = given.decimal or find_mark(cell for cells in data for cell in cells)
    return TableLayout(delimiter, names, decimal, repeated), rows[at][0] if at >= 0 else 0


def name_columns(
    header: Sequence[str], spellings: Iterable[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The columns' names, and those that are repeated. Repeats are numbered, as pandas does.

    A name that differs only in case from one of `spellings` takes that spelling.

    >>> name_columns(["TIME", "flow", "flow"], ["time"])
    (('time', 'flow', 'flow.1'), ('flow',))
    """
    if len(header) > limits.FIELDS:
        raise StreamerError(f"a table may have {limits.FIELDS} columns; this has {len(header)}")
    respelled = {name.casefold(): name for name in spellings if name not in header}
    names = [respelled.get(name.casefold(), name) for name in header]
    taken, numbers = set(names), {}
    repeated: dict[str, None] = {}
    for place, name in enumerate(names):
        if len(name) > limits.NAME_LENGTH:
            raise StreamerError(f"a name may have {limits.NAME_LENGTH} characters: {quoted(name)}")
        if name not in numbers:
            numbers[name] = count(1)
        elif name:
            repeated[name] = None
            names[place] = next(new for n in numbers[name] if (new := f"{name}.{n}") not in taken)
    return tuple(names), tuple(repeated)


def _split(lines: Sequence[str], delimiter: str) -> Rows:
    if delimiter == " ":
        lines = [" ".join(line.split()).replace("# ", "#", 1) for line in lines]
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
    fitting = [delimiter for delimiter, rows in splits.items() if _usual_width(rows) > 1]
    if not fitting:
        return " " if _is_parted_by_spaces(_split(lines, " ")) else ";"
    if fitting == [","] and _is_one_column(splits[","]):
        return ";"

    def digits(delimiter: str) -> int:
        return sum(len(cell) for _, cells in splits[delimiter] for cell in cells if is_number(cell))

    return max(fitting, key=digits) if len(fitting) > 1 else fitting[0]


def _is_one_column(rows: Rows) -> bool:
    """Whether the commas are decimal ones, below a header of a single name."""
    return len(rows[0][1]) == 1 and all(is_number(",".join(cells)) for _, cells in rows[1:])


def _is_parted_by_spaces(rows: Rows) -> bool:
    """Whether spaces part columns, and not thousands, or the words of a single column."""
    data = [cells for _, cells in rows[1:] if not _is_comment(cells)]
    if _usual_width(rows) < 2 or len(rows[0][1]) < 2 or not data:
        return False
    whole = sum(is_number(" ".join(cells)) for cells in data)
    return 2 * whole < len(data) and any(map(is_number, data[len(data) // 2]))


def _has_row_names(data: list[list[str]], width: int) -> bool:
    """Whether the extra column is the first, as R writes it, and not an empty last one."""
    return any(cells[-1].strip() for cells in data if len(cells) == width)


def _header_row(rows: Rows, width: int, known: set[str]) -> int | None:
    """Of the rows above the numbers, the one with most `known` names, and then with most names.

    So it is neither a title nor the units.
    """
    wide = {at: cells for at, (_, cells) in enumerate(rows[:_ROWS]) if len(cells) >= width - 1}
    numeric = {at for at, cells in wide.items() if any(map(is_number, cells))}

    def rank(at: int) -> tuple[int, int]:
        names = {cell.strip().casefold() for cell in wide[at]} - {""}
        return len(names & known), len(names)

    if not numeric:
        return max(list(wide)[:2], key=rank)
    # One row with a number may be a title, such as "Interval,60". Two are the data.
    data = min(numeric & {at - 1 for at in numeric} or numeric)
    above = [at for at in wide if at < data and at not in numeric]
    best = max(above, key=rank, default=None)
    if best is None and data + 1 in wide and _are_names(wide[data], wide[data + 1]):
        return data
    return best


def _header(rows: Rows, at: int, spellings: Sequence[str]) -> tuple[int, list[str]]:
    """The header's last row, and its names. A logger may name the time in a row of units, and its
    channels in a row above: the one with most names, and of those the nearest."""
    for lower in range(at + 1, min(at + 4, len(rows))):
        pairs = list(zip(rows[at][1], rows[lower][1], strict=False))
        if any(not name.strip() and under.strip() in spellings for name, under in pairs):
            return lower, [name.strip() or under for name, under in pairs]
    header = [cell.strip() for cell in rows[at][1]]
    units = [bool(_UNIT.fullmatch(cell)) and cell not in spellings for cell in header]
    above = [cells for _, cells in rows[:at] if len(cells) == len(header)]
    names = max(above[::-1], key=lambda cells: len(set(cells) - _CHANNEL_TYPES), default=None)
    if not names or 2 * sum(units) < len(list(filter(None, header))) - 1 or not any(units):
        return at, header
    columns = zip(header, names, strict=True)
    return at, [own if own in spellings or not name.strip() else name for own, name in columns]


def _without_comments(rows: Rows, delimiter: str) -> Rows:
    """Leading `#` rows go, unless they hold the only header, as NumPy and Zeek write it."""
    count = next((at for at, (_, cells) in enumerate(rows) if not _is_comment(cells)), 0)
    for _, cells in rows[:count]:
        if cells[0] == "#fields":
            return [(rows[count - 1][0], cells[1:]), *rows[count:]]
    rest = rows[count:]
    if _header_row(rest, _usual_width(rest), set()) is not None:
        return rest
    if delimiter == " ":  # in "# time flow", the mark is no part of a name
        return [(end, [first.lstrip("#"), *others]) for end, (first, *others) in rows]
    return rows


def _usual_width(rows: Rows) -> int:
    widths = Counter(len(cells) for _, cells in rows[:_ROWS])
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _is_comment(cells: list[str]) -> bool:
    """A column of row numbers may be called `#`."""
    return cells[0].startswith("#") and (cells[0] != "#" or len(cells) == 1)


def _are_names(cells: list[str], below: list[str]) -> bool:
    """Whether a row with numbers is a header still: `time,400,410`, or `0,1,2` from pandas."""
    named = [cell for cell in cells if cell]
    if len(named) > 1 and named == [str(place) for place in range(len(named))]:
        return True
    return any(
        cell.isalpha() and not is_blank(cell) and not is_number(cell) and under[:1].isdigit()
        for cell, under in zip(cells, below, strict=False)
    )
