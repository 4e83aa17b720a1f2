"""A time field's values as seconds since the epoch. Text without an offset is UTC."""

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from itertools import product, repeat
from operator import itemgetter, sub

import numpy as np
from numpy.typing import NDArray

from streamer.decode.results import Unusable
from streamer.decode.values import Cell, is_blank, quoted, to_number

UNREADABLE = math.inf
_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
EARLIEST, LATEST = -62135596800.0, 253402300799.0  # the years 1 and 9999
_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
_SPREADSHEET_1970 = 25569

_DATES = [
    *(
        mark.join([*order, year])
        for order in (["%d", "%m"], ["%m", "%d"])
        for mark in "/.-"
        for year in ("%Y", "%y")
    ),
    *("%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d-%b-%Y", "%b %d %Y", "%b %d, %Y"),
]
_CLOCKS = ["", " %H", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_PATTERNS = [*map("".join, product(_DATES, _CLOCKS)), "%H:%M:%S", "%H:%M:%S.%f"]


def to_seconds(cells: Sequence[Cell], time_format: str | None) -> NDArray[np.float64]:
    """NaN where a cell is blank, and UNREADABLE where it is not a time.

    >>> to_seconds([1700000000, "1700000000500", "2023-11-14 22:13:21", None, "soon"], None)
    ... # doctest: +ELLIPSIS
    array([1.7...e+09, 1.7...e+09, 1.7...e+09, ...nan, ...inf])
    """
    seconds = _all_alike(cells, time_format)
    if seconds is None:
        seconds = np.array([_one(cell, time_format) for cell in cells], dtype=np.float64)
    seconds[(seconds < EARLIEST) | (seconds > LATEST)] = UNREADABLE
    return seconds


def bad_time(cell: Cell) -> Unusable:
    """The refusal of a record whose time is `cell`."""
    return Unusable("bad_time", f"the time {quoted(cell)} cannot be read: see input.time_format")


def patterns_that_fit(cells: Sequence[Cell]) -> list[str]:
    """The common `strptime` patterns that read all of `cells`, to suggest and never to guess."""
    return [pattern for pattern in _PATTERNS if all(_one(c, pattern) != UNREADABLE for c in cells)]


def _all_alike(cells: Sequence[Cell], time_format: str | None) -> NDArray[np.float64] | None:
    """Convert a column that is all ISO text or all numbers, with no Python call for each cell."""
    if time_format is None:
        with suppress(TypeError, ValueError, IndexError):
            if set(map(itemgetter(4), cells)) == {"-"}:  # a run of digits can pass for ISO too
                moments = list(map(datetime.fromisoformat, cells))
                since = map(sub, moments, repeat(_UTC_EPOCH if moments[0].tzinfo else _EPOCH))
                return np.fromiter(map(timedelta.total_seconds, since), np.float64, len(cells))
    if "%" not in (time_format or ""):
        with suppress(TypeError, ValueError, OverflowError):
            return _from_numbers(np.fromiter(map(float, cells), np.float64), time_format)
    return None


def _from_numbers(numbers: NDArray[np.float64], unit: str | None) -> NDArray[np.float64]:
    """Whole microseconds, so that one instant is one float in whichever unit it was written."""
    with np.errstate(over="ignore"):
        if unit == "spreadsheet":  # days, precise to a millisecond at best
            return np.rint((numbers - _SPREADSHEET_1970) * 86400e3) / 1e3
        size = np.abs(numbers)
        guess = np.select([size < 1e11, size < 1e14, size < 1e17], [1e6, 1e3, 1.0], 1e-3)
        return np.rint(numbers * (_MICROSECONDS[unit] if unit else guess)) / 1e6


def _one(cell: Cell, time_format: str | None) -> float:
    if is_blank(cell):
        return math.nan
    try:
        if isinstance(cell, date):
            moment = datetime.fromisoformat(cell.isoformat())
        elif time_format and "%" in time_format:
            moment = datetime.strptime(str(cell).strip(), time_format)
        elif not math.isnan(number := to_number(cell)):
            return float(_from_numbers(np.array([number]), time_format)[0])
        else:
            moment = datetime.fromisoformat(cell.strip())
    except (TypeError, ValueError, AttributeError):
        return UNREADABLE
    return (moment - (_UTC_EPOCH if moment.tzinfo else _EPOCH)).total_seconds()
