"""Sparkplug B, with the MQTT topic as the message key: a record holds all of a device's values.

A birth gives the names, aliases and types of a device's metrics. Data then brings only changes.
"""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from pysparkplug import DataType

from streamer.decode import limits
from streamer.decode.formats.base import Format, Parsed, is_within_limits
from streamer.decode.results import Unusable
from streamer.decode.values import Record, to_text
from streamer.settings.input import MAX_FEATURES

# The library's own payload classes refuse a whole birth that has a template or a data set.
_Payload = message_factory.GetMessageClass(
    descriptor_pool.Default().FindMessageTypeByName("org.eclipse.tahu.protobuf.Payload")
)
_SIGNED_BITS = {int(DataType[f"INT{bits}"]): bits for bits in (8, 16, 32, 64)}
_PROTOCOL = ("bdSeq", "Node Control/", "Device Control/", "Properties/")
"""Metrics that serve the protocol, and measure nothing."""
_GOOD_QUALITY = 192
"""The code of a good reading in the property `Quality`, as in OPC."""
_GAPS, _QUIET_GAPS = 8, 3
"""A live device is repeated after this many times the median of its last gaps between messages."""
_MOST_NODES, _MOST_DEVICES = 10_000, 1000
"""Of a partition, and of a node. Past either, the one that has been quiet longest is forgotten."""


class _Device(msgspec.Struct, forbid_unknown_fields=True):
    """A device, or under the name "" its node. It is stored as it is."""

    alive: bool = False
    session: int | None = None
    """A node's `bdSeq`, which its death repeats."""
    aliases: dict[int, str] = {}
    types: dict[str, int] = {}
    values: dict[str, float | bool | str | None] = {}
    time: float = 0.0
    """Of its last message, in seconds on its own clock."""
    seen_at: float = 0.0
    """The same on `SparkplugFormat._elapsed`."""
    gaps: list[float] = []

    @property
    def repeat_after(self) -> float:
        """Seconds without a message after which its values are repeated; 0 until that is known."""
        known = 2 * len(self.gaps) >= _GAPS
        return max(_QUIET_GAPS * statistics.median(self.gaps), 1) if known else 0


class _Stored(msgspec.Struct, forbid_unknown_fields=True):
    nodes: dict[str, dict[str, _Device]]
    elapsed: float


class SparkplugFormat(Format):
    def __init__(self) -> None:
        self._nodes: dict[str, dict[str, _Device]] = {}
        self._elapsed = 0.0
        """Seconds by which time has moved on, so that no device depends on another's clock."""

    def prepare(
        self, values: Sequence[bytes | None], keys: Sequence[bytes | None] = (), topic: str = ""
    ) -> Sequence[bytes | None]:
        return [
            Parsed.of(value, self._read, to_text(key)) if is_within_limits(value) else value
            for value, key in zip(values, keys, strict=True)
        ]

    def parse(self, value: bytes) -> list[Record | Unusable]:
        return self._read(value, "")

    def dump(self) -> bytes:
        return msgspec.msgpack.encode(_Stored(self._nodes, self._elapsed))

    def load(self, state: bytes) -> None:
        old = msgspec.msgpack.decode(state, type=_Stored)
        self._nodes, self._elapsed = old.nodes, old.elapsed

    def _read(self, value: bytes, topic: str) -> list[Record | Unusable]:
        match topic.split("/"):
            case ["spBv1.0", "STATE", *_] | ["STATE", _]:
                return [_record(topic, "", None)]
            case ["spBv1.0", group, kind, edge, *rest] if len(rest) < 2:
                node, name = f"{group}/{edge}", "".join(rest)
            case _:
                raise Unusable("no_key", "the message key must be the MQTT topic, spBv1.0/...")
        try:
            payload: Any = _Payload.FromString(value)
        except DecodeError:
            raise Unusable("malformed", "no Sparkplug B payload") from None
        # A node's death is written when it connects, so its time says nothing.
        time = 0 if kind == "NDEATH" else payload.timestamp / 1e3
        bare = _record(node, name, time)
        if self.routing_only or kind[1:] not in ("BIRTH", "DATA", "DEATH"):
            return [bare]
        if len(payload.metrics) > limits.RECORDS:
            raise Unusable("too_many_fields", f"a payload may have {limits.RECORDS} metrics")
        sessions = (m.long_value or m.int_value for m in payload.metrics if m.name == "bdSeq")
        if not (device := self._device(kind, node, name, time, next(sessions, None))):
            return [bare]
        records = [
            one if isinstance(one, Unusable) else one[1] | _record(node, name, one[0] or time)
            for one in _changes(device, payload.metrics)
        ]
        return (records or [bare]) + self._repeats(device, time)

    def _device(
        self, kind: str, node: str, name: str, time: float, session: int | None
    ) -> _Device | None:
        """The device that a birth or data belong to. None for a death, which it takes note of."""
        devices = self._nodes[node] = self._nodes.pop(node, {})
        device = devices[name] = devices.pop(name, _Device(time=time, seen_at=self._elapsed))
        for known, most in ((devices, _MOST_DEVICES), (self._nodes, _MOST_NODES)):
            if len(known) > most:
                del known[next(iter(known))]
        if kind.endswith("DEATH"):
            # A broker may deliver the death of a node's old session after the birth of the new.
            if None in (session, device.session) or session == device.session:
                for one in [device] if name else devices.values():
                    one.alive = False
            return None
        if kind.endswith("BIRTH"):
            # Through several partitions, a device's birth may overtake its node's of the same time.
            older = [one for one in devices.values() if not name and one.time < time]
            for one in [device, *older]:
                one.alive, one.aliases, one.types, one.values = False, {}, {}, {}
            device.session = session
        device.alive = True
        return device

    def _repeats(self, device: _Device, time: float) -> list[Record | Unusable]:
        """Move the time on, and give the values of the live devices that have long been quiet."""
        before, gap = self._elapsed, time - device.time
        if time and gap > 0:
            self._elapsed = max(before, device.seen_at + min(gap, device.repeat_after))
            device.gaps = [*device.gaps[1 - _GAPS :], gap]
        device.time, device.seen_at = time or device.time, self._elapsed
        if int(self._elapsed) == int(before):
            return []
        records: list[Record | Unusable] = []
        for node, devices in self._nodes.items():
            for name, one in devices.items():
                then, now = (int(moment) - one.seen_at for moment in (before, self._elapsed))
                repeat_after = one.repeat_after if now >= 1 and one.alive and one.values else 0
                if repeat_after and now // repeat_after > max(then // repeat_after, 0):
                    records.append(one.values | _record(node, name, one.time + now))
        return records


