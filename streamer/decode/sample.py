"""The first records of a partition or file, looked at one by one."""

import math

from streamer.decode import limits, routing, times
from streamer.decode.features import is_candidate, table_for
from streamer.decode.results import Unusable
from streamer.decode.values import Record, is_blank, to_number
from streamer.settings import Settings
from streamer.settings.input import MESSAGE_KEY

RECORDS = 128
_MIXED = 16
"""On a filtered topic, how many times as many records it may take to see the wanted ones."""
_BYTES = 4 * limits.MESSAGE_BYTES


class Sample:
    """Gathers usable records until there are enough to choose features from."""

    def __init__(self, settings: Settings, label: str | None) -> None:
        self._settings, self._label = settings, label
        self._size = min(RECORDS, settings.detector.warmup)
        self._bytes = 0
        self.records: list[tuple[str, Record]] = []
        """Each usable record, after its key."""
        self.seen = 0
        """How many records there have been, usable or not."""
        self.fields: dict[str, None] = {}
        """The fields of all those, in order."""

    @property
    def full(self) -> bool:
        return len(self.records) >= self._size or self._bytes >= _BYTES

    @property
    def overdue(self) -> bool:
        """Whether enough records have passed to tell which names in the settings are wrong."""
        return self.seen >= self._size * (_MIXED if self._settings.input.filter else 1)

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

    def _stream_of(self, record: Record) -> str | None:
        """The record's key, or None if it could not be scored whatever the choice."""
        given = self._settings.input
        key = routing.key_of(given, record)
        if not routing.is_wanted(given, record) or routing.key_fault(given, key):
            return None
        if given.time:
            moment = times.to_seconds([record.get(given.time)], given.time_format)[0]
            if moment == times.UNREADABLE:
                return None
        return key if any(self._has_value(record, name) for name in record) else None

    def _has_value(self, record: Record, name: str) -> bool:
        if name in (self._label, MESSAGE_KEY) or not is_candidate(self._settings, name):
            return False
        if table_for(self._settings, name):
            return not is_blank(record[name])
        return math.isfinite(to_number(record[name]))
