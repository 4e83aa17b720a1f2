"""What an operator is told of the streams, by /status and by `streamer inspect` alike."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from typing import Any, NamedTuple

import msgspec

from streamer.commands import MuteWindow
from streamer.engine import Engine, StreamStatus
from streamer.events import Event
from streamer.settings.input import matches

Label = int | str
"""A partition as logs and metrics name it: its number, or "TOPIC:NUMBER" with several topics."""
Statuses = Mapping[Any, Sequence[StreamStatus]]
"""The streams of each owned partition, by its label. Other threads read it, so replace it, never
change it."""
StreamId = tuple[Label, str]
"""A stream's partition and key."""
Learned = dict[str, Any]
"""What `learned_by` gives."""

STATES = ("warming_up", "normal", "incident")
_INSPECTION_WAIT = 5.0
"""Seconds that a request waits for the poll loop, which turns several times a second."""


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
        is_live = any(s.last_time is None or abs(now - s.last_time) < max_age for s in streams)
        for stream in streams:
            for event, start in stream.incidents:
                is_recent = stream.last_time is None or now - stream.last_time < max_age
                yield OpenIncident(event, start, is_recent or (event.kind == "silence" and is_live))


def stream_of(key: str, streams: Sequence[StreamStatus]) -> StreamStatus | None:
    """A partition's stream for this key, or else its shared one, which may know the key."""
    candidates = (stream for stream in streams if stream.shared or stream.key == key)
    return min(candidates, key=lambda stream: stream.shared, default=None)


def mutes_of(engine: Engine) -> list[MuteWindow]:
    return [MuteWindow(*mute) for mute in engine.mutes()]


def learned_by(engine: Engine, key: str) -> Learned | None:
    """The key's usual values, modes, cycles and recent incidents, and its mutes."""
    if (inspection := engine.inspect(key)) is None:
        return None
    learned: Learned = msgspec.to_builtins(inspection)
    return learned | {"mutes": [mute for mute in mutes_of(engine) if matches(key, mute.pattern)]}


def count_states(statuses: Statuses) -> dict[str, int]:
    counts: Counter[str] = Counter(s.state for streams in statuses.values() for s in streams)
    return {state: counts[state] for state in STATES}


class Inspections:
    """Lets an HTTP thread ask what streams have learned. Only the poll loop may touch an engine."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._asked: dict[StreamId, futures.Future[Learned | None]] = {}

    def get(self, stream_ids: Sequence[StreamId]) -> dict[StreamId, Learned | None]:
        """Leaves out those for which the loop has not answered in time."""
        with self._lock:
            asked = {
                stream_id: self._asked.setdefault(stream_id, futures.Future())
                for stream_id in stream_ids
            }
        futures.wait(asked.values(), _INSPECTION_WAIT)
        return {stream_id: future.result() for stream_id, future in asked.items() if future.done()}

    def answer(self, inspect: Callable[[Any, str], Learned | None]) -> None:
        """Call on each turn of the loop. `inspect` may raise KeyError for a partition that left."""
        if not self._asked:
            return
        with self._lock:
            asked, self._asked = self._asked, {}
        for stream_id, future in asked.items():
            try:
                future.set_result(inspect(*stream_id))
            except KeyError:
                future.set_result(None)


Inspector = Callable[[Sequence[StreamId]], Mapping[StreamId, Learned | None]]


def document(
    statuses: Statuses, inspector: Inspector, key: str | None = None, state: str | None = None
) -> bytes:
    """JSON for the streams that have this `key` and `state`; the counts cover all of them."""
    chosen = (
        [describe(p, stream) for p in sorted(statuses) for stream in statuses[p]]
        if key is None
        else _describe_key(statuses, inspector, key)
    )
    return msgspec.json.encode(
        {
            "partitions": sorted(statuses),
            "counts": count_states(statuses),
            "streams": [stream for stream in chosen if state in (None, stream["state"])],
        }
    )


def _describe_key(statuses: Statuses, inspector: Inspector, key: str) -> list[dict[str, object]]:
    found = {(p, key): one for p in sorted(statuses) if (one := stream_of(key, statuses[p]))}
    learned = inspector(list(found))
    return [
        describe(stream_id[0], stream, learned.get(stream_id))
        for stream_id, stream in found.items()
        if stream.key == key or learned.get(stream_id)
    ]


def describe(
    partition: Label, stream: StreamStatus, learned: Learned | None = None
) -> dict[str, object]:
    """One stream, ready to be encoded as JSON."""
    model = {
        "number": stream.model,
        "age_records": stream.model_age_records,
        "timestamp": stream.model_time,
    }
    events = sorted((event for event, _ in stream.incidents), key=lambda e: e.kind != "novelty")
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
        "last_time": stream.last_time,
        "muted": stream.muted,
        "modes": stream.modes,
        "unscored": stream.unscored,
        "members": stream.members,
    } | ({} if learned is None else {"learned": learned})
