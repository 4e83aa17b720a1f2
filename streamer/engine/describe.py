"""The parts of an event that tell of one record: its id, place, time and main features."""

import hashlib
import math
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

import msgspec

from streamer.engine.prepare import Columns
from streamer.events import Contribution, KafkaSource, Source
from streamer.model.arrays import Rows
from streamer.model.explain import explain
from streamer.model.model import Model

MOST_FEATURES = 5
LEAST_SHARE = 0.05
_EPOCH = datetime.fromtimestamp(0, UTC)


def source_at(origin: Source, offset: int) -> Source:
    field = "offset" if isinstance(origin, KafkaSource) else "row"
    return msgspec.structs.replace(origin, **{field: offset})


def identifier(*parts: object) -> str:
    """The same 20 hexadecimal digits for the same parts."""
    return hashlib.blake2b(msgspec.json.encode(parts), digest_size=10).hexdigest()


def timestamp(seconds: float) -> str | None:
    """RFC 3339 in UTC, to the millisecond; None for a time that is unknown or has no date."""
    try:
        moment = _EPOCH + timedelta(milliseconds=round(seconds * 1000))
    except (ValueError, OverflowError):
        return None
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def rounded(value: float, digits: int = 6) -> float:
    return float(f"{value:.{digits}g}") if math.isfinite(value) else 0.0


def contributions(
    model: Model, row: Rows, columns: Columns, texts: Mapping[float, str]
) -> list[Contribution]:
    """The main features of one row, largest share first."""
    shares, usual = explain(model, row, MOST_FEATURES)
    observed, expected = columns.expand(row.values[0]), columns.expand(usual)
    result = []
    for i, exact in [pair for pair in shares if pair[1] >= LEAST_SHARE] or shares[:1]:
        feature, share = columns.features[i], round(exact, 3)
        if feature.kind == "category":
            seen, normal = texts.get(observed[i], ""), texts.get(expected[i])
            result.append(Contribution(feature.name, seen, normal, share))
        else:
            result.append(
                Contribution(feature.name, rounded(observed[i], 7), rounded(expected[i]), share)
            )
    return result
