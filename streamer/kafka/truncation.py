"""Cutting a JSON value down to a record that Kafka takes."""

from typing import Any

import msgspec

from streamer.kafka.client import MAX_RECORD_BYTES

_LONGEST_TEXT = 1024
"""Characters that a text keeps: twice the longest key."""
_MOST_ITEMS = (1024, 512, 256, 128, 64, 32, 8, 1)
"""The lengths of a list or table that are tried in turn."""
_LEAST_FIELDS = 32
"""Entries that a table always keeps: more than any of the daemon's messages has fields."""


def truncated(value: bytes, key: bytes = b"") -> bytes:
    """`value` if it fits. Otherwise its long texts, lists and tables lose their ends."""
    room = MAX_RECORD_BYTES - len(key)
    if len(value) > room:
        whole = msgspec.json.decode(value)
        for most in _MOST_ITEMS:
            if len(value := msgspec.json.encode(_cut(whole, most))) <= room:
                break
    return value


def _cut(value: Any, most: int) -> Any:
    match value:
        case str():
            return value[:_LONGEST_TEXT]
        case list():
            return [_cut(item, most) for item in value[:most]]
        case dict():
            entries = list(value.items())[: max(most, _LEAST_FIELDS)]
            return {_cut(name, most): _cut(item, most) for name, item in entries}
    return value
