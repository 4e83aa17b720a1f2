"""Avro schemas from a Confluent-compatible registry, and telling an outage from a bad id."""

import json
from functools import lru_cache
from typing import Any, NamedTuple

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError
from fastavro import parse_schema
from fastavro.schema import SchemaParseException, UnknownType

from streamer.decode import limits
from streamer.decode.results import Unavailable, Unusable
from streamer.errors import StreamerError
from streamer.settings.input import RegistrySettings

_TIMEOUT = 5
"""Seconds for one request. The poll loop waits that long, so it is far below a session's end."""
_NOT_FOUND = (40401, 40402, 40403)
"""The registry's codes for a subject, a version and a schema that it does not have."""
_LARGEST_ID = 2**31 - 1


class WriterSchema(NamedTuple):
    """A schema, ready to read with."""

    wrapped: Any
    """A record whose one field, `datum`, has the schema. It reads the same bytes, and fastavro
    resolves references only under a record, not under a union."""
    branches: tuple[str, ...]
    """The name of each type, if the schema is a union."""


class Registry:
    """Makes one attempt for each schema: the caller retries, so that its poll loop keeps going."""

    def __init__(self, settings: RegistrySettings) -> None:
        self._address = settings.url
        options: dict[str, Any] = {"url": settings.url, "timeout": _TIMEOUT, "max.retries": 0}
        try:
            if settings.ca_file:
                options["ssl.ca.location"] = str(settings.ca_file)
            if settings.username:
                options["basic.auth.user.info"] = f"{settings.username}:{_password(settings)}"
            self._client = SchemaRegistryClient(options)
        except (OSError, ValueError) as error:
            raise StreamerError(f"input.registry cannot be used: {error}") from None
        self._parsed: dict[int, WriterSchema | Unusable] = {}

    def schema(self, schema_id: int) -> WriterSchema | Unusable:
        """The parsed schema, or the `Unusable` that its messages get. Raises `Unavailable`."""
        if schema_id in self._parsed:
            return self._parsed[schema_id]
        unknown = Unusable("unknown_schema", f"the registry lacks schema {schema_id} or a part")
        if schema_id > _LARGEST_ID:
            return unknown
        try:
            schema = self._client.get_schema(schema_id)
            texts = self._texts(schema, {})
        except SchemaRegistryError as error:
            if error.error_code in _NOT_FOUND:
                return unknown
            raise self._outage(f"answered with HTTP {error.http_status_code}") from None
        except Exception as error:  # the client lets its HTTP library's errors through
            raise self._outage(f"did not answer ({type(error).__name__}: {error})") from None
        self._parsed[schema_id] = _parse(schema_id, schema.schema_type or "AVRO", texts)
        return self._parsed[schema_id]

    def _texts(self, schema: Schema, done: dict[str, None]) -> list[str]:
        """The schema's text, after those of all the schemas it refers to."""
        texts = []
        for reference in schema.references or []:
            if reference.name and reference.subject and reference.name not in done:
                done[reference.name] = None
                # A soft-deleted version still serves the schemas that refer to it.
                found = self._client.get_version(
                    reference.subject, reference.version or "latest", deleted=True
                )
                texts += self._texts(found.schema, done)
        return [*texts, schema.schema_str or ""]

    def _outage(self, what: str) -> Unavailable:
        return Unavailable(f"the schema registry at {self._address} {what}")


@lru_cache(maxsize=1)
def shared_registry(settings: RegistrySettings) -> Registry:
    """One client for all partitions: what one has fetched, the others have in an outage too."""
    return Registry(settings)


def _password(settings: RegistrySettings) -> str:
    if settings.password_file:
        return settings.password_file.read_text().strip()
    return settings.password.get_secret_value() if settings.password else ""


def _parse(schema_id: int, kind: str, texts: list[str]) -> WriterSchema | Unusable:
    if kind != "AVRO":
        return Unusable("unknown_schema", f"schema {schema_id} is not an Avro schema")
    named: dict[str, Any] = {}
    try:
        *references, own = (json.loads(text, object_hook=_without_default) for text in texts)
        for reference in references:
            parse_schema(reference, named)
        fields = [{"name": "datum", "type": own}]
        wrapped: Any = parse_schema({"type": "record", "name": "_Datum", "fields": fields}, named)
        own = wrapped["fields"][0]["type"]
        _check_depth(own, named, 1, {})
    except (SchemaParseException, UnknownType, ValueError, KeyError, TypeError, RecursionError):
        return Unusable("unknown_schema", f"schema {schema_id} is not valid Avro")
    except Unusable as fault:
        return fault.kept()
    return WriterSchema(wrapped, tuple(map(_name, own)) if isinstance(own, list) else ())


def _without_default(part: dict[str, Any]) -> dict[str, Any]:
    """Reading needs no default, and Java stores some that fastavro refuses: null for a double."""
    return {name: value for name, value in part.items() if name != "default"}


def _name(schema: Any) -> str:
    return schema if isinstance(schema, str) else str(schema.get("name") or schema["type"])


def _check_depth(schema: Any, named: dict[str, Any], depth: int, seen: dict[str, int]) -> None:
    """Refuse a recursive or deep schema: fastavro's compiled reader has no limit of its own."""
    if isinstance(schema, list):
        for option in schema:
            _check_depth(option, named, depth, seen)
    elif isinstance(schema, str):
        if schema in named and seen.get(schema, 0) < depth:
            seen[schema] = depth
            _check_depth(named[schema], named, depth, seen)
    elif schema["type"] in ("record", "array", "map"):
        if depth > limits.DEPTH:
            raise Unusable("too_deep", f"a schema may nest {limits.DEPTH} levels deep")
        inner = [field["type"] for field in schema.get("fields", [])]
        for one in inner or [schema.get("items") or schema.get("values") or "null"]:
            _check_depth(one, named, depth + 1, seen)
        if _takes_no_bytes(schema.get("items"), named):
            raise Unusable("unknown_schema", "a schema may not have an array of empty items")


def _takes_no_bytes(schema: Any, named: dict[str, Any]) -> bool:
    """A damaged count would have the reader make such items until memory ran out."""
    if isinstance(schema, str):
        return schema == "null" or (schema in named and _takes_no_bytes(named[schema], named))
    if isinstance(schema, dict) and schema["type"] == "record":
        return all(_takes_no_bytes(field["type"], named) for field in schema["fields"])
    return isinstance(schema, dict) and (schema["type"] == "null" or schema.get("size") == 0)
