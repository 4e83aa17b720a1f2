"""What each key's siblings do at the same moment, and each fleet's median as a stream of its own.

A fleet is the keys with the same name in `input.fleet` and the same features. A moment has at most
one record of each. It is settled once three quarters of the fleet, or `_MOST_VOTES`, have reported,
and later records of that moment take its median as it stands. So a record's cost does not grow with
the fleet. A record waits for that only if siblings could bear on it. A key's records stay in order.
"""

import math
from collections.abc import Sequence
from itertools import compress, count
from typing import NamedTuple, Protocol

import msgspec
import numpy as np

from streamer.detector import votes
from streamer.detector.step import blank_state, rate
from streamer.detector.votes import LEAST_KEYS
from streamer.model.arrays import Floats, Ints, Records, index_of, select
from streamer.records import Batch, Feature, Level, Siblings, Tallies

FLEET = "@fleet"
"""The start of the key of a fleet's own stream."""
_MOST_VOTES = 32
"""Records that settle a moment, however large the fleet."""
_EARLY, _LATE = 0.2, 0.8
"""Of the fleet's step, by which a record may be before or after the first of its moment."""
_OPEN_MOMENTS = 4
"""Kept for latecomers, and for keys with a wrong clock."""
_IDLE_STEPS = 16
"""A whole fleet has stopped after so many of its steps, and so many records for each place."""
_LEAST_WAIT = 2.0
"""Seconds without any record after which none waits, or one step of the fleet if that is longer."""

Names = tuple[str, ...]


class Member(msgspec.Struct):
    fleet: str
    features: Names
    """All that it has had a reading of, in order."""
    sizes: Records
    counters: Records | None = None
    """As a stream's state, for the rates."""
    time: float = math.nan
    moments: int = 0
    """Those at which it has been compared with its siblings."""


class Held(msgspec.Struct):
    """A record of an earlier batch that still waits."""

    features: tuple[Feature, ...]
    values: Floats
    time: float
    offset: int
    item: int
    texts: dict[float, str]
    context: dict[str, dict[str, int]] | None
    label: float | None


class Moment(msgspec.Struct):
    time: float
    until: int
    """The fleet's record at which it is settled at the latest."""
    keys: dict[str, int] = {}
    """All that have reported, each with the number of its record while that waits, or else -1."""
    readings: list[Floats] | None = []
    """The first ones; None once it is settled."""
    level: Floats | None = None
    """As `votes.vote` gives it, if there were enough."""


class Fleet(msgspec.Struct):
    key: str
    features: Names
    count: int = 0
    """Its keys, whether they still report or not."""
    step: float = math.nan
    """The usual seconds between one key's records."""
    records: int = 0
    last: int = 0
    """The number of its last record."""
    moments: list[Moment] = []
    members: list[str] = []
    """The keys of the fullest of the last few moments."""


class Stored(msgspec.Struct):
    members: dict[str, Member] = {}
    fleets: dict[str, Fleet] = {}
    held: dict[int, Held] = {}
    """By their numbers, which count all records."""
    records: int = 0


class Saved(Protocol):
    """Saved models, which number their partitions."""

    def member(self, key: str) -> tuple[Member, int] | None: ...

    def fleets(self, partition: int) -> dict[str, Fleet]: ...


class Released(NamedTuple):
    batch: Batch
    labels: Floats | None


_Out = tuple[int, str, Fleet | None, Floats | None, int]
"""A record's number, key and fleet, its row of `Siblings.table`, and its count of siblings."""


