"""Checkpoints that are written in part and read as a whole.

A head lists the checksums of the engine's parts. New parts go in beside the old ones, then the
head, and only then is anything deleted. So writing can stop at any record, even with no
transaction around it, and the newest complete head still finds all its parts.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from streamer.records import Feature
from streamer.state import envelope
from streamer.state.envelope import CHECKSUM_BYTES, BadState, Record

_HEAD_KEY = re.compile(rb"head-(\d{1,18})/([0-9a-f]{16})/0")


class Head(msgspec.Struct, frozen=True, kw_only=True):
    """Whose state this is, what it was learned from, and how much input it has seen."""

    group: str
    topic: str
    partition: int
    partitions: int
    key: tuple[str, ...]
    features: tuple[Feature, ...] | None
    offset: int
    """The first input offset that the state has not seen."""
    feedback_offset: int
    """The same, in the feedback topic."""


class Checkpoint(NamedTuple):
    head: Head
    parts: Mapping[str, bytes | None]
    """The parts that have changed, with None for a deleted one."""


class _Manifest(msgspec.Struct):
    head: Head
    checksums: bytes


class Store:
    """Knows which records of one state partition are in use, and which can be deleted."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        """Take the records that the partition holds, oldest first."""
        self._found: dict[bytes, bytes] = {}
        for key, value in records:
            if value is None:
                self._found.pop(key, None)
            else:
                self._found[key] = value
        matches = filter(None, map(_HEAD_KEY.fullmatch, self._found))
        self._heads = [(int(match[1]), bytes.fromhex(match[2].decode())) for match in matches]
        self._serial = max((serial for serial, _ in self._heads), default=0)
        self._parts: dict[str, tuple[bytes, list[bytes]]] = {}
        self._unused = set(self._found)

    def read(self) -> tuple[Head, dict[str, bytes]] | None:
        """The newest head and all its parts. After BadState, a `write` replaces everything."""
        found, self._found = self._found, {}
        if not found:
            return None
        for value in found.values():
            envelope.count_chunks(value)
        try:
            manifest = self._newest_manifest(found)
            contents, places = {}, {}
            for start in range(0, len(manifest.checksums), CHECKSUM_BYTES):
                digest = manifest.checksums[start : start + CHECKSUM_BYTES]
                if not (part := envelope.unwrap("part", digest, found)):
                    raise BadState(f"it is damaged: part/{digest.hex()} is missing")
                name, content = msgspec.msgpack.decode(part[0], type=tuple[str, bytes])
                contents[name], places[name] = content, (digest, part[1])
                for key in part[1]:
                    del found[key]
        except msgspec.DecodeError as error:
            raise BadState(f"it is damaged: {error}") from error
        self._parts, self._unused = places, set(found)
        return manifest.head, contents

    def discard(self) -> None:
        """Let the next `write` delete every part that is stored now."""
        for name in list(self._parts):
            self._unused.update(self._parts.pop(name)[1])

    def write(self, checkpoint: Checkpoint) -> tuple[list[Record], list[Record], list[Record]]:
        """New parts, the head, and deletions. Each must be stored before the next is sent."""
        parts: dict[bytes, bytes] = {}
        for name, content in checkpoint.parts.items():
            old_digest, old_keys = self._parts.pop(name, (None, []))
            self._unused.update(old_keys)
            if content is not None:
                named = msgspec.msgpack.encode((name, content))
                digest = envelope.checksum(named)
                records = envelope.wrap("part", digest, named)
                self._parts[name] = digest, list(records)
                self._unused.difference_update(records)
                if digest != old_digest:
                    parts |= records
        self._serial += 1
        checksums = b"".join(digest for digest, _ in self._parts.values())
        manifest = msgspec.msgpack.encode(_Manifest(checkpoint.head, checksums))
        head = envelope.wrap(f"head-{self._serial}", envelope.checksum(manifest), manifest)
        deleted, self._unused = self._unused.difference(head), set(head)
        return list(parts.items()), list(head.items()), [(key, None) for key in sorted(deleted)]

    def _newest_manifest(self, found: Mapping[bytes, bytes]) -> _Manifest:
        complete = [
            (serial, msgspec.msgpack.decode(head[0], type=_Manifest))
            for serial, digest in self._heads
            if (head := envelope.unwrap(f"head-{serial}", digest, found))
        ]
        if not complete:
            raise BadState("it is damaged: its head record is missing")
        # Without transactions, a replica that was frozen can repeat its successor's serial.
        return max(complete, key=lambda pair: (pair[0], pair[1].head.offset))[1]
