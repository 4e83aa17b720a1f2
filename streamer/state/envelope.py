"""Bytes of any size as versioned, checksummed records.

A record's key is `LABEL/CHECKSUM/CHUNK`, so that one key never holds two different values. Its
value is a magic word, the format and the number of chunks, and then the chunk.
"""

import hashlib
import struct
from collections.abc import Mapping

FORMAT = 1
CHUNK_BYTES = 512 * 1024
CHECKSUM_BYTES = 8

_MAGIC = b"FEND"
_PREFIX = struct.Struct(">4sHI")

Record = tuple[bytes, bytes | None]
"""A key and a value. A value of None deletes the key."""


class BadState(Exception):
    """Stored state that cannot be used. The message says why."""


def checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:CHECKSUM_BYTES]


def key(label: str, digest: bytes, chunk: int) -> bytes:
    return f"{label}/{digest.hex()}/{chunk}".encode()


def wrap(label: str, digest: bytes, content: bytes) -> dict[bytes, bytes]:
    starts = range(0, len(content), CHUNK_BYTES)
    prefix = _PREFIX.pack(_MAGIC, FORMAT, len(starts))
    return {
        key(label, digest, chunk): prefix + content[start : start + CHUNK_BYTES]
        for chunk, start in enumerate(starts)
    }


def count_chunks(value: bytes) -> int:
    """The number of chunks that `value` is one of, if this version can read it."""
    if len(value) < _PREFIX.size or not value.startswith(_MAGIC):
        raise BadState("it is damaged: the topic holds a record that is not streamer's state")
    _, version, chunks = _PREFIX.unpack_from(value)
    if version != FORMAT:
        raise BadState(
            f"it has format {version}, from a newer streamer; this one reads format {FORMAT}"
        )
    return int(chunks)


def unwrap(
    label: str, digest: bytes, records: Mapping[bytes, bytes]
) -> tuple[bytes, list[bytes]] | None:
    """The content and the keys that hold it, or None if a chunk is missing."""
    if (first := records.get(key(label, digest, 0))) is None:
        return None
    keys = []
    for chunk in range(count_chunks(first)):
        keys.append(key(label, digest, chunk))
        if keys[-1] not in records:
            return None
    content = b"".join(memoryview(records[k])[_PREFIX.size :] for k in keys)
    if checksum(content) != digest:
        raise BadState(f"it is damaged: {label}/{digest.hex()} does not match its checksum")
    return content, keys
