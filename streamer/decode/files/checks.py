"""What a file's first rows show to be wrong. A file can stop for it, where a topic must go on."""

from collections.abc import Sequence

from streamer.decode import times
from streamer.decode.files.source import Source
from streamer.decode.names import absent_names
from streamer.decode.results import Unusable
from streamer.decode.values import Cell, Record, is_blank, quoted, to_number
from streamer.errors import StreamerError
from streamer.settings import Settings
from streamer.settings.input import MESSAGE_KEY

_SPREADSHEET_DAYS = (32874, 54789)  # 1990 to 2050


def first_records(source: Source) -> list[Record]:
    """The records of the file's first rows. Raises if there is none."""
    if not source.head:
        raise StreamerError("there are no rows")
    if source.head[0] in (b"[", b"{"):
        raise StreamerError("JSON must have one record on each line; jq -c '.[]' makes it so")
    parsed = [record for row in source.head for record in source.reader.records(row)]
    records = [record for record in parsed if not isinstance(record, Unusable)]
    if not records:
        raise StreamerError(f"none of the first rows can be read: {parsed[0]}")
    return records


def field_names(records: Sequence[Record]) -> dict[str, None]:
    return dict.fromkeys(name for record in records for name in record)


def check_names(settings: Settings, records: Sequence[Record], label: str | None) -> None:
    """Raise if the settings name a field that they need and the file lacks."""
    given = settings.input
    if MESSAGE_KEY in (*given.key, *given.filter):
        raise StreamerError(f"a file has no message key: name a field in place of {MESSAGE_KEY}")
    for absent in absent_names(settings, field_names(records), label):
        if absent.mistake:
            raise StreamerError(absent.message)


def check_times(settings: Settings, records: Sequence[Record]) -> None:
    """Raise, naming the setting, if the times cannot be read or could be read in two ways."""
    name, time_format = settings.input.time, settings.input.time_format
    cells = [record[name] for record in records if name and not is_blank(record.get(name))]
    if not cells:
        return
    seconds = times.to_seconds(cells, time_format)
    bad = [cell for cell, time in zip(cells, seconds, strict=True) if time == times.UNREADABLE]
    # A few are bad rows. More, and the pattern is wrong: 01/02 fits both orders, 13/02 only one.
    if len(bad) > len(cells) / 10 + 2 or len(bad) == len(cells):
        raise StreamerError(f"the time {quoted(bad[0])} {_advice(cells, time_format)}")
    if time_format is None and _could_be_days(cells):
        raise StreamerError(
            f"the time {quoted(cells[0])} could be seconds or a spreadsheet's days: "
            'set input.time_format to "s" or "spreadsheet"'
        )


def _advice(cells: Sequence[Cell], time_format: str | None) -> str:
    problem = f"does not fit {time_format!r}" if time_format else "is neither ISO 8601 nor epoch"
    fitting = times.patterns_that_fit(cells[1:-1] or cells)  # the ends may be units and totals
    options = " or ".join(f"--set input.time_format='{pattern}'" for pattern in fitting)
    return f"{problem}: {f'use {options}' if options else 'set input.time_format to its pattern'}"


def _could_be_days(cells: Sequence[Cell]) -> bool:
    first, last = _SPREADSHEET_DAYS
    return all(first <= to_number(cell) < last for cell in cells)
