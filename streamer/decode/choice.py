"""Which fields measure something: the rules, and the first records that they are applied to."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from streamer.decode import limits, routing, times
from streamer.decode.features import is_candidate, missing_values
from streamer.decode.names import listing
from streamer.decode.results import Notice, Unusable
from streamer.decode.values import Cell, Record, Tag, distinct_texts, is_blank, to_number, to_text
from streamer.settings import Settings
from streamer.settings.input import MAX_FEATURES, MESSAGE_KEY, table_for

FIRST_RECORDS = 128
"""Usable records from which the first features are chosen."""
_FIRST_BYTES = 4 * limits.MESSAGE_BYTES
"""Bytes of messages after which the choice is made from fewer, since they are held in memory."""
_FILTERED_FACTOR = 16
"""On a filtered topic, how many times as many records it may take to see the wanted ones."""

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_DATE = re.compile(r"\s*(?!0\D)\d{1,4}([-/.])\d{1,2}\1\d{1,4}([T ].*)?|\d\d?:\d\d:\d\d(\.\d+)?")
_DECORATED = re.compile(r"\W{0,2}\d[\d,]*(\.\d+)? ?\D{0,5}")  # (3.5), $1,200 or 12 kg
_TIME_NAMES = {"time", "timestamp", "datetime", "date", "ts", "epoch"}
_TIME_WORDS = _TIME_NAMES | {"at", "start", "end", "created", "updated", "received"}
_ID_NAMES = {"index", "idx", "row", "unnamed"}
_ID_WORDS = {"id", "uid", "uuid", "guid", "pid", "seq", "sequence", "serial", "asn", "vlan"}
_ID_ENDINGS = _ID_WORDS | {"port", "sport", "dport", "ip", "addr", "address"}
_LABEL_NAMES = {"label", "anomaly", "isanomaly"}
_ID_PAIRS = re.compile(
    r"(src|dst|source|dest|destination)(port|as|asn|mask|vlan)|.*ifindex|(in|out)if"
)
_NFDUMP_IDS = {
    *("sp", "dp", "sas", "das", "in", "out", "smk", "dmk", "svln", "dvln"),
    *("stos", "dtos", "dir", "fwd", "exid"),
}
"""Ports, AS numbers, interface indexes, masks and codes, beside the addresses `sa` and `da`.
Elsewhere `sp` and `dp` may be a set point and a differential pressure."""

_COUNT_STARTS = {"n", "num", "nb", "number", "total", "sum", "avg", "average", "mean", "std"}
_COUNT_WORDS = {"count", "cnt", "unique", "uniq", "distinct", "per", "ratio", "active"}
"""Words that make a quantity of a name such as `dest_ip`."""
_SIZE_WORDS = {"bytes", "mem", "memory", "cache", "size", "used", "free", "rss", "total", "heap"}
_LONGEST_STEP = 2e-4
"""Of a time's value: four days. Numbers that look like times and rise faster are none."""
_PLACEHOLDERS = 2
"""A text field with no more values than this may hold only placeholders so far."""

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
    "empty so far": "one that gets values is taken then",
    "too many": f"the limit is {MAX_FEATURES}; list the wanted ones in input.features",
}


def left_out_notices(reasons: Mapping[str, str]) -> list[Notice]:
    """One notice for each reason, with its fields and what to do about them."""
    fields = defaultdict(list)
    for name, why in reasons.items():
        fields[why].append(name)
    return [
        Notice("left_out", f"left out as {why}: {listing(names)} ({_ADVICE[why]})")
        for why, names in fields.items()
    ]


def why_not(name: str, cells: Sequence[Cell], fields: Collection[str]) -> str | None:
    """Why a field with these non-blank cells, among those `fields`, is no feature."""
    if not cells:
        return "empty so far"
    if name.startswith("tags.") or isinstance(cells[0], Tag):
        return "tags"
    numbers = [number for number in map(to_number, cells) if not math.isnan(number)]
    if 2 * len(numbers) < len(cells):
        if _DATE.fullmatch(str(cells[0])[:64]):
            return "timestamps"
        decorated = sum(bool(_DECORATED.fullmatch(str(cell)[:64])) for cell in cells)
        return "unreadable numbers" if 2 * decorated > len(cells) else "text"

    words = words_of(name)
    joined = "".join(words)
    if joined in _LABEL_NAMES:
        return "labels"
    named_as_id = (
        joined in _ID_NAMES
        or words[0] in _ID_WORDS
        or words[-1] in _ID_ENDINGS
        or _ID_PAIRS.fullmatch(joined)
        or (name in _NFDUMP_IDS and "sa" in fields and "da" in fields)
    )
    counts = words[0] in _COUNT_STARTS or _COUNT_WORDS.intersection(words)
    if named_as_id and not counts and all(number.is_integer() for number in numbers):
        return "ids"
    in_order = numbers[0] < numbers[-1] and numbers == sorted(numbers)
    if in_order and (joined in _TIME_NAMES or name == "t"):
        return "timestamps"
    slow = in_order and numbers[-1] - numbers[0] < _LONGEST_STEP * numbers[0] * len(numbers)
    unnamed = slow and not _SIZE_WORDS.intersection(words)
    is_time = (unnamed or _TIME_WORDS.intersection(words)) and all(map(_could_be_epoch, numbers))
    return "timestamps" if is_time else None