class Fleets:
    """The same records come out in the same order, however they are cut into batches."""

    def __init__(self, limit: int, saved: Saved | None = None) -> None:
        """Of the keys, up to `limit` are in fleets."""
        self.state, self._limit, self._saved = Stored(), limit, saved
        self._out: list[_Out] = []
        self._levels: list[Level] = []
        self._odd: dict[int, tuple[str, float, float, float]] = {}

    @property
    def oldest_offset(self) -> int | None:
        return min((one.offset for one in self.state.held.values()), default=None)

    def push(self, batch: Batch, labels: Floats | None = None) -> Released:
        """The records whose wait is over, each with its siblings."""
        if not (self._limit or self.state.members):
            return Released(batch, labels)
        state, names = self.state, [one.name for one in batch.features]
        numeric = [one.kind in ("number", "counter") for one in batch.features]
        read, shapes = ~np.isnan(batch.values) & numeric, [b""] * len(batch)
        if not (read == read[:1]).all():
            shapes = list(map(bytes, np.packbits(read, axis=1)))
        # By a key's fleet, its features and those of a record: all that follows from the three.
        known: dict[tuple[str, Names, bytes], tuple[Fleet, Floats, list[int]]] = {}
        tables: dict[Names, Floats] = {}
        counted = {one.name for one in batch.features if one.kind == "counter"}
        records = zip(batch.key_index.tolist(), batch.times.tolist(), shapes, strict=True)
        for row, (index, time, shape) in enumerate(records):
            key, name = batch.keys[index], batch.fleets[index] if batch.fleets else ""
            member, found = state.members.get(key), None
            if member and member.fleet == name:
                found = known.get((name, member.features, shape))
            if not (found and found[0].count) and (
                member := self._enrol(
                    key, name, list(compress(names, read[row])), state.records + row, time
                )
            ):
                if (own := member.features) not in tables:
                    tables[own] = select(batch.values, index_of(own, names)).astype(np.float64)
                counters = [j for j, one in enumerate(own) if one in counted]
                found = state.fleets[_fleet_id(member)], tables[own], counters
                known[name, own, shape] = found
            if found and member and math.isfinite(time):
                values = found[1][row]
                for j in found[2]:
                    if member.counters is None:
                        member.counters = blank_state(len(values))
                    values[j] = rate(member.counters[j], values[j], time)
                self._take(found[0], member, key, state.records + row, time, values)
            else:
                self._settle_with(key)
                self._out.append((state.records + row, key, None, None, 0))
        state.records += len(batch)
        return self._released(batch, labels)

    def flush(self, quiet: float) -> Released:
        """Settle the moments whose wait is over after `quiet` seconds without a record."""
        for fleet in self.state.fleets.values():
            for moment in fleet.moments if quiet >= np.fmax(_LEAST_WAIT, fleet.step) else ():
                if moment.readings and max(moment.keys.values()) >= 0:
                    self._settle(fleet, moment)
        nothing = np.empty(0, np.int64)
        return self._released(Batch(np.empty((0, 0)), np.empty(0), nothing, nothing, nothing), None)

    def _enrol(
        self, key: str, name: str, read: list[str], number: int, time: float
    ) -> Member | None:
        """A key moves to another fleet with its first reading of a further feature."""
        members, fleets = self.state.members, self.state.fleets
        if key not in members and len(members) < self._limit:
            self._inherit(key)
        if (
            (old := members.get(key))
            and old.fleet == name
            and {*read} <= {*old.features}
            and self._limit
        ):
            return old
        if old:
            self._leave(key)
        elif members and len(members) >= self._limit:
            # The oldest makes way if it has stopped. Otherwise it is the next one's turn.
            first = next(iter(members))
            members[first] = members.pop(first)
            fleet = fleets[_fleet_id(members[first])]
            # The count keeps one wrong clock from stopping it, and the time a fast neighbour.
            idle = abs(number - fleet.last) > _IDLE_STEPS * self._limit
            idle &= not time - members[first].time < _IDLE_STEPS * fleet.step
            if idle or not any(first in one.keys for one in fleet.moments):
                self._leave(first)
        features = tuple(sorted({*read, *(old.features if old else ())}))
        if not features or len(members) >= self._limit:
            return None
        member = members[key] = Member(name, features, np.zeros(len(features), votes.SIZE))
        if _fleet_id(member) not in fleets:
            fleets[_fleet_id(member)] = Fleet(self._free_key(name), features)
        fleets[_fleet_id(member)].count += 1
        return member

    def _free_key(self, name: str) -> str:
        taken = {one.key for one in self.state.fleets.values()}
        stem = f"{FLEET}:{name}" if name else FLEET
        return next(one for n in count(1) if (one := stem + f"#{n}" * (n > 1)) not in taken)

    def _inherit(self, key: str) -> None:
        """Take a key from the saved models, and with the first of a fleet, that fleet."""
        if not (self._saved and (found := self._saved.member(key))):
            return
        (member, partition), fleets = found, self.state.fleets
        if (name := _fleet_id(member)) not in fleets:
            fleet = self._saved.fleets(partition)[name]
            if any(one.key == fleet.key for one in fleets.values()):
                fleet.key = self._free_key(member.fleet)
            for moment in fleet.moments:  # The records that waited were not saved.
                moment.keys, moment.readings = dict.fromkeys(moment.keys, -1), None
            fleets[name], fleet.count = fleet, 0
        self.state.members[key] = member
        fleets[name].count += 1

    def _leave(self, key: str) -> None:
        self._settle_with(key)
        name = _fleet_id(self.state.members.pop(key))
        self.state.fleets[name].count -= 1
        if not self.state.fleets[name].count:
            del self.state.fleets[name]

    def _settle_with(self, key: str) -> None:
        """Before a record of the key that joins no moment of its fleet."""
        if member := self.state.members.get(key):
            fleet = self.state.fleets[_fleet_id(member)]
            for moment in [one for one in fleet.moments if key in one.keys]:
                self._settle(fleet, moment)

    def _take(
        self, fleet: Fleet, member: Member, key: str, number: int, time: float, values: Floats
    ) -> None:
        step = fleet.step
        if (gap := time - member.time) > 0 and gap != step:
            # The step follows the median gap, quickly at first.
            most = 1.02 if fleet.records > 256 else 1.5
            step = fleet.step = min(max(gap, step / most), step * most) if step > 0 else gap
        member.time, fleet.records, fleet.last, own = time, fleet.records + 1, number, None
        step = step if step > 0 else math.inf
        for moment in fleet.moments:
            if moment.readings and (key in moment.keys or fleet.records > moment.until):
                self._settle(fleet, moment)
            if -_EARLY < (time - moment.time) / step < _LATE and key not in moment.keys:
                own = moment
        own = own or self._open(fleet, time)
        own.keys[key], size = -1, len(fleet.members)
        if own.readings is None:
            self._release(fleet, own, key, number, values, None)
            return
        own.readings.append(values)
        full = len(own.readings) >= min(max(0.75 * size, LEAST_KEYS), _MOST_VOTES)
        if size >= LEAST_KEYS and (full or votes.must_wait(member.sizes, values, fleet.step)):
            own.keys[key] = number
            if full:
                self._settle(fleet, own)
        else:
            self._out.append((number, key, fleet, None, 0))

    def _open(self, fleet: Fleet, time: float) -> Moment:
        if len(fleet.moments) >= _OPEN_MOMENTS:
            self._settle(fleet, fleet.moments.pop(0))
        if fleet.moments:
            fleet.members = list(max(fleet.moments, key=lambda one: len(one.keys)).keys)
        fleet.moments.append(Moment(time, fleet.records + 2 * max(len(fleet.members), _MOST_VOTES)))
        return fleet.moments[-1]

    def _settle(self, fleet: Fleet, moment: Moment) -> None:
        if not (readings := moment.readings):
            return
        keys, moment.readings = list(moment.keys), None
        others: Sequence[Floats | None] | Floats = [None] * len(keys)
        if len(keys) >= LEAST_KEYS:
            packed = bytearray().join(self.state.members[key].sizes.tobytes() for key in keys)
            sizes = np.frombuffer(packed, votes.SIZE).reshape(len(keys), -1)
            moment.level, aligned, others = votes.vote(np.array(readings), sizes, fleet.step)
            if max(moment.keys.values()) >= 0:  # The fleet's stream needs a record to go with.
                where = len(self._out), fleet.key, moment.time, fleet.features
                median, radius = moment.level[votes.MEDIAN], moment.level[votes.RADIUS]
                members = fleet.members + keys
                self._levels.append(Level(*where, median, radius, members, keys, aligned))
        for key, values, theirs in zip(keys, readings, others, strict=True):
            number, moment.keys[key] = moment.keys[key], -1
            self._release(fleet, moment, key, number, values, theirs)

    def _release(
        self,
        fleet: Fleet,
        moment: Moment,
        key: str,
        number: int,
        values: Floats,
        theirs: Floats | None,
    ) -> None:
        """Learn the key's size from its reading, and pass the record on if it has not been."""
        members, level, table = self.state.members, moment.level, None
        member = members[key]
        if level is not None:
            theirs = level[votes.MEDIAN] if theirs is None else theirs
            table = votes.learn(member.sizes, values, level, theirs, fleet.step)
            member.moments += number >= 0 or member.moments + 1 != votes.ODD_AFTER
        if number < 0:
            return
        if table is not None and member.moments == votes.ODD_AFTER:
            others = [members.get(one) for one in fleet.members[: 2 * _MOST_VOTES] if one != key]
            alike = [one.sizes for one in others if one and one.features == member.features]
            if odd := votes.odd_feature(member.sizes, alike):
                self._odd[len(self._out)] = member.features[odd[0]], *odd[1:]
        self._out.append((number, key, fleet, table, max(len(fleet.members), len(moment.keys)) - 1))

    def _released(self, batch: Batch, labels: Floats | None) -> Released:
        """Hold the batch's records that wait, and make a batch of those that have come out."""
        out, levels, odd, held = self._out, self._levels, self._odd, self.state.held
        self._out, self._levels, self._odd = [], [], {}
        numbers, keys, fleets, tables, counts = zip(*out, strict=True) if out else [()] * 5
        first = self.state.records - len(batch)
        rows, waiting = np.array(numbers, np.int64) - first, np.ones(len(batch), bool)
        waiting[rows[rows >= 0]] = False
        for row in np.flatnonzero(waiting).tolist():
            held[first + row] = _hold(batch, labels, row)
        earlier = [held.pop(first + row) for row in rows[rows < 0].tolist()]
        rows[rows < 0] = len(batch) + np.arange(len(earlier))
        whole, labels = _appended(batch, labels, earlier)

        names, groups = [one.name for one in whole.features], dict[Names, list[int]]()
        table = np.full((len(out), 4, len(names)), np.nan)
        for row, fleet in enumerate(fleets):
            if tables[row] is not None:
                groups.setdefault(fleet.features, []).append(row)
        for features, own in groups.items():
            table[own] = select(np.array([tables[row] for row in own]), index_of(names, features))
        places = {key: at for at, key in enumerate(dict.fromkeys(keys))}
        told = batch.context is not None or any(one.context for one in earlier)
        released = Batch(
            whole.values[rows],
            whole.times[rows],
            whole.offsets[rows],
            whole.items[rows],
            np.array([places[key] for key in keys], np.int64),
            list(places),
            whole.texts,
            whole.features,
            _Context(batch, earlier, rows) if told else None,
            siblings=Siblings(table, counts, [one and one.key for one in fleets], levels, odd),
        )
        return Released(released, None if labels is None else labels[rows])


