"""The decoder's part of stored format 2. A change here is a change of format."""

import msgspec


class StoredDecoder(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    features: list[str] | None
    """None until the first records have been seen."""
