"""All that the daemon asks of a Kafka library.

Any method may raise Retriable, which is worth another try, or StreamerError, which is not.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from streamer.records import Messages
from streamer.settings.kafka import KafkaSettings

MAX_RECORD_BYTES = 1_000_000
"""For key, value and headers together. A broker accepts a little more by default."""
POLL_BYTES = 8 << 20
"""The decompressed bytes after which a poll returns."""
MESSAGE_OVERHEAD = 100
"""Bytes that a message costs in memory beyond its key and value."""
REQUEST_TIMEOUT = 30.0
"""Seconds for one step of a commit."""
ABORT_TIMEOUT = 5.0
"""Seconds for an abort. A new producer ends the transaction as well."""
METADATA_AGE = 10.0
"""Seconds after which a client asks again which partitions a topic has."""
_PORTION_BYTES = 16 << 20
"""Sent before the acknowledgements are awaited, since a producer buffers all that it is given."""


class Retriable(Exception):
    """A broker is away, or another replica has taken over."""


class InstanceFenced(Retriable):
    """A later join has claimed this member's instance id. The member is of no more use."""


class Place(NamedTuple):
    topic: str
    partition: int


class OutOfRange(Retriable):
    def __init__(self, places: Iterable[Place]) -> None:
        super().__init__("the next offset is no longer in the topic")
        self.places = list(places)


class Position(NamedTuple):
    """A group's committed offset."""

    offset: int
    topic_id: str
    """Of the topic that the offset counts in. Empty if another program has set the offset."""


class Unreadable(bytes):
    """Stands, empty, for the value of a message that could not be taken out of its batch."""

    detail: str

    def __new__(cls, detail: str) -> "Unreadable":
        value = super().__new__(cls)
        value.detail = detail
        return value


class Cut(bytes):
    """The start of a value that is too large to hold."""

    missing: int
    """Bytes that follow it."""


class Outgoing(NamedTuple):
    topic: str
    key: bytes
    value: bytes | None
    partition: int | None = None
    headers: Sequence[tuple[str, bytes]] = ()

    @property
    def size(self) -> int:
        return len(self.key) + len(self.value or b"")


class Generation(NamedTuple):
    """Proof of membership. The group refuses offsets that come with an outdated one (KIP-447)."""

    member: str
    number: int
    metadata: Any
    """The same, as the client library wants it."""


class Listener(Protocol):
    """Is called during `Member.poll`, though perhaps on another thread. It must not raise."""

    def joined(self, generation: Generation | None) -> None:
        """Comes before any other call, and after each poll. None is outside the group."""

    def assigned(self, places: list[Place]) -> None:
        """These partitions are new. They stay paused until `Member.seek`."""

    def revoked(self, places: list[Place]) -> None:
        """The next owner waits until this returns."""

    def lost(self, places: list[Place]) -> None:
        """The next owner may have begun already."""


class Member(Protocol):
    """A member of the consumer group. Only `commit` may be called from a second thread."""

    def subscribe(self, topics: Sequence[str]) -> None: ...

    def poll(self, timeout: float) -> dict[Place, Messages]:
        """About `POLL_BYTES` at most. Raises OutOfRange if a position is gone."""

    def seek(self, place: Place, offset: int) -> None:
        """Fetch from here on, paused or not before."""

    def pause(self, place: Place) -> None: ...

    def resume(self, place: Place) -> None: ...

    def position(self, place: Place) -> int:
        """All messages below this offset have been handed out. It passes transaction markers."""

    def commit(self, offsets: Mapping[Place, Position]) -> None:
        """Outside a transaction. The group refuses it from a member that has been evicted."""

    def close(self, places: list[Place]) -> None:
        """Tell the listener that `places` are revoked, and then leave the group."""


class Writer(Protocol):
    """A producer. Making one with a transactional id fences every earlier one with that id, and
    aborts its open transaction. Without an id, only `send` and `close` may be called."""

    def begin(self) -> None: ...

    def send(self, records: Iterable[Outgoing]) -> None:
        """Return once all are acknowledged."""

    def send_offsets(self, offsets: Mapping[Place, Position], generation: Generation) -> None: ...

    def end(self) -> None: ...

    def abort(self) -> None: ...

    def close(self) -> None:
        """Drop what is unsent."""


@dataclass(frozen=True)
class Client:
    member: Callable[[KafkaSettings, float, Listener], Member]
    """The number is the seconds for which a broker may gather messages for a fetch."""
    writer: Callable[[KafkaSettings, str | None], Writer]
    """The text is the transactional id."""


def transactional_id(settings: KafkaSettings, place: Place) -> str:
    return f"{settings.group}:{place.topic}:{place.partition}"


def heartbeat_interval(settings: KafkaSettings) -> float:
    """A member learns of a rebalance from a heartbeat, so they are frequent."""
    return min(1.0, settings.session_timeout / 5)


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def portions(records: Iterable[Outgoing]) -> Iterator[list[Outgoing]]:
    """Split `records` into lists that a producer's buffer can hold."""
    portion, size = [], 0
    for record in records:
        portion.append(record)
        size += record.size + 256
        if size >= _PORTION_BYTES:
            yield portion
            portion, size = [], 0
    if portion:
        yield portion
