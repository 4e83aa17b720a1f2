"""The engine as the named parts of stored format 2, of which only the changed ones are written.

A live struct and its stored one are paired field by field in order, as NumPy pairs the fields of
two record layouts. So a live field can be renamed freely, and adding one is an error until the
format has it too.
"""

import operator
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import astuple, replace

from streamer import events
from streamer.engine import stack
from streamer.engine.policy import MutedTime, Policy
from streamer.engine.roster import PRESENCE, Clock, Roster
from streamer.engine.table import Table
from streamer.model import Model, Rows
from streamer.model.arrays import Records
from streamer.model.calibration import Calibration
from streamer.model.scaling import Rarity, Scaling
from streamer.model.view import View
from streamer.records import Feature
from streamer.state import BadState
from streamer.state import format2 as v2
from streamer.stream import signals
from streamer.stream.calendar import Calendar, Day
from streamer.stream.columns import layout_of
from streamer.stream.incidents import Case, Cases, Incident
from streamer.stream.learner import Departure, Learner, Request
from streamer.stream.peers import Peers
from streamer.stream.stream import Stream
from streamer.stream.window import Sample, Stretch

STORED: dict[type[msgspec.Struct], type[msgspec.Struct]] = {
    Scaling: v2.ScalingV2,
    View: v2.ViewV2,
    Rarity: v2.RarityV2,
    Calibration: v2.CalibrationV2,
    Model: v2.ModelV2,
    Rows: v2.RowsV2,
    Sample: v2.SampleV2,
    Stretch: v2.StretchV2,
    Departure: v2.DepartureV2,
    Request: v2.RequestV2,
    Learner: v2.LearnerV2,
    signals.Memory: v2.MemoryV2,
    Day: v2.DayV2,
    Calendar: v2.CalendarV2,
    events.KafkaSource: v2.KafkaSourceV2,
    events.FileSource: v2.FileSourceV2,
    events.Contribution: v2.ContributionV2,
    events.Tally: v2.TallyV2,
    events.Event: v2.EventV2,
    Incident: v2.IncidentV2,
    Case: v2.CaseV2,
    Feature: v2.FeatureV2,
    Clock: v2.ClockV2,
}
_TWINS = STORED | {stored: live for live, stored in STORED.items()}
_NESTED = {*_TWINS, list, dict, tuple}
_HEAD = ("seen", "reviewed", "review_at", "thinning", "carried", "score", "time")
"""The fields of `table.HEAD` with which a `LiveV2` begins. The others follow from the stream."""

_Marks = dict[str, tuple[object, ...]]
"""For each of a stream's parts, the objects of which one is replaced if the part changes."""


