"""A record's time as seconds since the epoch, from the one or two fields that hold it."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from itertools import product, repeat
from operator import itemgetter, sub
from zoneinfo import ZoneInfo

import numpy as np

from streamer.decode.results import Floats, Ints, Mask, Unusable
from streamer.decode.values import Cell, Record, is_blank, quoted, to_number, to_text
from streamer.settings.input import InputSettings

Cells = Mapping[str, Sequence[Cell]]

UNREADABLE = math.inf
"""Stands for a time that is there and cannot be read. One that is absent is NaN."""
EARLIEST, LATEST = -62135596800.0, 253402300799.0  # the years 1 and 9999
_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
_GUESSES, _UNIT_BOUNDS = np.array([*_MICROSECONDS.values()]), np.array([1e11, 1e14, 1e17])
"""With no unit set, a number's size tells it. At each bound, the next unit's year 1973 begins."""
_SPREADSHEET_1970 = 25569
"""The serial day of 1 January 1970."""

_HOUR = 3600
_QUARTER = 900
"""Seconds. Clocks change on a quarter of an hour, so a zone is asked once for each quarter."""
_DISORDER = 600
"""Seconds. In the repeated hour, a longer step back means that the clocks have gone back."""
_MOST_SERIES = 20_000
"""Series that are followed through a repeated hour. Past it, the least recent is forgotten."""

_PLAIN_DATES = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y"),
    *(
        form.replace("%b", month)
        for form in ("%d %b %Y", "%d-%b-%Y", "%d/%b/%Y", "%b %d %Y", "%b %d, %Y", "%a, %d %b %Y")
        for month in ("%b", "%B")
    ),
]
"""Spellings with one meaning: the year comes first, the month is a word, or dots part them."""
_DATE_AND_CLOCK = re.compile(
    r"(?P<date>.{6,32}?)"
    r"(?:[ T,:]{1,3}(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)"
    r"(?: ?(?P<half>[AP]M))?(?: ?(?P<zone>Z|UTC|GMT|[-+]\d\d:?\d\d))?)?",
    re.IGNORECASE,
)

_DATES = [
    *(
        mark.join([*order, year])
        for order in (["%d", "%m"], ["%m", "%d"])
        for mark in "/.- "
        for year in ("%Y", "%y")
    ),
    *("%Y-%m-%d", "%Y/%m/%d", "%d-%b-%y"),
]
_CLOCKS = [
    *("", " %H", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %H.%M.%S"),
    *(" %I:%M %p", " %I:%M:%S %p", "T%H:%M:%S"),
]
_PATTERNS = [*map("".join, product(_DATES, _CLOCKS)), "%H:%M:%S", "%H:%M:%S.%f"]


class TimeReader:
    """Reads the times of one partition or file. Those without an offset are in `input.timezone`.

    When clocks go back, an hour comes twice, and only the order of a series' records tells the
    two apart. So `seconds` must see each record once, in order, and `latest` is state to store.

    >>> reader = TimeReader(InputSettings(time="at", timezone="Europe/Berlin"))
    >>> night = [f"2026-10-25 {clock}" for clock in ("02:00", "02:30", "02:00", "02:30", "03:00")]
    >>> np.diff(reader.seconds({"at": night})).tolist()
    [1800.0, 1800.0, 1800.0, 1800.0]
    """

    def __init__(
        self, given: InputSettings, latest: Mapping[str, tuple[float, float]] | None = None
    ) -> None:
        self._given = given
        self._zone = None if given.timezone == "UTC" else ZoneInfo(given.timezone)
        self.latest = dict(latest or {})
        """For each series seen near a repeated hour: its latest time, and the step up to it."""

    def seconds(self, cells: Cells) -> Floats:
        """NaN where a record has no time, and UNREADABLE where its time cannot be read."""
        seconds, local = _read(time_cells(self._given, cells), self._given.time_format)
        if self._zone is None or not local.any():
            return seconds
        rows = np.flatnonzero(local & np.isfinite(seconds))
        clocks = seconds[rows]
        offsets, shifts = _offsets(self._zone, clocks)
        seconds[rows] -= offsets
        near = shifts > 0
        for ahead in (_HOUR / 2, _HOUR):  # the hour before shows each series' usual step
            near |= _offsets(self._zone, clocks + ahead)[1] > 0
        for row, shift in zip(rows[near].tolist(), shifts[near].tolist(), strict=True):
            seconds[row] = self._follow(self._series(cells, row), float(seconds[row]), shift)
        return _within_range(seconds)

    def or_stamps(self, cells: Cells, stamps: Ints) -> Floats:
        """`seconds`, with the Kafka timestamp for a record that has no time of its own."""
        seconds = np.where((stamps < 0) | (stamps > LATEST * 1e3), np.nan, stamps / 1e3)
        own = self.seconds(cells) if self._given.time_fields else seconds
        return np.where(np.isnan(own), seconds, own)

    def fault(self, cells: Cells, row: int) -> Unusable:
        """The refusal of a record whose time is UNREADABLE."""
        record = {name: [cells[name][row]] for name in self._given.time_fields}
        time = quoted(time_cells(self._given, record)[0])
        return Unusable("bad_time", f"the time {time} cannot be read: see input.time_format")

    def _series(self, cells: Cells, row: int) -> str:
        return ",".join(to_text(cells[name][row]) for name in self._given.key if name in cells)

    def _follow(self, series: str, time: float, shift: float) -> float:
        """Choose between `time` and the same clock reading `shift` seconds later."""
        latest, step = self.latest.pop(series, (-math.inf, 0.0))
        if abs(time - latest) > 3 * _HOUR:  # from another night
            latest, step = time, 0.0
        went_back = time < latest - _DISORDER
        # An hourly series never steps back: it shows one clock reading twice.
        hourly_repeat = abs(step - shift) < _DISORDER and time < latest + _DISORDER
        if went_back or hourly_repeat:
            time += shift
        self.latest[series] = (time, time - latest) if time > latest else (latest, step)
        if len(self.latest) > _MOST_SERIES:
            del self.latest[next(iter(self.latest))]
        return time


def time_cells(given: InputSettings, cells: Cells) -> Sequence[Cell]:
    """The time field's cells, or those of a date and a clock joined by a space."""
    columns = [cells[name] for name in given.time_fields]
    return columns[0] if len(columns) == 1 else list(map(_joined, *columns))


