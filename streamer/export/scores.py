"""The messages of the scores topic: one for each record that reached the detector."""

from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec
import numpy as np

from streamer.engine import Output
from streamer.events import VERSION, KafkaSource
from streamer.records import Batch

_YEAR_1, _YEAR_10000 = -62_135_596_800, 253_402_300_799
"""The seconds since the epoch that RFC 3339 can write."""


class _Reading(msgspec.Struct):
    observed: float
    expected: float
    low: float
    high: float


class _Score(msgspec.Struct, omit_defaults=True):
    """A number that is NaN is written as null."""

    version: int
    key: str
    time: datetime | None
    score: float
    source: KafkaSource
    features: dict[str, _Reading] = {}


def score_records(
    batch: Batch, output: Output, topic: str, partition: int
) -> Iterator[tuple[bytes, bytes]]:
    """Each record's Kafka key and value, with its features if `output` has expected values."""
    columns = batch.key_index, batch.times.round(3), batch.offsets, output.scores.round(5)
    rows = zip(*(column.tolist() for column in columns), _readings(batch, output), strict=True)
    for index, seconds, offset, score, features in rows:
        key, source = batch.keys[index], KafkaSource(topic, partition, offset)
        time = datetime.fromtimestamp(seconds, UTC) if _YEAR_1 < seconds < _YEAR_10000 else None
        yield key.encode(), msgspec.json.encode(_Score(VERSION, key, time, score, source, features))


def _readings(batch: Batch, output: Output) -> Iterator[dict[str, _Reading]]:
    if (bands := output.bands) is None:
        yield from ({} for _ in range(len(batch)))
        return
    numbers = [(i, f.name) for i, f in enumerate(batch.features) if f.kind != "category"]
    table = np.stack([bands.observed, bands.expected, bands.low, bands.high], axis=2)
    for row in table:
        values, known = row.tolist(), ~np.isnan(row).all(axis=1)
        yield {name: _Reading(*values[i]) for i, name in numbers if known[i]}
