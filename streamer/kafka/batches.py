"""The messages in a fetch's record batches, a bounded number of decompressed bytes at a time.

kafka-python's own parser decompresses a batch whole, and fails for good at a header whose key is
not UTF-8. This one decompresses as it goes and steps over headers, which the daemon never reads.
The layout is that of https://kafka.apache.org/documentation/#recordbatch.
"""

import gzip
import io
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import crc32c
import lz4.frame
import numpy as np
import zstandard
from kafka.codec import snappy_decode
from kafka.record import MemoryRecords

from streamer.kafka.client import MESSAGE_OVERHEAD, Cut, Unreadable
from streamer.records import Messages

CHUNK_BYTES = 64 << 10
"""A chunk ends with the message that brings it to this size."""
LARGEST_MESSAGE = 16 << 20
"""Bytes, headers included, past which a message is cut: four times what is decoded."""
_WINDOW_BYTES = 256 << 10
"""Decompressed at a time."""
_RECORD_PREFIX_BYTES = 32
"""Enough for a record's length, attributes, time and offset."""
_MOST_UNREADABLE = 10_000
"""Messages of a damaged batch that are set aside in one go, as its count may be damaged too."""

_FRAME = struct.Struct(">qiib")
_HEADER = struct.Struct(">Ihiqqqhii")
_LENGTH_ENDS, _CRC_ENDS = 12, 21
_CODEC, _APPEND_TIME, _TRANSACTIONAL, _CONTROL = 0x07, 0x08, 0x10, 0x20
_DECOMPRESSORS: dict[int, Callable[[bytes], Callable[[int], bytes]]] = {
    1: lambda data: gzip.GzipFile(fileobj=io.BytesIO(data)).read,
    2: lambda data: io.BytesIO(snappy_decode(data)).read,  # it expands by a factor of 22 at most
    3: lambda data: lz4.frame.LZ4FrameFile(io.BytesIO(data)).read,
    4: lambda data: zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read,
}
_ZIGZAG = [(number >> 1) ^ -(number & 1) for number in range(1 << 14)]
"""What each varint of one or two bytes stands for. A record has five, and few are longer."""

_Message = tuple[bytes | None, bytes | None, int, int]
"""Value, key, offset and timestamp."""


@dataclass(slots=True)
class Chunk:
    next_offset: int
    """Past its messages, and past any aborted messages and transaction markers that follow."""
    leader_epoch: int = -1
    messages: list[_Message] = field(default_factory=list)


def chunks(data: bytes, start: int, aborted: Iterable[tuple[int, int]] = ()) -> Iterator[Chunk]:
    """The committed messages from offset `start` on. Only the last chunk can be empty.

    `aborted` has the first offset and the producer's id of each aborted transaction.
    """
    coming, aborting = sorted(aborted, reverse=True), set()
    chunk, size = Chunk(start), 0
    for batch in _whole_batches(data):
        first, _, epoch, magic = _FRAME.unpack_from(batch)
        last = first  # An old-style batch has the offset of its last message.
        try:
            if magic < 2:
                messages = _old_style(batch)
            else:
                crc, flags, span, _, _, producer, _, _, _ = _HEADER.unpack_from(batch, _FRAME.size)
                last, chunk.leader_epoch = first + span, epoch
                if crc != crc32c.crc32c(memoryview(batch)[_CRC_ENDS:]):
                    raise ValueError("it does not match its checksum")
                while coming and coming[-1][0] <= last:
                    aborting.add(coming.pop()[1])
                if flags & _CONTROL:
                    aborting.discard(producer)
                hidden = flags & _CONTROL or (flags & _TRANSACTIONAL and producer in aborting)
                messages = iter(()) if hidden else _records(batch)
            for message in messages:
                value, key, offset, _ = message
                if offset >= chunk.next_offset:
                    chunk.messages.append(message)
                    chunk.next_offset = offset + 1
                    size += len(value or b"") + len(key or b"") + MESSAGE_OVERHEAD
                    if size >= CHUNK_BYTES:
                        yield chunk
                        chunk, size = Chunk(offset + 1, chunk.leader_epoch), 0
        except Exception as error:  # Each codec has exceptions of its own.
            value = Unreadable(f"its record batch cannot be read: {error}")
            if lost := range(max(first, chunk.next_offset), max(first, last) + 1)[
                :_MOST_UNREADABLE
            ]:
                chunk.messages += [(value, None, offset, -1) for offset in lost]
                chunk.next_offset = lost[-1] + 1
                break
        chunk.next_offset = max(chunk.next_offset, last + 1)
    yield chunk