def _record(node: str, name: str, time: float | None) -> Record:
    device = f"{node}/{name}" if name else node
    return {"@group": node.split("/")[0], "@node": node, "@device": device, "@time": time or None}


def _changes(device: _Device, metrics: Iterable[Any]) -> Iterator[tuple[float, Record] | Unusable]:
    """The device's values after each moment of a payload, and that moment if there are several."""
    changed: dict[str, float] = {}
    unknown = several = False
    for name, metric in sorted(_named(device, metrics, ""), key=lambda pair: pair[1].timestamp):
        unknown |= not name
        if not name or metric.is_historical or name.startswith(_PROTOCOL):
            continue
        if name in changed:
            yield max(changed.values()), dict(device.values)
            changed, several = {}, True
        device.values[name] = _value(metric, device.types[name])
        changed[name] = metric.timestamp / 1e3
    if changed:
        yield max(changed.values()) if several else 0, device.values
    if unknown:
        yield Unusable("unknown_schema", "no birth has named an alias: have the node be reborn")


def _named(device: _Device, metrics: Iterable[Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """Each metric after its name, which is empty if unknown. A template gives its members."""
    for metric in metrics:
        name = (
            prefix + to_text(metric.name) if metric.name else device.aliases.get(metric.alias, "")
        )
        if len(name) > limits.NAME_LENGTH:
            continue
        if name and (name in device.types or len(device.types) < MAX_FEATURES):
            device.types[name] = metric.datatype or device.types.get(name, DataType.INT32.value)
            if metric.HasField("alias") and len(device.aliases) < limits.FIELDS:
                device.aliases[metric.alias] = name
        elif name:
            continue
        if not (name and metric.HasField("template_value")):
            yield name, metric
        elif not metric.template_value.is_definition:
            yield from _named(device, metric.template_value.metrics, f"{name}/")


def _value(metric: Any, datatype: int) -> float | bool | str | None:
    """None for a null, a bad quality, and what is neither a number nor text."""
    properties = dict(zip(metric.properties.keys, metric.properties.values, strict=False))
    bad = "Quality" in properties and properties["Quality"].int_value != _GOOD_QUALITY
    which = metric.WhichOneof("value")
    value = getattr(metric, which) if which and not (metric.is_null or bad) else None
    if isinstance(value, str | bool):
        return value[: limits.KEY_LENGTH] if isinstance(value, str) else value
    if isinstance(value, int) and (bits := _SIGNED_BITS.get(datatype)):  # sent as unsigned
        value = (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)
    return (
        float(value) if isinstance(value, int | float) and datatype != DataType.DATETIME else None
    )
