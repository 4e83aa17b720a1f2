"""The decoder's part of stored format 2. A change here is a change of format."""

import msgspec


class _Stored(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class StoredTrend(_Stored, frozen=True):
    last: dict[str, float]
    values: int
    steps: int
    least_step: float
    greatest_step: float
    whole: bool


class StoredField(_Stored, frozen=True):
    name: str
    taken: bool
    declared: bool
    cells: list[float | str]
    trend: StoredTrend | None
    first_seen: int
    last_seen: int
    values: int


class StoredFields(_Stored, frozen=True):
    fields: list[StoredField]
    left_out: dict[str, str]
    messages: int
    crowded: bool


class StoredSensors(_Stored, frozen=True):
    trends: dict[str, StoredTrend]
    verdicts: dict[str, str | None]


class StoredDecoder(_Stored, frozen=True):
    source: str
    """What `state` holds: `fields`, `sensors`, or nothing for `log`."""
    state: bytes
    local_times: dict[str, tuple[float, float]]
