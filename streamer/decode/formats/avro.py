"""Avro in Confluent's framing: a zero byte, a schema's id in four bytes, and the datum."""

import io
from collections.abc import Sequence
from typing import Any

from fastavro import schemaless_reader

from streamer.decode.formats import documents
from streamer.decode.formats.base import Format
from streamer.decode.formats.registry import shared_registry
from streamer.decode.results import Unusable
from streamer.decode.values import Record, Tag
from streamer.settings.input import InputSettings

_HEADER = 5
_TYPE_FIELD = "@type"
"""Under a top-level union, the field that names a record's type."""


class AvroFormat(Format):
    def __init__(self, given: InputSettings) -> None:
        self._given = given
        self._registry = shared_registry(given.registry)
        self._unknown: dict[int, Unusable] = {}

    def prepare(self, values: Sequence[bytes | None]) -> None:
        """An id that the registry lacks is asked for again with each batch: it may yet come."""
        ids = {_schema_id(value) for value in values if value and _is_framed(value)}
        self._unknown = {
            schema_id: schema
            for schema_id in sorted(ids)
            if isinstance(schema := self._registry.schema(schema_id), Unusable)
        }

    def parse(self, value: bytes) -> list[Record | Unusable]:
        if not _is_framed(value):
            raise Unusable("malformed", "not Avro: it does not start with a zero and a schema id")
        if fault := self._unknown.get(_schema_id(value)):
            return [fault]
        schema = self._registry.schema(_schema_id(value))  # which it has had since `prepare`
        if isinstance(schema, Unusable):
            return [schema]
        datum = io.BytesIO(value[_HEADER:])
        try:
            wrapped: Any = schemaless_reader(datum, schema.wrapped)
        except Exception as error:  # fastavro raises whatever the bad bytes happen to cause
            detail = f"not Avro of its schema ({type(error).__name__})"
            raise Unusable("malformed", detail) from None
        if datum.read(1):
            raise Unusable("malformed", "not Avro of its schema (bytes are left over)")
        _, items, shared = documents.unwrap(self._given, wrapped["datum"])
        if schema.branches:
            branch: Any = schemaless_reader(io.BytesIO(value[_HEADER:]), "long")
            shared[_TYPE_FIELD] = Tag(schema.branches[branch])
        return [documents.to_record(self._given, item, shared) for item in items]


def _is_framed(value: bytes) -> bool:
    return len(value) >= _HEADER and value[0] == 0


def _schema_id(value: bytes) -> int:
    return int.from_bytes(value[1:_HEADER])
