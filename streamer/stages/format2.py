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
    period: float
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


class StoredTotal(_Stored, frozen=True):
    """Groups are numbered in the order of `StoredGather.spans`. Numbers are little-endian."""

    numbers: bytes = b""
    """A float64 for each group."""
    entries: bytes = b""
    """Three rows of uint32: each entry's group, the CRC-32 of its value, and its count."""
    texts: list[str] = []
    """Of each entry, or the context of each group's highest value."""
    sketches: dict[int, bytes] = {}
    """By group, the registers of a HyperLogLog sketch."""


class StoredGather(_Stored, frozen=True):
    layout: tuple[float, list[tuple[str, str, int]]]
    """The span's seconds, and each total's name, kind and number of context fields."""
    clock: float
    latest: float
    first_open: float
    far_records: int
    until_compaction: int
    spans: list[tuple[int, list[str]]]
    """Each open span's number and keys."""
    places: list[tuple[int, int]]
    totals: list[StoredTotal]
