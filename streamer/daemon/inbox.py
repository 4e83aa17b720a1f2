"""Messages that have been fetched for a partition, and wait for the batch before them."""

from itertools import chain

import numpy as np

from streamer.records import Messages

_BYTES_PER_MESSAGE = 100
"""What a message costs in memory beyond its key and value."""


def weight(messages: Messages) -> int:
    content = chain(filter(None, messages.values), filter(None, messages.keys))
    return sum(map(len, content)) + _BYTES_PER_MESSAGE * len(messages)


class Inbox:
    def __init__(self, offset: int) -> None:
        self.size = 0
        """In bytes."""
        self.next = offset
        """The offset after the last message that has been here."""
        self._runs: list[Messages] = []

    def __bool__(self) -> bool:
        return bool(self._runs)

    def put(self, messages: Messages) -> int:
        """Add those that have not been here before, and return their size."""
        _, messages = _split(messages, self.next)
        if not messages:
            return 0
        self._runs.append(messages)
        self.next = int(messages.offsets[-1]) + 1
        self.size += (added := weight(messages))
        return added

    def batch(self, boundary: int) -> Messages:
        """All that lie on the same side of `boundary` as the first. They stay until `remove`."""
        if len(self._runs) > 1:
            self._runs = [_join(self._runs)]
        before, after = _split(self._runs[0], boundary)
        return before or after

    def remove(self, batch: Messages) -> int:
        """Take out what `batch` has just returned, and return its size."""
        _, rest = _split(self._runs.pop(), int(batch.offsets[-1]) + 1)
        size, self.size = self.size, weight(rest)
        self._runs = [rest] if rest else []
        return size - self.size


def _split(messages: Messages, offset: int) -> tuple[Messages, Messages]:
    at = int(messages.offsets.searchsorted(offset))
    return _rows(messages, slice(at)), _rows(messages, slice(at, None))


def _rows(m: Messages, rows: slice) -> Messages:
    return Messages(m.values[rows], m.keys[rows], m.offsets[rows], m.timestamps[rows])


def _join(runs: list[Messages]) -> Messages:
    return Messages(
        values=list(chain.from_iterable(run.values for run in runs)),
        keys=list(chain.from_iterable(run.keys for run in runs)),
        offsets=np.concatenate([run.offsets for run in runs]),
        timestamps=np.concatenate([run.timestamps for run in runs]),
    )
