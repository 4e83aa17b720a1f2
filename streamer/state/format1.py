"""The engine's parts as stored in format 1, which release 8c887fc wrote. This file must not change.

Each part is MessagePack. A stream's parts are named `KIND/KEY`, or `KIND` alone for the stream
that keys over the limit share. KIND is `live`, `model`, `cases`, or `segment-START` with the
position of the segment's first record. The partition has one more part, `epochs`.

A position counts a stream's records from 0. Values are in model units: a counter is its rate a
second, a `log` feature is sign(x) log(1 + |x|), a missing value is filled, a category is its code
or -1 if missing, and all are float32. The columns are the features of the head, in their order.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.state.envelope import BadState

_T = TypeVar("_T")
_SEGMENT = "segment-"


class _Stored(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """No field has a default, so that one which is missing is an error, as is an unknown one."""


class ArrayV1(_Stored, frozen=True, array_like=True):
    dtype: Literal["<f4", "<f8", "<i8", "|u1", "|b1"]
    shape: tuple[int, ...]
    data: bytes

    def __post_init__(self) -> None:
        np.frombuffer(self.data, self.dtype).reshape(self.shape)  # raises if they disagree

    def unpack(self) -> NDArray[Any]:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape).copy()


class RowsV1(_Stored, frozen=True):
    """Records of one stream, without their times."""

    values: ArrayV1
    """(n, d)"""
    trend: ArrayV1
    """(n, d) the moving average of the records before each, with a weight of 0.2 on the last."""
    repeats: ArrayV1
    """(n, d) records for which a value had not changed; in a segment, each column's largest."""
    positions: ArrayV1


class SampleV1(_Stored, frozen=True):
    limit: int
    rows: RowsV1 | None


class PeriodV1(_Stored, frozen=True):
    """A stretch of a stream that began at position `start`, when its clock read `began`."""

    start: int
    began: float
    sample: SampleV1


class PastV1(_Stored, frozen=True):
    """The last record's values and repeats, and each counter's last count with its time."""

    values: ArrayV1
    repeats: ArrayV1
    counts: ArrayV1
    count_times: ArrayV1


class ScoredV1(_Stored, frozen=True):
    rows: RowsV1
    scores: ArrayV1
    elevated: ArrayV1
    times: ArrayV1


class AdmissionV1(_Stored, frozen=True):
    """The latest records, all of them, which are neither admitted nor held back yet."""

    waiting: list[ScoredV1]
    after_hot: bool


class ClockV1(_Stored, frozen=True):
    """Seconds that have passed since the warm-up, and the last median timestamp, if any."""

    elapsed: float
    latest: float | None


class DepartureV1(_Stored, frozen=True):
    """A run of held-back rows up to position `until`. `severity` is their scores' mean log10."""

    period: PeriodV1
    until: int
    severity: float
    runs: int


class ProgressV1(_Stored, frozen=True):
    past: PastV1
    decide_at: int
    seen: int
    """Records so far."""
    warmup: list[tuple[ArrayV1, ArrayV1]]
    """Values and repeats while the stream warms up. NaN where a feature has never had a value."""
    trend: ArrayV1 | None
    unease: float
    """The moving average of the raw scores."""
    admission: AdmissionV1
    clock: ClockV1
    segment: PeriodV1
    """The segment being filled. An earlier sample of it may be among the stored segments."""
    departure: DepartureV1 | None
    fault_confirmed: bool
    """Whether the departure's incident was marked real."""
    drift: list[float]
    refit_wanted: bool
    requested_at: int | None
    """Where a refit was asked for that has not taken effect, which it does at `due_at`."""
    due_at: int
    adopting: bool
    """Whether that refit makes a departure the new normal. Its rows are a segment already."""
    version: int
    """Models so far."""
    fitted_at: int
    fitted_time: float | None


class TrackerV1(_Stored, frozen=True):
    """The positions of the last anomalous records, and the open incident's size and peak."""

    recent: list[int]
    records: int
    peak: float
    reported_peak: float
    reported_records: int


class ContributionV1(_Stored, frozen=True):
    name: str
    observed: float | str
    expected: float | str | None
    share: float


class IncidentV1(_Stored, frozen=True):
    """The open incident, as its last event told of it. Times are NaN where records have none."""

    id: str
    key: str
    start: float
    type: Literal["opened", "updated", "resolved"]
    event_id: str
    score: float
    records: int
    model: int
    offset: int
    time: float
    features: list[ContributionV1]


