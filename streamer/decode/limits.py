"""Bounds on the input, far above real use. `docs/input.md` states them."""

from streamer.decode.results import Unusable

MESSAGE_BYTES = 4 * 2**20
RECORDS = 20_000
"""In one message of text. Packed float32 is bounded by its size alone."""
FIELDS = 8192
"""In one record."""
SHARED_FIELDS = 1_000_000
"""The records of a message, times the fields that each is given from around it."""
DEPTH = 16
"""Levels of nesting."""
NAME_LENGTH, KEY_LENGTH = 256, 512
"""Characters of a field's name, and of a key."""
CONTEXT_LENGTH = 128
"""Characters of a context value that are kept."""
DURATION = 366 * 86400.0
"""Seconds of `input.gather.duration` that count."""


def check_records(count: int, shared: int = 0) -> None:
    """Refuse a message of no records or too many. Each is given `shared` fields."""
    if count == 0:
        raise Unusable("empty", "the message holds no record")
    if count > RECORDS:
        raise Unusable("too_many_records", f"a message may hold {RECORDS} records")
    if count * shared > SHARED_FIELDS:
        raise Unusable("too_many_fields", "the message's records share too many fields")
