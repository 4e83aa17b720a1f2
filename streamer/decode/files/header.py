"""Telling a table's header from the titles, comments and units around it."""

import math
from collections import Counter

from streamer.decode.files import decimals
from streamer.decode.values import is_blank, to_number

ROWS = 200
"""How many rows are looked at."""
Rows = list[tuple[int, list[str]]]
"""The cells of each row that is not blank, after the number of lines up to its end."""


def header_row(rows: Rows, width: int, known: set[str]) -> int | None:
    """Of the rows above the numbers, the one with most `known` names, and then with most names.

    So it is neither a title nor the units.
    """
    wide = {at: cells for at, (_, cells) in enumerate(rows[:ROWS]) if len(cells) >= width - 1}
    numeric = {at for at, cells in wide.items() if any(map(is_number, cells))}

    def merit(at: int) -> tuple[int, int]:
        names = {cell.strip().casefold() for cell in wide[at]} - {""}
        return len(names & known), len(names)

    if not numeric:
        return max(list(wide)[:2], key=merit)
    # One row with a number may be a title, such as "Interval,60". Two are the data.
    data = min(numeric & {at - 1 for at in numeric} or numeric)
    above = [at for at in wide if at < data and at not in numeric]
    best = max(above, key=merit, default=None)
    if best is None and data + 1 in wide and _are_names(wide[data], wide[data + 1]):
        return data
    return best


def without_comments(rows: Rows) -> Rows:
    """Leading `#` rows go, unless they hold the only header, as NumPy and Zeek write it."""
    count = next((at for at, (_, cells) in enumerate(rows) if not _is_comment(cells)), 0)
    for _, cells in rows[:count]:
        if cells[0] == "#fields":
            return [(rows[count - 1][0], cells[1:]), *rows[count:]]
    rest = rows[count:]
    return rest if header_row(rest, usual_width(rest), set()) is not None else rows


def usual_width(rows: Rows) -> int:
    widths = Counter(len(cells) for _, cells in rows[:ROWS])
    return max(widths, key=lambda width: (widths[width], width), default=0)


def is_number(cell: str) -> bool:
    return not math.isnan(to_number(decimals.to_plain(",", cell)))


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