class Snapshots:
    """Remembers which parts are stored, and tells what to write or delete to update them."""

    def __init__(self, table: Table, roster: Roster, policy: Policy) -> None:
        self._table, self._roster, self._policy = table, roster, policy
        self._marks: dict[str | None, _Marks] = {}

    def dump(self, whole: bool = False) -> dict[str, bytes | None]:
        """The parts that have changed since the last dump, or all; None for a deleted one."""
        table, heads = self._table, self._table.heads
        parts: dict[str, bytes | None] = {}
        for key in table.removed & self._marks.keys():
            kinds = ("live", "learner", *self._marks.pop(key))
            parts |= dict.fromkeys(v2.part_name(kind, key) for kind in kinds)
        changed, revised = (heads["changed"] | whole).tolist(), (heads["revised"] | whole).tolist()
        for stream in table:
            if changed[stream.id]:
                parts[v2.part_name("live", stream.key)] = v2.encode(self._live(stream))
                parts |= {"peers": v2.encode(_stored_peers(stream.peers))} if stream.peers else {}
            if revised[stream.id]:
                parts[v2.part_name("learner", stream.key)] = v2.encode(self._learner(stream))
                parts |= self._changed_pieces(stream, whole)
        presence = _packed(self._roster.presence[list(table.ids.values())], v2.PRESENCE)
        roster = v2.RosterV2(_twin(self._roster.clock), list(table.ids), presence)
        heads["changed"] = heads["revised"] = False
        table.removed.clear()
        return parts | {"roster": v2.encode(roster), "mutes": v2.encode(self._policy.mutes)}

    def load(self, parts: Mapping[str, bytes]) -> None:
        """Fill an empty engine. Raises BadState for a part or field that is unknown or missing."""
        if not parts:
            return
        unread = dict(parts)
        roster = _take(unread, "roster", v2.RosterV2)
        self._policy.mutes = [MutedTime(*mute) for mute in _take(unread, "mutes", v2.MutesV2)]
        self._roster.clock = _twin(roster.clock)
        presence = _records(roster.presence, v2.PRESENCE, PRESENCE, len(roster.keys))
        for key, own in zip(roster.keys, presence, strict=True):
            stream = self._load_stream(unread, key)
            self._roster.enter(stream.id, key is None)
            self._roster.presence[stream.id] = own
            self._marks[key] = {kind: _mark(piece) for kind, piece in _pieces(stream).items()}
        if unread:
            raise BadState(f"format 2 has no part {min(unread)!r}")
        self._table.heads["changed"] = self._table.heads["revised"] = False

    def _live(self, stream: Stream) -> v2.LiveV2:
        head, (own, slot) = self._table.heads[stream.id], self._table.place(stream)
        state = _packed(own.state[slot, ...], v2.state_layout(own.d))
        kept = _packed(self._table.kept(stream), v2.row_layout(own.d))
        fields: list[Any] = [*(head[name].item() for name in _HEAD), state, kept]
        return v2.LiveV2(*fields)

    def _learner(self, stream: Stream) -> v2.StreamV2:
        learner, memory, (own, slot) = stream.learner, stream.memory, self._table.place(stream)
        learner = replace(
            learner,
            model=learner.model is not None,
            warmup=len(learner.warmup),
            segments=list(learner.segments),
            periods=[age for age, _ in learner.periods],
        )
        if memory:
            layout = v2.extremes_layout(own.d)
            blocks, approved = _packed(memory.blocks, layout), _packed(memory.approved, layout)
            memory = replace(memory, blocks=blocks, approved=approved)
        return v2.StreamV2(
            features=_twin(list(stream.layout.features)),
            learner=_twin(learner),
            memory=_twin(memory),
            limits=_packed(own.fixed["limits"][slot, ...], v2.limits_layout(own.d)),
            calendar=_twin(replace(stream.calendar, past=list(stream.calendar.past))),
            incidents=_twin(list(stream.incidents.values())),
            cases=list(stream.cases.by_id),
            newcomers=stream.newcomers,
            silent=sorted(stream.silent),
            texts=stream.texts,
        )

    def _changed_pieces(self, stream: Stream, whole: bool) -> dict[str, bytes | None]:
        before, pieces = self._marks.get(stream.key, {}), _pieces(stream)
        marks = self._marks[stream.key] = {kind: _mark(piece) for kind, piece in pieces.items()}
        parts: dict[str, bytes | None] = {kind: None for kind in before if kind not in pieces}
        for kind, mark in marks.items():
            if whole or kind not in before or not all(map(operator.is_, mark, before[kind])):
                parts[kind] = v2.encode(_twin(pieces[kind]))
        return {v2.part_name(kind, stream.key): part for kind, part in parts.items()}

    def _load_stream(self, unread: dict[str, bytes], key: str | None) -> Stream:
        def piece(kind: str, schema: type[msgspec.Struct] = v2.SampleV2) -> Any:
            return _twin(_take(unread, v2.part_name(kind, key), schema))

        stored: v2.StreamV2 = piece("learner", v2.StreamV2)
        live: v2.LiveV2 = piece("live", v2.LiveV2)
        layout, listed = layout_of(_twin(stored.features)), stored.learner
        d = len(layout.names)
        learner = replace(
            _twin(listed),
            model=piece("model", v2.ModelV2) if listed.model else None,
            warmup=[piece(f"warmup-{n}") for n in range(listed.warmup)],
            segments={start: piece(f"segment-{start}") for start in listed.segments},
            periods=[(age, piece(f"period-{n}")) for n, age in enumerate(listed.periods)],
        )
        if rows := learner.segment.rows:  # Or it would keep the whole of its part in memory.
            learner.segment.rows = replace(rows, data=bytes(rows.data))
        if memory := _twin(stored.memory):
            layouts = v2.extremes_layout(d), signals.extremes_layout(d)
            memory.blocks = _records(memory.blocks, *layouts, len(memory.starts))
            memory.approved = _records(memory.approved, *layouts, 1)
        past = {day: piece(f"day-{day}", v2.DayV2) for day in stored.calendar.past}
        stream = Stream(
            key=key,
            layout=layout,
            learner=learner,
            memory=memory,
            calendar=replace(_twin(stored.calendar), past=past),
            incidents={(one.cause, one.key): one for one in _twin(stored.incidents)},
            cases=Cases({name: piece(f"case-{name}", v2.CaseV2) for name in stored.cases}),
            newcomers=stored.newcomers,
            silent=set(stored.silent),
            texts=stored.texts,
        )
        if key is None and "peers" in unread:
            stream.peers = _live_peers(_take(unread, "peers", v2.PeersV2))
        state = _records(live.state, v2.state_layout(d), stack.state_layout(d), 1)
        limits = _records(stored.limits, v2.limits_layout(d), signals.limits_layout(d), 1)
        kept = _records(live.kept, v2.row_layout(d), stack.row_layout(d))
        self._table.add(stream, stack.Live(state[0, ...], limits[0, ...], kept))
        head = self._table.heads[stream.id]
        for name, value in zip(_HEAD, astuple(live), strict=False):
            head[name] = value
        return stream


