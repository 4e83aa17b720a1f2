"""What an operator is told of the streams, by /status and by `streamer inspect` alike."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from typing import Any, NamedTuple

import msgspec

from streamer.engine import StreamStatus
from streamer.events import Event

Inspection = Any  # SHIM

Statuses = Mapping[Any, Sequence[StreamStatus]]
"""The streams of each owned partition, by its number, or by "TOPIC:NUMBER" with several topics.
Other threads read it, so replace it, never change it."""
Place = tuple[int | str, str]
"""A stream's partition and key."""

STATES = ("warming_up", "normal", "incident")
_INSPECTION_WAIT = 5.0
"""Seconds that a request waits for the poll loop, which turns several times a second."""


def incidents_of(stream: Any) -> tuple[tuple[Event, float | None], ...]:  # SHIM
    if hasattr(stream, "incidents"):
        return tuple(stream.incidents)
    return ((stream.incident, stream.incident_start),) if stream.incident else ()


class OpenIncident(NamedTuple):
    event: Event
    start: float | None
    current: bool
    """False while it is known only from records of an old backlog."""


def open_incidents(statuses: Statuses, now: float, max_age: float) -> Iterator[OpenIncident]:
    """An incident is current if its stream's last record is under `max_age` seconds old.

    A silent stream has no such record, so its partition's other streams stand in for it.
    """
    for streams in statuses.values():
        times = (getattr(stream, "last_time", None) for stream in streams)  # SHIM
        is_live = any(time is None or abs(now - time) < max_age for time in times)
        for stream in streams:
            for event, start in incidents_of(stream):
                last = getattr(stream, "last_time", start)  # SHIM
                is_recent = last is None or now - last < max_age
                yield OpenIncident(event, start, is_recent or (event.kind == "silence" and is_live))


def severity(stream: StreamStatus) -> tuple[float, float]:
    """Sorts streams from best to worst: by their worst open incident, then their last score."""
    worst = max((event.score for event, _ in incidents_of(stream)), default=0.0)
    return worst, -1.0 if stream.score is None or math.isnan(stream.score) else stream.score


def count_states(statuses: Statuses) -> dict[str, int]:
    counts: Counter[str] = Counter(s.state for streams in statuses.values() for s in streams)
    return {state: counts[state] for state in STATES}


class Inspections:
    """Lets an HTTP thread ask what streams have learned. Only the poll loop may touch an engine."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._asked: dict[Place, futures.Future[Inspection | None]] = {}

    def get(self, places: Sequence[Place]) -> dict[Place, Inspection | None]:
        """Leaves out those for which the loop has not answered in time."""
        with self._lock:
            asked = {place: self._asked.setdefault(place, futures.Future()) for place in places}
        futures.wait(asked.values(), _INSPECTION_WAIT)
        return {place: future.result() for place, future in asked.items() if future.done()}

    def answer(self, inspect: Callable[[Any, str], Inspection | None]) -> None:
        """Call on each turn of the loop. `inspect` may raise KeyError for a partition that left."""
        if not self._asked:
            return
        with self._lock:
            asked, self._asked = self._asked, {}
        for place, future in asked.items():
            try:
                future.set_result(inspect(*place))
            except KeyError:
                future.set_result(None)


Inspector = Callable[[Sequence[Place]], Mapping[Place, Inspection | None]]


def document(
    statuses: Statuses, inspector: Inspector, key: str | None = None, state: str | None = None
) -> bytes:
    """JSON for the streams that have this `key` and `state`; the counts cover all of them."""
    chosen = [
        (partition, stream)
        for partition in sorted(statuses)
        for stream in statuses[partition]
        if key in (None, stream.key) and state in (None, stream.state)
    ]
    learned = {} if key is None else inspector([(p, key) for p, s in chosen if not s.shared])
    return msgspec.json.encode(
        {
            "partitions": sorted(statuses),
            "counts": count_states(statuses),
            "streams": [
                describe(p, s, None if s.shared else learned.get((p, s.key))) for p, s in chosen
            ],
        }
    )


def describe(
    partition: int | str, stream: StreamStatus, learned: Inspection | None = None
) -> dict[str, object]:
    """One stream, ready to be encoded as JSON."""
    model = {
        "number": stream.model,
        "age_records": stream.model_age_records,
        "timestamp": stream.model_time,
    }
    events = sorted((event for event, _ in incidents_of(stream)), key=lambda e: e.kind != "novelty")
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
        "incident": events[0] if events else None,
        "open_incidents": events,
        "last_time": getattr(stream, "last_time", None),  # SHIM
        "muted": getattr(stream, "muted", False),  # SHIM
        "modes": getattr(stream, "modes", 1),  # SHIM
        "unscored": getattr(stream, "unscored", None),  # SHIM
    } | ({} if learned is None else {"learned": learned})