def may_get_numbers(why: str | None, cells: Iterable[Cell]) -> bool:
    """Whether a field that is left out has had only placeholders, such as `undefined`."""
    return why == "text" and len({c for c in cells if math.isnan(to_number(c))}) <= _PLACEHOLDERS


def words_of(name: str) -> list[str]:
    """The words of a name, of which there is always one.

    >>> words_of("flowStart_ns"), words_of("7")
    (['flow', 'start', 'ns'], [''])
    """
    return [word.lower() for word in _WORDS.findall(name)] or [""]


def _could_be_epoch(number: float) -> bool:
    """Whether the number is a time from 2001 to 2039, in seconds or down to nanoseconds."""
    return any(1e9 <= number / unit < 2.2e9 for unit in (1, 1e3, 1e6, 1e9))


class FirstRecords:
    """Collects the first usable records of a partition or file, to choose features from."""

    def __init__(self, settings: Settings, label: str | None) -> None:
        self._settings, self._label = settings, label
        self._size = min(FIRST_RECORDS, settings.detector.warmup)
        self._bytes = 0
        self.records: list[tuple[str, Record]] = []
        """Each usable record, after its key."""
        self.seen = 0
        """How many records there have been, usable or not."""
        self.fields: dict[str, None] = {}
        """The fields of all those, in order."""

    @property
    def full(self) -> bool:
        return len(self.records) >= self._size or self._bytes >= _FIRST_BYTES

    @property
    def overdue(self) -> bool:
        """Whether enough records have passed to tell which names in the settings are wrong."""
        return self.seen >= self._size * (_FILTERED_FACTOR if self._settings.input.filter else 1)

    def add(self, records: list[Record | Unusable], key: bytes | None, size: int) -> bool:
        """Take the records of a message of `size` bytes, and say whether any was usable."""
        before = len(self.records)
        for record in records:
            if isinstance(record, Unusable) or self.full:
                continue
            self.seen += 1
            if len(self.fields) < limits.FIELDS:
                self.fields.update(dict.fromkeys(record))
            if (stream := self._stream_of({**record, MESSAGE_KEY: key})) is not None:
                self.records.append((stream, record))
        if usable := len(self.records) > before:
            self._bytes += size
        return usable

    def columns(self) -> dict[str, list[tuple[str, Cell]]]:
        """Each field's cells that hold a value, with their keys."""
        columns: dict[str, list[tuple[str, Cell]]] = defaultdict(list)
        for key, record in self.records:
            for name, cell in record.items():
                columns[name].append((key, cell))
        for name, column in columns.items():
            missing = missing_values(self._settings, name)
            column[:] = [pair for pair in column if has_value(pair[1], missing)]
        return columns

    def _stream_of(self, record: Record) -> str | None:
        """The record's key, or None if it could not be scored whatever the choice."""
        given = self._settings.input
        texts = {name: distinct_texts([record.get(name)]) for name in given.routing_fields}
        keys = routing.combined(given.key, texts, 1)
        if not (routing.wanted_rows(given, texts, 1)[0] and routing.good_keys(given, keys)[0]):
            return None
        time = times.cells_of(given, [record])
        if time and times.to_seconds(time, given.time_format)[0] == times.UNREADABLE:
            return None
        learnable = any(self._could_be_learned(record, name) for name in record)
        return keys.words[0] if learnable else None

    def _could_be_learned(self, record: Record, name: str) -> bool:
        if name in (self._label, MESSAGE_KEY) or not is_candidate(self._settings, name):
            return False
        if table_for(self._settings.features, name):
            return not is_blank(record[name])
        return math.isfinite(to_number(record[name]))


def has_value(cell: Cell, missing: Sequence[str]) -> bool:
    """Whether the cell is neither blank nor one of the `missing` values."""
    if is_blank(cell):
        return False
    return not any(one == to_text(cell) or to_number(one) == to_number(cell) for one in missing)
