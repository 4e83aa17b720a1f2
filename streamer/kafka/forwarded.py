"""A message in the internal topic of `kafka.rekey`: its value as it came, and the rest in the key.

The key is JSON, so that any consumer shows where the message came from. Its fields are stored
data, and none may change.
"""

import dataclasses

import msgspec
import numpy as np

from streamer.kafka.client import Place
from streamer.records import ForwardedKey, Messages


class Envelope(msgspec.Struct, omit_defaults=True, gc=False):
    topic: str
    partition: int
    offset: int
    timestamp: int
    """The original's, in milliseconds. Retention goes by the copy's own."""
    key: bytes | None = None
    items: list[int] | None = None
    """The records that are meant for this partition, if not all are."""


_decode = msgspec.json.Decoder(Envelope).decode


def unwrapped(messages: Messages, place: Place) -> Messages:
    """With the original keys and timestamps. A message from another producer keeps its own."""
    keys, timestamps = list(messages.keys), messages.timestamps.tolist()
    for row, wrapped in enumerate(keys):
        try:
            envelope = _decode(wrapped or b"")
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            envelope = Envelope(*place, int(messages.offsets[row]), timestamps[row], wrapped)
        key = keys[row] = ForwardedKey(envelope.key or b"")
        key.origin = envelope.topic, envelope.partition, envelope.offset
        key.items = envelope.items
        timestamps[row] = envelope.timestamp if 0 <= envelope.timestamp < 2**63 else -1
    return dataclasses.replace(messages, keys=keys, timestamps=np.array(timestamps, np.int64))
