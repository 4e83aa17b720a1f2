"""Choosing features from the first records: numbers that measure something."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from streamer.decode.features import describe, is_candidate, name_order, table_for
from streamer.decode.names import listing
from streamer.decode.results import Notice
from streamer.decode.values import Cell, Record, Tag, is_blank, to_number
from streamer.records import Feature
from streamer.settings import Settings
from streamer.settings.input import MAX_FEATURES

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_DATE = re.compile(r"\s*\d{1,4}([-/.])\d{1,2}\1\d{1,4}([T ].*)?|\d\d?:\d\d:\d\d(\.\d+)?")
_DRESSED = re.compile(r"\W{0,2}\d[\d,]*(\.\d+)? ?\D{0,5}")  # (3.5), $1,200 or 12 kg
_TIME_NAMES = {"time", "timestamp", "datetime", "date", "ts", "epoch"}
_TIME_WORDS = _TIME_NAMES | {"at", "start", "end", "created", "updated", "received"}
_ID_NAMES = {"index", "idx", "row", "unnamed"}
_ID_WORDS = {"id", "uid", "uuid", "guid", "pid", "seq", "sequence", "serial", "asn", "vlan"}
_ID_ENDINGS = _ID_WORDS | {"port", "sport", "dport", "ip", "addr", "address"}
_LABEL_NAMES = {"label", "anomaly", "isanomaly"}
_LEAST_STEPS = 12

_AS_CATEGORY = 'set features.NAME.kind = "category" to learn from one'
_AS_NUMBER = 'set features.NAME.kind = "number" to keep one'
_ADVICE = {
    "text": _AS_CATEGORY,
    "unreadable numbers": "write them without units, brackets or thousands marks",
    "ids": _AS_CATEGORY,
    "tags": "--key makes a stream of each value",
    "timestamps": "--time makes one the records' time",
    "labels": _AS_NUMBER,
    "running indexes": _AS_NUMBER,
    "counters": 'set features.NAME.kind = "counter" to learn from one\'s rate',
    "empty so far": _AS_NUMBER,
    "too many": f"the limit is {MAX_FEATURES}; list the wanted ones in input.features",
}


def choose(
    settings: Settings, sample: Sequence[tuple[str, Record]], label: str | None
) -> tuple[tuple[Feature, ...], list[Notice]]:
    """The features, in order of name, and what was left out. `sample` pairs keys with records.

    A field with a `[features]` table is always taken.
    """
    columns: dict[str, list[tuple[str, Cell]]] = defaultdict(list)
    for key, record in sample:
        for name, cell in record.items():
            columns[name].append((key, cell))
    names = {*columns, *(name for name in settings.features if "*" not in name)} - {label}

    chosen: list[Feature] = []
    left_out: dict[str, list[str]] = defaultdict(list)
    for name in sorted(filter(None, names), key=name_order):
        if not is_candidate(settings, name):
            continue
        why = None if table_for(settings, name) else _why_not(name, columns[name])
        if why or len(chosen) == MAX_FEATURES:
            left_out[why or "too many"].append(name)
        else:
            chosen.append(describe(settings, name))

    notices = [
        Notice("left_out", f"left out as {why}: {listing(fields)} ({_ADVICE[why]})")
        for why, fields in left_out.items()
    ]
    if chosen:
        shown = listing((feature.name for feature in chosen), limit=64)
        notices.insert(0, Notice("chosen", f"features ({len(chosen)}): {shown}"))
    return tuple(chosen), notices


def _why_not(name: str, column: list[tuple[str, Cell]]) -> str | None:
    """Why the field is no feature: a key of `_ADVICE`."""
    cells = [cell for _, cell in column if not is_blank(cell)]
    if not cells:
        return "empty so far"
    if name.startswith("tags.") or isinstance(cells[0], Tag):
        return "tags"
    numbers = [number for number in map(to_number, cells) if not math.isnan(number)]
    if 2 * len(numbers) < len(cells):
        if _DATE.fullmatch(str(cells[0])[:64]):
            return "timestamps"
        dressed = sum(bool(_DRESSED.fullmatch(str(cell)[:64])) for cell in cells)
        return "unreadable numbers" if 2 * dressed > len(cells) else "text"

    words = [word.lower() for word in _WORDS.findall(name)] or [""]
    joined = "".join(words)
    whole = all(number.is_integer() for number in numbers)
    if joined in _LABEL_NAMES:
        return "labels"
    if whole and (joined in _ID_NAMES or words[0] in _ID_WORDS or words[-1] in _ID_ENDINGS):
        return "ids"
    in_order = numbers[0] < numbers[-1] and numbers == sorted(numbers)
    if all(map(_could_be_epoch, numbers)) and _TIME_WORDS.intersection(words):
        return "timestamps"
    if in_order and (joined in _TIME_NAMES or name == "t" or all(map(_could_be_epoch, numbers))):
        return "timestamps"
    return _trend([("", cell) for _, cell in column], whole) or _trend(column, whole)


def _could_be_epoch(number: float) -> bool:
    """Whether the number is a time from 2001 to 2039, in seconds or down to nanoseconds."""
    return any(1e9 <= number / unit < 2.2e9 for unit in (1, 1e3, 1e6, 1e9))


def _trend(column: list[tuple[str, Cell]], whole: bool) -> str | None:
    """Name a field that rises with every record of each key: all its values would be novel."""
    series: dict[str, list[float]] = defaultdict(list)
    for key, cell in column:
        if math.isfinite(number := to_number(cell)):
            series[key].append(number)
    steps = [later - earlier for one in series.values() for earlier, later in pairwise(one)]
    if len(steps) < _LEAST_STEPS or min(steps) <= 0:
        return None
    if math.isclose(min(steps), max(steps), rel_tol=1e-4):
        return "running indexes"
    return "counters" if whole else None
