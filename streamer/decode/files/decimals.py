"""Numbers as spreadsheets write them: with decimal commas, and marks between thousands."""

import math
import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from streamer.decode.values import quoted, to_number
from streamer.errors import StreamerError

_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'"
"""What may part thousands, whichever the decimal mark is."""
_MINUS = "\N{MINUS SIGN}"
_ONES = str.maketrans("23456789", "11111111")


def _spelling(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{thousands}{_SPACES}]\d{{3}})+|\d*"
    return re.compile(rf"^[-+{_MINUS}]?(?:{whole})(?:[{decimal}]\d+)?(?:[eE][-+{_MINUS}]?\d+)?$")


_WITH_POINT, _WITH_COMMA = _spelling(".", ","), _spelling(",", ".")
_ADDRESS = re.compile(r"^\d+(?:\.\d+){3}$")
"""An IPv4 address such as 10.100.100.100, which looks like a number with thousands points."""


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    if not math.isnan(to_number(cell)):
        return True
    text = cell.strip()
    spelled = _WITH_POINT.match(text) or (_WITH_COMMA.match(text) and not _ADDRESS.match(text))
    return bool(spelled and re.match(r"[^eE]*\d", text))


def find_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that the cells prove, if any. Raises if they need one and prove none."""
    proven: set[str] = set()
    doubtful: dict[str, str] = {}
    shapes: dict[str, str] = {}  # cells that differ only in their digits are judged once
    for cell in cells:
        shapes.setdefault(cell.translate(_ONES), cell)
    for cell in map(str.strip, shapes.values()):
        if ("," in cell or "." in cell) and not _ADDRESS.match(cell):
            point, comma = _WITH_POINT.match(cell), _WITH_COMMA.match(cell)
            if point and comma:
                doubtful.setdefault("," if "," in cell else ".", cell)
            elif point or comma:
                proven.add("." if point else ",")
    if len(proven) == 1:
        return proven.pop()
    # With no comma anywhere, 1.234 is what it is in any other data file.
    if example := doubtful.get(",") or (doubtful.get(".") if proven else None):
        raise StreamerError(
            f"{quoted(example)} could have a decimal mark or a thousands mark: "
            'set input.decimal to "," or "."'
        )
    return None


def to_plain(cells: pa.ChunkedArray, mark: str | None) -> pa.ChunkedArray:
    """Each number without thousands marks and with a point. `mark` decides only those in doubt.

    >>> to_plain(pa.chunked_array([["12,5", "1.234", "1.234,5", "a,b"]]), ",").to_pylist()
    ['12.5', '1234', '1234.5', 'a,b']
    >>> [to_plain(pa.chunked_array([["1,234"]]), mark)[0].as_py() for mark in (",", ".", None)]
    ['1.234', '1234', '1,234']
    """
    marks = rf"[,{_MINUS}{'.' if mark == ',' else ''}]|[{_SPACES}]\d\d\d"
    marked = pc.match_substring_regex(cells, marks)
    if not pc.any(marked).as_py():
        return cells
    text = pc.replace_substring(pc.utf8_trim_whitespace(cells), _MINUS, "-")
    point, comma, address = (
        pc.and_(marked, pc.match_substring_regex(text, spelling.pattern))
        for spelling in (_WITH_POINT, _WITH_COMMA, _ADDRESS)
    )
    if mark is None:  # a number in doubt stays as it is, and is reported as unreadable
        point, comma = (
            pc.and_not(point, pc.and_(comma, pc.match_substring(text, ","))),
            pc.and_not(comma, point),
        )
    elif mark == ".":
        comma = pc.and_not(comma, point)

    def without(thousands: str) -> pa.ChunkedArray:
        return pc.replace_substring_regex(text, f"[{thousands}{_SPACES}]", "")

    from_comma = pc.replace_substring(without("."), ",", ".")
    return pc.if_else(
        pc.and_not(comma, address), from_comma, pc.if_else(point, without(","), cells)
    )
