"""The stages' part of stored format 2. A change here is a change of format."""

import msgspec


class _Stored(msgspec.Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    pass


class StoredReading(_Stored, frozen=True):
    time: float
    offset: int
    item: int
    sensor: str
    values: dict[str, float | str]
    label: float
    context: dict[str, dict[str, int]] | None


class StoredVector(_Stored, frozen=True):
    start: float
    time: float
    place: tuple[int, int]
    label: float
    values: dict[str, float | str]
    times: dict[str, float]
    context: dict[str, dict[str, int]]


class StoredSeries(_Stored, frozen=True):
    key: str
    step: float
    clock: float
    closed_until: float
    seen_at: float
    due: float
    readings: int
    review_at: int
    history: dict[str, list[float]]
    pending: list[StoredReading]
    stray: StoredReading | None
    vector: StoredVector | None


class StoredPivot(_Stored, frozen=True):
    elapsed: float
    disorder: float
    series: list[StoredSeries]


_Highest = tuple[float, tuple[str, ...]]


class StoredGroup(_Stored, frozen=True):
    key: str
    place: tuple[int, int]
    rows: list[tuple[bool | float | str | _Highest, ...]]
    totals: list[float | bytes | dict[str, int] | _Highest] | None
    """Bytes are the registers of a HyperLogLog sketch."""


class StoredGather(_Stored, frozen=True):
    span: float
    columns: list[tuple[str, str]]
    """The name and kind of each value in a row."""
    clock: float
    latest: float
    first_open: float
    far_records: int
    spans: dict[int, list[StoredGroup]]
