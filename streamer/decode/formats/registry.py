"""Confluent's framing, a zero byte and a schema's id in four, and the registry behind it."""

import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from streamer.decode.formats import documents
from streamer.decode.formats.base import Format, Parsed, is_within_limits
from streamer.decode.results import Unavailable, Unusable
from streamer.decode.values import Record, Tag
from streamer.errors import StreamerError
from streamer.records import ForwardedKey
from streamer.settings.input import InputSettings, RegistrySettings

HEADER = 5
"""Bytes of the framing."""
_TIMEOUT = 5
"""Seconds for one request. The poll loop waits that long, so it is far below a session's end."""
_NOT_FOUND = (40401, 40402, 40403)
"""The registry's codes for a subject, a version and a schema that it does not have."""
_LARGEST_ID = 2**31 - 1
_CONTEXT = re.compile(r":\.[^:]*:")
_FORMATS = {"AVRO": "avro", "PROTOBUF": "protobuf", "JSON": "json-schema"}
_T = TypeVar("_T")

Reader = Callable[[bytes], tuple[Any, str | None]]
"""From a message to its document, and the name of its type if the schema has several."""


class RegistryFormat(Format):
    """Makes one attempt for each schema: the caller retries, so that its poll loop keeps going."""

    _spelling: str | None = None
    """The form in which the registry is to give a schema."""

    def __init__(self, given: InputSettings) -> None:
        self._given = given
        self._client, self._readers = _shared(given.registry, given.format)

    @abstractmethod
    def compile(self, texts: dict[str, str]) -> Reader:
        """`texts` are the schemas referred to, by name, and last the own. Raises `Unusable`."""

    def prepare(
        self, values: Sequence[bytes | None], keys: Sequence[bytes | None] = (), topic: str = ""
    ) -> Sequence[bytes | None]:
        """An id that the registry lacks is asked for again with each batch: it may yet come."""
        fetch, prepared = lru_cache(None)(self._reader), list(values)
        for row, (value, key) in enumerate(zip(values, keys, strict=True)):
            if is_within_limits(value) and len(value) >= HEADER and value[0] == 0:
                origin = key.origin[0] if isinstance(key, ForwardedKey) else topic
                reader = fetch(int.from_bytes(value[1:HEADER]), origin)
                prepared[row] = Parsed.of(value, self._read, reader)
        return prepared

    def parse(self, value: bytes) -> list[Record | Unusable]:
        raise Unusable("malformed", "it does not start with a zero and a schema id")

    def _read(self, value: bytes, reader: Reader | Unusable) -> list[Record | Unusable]:
        if isinstance(reader, Unusable):
            return [reader]
        try:
            document, kind = reader(value)
        except Exception as error:  # the libraries raise whatever the bad bytes happen to cause
            detail = f"it does not fit its schema ({type(error).__name__})"
            raise Unusable("malformed", detail) from None
        _, items, shared = documents.unwrap(self._given, document)
        shared |= {"@type": Tag(kind)} if kind else {}
        return [documents.to_record(self._given, item, shared) for item in items]

    def _reader(self, schema_id: int, topic: str) -> Reader | Unusable:
        if (schema_id, topic) not in self._readers:
            found = self._ask(self._fetch, schema_id, topic) if schema_id <= _LARGEST_ID else None
            if not found:
                return Unusable(
                    "unknown_schema", f"the registry lacks schema {schema_id} or a part"
                )
            kind, texts = found
            try:
                if kind != self._given.format:
                    raise Unusable("unknown_schema", f'it needs input.format = "{kind}"')
                self._readers[schema_id, topic] = self.compile(texts)
            except Unusable as fault:
                detail = f"schema {schema_id}: {fault.detail}"
                self._readers[schema_id, topic] = Unusable(fault.reason, detail)
        return self._readers[schema_id, topic]

    def _fetch(self, schema_id: int, topic: str) -> tuple[str, dict[str, str]]:
        """Ids repeat among a registry's contexts, and the topic's subject tells which is meant.
        A producer that names its subjects otherwise has its schemas in the default context."""
        client, subject, context = self._client, f"{topic}-value", None
        schema = self._ask(client.get_schema, schema_id, subject, self._spelling) if topic else None
        if schema and schema.references:
            subjects = self._ask(client.get_subjects_by_schema_id, schema_id, subject)
            context = _CONTEXT.match(subjects[0]) if subjects else None
        schema = schema or client.get_schema(schema_id, None, self._spelling)
        texts: dict[str, str] = {}
        self._add_references(schema, context[0] if context else "", texts)
        kind = schema.schema_type or "AVRO"
        return _FORMATS.get(kind, kind), texts | {"": schema.schema_str or ""}

    def _add_references(self, schema: Schema, context: str, texts: dict[str, str]) -> None:
        for one in schema.references or []:
            if one.name and one.subject and one.name not in texts:
                texts[one.name] = ""
                own = _CONTEXT.match(one.subject)
                subject = one.subject if own else context + one.subject
                # A soft-deleted version still serves the schemas that refer to it.
                found = self._client.get_version(
                    subject, one.version or "latest", deleted=True, fmt=self._spelling
                )
                self._add_references(found.schema, own[0] if own else context, texts)
                del texts[one.name]  # so that it comes after those it refers to
                texts[one.name] = found.schema.schema_str or ""

    def _ask(self, question: Callable[..., _T], *arguments: object) -> _T | None:
        """None if the registry has no such thing. Raises `Unavailable`."""
        try:
            return question(*arguments)
        except Unavailable:
            raise
        except SchemaRegistryError as error:
            if error.error_code in _NOT_FOUND:
                return None
            what = f"answered with HTTP {error.http_status_code}"
        except Exception as error:  # the client lets its HTTP library's errors through
            what = f"did not answer ({type(error).__name__}: {error})"
        raise Unavailable(f"the schema registry at {self._given.registry.url} {what}")


@lru_cache(maxsize=1)
def _shared(
    settings: RegistrySettings, _format: str
) -> tuple[SchemaRegistryClient, dict[tuple[int, str], Reader | Unusable]]:
    """One client for all partitions: what one has fetched, the others have in an outage too."""
    options: dict[str, Any] = {"url": settings.url, "timeout": _TIMEOUT, "max.retries": 0}
    try:
        if settings.ca_file:
            options["ssl.ca.location"] = str(settings.ca_file)
        if settings.username:
            password = settings.password.get_secret_value() if settings.password else ""
            if settings.password_file:
                password = settings.password_file.read_text().strip()
            options["basic.auth.user.info"] = f"{settings.username}:{password}"
        return SchemaRegistryClient(options), {}
    except (OSError, ValueError) as error:
        raise StreamerError(f"input.registry cannot be used: {error}") from None
