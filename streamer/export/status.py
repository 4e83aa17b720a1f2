"""The document behind /status: each stream's state, warm-up, model and open incident."""

from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec

from streamer.engine import StreamStatus

Statuses = Mapping[int, Sequence[StreamStatus]]
"""The streams of each owned partition. Other threads read it, so replace it, never change it."""

STATES = ("warming_up", "normal", "incident")


def count_states(statuses: Statuses) -> dict[str, int]:
    counts: Counter[str] = Counter(s.state for streams in statuses.values() for s in streams)
    return {state: counts[state] for state in STATES}


def document(statuses: Statuses, key: str | None = None, state: str | None = None) -> bytes:
    """JSON for the streams that have this `key` and `state`; the counts cover all of them."""
    return msgspec.json.encode(
        {
            "partitions": sorted(statuses),
            "counts": count_states(statuses),
            "streams": [
                _describe(partition, stream)
                for partition in sorted(statuses)
                for stream in statuses[partition]
                if key in (None, stream.key) and state in (None, stream.state)
            ],
        }
    )


def _describe(partition: int, stream: StreamStatus) -> dict[str, object]:
    model = {
        "number": stream.model,
        "age_records": stream.model_age_records,
        "timestamp": stream.model_time,
    }
    return {
        "partition": partition,
        "key": stream.key,
        "shared": stream.shared,
        "state": stream.state,
        "records": stream.records,
        "warmup": stream.warmup,
        "score": stream.score,
        "model": model if stream.model else None,
        "feedback": {"real": stream.feedback_real, "normal": stream.feedback_normal},
        "incident": stream.incident,
    }
