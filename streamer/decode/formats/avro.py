"""Avro in Confluent's framing: a zero byte, a schema's id in four bytes, and the datum."""

import io
from collections.abc import Sequence
from typing import Any

from fastavro import schemaless_reader

from streamer.decode.formats import documents
from streamer.decode.formats.base import Format
from streamer.decode.formats.registry import Registry
from streamer.decode.results import Unusable
from streamer.decode.values import Record
from streamer.settings.input import InputSettings

_HEADER = 5


class AvroFormat(Format):
    def __init__(self, given: InputSettings) -> None:
        self._given = given
        self._registry = Registry(given.registry)
        self._schemas: dict[bytes, Any] = {}

    def prepare(self, values: Sequence[bytes | None]) -> None:
        headers = {value[:_HEADER] for value in values if value and _is_framed(value)}
        self._schemas = {
            header: self._registry.schema(int.from_bytes(header)) for header in sorted(headers)
        } | {header: schema for header, schema in self._schemas.items() if _is_schema(schema)}

    def parse(self, value: bytes) -> list[Record | Unusable]:
        if not _is_framed(value):
            raise Unusable("malformed", "not Avro: it does not start with a zero and a schema id")
        schema = self._schemas[value[:_HEADER]]
        if isinstance(schema, Unusable):
            return [schema]
        datum = io.BytesIO(value[_HEADER:])
        try:
            document = schemaless_reader(datum, schema)
        except Exception as error:  # fastavro raises whatever the bad bytes happen to cause
            detail = f"not Avro of its schema ({type(error).__name__})"
            raise Unusable("malformed", detail) from None
        if datum.read(1):
            raise Unusable("malformed", "not Avro of its schema (bytes are left over)")
        _, items, shared = documents.unwrap(self._given, document)
        return [documents.to_record(self._given, item, shared) for item in items]


def _is_framed(value: bytes) -> bool:
    return len(value) >= _HEADER and value[0] == 0


def _is_schema(schema: Any) -> bool:
    return not isinstance(schema, Unusable)
