"""All that the daemon asks of a Kafka library.

Any method may raise Interrupted, which is worth another try, or StreamerError, which is not.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from streamer.records import Messages
from streamer.settings.kafka import KafkaSettings

MAX_RECORD_BYTES = 1_000_000
"""For key, value and headers together. A broker accepts a little more by default."""
FETCH_BYTES = 4 << 20
FETCH_WAIT = 0.2
"""Seconds that a broker may hold a fetch, and the requests behind it, for want of messages."""
REQUEST_TIMEOUT = 30.0
TRANSACTION_TIMEOUT = 120.0
_PORTION_BYTES = 16 << 20


class Interrupted(Exception):
    """A broker is away, or another replica has taken over."""


class Outgoing(NamedTuple):
    topic: str
    key: bytes
    value: bytes | None
    partition: int | None = None
    headers: Sequence[tuple[str, bytes]] = ()

    @property
    def size(self) -> int:
        return len(self.key) + len(self.value or b"")


class Progress(NamedTuple):
    """Where a member stands in a partition. None is not known yet."""

    position: int | None
    """All messages below this offset have been handed out. It passes transaction markers."""
    end: int | None
    """The partition's end, as of the last fetch."""


class Listener(Protocol):
    """Is called during `Member.poll`, though perhaps on another thread. It must not raise."""

    def assigned(self, partitions: list[int]) -> None:
        """These partitions are new. They stay paused until `Member.seek`."""

    def revoked(self, partitions: list[int]) -> None:
        """The next owner waits until this returns."""

    def lost(self, partitions: list[int]) -> None:
        """The next owner may have begun already."""


class Member(Protocol):
    """A member of the consumer group. Only `commit` may be called from a second thread."""

    def poll(self, timeout: float) -> dict[int, Messages]:
        """What has been fetched, by partition. Raises OutOfRange if a position is gone."""

    def seek(self, partition: int, offset: int) -> None:
        """Fetch from here on, paused or not before."""

    def pause(self, partition: int) -> None: ...

    def resume(self, partition: int) -> None: ...

    def progress(self, partition: int) -> Progress: ...

    def commit(self, partition: int, offset: int) -> None:
        """Outside a transaction. The group refuses it from a member that has been evicted."""

    def close(self, partitions: list[int]) -> None:
        """Tell the listener that `partitions` are revoked, and then leave the group."""


class OutOfRange(Interrupted):
    def __init__(self, partitions: Iterable[int]) -> None:
        super().__init__("the next offset is no longer in the topic")
        self.partitions = list(partitions)


class Writer(Protocol):
    """Writes for one input partition. After any error it must be closed, not used again.

    With `exactly_once`, making one fences every earlier writer of the partition and aborts its
    open transaction. With `at_least_once`, `begin` and `end` do nothing.
    """

    def begin(self) -> None: ...

    def send(self, records: Iterable[Outgoing]) -> None:
        """Return once all are acknowledged."""

    def send_offset(self, offset: int) -> None: ...

    def end(self) -> None: ...

    def close(self) -> None:
        """Drop what is unsent. It may be called while another thread is stuck in a commit."""


class Reader(Protocol):
    """Reads committed messages and offsets without joining the group."""

    def bounds(self, topic: str, partition: int) -> tuple[int, int]:
        """The first offset, and the one after the last."""

    def committed(self, topic: str, partition: int) -> int | None: ...

    def seek(self, topic: str, partition: int, offset: int) -> None: ...

    def poll(self, timeout: float) -> tuple[Messages, int]:
        """Messages of the partition last sought, and the position after them."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Client:
    member: Callable[[KafkaSettings, Listener], Member]
    writer: Callable[[KafkaSettings, int, Member], Writer]
    reader: Callable[[KafkaSettings, float], Reader]
    """The number is how long a broker may hold its fetches, as `FETCH_WAIT`."""


def transactional_id(settings: KafkaSettings, partition: int) -> str:
    return f"{settings.group}:{settings.topic}:{partition}"


def heartbeat_interval(settings: KafkaSettings) -> float:
    """A member learns of a rebalance from a heartbeat, so they are frequent."""
    return min(1.0, settings.session_timeout / 5)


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
