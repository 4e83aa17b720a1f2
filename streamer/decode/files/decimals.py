"""Numbers as spreadsheets write them: with decimal commas, and marks between thousands."""

import re
from collections.abc import Iterable

from streamer.decode.values import quoted
from streamer.errors import StreamerError

_EXPONENT = r"(?:[eE][-+]?\d+)?"
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'"
_WITH_POINT = re.compile(
    rf"[-+]?(?:[1-9]\d{{0,2}}(?:[,{_SPACES}]\d{{3}})+|\d*)(?:\.\d+)?{_EXPONENT}"
)
_WITH_COMMA = re.compile(
    rf"[-+]?(?:[1-9]\d{{0,2}}(?:[.{_SPACES}]\d{{3}})+|\d*)(?:,\d+)?{_EXPONENT}"
)
_FROM_POINT = str.maketrans("", "", "," + _SPACES)
_FROM_COMMA = str.maketrans(",", ".", "." + _SPACES)
_PLAIN = re.compile(r"[-0-9.]*")
_ONLY_COMMAS = re.compile(r"[-0-9,|]*")
_SPACED = re.compile(rf"[{_SPACES}]\d\d\d")
_ADDRESS = re.compile(r"\d+(?:\.\d+){3}")


def find_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that the cells prove, if any. Raises if they need one and prove none."""
    proven: set[str] = set()
    doubtful: dict[str, str] = {}
    for cell in map(str.strip, cells):
        if ("," in cell or "." in cell) and not _ADDRESS.fullmatch(cell):
            point, comma = _WITH_POINT.fullmatch(cell), _WITH_COMMA.fullmatch(cell)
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


def to_plain(mark: str | None, cell: str) -> str:
    """The cell as Python writes numbers, if it is one. `mark` decides only where it is in doubt.

    >>> [to_plain(",", cell) for cell in ("12,5", "1.234", "1.234,5", "a,b")]
    ['12.5', '1234', '1234.5', 'a,b']
    >>> [to_plain(mark, "1,234") for mark in (",", ".", None)]
    ['1.234', '1234', '1,234']
    """
    if mark != "," and _PLAIN.fullmatch(cell):
        return cell
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    point, comma = _WITH_POINT.fullmatch(text), _WITH_COMMA.fullmatch(text)
    if comma and (mark == "," or not point):
        return cell if _ADDRESS.fullmatch(text) else text.translate(_FROM_COMMA)
    if point and (mark == "." or not comma or "," not in text):
        return text.translate(_FROM_POINT)
    return cell


def all_plain(mark: str | None, cells: list[str]) -> list[str]:
    """`to_plain` of a whole column, at little cost where there is little to do."""
    joined = "|".join(cells)
    if mark == "," and _ONLY_COMMAS.fullmatch(joined) and joined.count("|") == len(cells) - 1:
        return joined.replace(",", ".").split("|")
    marked = "," in joined or "\N{MINUS SIGN}" in joined or (mark == "," and "." in joined)
    if marked or (any(space in joined for space in _SPACES) and _SPACED.search(joined)):
        return [to_plain(mark, cell) for cell in cells]
    return cells
