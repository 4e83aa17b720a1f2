"""JSON: an object, an array of values, an array of either, or one of those on each line.

The standard library reads the first messages, and any that break the pattern: it accepts NaN,
as Python producers write it. What it has read teaches `json_typed` to read the rest.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from streamer.decode import limits
from streamer.decode.columns import Columns, Wanted, join
from streamer.decode.formats import documents
from streamer.decode.formats.base import Format
from streamer.decode.formats.influx import is_line_protocol
from streamer.decode.formats.json_typed import Shape, TypedReader
from streamer.decode.results import Unusable
from streamer.decode.values import Record
from streamer.settings.input import InputSettings

_STEP = 256
"""Messages decoded at once: few enough for their objects to stay in the processor's cache."""


class JsonFormat(Format):
    def __init__(self, given: InputSettings) -> None:
        self._given = given
        self._shape = Shape(given)
        self._typed: TypedReader | None = None
        self._typed_for: tuple[int, Wanted] | None = None
        self._learning = False

    def parse(self, value: bytes) -> list[Record | Unusable]:
        try:
            document = _load(value)
        except Unusable:
            lines = value.strip().split(b"\n", limits.RECORDS)
            if len(lines) == 1 or not lines[0].rstrip().endswith((b"}", b"]")):
                raise
            return self._parse_lines(lines)
        return self._records(document)

    def forget(self) -> None:
        self._shape, self._typed_for = Shape(self._given), None

    def _parse_lines(self, lines: list[bytes]) -> list[Record | Unusable]:
        records: list[Record | Unusable] = []
        limits.check_records(len(lines))
        for line in filter(bytes.strip, lines):
            try:
                records += self._records(_load(line))
            except Unusable as fault:
                records.append(fault.kept())
            limits.check_records(len(records))
        return records

    def _records(self, document: Any) -> list[Record | Unusable]:
        envelope, items, shared = documents.unwrap(self._given, document)
        records = [documents.to_record(self._given, item, shared) for item in items]
        if self._learning and not shared:
            for item, record in zip(items, records, strict=True):
                if not isinstance(record, Unusable):
                    self._shape.learn(envelope, item, len(record))
        return records

    def columns(self, values: Sequence[bytes | None], wanted: Wanted) -> Columns:
        parts = []
        for start in range(0, len(values), _STEP):
            step = values[start : start + _STEP]
            others: Sequence[int] = range(start, start + len(step))
            if typed := self._typed_reader(wanted):
                columns, others = typed.read(step, start)
                parts.append(columns)
            if others:
                # Only here, so that the first record with a new field is reported in `names`.
                self._learning = True
                parts.append(self.plain_columns(((i, values[i]) for i in others), wanted))
                self._learning = False
        return join(wanted, parts)

    def _typed_reader(self, wanted: Wanted) -> TypedReader | None:
        if self._typed_for != (self._shape.version, wanted):
            self._typed_for, self._typed = (self._shape.version, wanted), None
            if self._shape.tree:
                with suppress(ValueError):
                    self._typed = TypedReader(self._shape, self._given, wanted)
        return self._typed


def _load(value: bytes) -> Any:
    try:
        return json.loads(value)
    except RecursionError:
        raise documents.too_deep() from None
    except ValueError as error:
        hint = ""
        if value.startswith(b"\0"):
            hint = '; for a registry, set input.format = "avro", "protobuf" or "json-schema"'
        elif is_line_protocol(value):
            hint = '; for line protocol, set input.format = "influx"'
        raise Unusable("malformed", f"not JSON ({error}){hint}") from None


class FramedJsonFormat(JsonFormat):
    """JSON after Confluent's zero byte and schema id. It names its fields, so needs no schema."""

    def parse(self, value: bytes) -> list[Record | Unusable]:
        return super().parse(value[5:] if value[:1] == b"\0" else value)

    def columns(self, values: Sequence[bytes | None], wanted: Wanted) -> Columns:
        bare = [v[5:] if v and v[0] == 0 and v[5:6] in (b"{", b"[") else v for v in values]
        return super().columns(bare, wanted)
