"""Messages that have been fetched for a partition, and wait for the batch before them."""

from streamer.kafka.batches import joined, memory_size, rows
from streamer.records import Messages


class Inbox:
    def __init__(self, offset: int) -> None:
        self.size = 0
        """In bytes."""
        self.next = offset
        """The offset after the last message that has been here."""
        self._runs: list[Messages] = []

    def __bool__(self) -> bool:
        return bool(self._runs)

    @property
    def first(self) -> int:
        """The offset of the first message that waits."""
        return int(self._runs[0].offsets[0])

    def put(self, messages: Messages) -> int:
        """Add those that have not been here before, and return their size."""
        _, messages = _split(messages, self.next)
        if not messages:
            return 0
        self._runs.append(messages)
        self.next = int(messages.offsets[-1]) + 1
        self.size += (added := memory_size(messages))
        return added

    def batch(self, boundary: int) -> Messages:
        """All that lie on the same side of `boundary` as the first. They stay until `remove`."""
        if len(self._runs) > 1:
            self._runs = [joined(self._runs)]
        before, after = _split(self._runs[0], boundary)
        return before or after

    def remove(self, batch: Messages) -> int:
        """Take out what `batch` has just returned, and return its size."""
        _, rest = _split(self._runs.pop(), int(batch.offsets[-1]) + 1)
        size, self.size = self.size, memory_size(rest)
        self._runs = [rest] if rest else []
        return size - self.size


def _split(messages: Messages, offset: int) -> tuple[Messages, Messages]:
    at = int(messages.offsets.searchsorted(offset))
    return rows(messages, slice(at)), rows(messages, slice(at, None))
