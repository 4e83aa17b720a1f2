"""What a file's first rows show to be wrong. A file can stop for it, where a topic must go on."""

import re
from collections.abc import Sequence
from itertools import chain

from streamer.decode import times
from streamer.decode.files.source import OpenFile
from streamer.decode.names import absent_names, listing
from streamer.decode.results import Notice, Unusable
from streamer.decode.values import Cell, Record, is_blank, quoted, to_number
from streamer.errors import StreamerError
from streamer.settings import Settings
from streamer.settings.input import MESSAGE_KEY

_SPREADSHEET_DAYS = (32874, 54789)
"""The serial days of 1990 and 2050."""
_TOTALS = re.compile(rb'[\s",;|]*((?:grand )?totals?|sum|average|mean):?"?[\t,;| ]', re.IGNORECASE)
"""The start of a row that a spreadsheet has under its data."""


def first_records(source: OpenFile) -> list[Record]:
    """The records of the file's first rows. Raises if there is none."""
    if not source.head:
        raise StreamerError("there are no rows")
    parsed = list(chain.from_iterable(source.reader.records_of_each(source.head)))
    records = [record for record in parsed if not isinstance(record, Unusable)]
    if not records:
        raise StreamerError(f"none of the first rows can be read: {parsed[0]}")
    return records


def field_names(records: Sequence[Record]) -> dict[str, None]:
    return dict.fromkeys(name for record in records for name in record)


def layout_notices(source: OpenFile) -> list[Notice]:
    """What a table's columns are called where its header does not say, and which are not read."""
    notices = []
    if source.layout and (names := source.layout.repeated):
        copy = quoted(f"{names[0]}.1")
        message = f"the header repeats {listing(names)}: later copies are numbered, as in {copy}"
        notices.append(Notice("chosen", message))
    if source.layout and (names := source.layout.left_out):
        notices.append(Notice("left_out", f"left out as lists, maps or bytes: {listing(names)}"))
    return notices


def totals_notices(source: OpenFile, last_row: bytes) -> list[Notice]:
    """Warn if a table's last row is labelled as its totals, unless its first rows are so too."""
    label = _TOTALS.match(last_row) if source.layout else None
    if not label or any(map(_TOTALS.match, source.head[: len(source.head) // 2])):
        return []
    what = f"the last row begins with {quoted(label[1].decode())}, and is read like any other"
    return [Notice("advice", f"{what}: delete it if it is no record")]


def check_names(settings: Settings, records: Sequence[Record], label: str | None) -> None:
    """Raise if the settings name a field that they need and the file lacks."""
    given = settings.input
    if MESSAGE_KEY in (*given.key, *given.fleet, *given.filter):
        raise StreamerError(f"a file has no message key: name a field in place of {MESSAGE_KEY}")
    for absent in absent_names(settings, field_names(records), label):
        if absent.mistake:
            raise StreamerError(absent.message)


def with_time_format(
    settings: Settings, records: Sequence[Record]
) -> tuple[Settings, list[Notice]]:
    """The settings with the pattern of the first rows' dates, if they need one and prove it.

    14/07/2016 proves that the day comes first. With a year of two digits, nothing is proven.
    """
    cells = _time_cells(settings, records)
    if settings.input.time_format is None and _misfits(cells, None):
        match _patterns(cells):
            case [pattern] if "%Y" in pattern:
                given = settings.input.model_copy(update={"time_format": pattern})
                message = f"times are read as {pattern!r}; a daemon needs that in input.time_format"
                return settings.model_copy(update={"input": given}), [Notice("chosen", message)]
    return settings, []


def check_times(settings: Settings, records: Sequence[Record]) -> None:
    """Raise, naming the setting, if the times cannot be read or could be read in two ways."""
    cells, time_format = _time_cells(settings, records), settings.input.time_format
    if bad := _misfits(cells, time_format):
        raise StreamerError(f"the time {quoted(bad[0])} {_advice(cells, time_format)}")
    first, last = _SPREADSHEET_DAYS
    if cells and time_format is None and all(first <= to_number(cell) < last for cell in cells):
        raise StreamerError(
            f"the time {quoted(cells[0])} could be seconds or a spreadsheet's days: "
            'set input.time_format to "s" or "spreadsheet"'
        )


def _time_cells(settings: Settings, records: Sequence[Record]) -> list[Cell]:
    return [cell for cell in times.cells_of(settings.input, records) if not is_blank(cell)]


def _misfits(cells: Sequence[Cell], time_format: str | None) -> list[Cell]:
    """The unreadable cells, if they are too many to be bad rows and so show a wrong pattern."""
    seconds = times.to_seconds(cells, time_format)
    bad = [cell for cell, time in zip(cells, seconds, strict=True) if time == times.UNREADABLE]
    return bad if len(bad) > len(cells) / 10 + 2 or len(bad) == len(cells) else []


def _patterns(cells: Sequence[Cell]) -> list[str]:
    """Those that fit all but the first and last cell, which may be units and totals."""
    inner = times.patterns_that_fit(cells[1:-1] or cells)
    return [pattern for pattern in inner if not _misfits(cells, pattern)]


def _advice(cells: Sequence[Cell], time_format: str | None) -> str:
    problem = f"does not fit {time_format!r}" if time_format else "is neither ISO 8601 nor epoch"
    options = " or ".join(f"--set input.time_format='{pattern}'" for pattern in _patterns(cells))
    return f"{problem}: {f'use {options}' if options else 'set input.time_format to its pattern'}"