def _stored_peers(one: Peers) -> v2.PeersV2:
    ranges = np.vstack([one.ordinary[None], one.known, one.seen]).astype("<f8").tobytes()
    return v2.PeersV2(one.names, list(one.keys), ranges, one.until_renewal, one.age, one.time)


def _live_peers(old: v2.PeersV2) -> Peers:
    n, d = len(old.keys), len(old.names)
    flat = _records(old.ranges, np.dtype("<f8"), np.dtype(float), (1 + 2 * n) * 2 * d)
    [ordinary], known, seen = np.split(flat.reshape(1 + 2 * n, 2, d), [1, 1 + n])
    keys = {key: place for place, key in enumerate(old.keys)}
    return Peers(old.names, keys, known, seen, ordinary, old.until_renewal, old.age, old.time)


def _pieces(stream: Stream) -> dict[str, msgspec.Struct]:
    """What is large or seldom changes, and so has a part of its own."""
    learner = stream.learner
    return {
        **({"model": learner.model} if learner.model else {}),
        **{f"warmup-{n}": rows for n, rows in enumerate(learner.warmup)},
        **{f"segment-{start}": rows for start, rows in learner.segments.items()},
        **{f"period-{n}": rows for n, (_, rows) in enumerate(learner.periods)},
        **{f"day-{number}": day for number, day in stream.calendar.past.items()},
        **{f"case-{name}": case for name, case in stream.cases.by_id.items()},
    }


def _mark(piece: msgspec.Struct) -> tuple[object, ...]:
    """Of the pieces, only a case changes in place."""
    return astuple(piece) if isinstance(piece, Case) else (piece,)


def _twin(value: Any) -> Any:
    """`value` with every live struct in it as its stored one, or the other way round."""
    kind = type(value)
    if twin := _TWINS.get(kind):
        fields = [_twin(field) if type(field) in _NESTED else field for field in astuple(value)]
        return twin(**dict(zip(twin.__struct_fields__, fields, strict=True)))
    if kind is list:
        return [_twin(item) for item in value]
    if kind is dict:
        return {key: _twin(item) for key, item in value.items()}
    return _shared(value) if kind is tuple else value


@lru_cache(maxsize=4096)
def _shared(names: Sequence[str]) -> Sequence[str]:
    """One object for equal tuples: a restored key would hold its columns' names sixty times."""
    return names


def _take(unread: dict[str, bytes], name: str, schema: Any) -> Any:
    if name not in unread:
        raise BadState(f"it is damaged: its part {name!r} is missing")
    return v2.decode(name, unread.pop(name), schema)


def _packed(records: Records, stored: np.dtype[Any]) -> bytes:
    return records.astype(stored).tobytes()


def _records(
    data: bytes, stored: np.dtype[Any], live: np.dtype[Any], count: int | None = None
) -> Records:
    if len(data) != stored.itemsize * (len(data) // stored.itemsize if count is None else count):
        raise BadState(f"it is damaged: {len(data)} bytes are not records of {stored.names}")
    return np.frombuffer(data, stored).astype(live)
