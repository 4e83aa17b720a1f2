"""What a format must do, and the plain way to do the rest."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self, TypeGuard, TypeVar

from streamer.decode import limits
from streamer.decode.columns import Columns, Wanted, from_records, join
from streamer.decode.results import Unusable
from streamer.decode.values import Record

_RECORDS_AT_ONCE = 512
"""Records that are kept as dictionaries before they become columns, to bound the memory."""
_T = TypeVar("_T")


class Parsed(bytes):
    """A message with its records, where those depend on more than its bytes."""

    records: list[Record | Unusable]

    @classmethod
    def of(
        cls, value: bytes, read: Callable[[bytes, _T], list[Record | Unusable]], context: _T
    ) -> Self:
        parsed = cls(value)
        try:
            parsed.records = read(value, context)
        except Unusable as fault:
            parsed.records = [fault.kept()]
        return parsed


def is_within_limits(value: bytes | None) -> TypeGuard[bytes]:
    return 0 < len(value or b"") <= limits.MESSAGE_BYTES


class Format(ABC):
    """`parse` defines a format. A faster `columns` must give just what the plain one would."""

    routing_only = False
    """Set where only keys and times are read. The format must then keep no state."""

    @abstractmethod
    def parse(self, value: bytes) -> list[Record | Unusable]:
        """Each record of a message, or why it is none. Raises `Unusable` for the whole message."""

    def prepare(
        self, values: Sequence[bytes | None], keys: Sequence[bytes | None] = (), topic: str = ""
    ) -> Sequence[bytes | None]:
        """Sees each message once, in order, and gives the values to read. Only this may raise
        `Unavailable`."""
        return values

    def dump(self) -> bytes:
        """What `prepare` has kept of earlier messages."""
        return b""

    def load(self, state: bytes) -> None:  # noqa: B027
        """Go on from a dump."""

    def forget(self) -> None:  # noqa: B027
        """Let `columns` report every field name as new again, in `Columns.names`."""

    def records(self, value: bytes | None) -> list[Record | Unusable]:
        """`parse` within the limits. Every message gives at least one entry."""
        if isinstance(value, Parsed):
            return value.records
        if not value:
            return [Unusable("empty", "the message has no value")]
        if len(value) > limits.MESSAGE_BYTES:
            return [Unusable("too_large", f"a message may have {limits.MESSAGE_BYTES} bytes")]
        try:
            return self.parse(value)
        except Unusable as fault:
            return [fault.kept()]

    def records_of_each(self, values: Sequence[Any]) -> Iterator[list[Record | Unusable]]:
        """`records` of each message in turn. A table parses several rows at once."""
        return map(self.records, values)

    def to_message(self, value: bytes, record: Record | Unusable) -> bytes:
        """What `produce` sends for a file's row, whose first record is `record`."""
        return value

    def columns(self, values: Sequence[bytes | None], wanted: Wanted) -> Columns:
        """The wanted fields of all the records in `values`."""
        return self.plain_columns(enumerate(values), wanted)

    def plain_columns(self, values: Iterable[tuple[int, bytes | None]], wanted: Wanted) -> Columns:
        """`columns` by way of `parse`, for messages given with their index."""
        parts, records, refused = [], [], []
        for message, value in values:
            for item, record in enumerate(self.records(value)):
                if isinstance(record, Unusable):
                    refused.append((message, item, record))
                else:
                    records.append((message, item, record))
            if len(records) >= _RECORDS_AT_ONCE:
                parts.append(from_records(wanted, records))
                records.clear()
        if records:
            parts.append(from_records(wanted, records))
        columns = join(wanted, parts)
        columns.refused = refused
        return columns
