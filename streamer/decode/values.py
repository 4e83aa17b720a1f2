"""What one field's value means as a number, a text, a category or a label, in every format."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Sequence
from hashlib import blake2b
from itertools import count
from typing import Any, TypeVar

import numpy as np

from streamer.decode.results import Floats, Ints, TextColumn

Cell = Any
"""A field's value: a number, text, boolean or None, or one of Avro's logical types."""
Record = dict[str, Cell]
"""A record's fields, nested ones under dotted names."""

COUNTER_MARK = "\0counter"
"""Ends a counter's name while its readings are in the pivot."""
_FULL_WIDTH = str.maketrans("\uff0b\uff0d\uff0e", "+-.")
"""`float` reads the digits of an East Asian keyboard, but not its signs and point."""
_BOOLEANS = {"true": 1.0, "false": 0.0}
_BLANKS = frozenset(["", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "nil"])
_NORMAL_LABELS = frozenset(["normal", "normal.", "benign", "ok", "no", "good"])
_WHOLE = re.compile(r"(-?\d+)\.0+")
_WHOLE_LINE = re.compile(r"\n-?\d+\.0+\n")
_T = TypeVar("_T", bound=Hashable)


class Tag(str):
    """Text that its format declares to be a name, even if it looks like a number."""


def to_number(cell: Cell) -> float:
    """NaN where the cell is no number.

    >>> [to_number(cell) for cell in (2, " 1.5 ", "True", None, "high", "\\uff11\\uff0e5")]
    [2.0, 1.5, 1.0, nan, nan, 1.5]
    """
    try:
        return float(cell)
    except OverflowError:
        return math.inf
    except (TypeError, ValueError):
        if not isinstance(cell, str):
            return math.nan
        if not cell.isascii() and (narrow := cell.translate(_FULL_WIDTH)) != cell:
            return to_number(narrow)
        return _BOOLEANS.get(cell.strip().lower(), math.nan)


def to_numbers(cells: Sequence[Cell]) -> Floats:
    """`to_number` of each cell."""
    try:
        return np.fromiter(cells, np.float64, len(cells))  # None is NaN
    except (TypeError, ValueError, OverflowError):
        return np.fromiter(map(to_number, cells), np.float64, len(cells))


def is_blank(cell: Cell) -> bool:
    """Whether the cell is one of the ways to write "no value"."""
    if isinstance(cell, str):
        return cell.strip().lower() in _BLANKS
    return bool(cell is None or cell != cell)


def to_text(cell: Cell) -> str:
    """The one spelling of a key or category; empty if there is none.

    >>> [to_text(cell) for cell in (80, 80.0, "80.0", " tcp ", True, None)]
    ['80', '80', '80', 'tcp', 'true', '']
    """
    if isinstance(cell, str):
        text = cell.strip()
        if not text.isascii():  # JSON can spell half a surrogate pair, which cannot be written out
            text = text.encode(errors="backslashreplace").decode()
            return unicodedata.normalize("NFC", text.replace("\N{NO-BREAK SPACE}", " "))
        if text.lower() in _BOOLEANS:
            return text.lower()
        return whole[1] if "." in text and (whole := _WHOLE.fullmatch(text)) else text
    if is_blank(cell):
        return ""
    if isinstance(cell, bytes):
        return _bytes_to_text(cell)
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell).lower() if isinstance(cell, bool) else str(cell)


def _bytes_to_text(cell: bytes) -> str:
    text = cell.decode(errors="surrogateescape")
    return text if text.isprintable() else "0x" + cell.hex()


def to_code(text: str) -> float:
    """A category's code: 24 bits of a hash, which float32 holds exactly."""
    if not text:
        return math.nan
    return float(int.from_bytes(blake2b(text.encode(), digest_size=3).digest()))


def to_label(text: str) -> float:
    """0 for zero, false and words such as "normal"; 1 for anything else; NaN for no value."""
    if is_blank(text):
        return math.nan
    return float(text.lower() not in _NORMAL_LABELS and to_number(text) != 0)


def quoted(cell: Cell, limit: int = 60) -> str:
    """The input's own text, fit for a message: short, and with control characters escaped."""
    text = cell.removesuffix(COUNTER_MARK) if isinstance(cell, str) else to_text(cell)
    return repr(text[:limit]) + ("..." if len(text) > limit else "")


def factorize(cells: Sequence[_T]) -> tuple[list[_T], Ints]:
    """The distinct cells in order of appearance, and each cell's place among them."""
    places: dict[_T, int] = defaultdict(count().__next__)
    index = np.fromiter(map(places.__getitem__, cells), np.int64, len(cells))
    return list(places), index


def distinct_texts(cells: Sequence[Cell]) -> TextColumn:
    """`factorize` of the cells' texts, with each distinct cell converted only once."""
    distinct, index = factorize(cells)
    if set(map(type, distinct)) == {str} and _are_spelled_out(distinct):
        return TextColumn(distinct, index)
    if (0 in distinct or 1 in distinct) and bool in set(map(type, cells)):
        # As dictionary keys, True and 1 are the same.
        return TextColumn(*factorize(list(map(to_text, cells))))
    texts, merged = factorize(list(map(to_text, distinct)))
    return TextColumn(texts, merged[index])


def _are_spelled_out(texts: list[str]) -> bool:
    """True only if `to_text` would change none of them. Ids and addresses pass in one look."""
    lines = "\n".join(["", *texts, ""])
    if not lines.isascii() or lines.split() != texts or _WHOLE_LINE.search(lines):
        return False
    lower = lines.lower()
    return not any(f"\n{word}\n" in lower for word in _BOOLEANS)