def _joined(day: Cell, clock: Cell) -> str | None:
    """Half a time is unreadable, so that a date without its clock is not taken for midnight."""
    if is_blank(day) and is_blank(clock):
        return None
    return " ".join("?" if is_blank(cell) else str(cell).strip() for cell in (day, clock))


def cells_of(given: InputSettings, records: Sequence[Record]) -> Sequence[Cell]:
    """`time_cells` of whole records; none without `input.time`."""
    cells = {name: [record.get(name) for record in records] for name in given.time_fields}
    return time_cells(given, cells) if cells else []


def to_seconds(cells: Sequence[Cell], time_format: str | None) -> Floats:
    """NaN where a cell is blank, and UNREADABLE where it is no time. No offset means UTC.

    >>> cells = [1700000000, "1700000000500", "14 Nov 2023 22:13:21", None, "soon"]
    >>> to_seconds(cells, None).tolist()
    [1700000000.0, 1700000000.5, 1700000001.0, nan, inf]
    """
    return _read(cells, time_format)[0]


def patterns_that_fit(cells: Sequence[Cell]) -> list[str]:
    """The common `strptime` patterns that read all of `cells`."""
    return [p for p in _PATTERNS if all(_one(cell, p)[0] != UNREADABLE for cell in cells)]


def _offsets(zone: ZoneInfo, clocks: Floats) -> tuple[Floats, Floats]:
    """For local clock readings: the offset from UTC, and how much later the reading comes again.

    A reading in the hour that is skipped in spring takes the offset from before the change.
    """
    quarters, index = np.unique(clocks.clip(max=LATEST) // _QUARTER, return_inverse=True)
    moments = [_EPOCH + timedelta(seconds=quarter * _QUARTER) for quarter in quarters.tolist()]

    def offsets(fold: int) -> Floats:
        found = (zone.utcoffset(moment.replace(fold=fold)) or timedelta() for moment in moments)
        return np.fromiter(map(timedelta.total_seconds, found), np.float64)[index]

    first = offsets(0)
    return first, np.maximum(first - offsets(1), 0)


def _within_range(seconds: Floats) -> Floats:
    seconds[(seconds < EARLIEST) | (seconds > LATEST)] = UNREADABLE
    return seconds


def _read(cells: Sequence[Cell], time_format: str | None) -> tuple[Floats, Mask]:
    """Each cell's seconds, and whether they are a local clock's and not counted in UTC."""
    if alike := _all_alike(cells, time_format):
        return _within_range(alike[0]), np.full(len(cells), alike[1])
    pairs = np.array([_one(cell, time_format) for cell in cells], np.float64).reshape(-1, 2)
    return _within_range(pairs[:, 0].copy()), pairs[:, 1] > 0


def _all_alike(cells: Sequence[Cell], time_format: str | None) -> tuple[Floats, bool] | None:
    """Convert a column that is all ISO text or all numbers, with no Python call for each cell."""
    if time_format is None:
        with suppress(TypeError, ValueError, IndexError):
            if set(map(itemgetter(4), cells)) == {"-"}:  # a run of digits can pass for ISO too
                moments = list(map(datetime.fromisoformat, cells))
                local = moments[0].tzinfo is None
                since = map(sub, moments, repeat(_EPOCH if local else _UTC_EPOCH))
                return np.fromiter(map(timedelta.total_seconds, since), np.float64), local
    if "%" not in (time_format or ""):
        with suppress(TypeError, ValueError, OverflowError):
            numbers = np.fromiter(map(float, cells), np.float64)
            return _from_numbers(numbers, time_format), time_format == "spreadsheet"
    return None


def _from_numbers(numbers: Floats, unit: str | None) -> Floats:
    """Whole microseconds, so that one instant is one float in whichever unit it was written."""
    with np.errstate(over="ignore"):
        if unit == "spreadsheet":  # days, precise to a millisecond at best
            return np.rint((numbers - _SPREADSHEET_1970) * 86400e3) / 1e3
        guess = _GUESSES[_UNIT_BOUNDS.searchsorted(np.abs(numbers), side="right")]
        return np.rint(numbers * (_MICROSECONDS[unit] if unit else guess)) / 1e6


def _one(cell: Cell, time_format: str | None) -> tuple[float, bool]:
    if is_blank(cell):
        return math.nan, False
    try:
        if isinstance(cell, date):
            moment = datetime.fromisoformat(cell.isoformat())
        elif time_format and "%" in time_format:
            moment = datetime.strptime(str(cell).strip(), time_format)
        elif not math.isnan(number := to_number(cell)):
            seconds = _from_numbers(np.array([number]), time_format)
            return float(seconds[0]), time_format == "spreadsheet"
        else:
            moment = _from_text(cell.strip())
    except (TypeError, ValueError, AttributeError):
        return UNREADABLE, False
    return (moment - (_UTC_EPOCH if moment.tzinfo else _EPOCH)).total_seconds(), not moment.tzinfo


def _from_text(text: str) -> datetime:
    """ISO 8601, or another spelling that has one meaning. Raises ValueError for any other.

    >>> _from_text("Mar 4, 2024 1:05 PM"), _from_text("04.03.2024 13:05")
    (datetime.datetime(2024, 3, 4, 13, 5), datetime.datetime(2024, 3, 4, 13, 5))
    """
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    parts = _DATE_AND_CLOCK.fullmatch(text)
    if not parts or not (day := _iso_date(parts["date"])):
        raise ValueError(text)
    hour = int(parts["hour"] or 0)
    if parts["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(text)
        hour = hour % 12 + 12 * (parts["half"].upper() == "PM")
    zone = "Z" if (parts["zone"] or "").isalpha() else parts["zone"] or ""
    return datetime.fromisoformat(f"{day}T{hour:02}{parts['rest'] or ':00'}{zone}")


@lru_cache(maxsize=1024)
def _iso_date(text: str) -> str | None:
    for pattern in _PLAIN_DATES:
        with suppress(ValueError):
            return datetime.strptime(text, pattern).date().isoformat()
    return None
