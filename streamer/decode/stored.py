"""The decoder's stored part in formats 2 and 3.

A change here, or to the fields of `Trend` or `Resource`, is a change of format.
"""

from dataclasses import replace
from typing import Any

import msgspec
from msgspec.structs import asdict

from streamer.decode.series import Resource
from streamer.decode.trend import Trend


class _Stored(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class StoredField(_Stored, frozen=True):
    name: str
    taken: bool
    declared: bool
    numbers_only: bool
    cells: list[float | str]
    trend: Trend | None
    first_seen: int
    last_seen: int
    values: int


class StoredFields(_Stored, frozen=True):
    fields: list[StoredField]
    left_out: dict[str, str]
    messages: int
    crowded: bool


class StoredSensors(_Stored, frozen=True):
    trends: dict[str, Trend | None]
    resources: dict[str, Resource]
    until_sweep: int


class StoredDecoder(_Stored, frozen=True):
    source: str
    """What `state` holds: `fields`, `sensors`, or nothing for `log`."""
    state: bytes
    local_times: dict[str, tuple[float, float]]
    reader: bytes | None = None
    """The state of the message format. Format 2 lacks it, and is told by that."""


def decode(part: bytes) -> StoredDecoder:
    """A part of either format, as format 3."""
    stored = msgspec.msgpack.decode(part, type=StoredDecoder)
    if stored.reader is not None or not stored.state:
        return stored
    if stored.source == "fields":
        state: object = _fields_from(msgspec.msgpack.decode(stored.state, type=_Fields2))
    else:
        old = msgspec.msgpack.decode(stored.state, type=_Sensors2)
        trends = {name: _trend_from(verdict) for name, verdict in old.verdicts.items()}
        state = StoredSensors(trends, {}, 0)
    return StoredDecoder(stored.source, msgspec.msgpack.encode(state), stored.local_times, b"")


class _Field2(_Stored, frozen=True):
    name: str
    taken: bool
    declared: bool
    cells: list[float | str]
    trend: dict[str, Any] | None
    first_seen: int
    last_seen: int
    values: int


class _Fields2(_Stored, frozen=True):
    fields: list[_Field2]
    left_out: dict[str, str]
    messages: int
    crowded: bool


class _Sensors2(_Stored, frozen=True):
    trends: dict[str, Any]
    verdicts: dict[str, str | None]


def _trend_from(verdict: str | None) -> Trend | None:
    """What format 2 took for a measurement stays one, and keeps its model."""
    if verdict == "counters":
        return replace(Trend.starting_as("counter", may_be_index=False), whole_rises=-1)
    return Trend.starting_as("index") if verdict == "running indexes" else None


def _fields_from(old: _Fields2) -> StoredFields:
    """Counters are now read as rates. Text and ids are judged again, as the rules have changed."""
    fields = []
    for one in old.fields:
        changes: dict[str, Any] = {"numbers_only": False, "trend": one.trend and Trend()}
        fields.append(StoredField(**asdict(one) | changes))
    fields += [
        StoredField(name, True, False, False, [], _trend_from(why), 0, old.messages, 0)
        for name, why in old.left_out.items()
        if why == "counters"
    ]
    kept = {n: why for n, why in old.left_out.items() if why not in ("counters", "text", "ids")}
    return StoredFields(fields, kept, old.messages, old.crowded)
