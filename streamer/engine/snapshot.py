"""The engine as the named parts of stored format 3, of which only the changed ones are written.

Beside each stream's parts there are `roster`, `mutes`, and `fleets`, a list of their streams.
"""

import math
from collections.abc import Iterator, Mapping

from msgspec.structs import astuple

from streamer.detector.incidents import Case
from streamer.detector.stream import Stream
from streamer.engine.policy import MutedTime, Policy
from streamer.engine.roster import PRESENCE, PartitionTime, Roster
from streamer.state import BadState, format2, format3
from streamer.state.format3 import decode, encode, part_name


class Snapshots:
    """Remembers which parts are stored, and tells what to write or delete to update them."""

    def __init__(self, roster: Roster, policy: Policy) -> None:
        self._roster, self._policy = roster, policy
        self._stored: dict[str | None, dict[str, object]] = {}
        """Each stream's pieces: the object itself, or the bytes of one that changes in place."""

    def dump(self, streams: Mapping[str | None, Stream], whole: bool) -> dict[str, bytes | None]:
        """The parts that have changed since the last dump, or all; None for a deleted one."""
        parts: dict[str, bytes | None] = {}
        for key in self._stored.keys() - streams.keys():
            kinds = ("live", "memory", *self._stored.pop(key))
            parts |= dict.fromkeys(part_name(kind, key) for kind in kinds)
        for key, stream in streams.items():
            if whole or stream.changed:
                parts[part_name("live", key)] = format3.live_part(stream)
            if whole or stream.revised:
                parts[part_name("memory", key)] = format3.memory_part(stream)
                parts |= self._changed_pieces(stream, whole)
            stream.changed = stream.revised = False
        ids = {key: stream.id for key, stream in streams.items() if stream.id >= 0}
        presence = self._roster.presence[list(ids.values())].astype(format2.PRESENCE).tobytes()
        roster = format2.RosterV2(
            format2.ClockV2(*astuple(self._roster.clock)), list(ids), presence
        )
        fleets = [key for key in streams if key not in ids]
        if self._roster.moves_until != -math.inf:
            parts["moves"] = encode(self._roster.moves_until)
        return parts | {
            "roster": encode(roster),
            "fleets": encode(fleets),
            "mutes": encode(self._policy.mutes),
        }

    def load(self, parts: Mapping[str, bytes]) -> Iterator[Stream]:
        """For an empty engine. Raises BadState for a part that is unknown, missing or damaged."""
        if not parts:
            return
        roster = decode(parts, "roster", format2.RosterV2)
        self._policy.mutes = decode(parts, "mutes", list[MutedTime])
        if "moves" in parts:
            self._roster.moves_until = decode(parts, "moves", float)
        self._roster.clock = PartitionTime(*astuple(roster.clock))
        presence = format2.records(roster.presence, format2.PRESENCE, len(roster.keys)).astype(
            PRESENCE
        )
        unread = parts.keys() - {"roster", "fleets", "mutes", "moves"}
        for number, key in enumerate([*roster.keys, *decode(parts, "fleets", list[str])]):
            stream = format3.read_stream(parts, key)
            if number < len(presence):
                stream.id = self._roster.enter(key is None)
                self._roster.presence[stream.id] = presence[number]
            self._stored[key] = marks = _marks(stream)
            unread -= {part_name(kind, key) for kind in ("live", "memory", *marks)}
            stream.changed = stream.revised = False
            yield stream
        if unread:
            raise BadState(f"format 3 has no part {min(unread)!r}")

    def _changed_pieces(self, stream: Stream, whole: bool) -> dict[str, bytes | None]:
        before = self._stored.get(stream.key, {})
        marks = self._stored[stream.key] = _marks(stream)
        parts: dict[str, bytes | None] = {kind: None for kind in before if kind not in marks}
        for kind, mark in marks.items():
            if isinstance(mark, bytes):
                parts |= {kind: mark} if whole or mark != before.get(kind) else {}
            elif whole or mark is not before.get(kind):
                parts[kind] = encode(mark)
        return {part_name(kind, stream.key): part for kind, part in parts.items()}


def _marks(stream: Stream) -> dict[str, object]:
    pieces = format3.pieces(stream).items()
    return {kind: encode(piece) if isinstance(piece, Case) else piece for kind, piece in pieces}