def columns(parts: Iterable[Chunk]) -> Messages:
    messages = list(chain.from_iterable(part.messages for part in parts))
    values, keys, offsets, times = zip(*messages, strict=True) if messages else [()] * 4
    return Messages(values, keys, np.array(offsets, np.int64), np.array(times, np.int64))


def rows(messages: Messages, part: slice) -> Messages:
    m = messages
    return Messages(m.values[part], m.keys[part], m.offsets[part], m.timestamps[part])


def joined(runs: Sequence[Messages]) -> Messages:
    return Messages(
        values=list(chain.from_iterable(run.values for run in runs)),
        keys=list(chain.from_iterable(run.keys for run in runs)),
        offsets=np.concatenate([run.offsets for run in runs]),
        timestamps=np.concatenate([run.timestamps for run in runs]),
    )


def memory_size(messages: Messages) -> int:
    """The bytes that they take in memory."""
    content = chain(filter(None, messages.values), filter(None, messages.keys))
    return sum(map(len, content)) + MESSAGE_OVERHEAD * len(messages)


def _whole_batches(data: bytes) -> Iterator[bytes]:
    """A broker may cut the last one short."""
    at = 0
    while at + _FRAME.size <= len(data):
        end = at + _LENGTH_ENDS + _FRAME.unpack_from(data, at)[1]
        if not at + _FRAME.size <= end <= len(data):
            return
        yield data[at:end]
        at = end


def _old_style(batch: bytes) -> Iterator[_Message]:
    """Written before Kafka 0.11, and without headers."""
    for record in MemoryRecords(batch).next_batch():
        yield record.value, record.key, record.offset, record.timestamp or -1


def _records(batch: bytes) -> Iterator[_Message]:
    first = _FRAME.unpack_from(batch)[0]
    _, flags, _, first_time, last_time, _, _, _, count = _HEADER.unpack_from(batch, _FRAME.size)
    window, at, read = batch, _FRAME.size + _HEADER.size, None
    if codec := flags & _CODEC:
        window, at, read = b"", 0, _DECOMPRESSORS[codec](batch[at:])
    for _ in range(count):
        if read and len(window) - at < _RECORD_PREFIX_BYTES:
            window, at = window[at:] + read(_WINDOW_BYTES), 0
        length, at = _varint(window, at)
        end = at + length
        delay, at = _varint(window, at + 1)
        step, at = _varint(window, at)
        offset, time = first + step, last_time if flags & _APPEND_TIME else first_time + delay
        if read and end > len(window):
            wanted = min(end, at + LARGEST_MESSAGE) - len(window) + _WINDOW_BYTES
            window, at, end = window[at:] + read(wanted), 0, end - at
        if read and length > LARGEST_MESSAGE and end > len(window):
            yield *_start_of(window, at), offset, time
            while end > len(window) > 0:
                end, window = end - len(window), read(_WINDOW_BYTES)
            at = end
            continue
        size, at = _varint(window, at)
        key = window[at : (at := at + size)] if size >= 0 else None
        size, at = _varint(window, at)
        value = window[at : (at := at + size)] if size >= 0 else None
        if not at < end <= len(window):
            raise ValueError("a record's length is wrong")
        yield value, key, offset, time
        at = end


def _start_of(window: bytes, at: int) -> tuple[bytes | None, bytes | None]:
    """The value and key of a record that goes on past the `window`."""
    size, at = _varint(window, at)
    if at + size + _RECORD_PREFIX_BYTES > len(window):
        return Unreadable(f"its key has {size:,} bytes"), None
    key = window[at : (at := at + size)] if size >= 0 else None
    size, at = _varint(window, at)
    if at + size <= len(window):  # The rest is headers.
        return window[at : at + size] if size >= 0 else None, key
    value = Cut(memoryview(window)[at:])
    value.missing = size - len(value)
    return value, key


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """A zigzag-encoded number, and the place after it."""
    if (number := data[at]) < 0x80:
        return _ZIGZAG[number], at + 1
    if (second := data[at + 1]) < 0x80:
        return _ZIGZAG[number - 0x80 + (second << 7)], at + 2
    number = 0
    for shift in range(0, 70, 7):
        number |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            break
    return (number >> 1) ^ -(number & 1), at
