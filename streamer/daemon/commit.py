"""The commit order. docs/guarantees.md follows it step by step."""

from collections.abc import Sequence
from dataclasses import dataclass

from streamer.kafka.client import Outgoing, Writer
from streamer.state import Checkpoint, Store


@dataclass(frozen=True)
class Committer:
    """One partition's way out. It makes one commit at a time, on any thread."""

    writer: Writer
    store: Store
    state_topic: str
    partition: int

    def commit(self, output: Sequence[Outgoing], offset: int, state: Checkpoint | None) -> int:
        """Return the bytes of state written.

        In a transaction the steps take effect together. Without one, each is acknowledged before
        the next begins, so an offset never passes its events and state never passes the offset.
        """
        parts, head, deletions = (
            [Outgoing(self.state_topic, key, value, self.partition) for key, value in records]
            for records in (self.store.write(state) if state else ([], [], []))
        )
        self.writer.begin()
        self.writer.send(output)
        self.writer.send_offset(offset)
        self.writer.send(parts)
        self.writer.send(head)
        self.writer.send(deletions)
        self.writer.end()
        return sum(record.size for record in (*parts, *head, *deletions))