def _hold(batch: Batch, labels: Floats | None, row: int) -> Held:
    values = batch.values[row].copy()
    return Held(
        batch.features,
        values,
        float(batch.times[row]),
        int(batch.offsets[row]),
        int(batch.items[row]),
        {code: batch.texts[code] for code in values.tolist() if code in batch.texts},
        None if batch.context is None else {n: dict(v) for n, v in batch.context[row].items()},
        None if labels is None else float(labels[row]),
    )


def _appended(batch: Batch, labels: Floats | None, held: list[Held]) -> Released:
    """The batch with these records after its own, less their keys and context."""
    if not held:
        return Released(batch, labels)
    features = {one.name: one for one in batch.features}
    for old in [one for one in held if one.features != batch.features]:
        features |= {one.name: one for one in old.features if one.name not in features}
    values = np.full((len(batch) + len(held), len(features)), np.nan)
    values[: len(batch), : len(batch.features)] = batch.values
    for row, old in enumerate(held, len(batch)):
        same = old.features == batch.features
        values[
            row,
            slice(len(old.values))
            if same
            else index_of([one.name for one in old.features], list(features)),
        ] = old.values
    times, offsets, items = (
        np.append(own, [getattr(one, name) for one in held])
        for own, name in ((batch.times, "time"), (batch.offsets, "offset"), (batch.items, "item"))
    )
    texts = {code: text for one in held for code, text in one.texts.items()}
    if held[0].label is not None:
        labels = np.append(
            [] if labels is None else labels, np.array([one.label for one in held], float)
        )
    kept = batch.features if len(features) == len(batch.features) else tuple(features.values())
    return Released(
        Batch(
            values,
            times,
            offsets,
            items,
            items,
            (),
            texts | dict(batch.texts) if texts else batch.texts,
            kept,
        ),
        labels,
    )


class _Context(Sequence[Tallies]):
    """Lazy, as a batch's own may be."""

    def __init__(self, batch: Batch, held: list[Held], rows: Ints) -> None:
        self._batch, self._held, self._rows = batch, held, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Tallies:  # type: ignore[override]
        row, batch = int(self._rows[index]), self._batch
        if row >= len(batch):
            return self._held[row - len(batch)].context or {}
        return {} if batch.context is None else batch.context[row]


def _fleet_id(member: Member) -> str:
    return "\0".join((member.fleet, *member.features))