class WatchV1(_Stored, frozen=True):
    tracker: TrackerV1
    incident: IncidentV1 | None
    score: float | None
    texts: dict[int, str]
    """The texts of the category codes that the warm-up had."""
    epoch: int
    heard_at: float
    """`EpochsV1.elapsed` when the last record came."""


class CasebookV1(_Stored, frozen=True):
    """Anomalous rows of recent and of judged incidents, by incident id, oldest first."""

    recent: dict[str, SampleV1]
    verdicts: dict[str, Literal["real", "normal"]]
    """Given since the last refit was asked for. These override `real` and `normal`."""
    real: dict[str, RowsV1]
    normal: dict[str, RowsV1]
    revision: int


class ScalingV1(_Stored, frozen=True):
    centre: ArrayV1
    spread: ArrayV1
    knee: ArrayV1
    tolerance: ArrayV1 | None


class BagV1(_Stored, frozen=True):
    coefficients: ArrayV1
    gamma: float


class ViewV1(_Stored, frozen=True):
    scaling: ScalingV1
    mean: ArrayV1
    scatter: ArrayV1
    basis: ArrayV1
    bag: BagV1
    support: ArrayV1
    typical: float
    unit: float


class RarityV1(_Stored, frozen=True):
    column: int
    codes: ArrayV1
    surprise: ArrayV1
    unseen: float


class BoundsV1(_Stored, frozen=True):
    low: ArrayV1
    high: ArrayV1


class InnovationV1(_Stored, frozen=True):
    phi: ArrayV1


class CalibrationV1(_Stored, frozen=True):
    typical: float
    threshold: float
    elevated: float


class ModelV1(_Stored, frozen=True):
    rarities: list[RarityV1]
    bounds: BoundsV1
    patience: ArrayV1
    level: ViewV1
    time: tuple[InnovationV1, ViewV1] | None
    persistence: float
    calibration: CalibrationV1


class EpochsV1(_Stored, frozen=True):
    """The partition's time, cut into spans of `keys.idle_after`."""

    number: int
    elapsed: float
    """Seconds in all finished epochs."""
    began: float
    """The timestamp at which this epoch began; NaN without timestamps."""
    records: int
    streams: int
    partial: ArrayV1


class StreamV1(_Stored, frozen=True):
    """All parts of one key."""

    progress: ProgressV1
    watch: WatchV1
    model: ModelV1 | None
    casebook: CasebookV1 | None
    segments: dict[int, RowsV1]
    """The window, by each segment's first position, oldest first."""


class PartitionV1(_Stored, frozen=True):
    epochs: EpochsV1 | None
    streams: dict[str | None, StreamV1]
    """The shared stream's key is None."""


def read(parts: Mapping[str, bytes]) -> PartitionV1:
    """Decode every part. Raises BadState for a part or field that is unknown or missing."""
    epochs = None
    by_key: defaultdict[str | None, dict[str, tuple[str, bytes]]] = defaultdict(dict)
    for name, data in parts.items():
        if name == "epochs":
            epochs = _decode((name, data), EpochsV1)
        else:
            kind, keyed, key = name.partition("/")
            by_key[key if keyed else None][kind] = name, data
    return PartitionV1(epochs, {key: _read_stream(key, own) for key, own in by_key.items()})


def _read_stream(key: str | None, parts: dict[str, tuple[str, bytes]]) -> StreamV1:
    if "live" not in parts:
        raise BadState(f"it is damaged: the key {key!r} lacks its part 'live'")
    progress, watch = _decode(parts.pop("live"), tuple[ProgressV1, WatchV1])
    if progress.version and "model" not in parts:
        raise BadState(f"it is damaged: the key {key!r} lacks its part 'model'")
    model = _decode(parts.pop("model"), ModelV1) if "model" in parts else None
    casebook = _decode(parts.pop("cases"), CasebookV1) if "cases" in parts else None
    segments = {}
    for kind, part in parts.items():
        start = kind.removeprefix(_SEGMENT)
        if start == kind or not start.isdecimal():
            raise BadState(f"format 1 has no part {part[0]!r}")
        segments[int(start)] = _decode(part, RowsV1)
    return StreamV1(progress, watch, model, casebook, dict(sorted(segments.items())))


def _decode(part: tuple[str, bytes], schema: type[_T]) -> _T:
    name, data = part
    try:
        return msgspec.msgpack.decode(data, type=schema)
    except msgspec.DecodeError as error:
        raise BadState(f"its part {name!r} is not in format 1: {error}") from error
