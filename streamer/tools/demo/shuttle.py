"""The demo's stream: the UCI Statlog (Shuttle) readings that River ships.

The file's rows are in random order. Its labels only serve to arrange them, as long stretches of
normal operation with runs of recorded faults between, and are not sent.
"""

from dataclasses import dataclass
from itertools import islice

import msgspec
from river.datasets import Shuttle

NORMAL_STRETCHES = (2500, 2000, 2000, 1000)
FAULT_ROWS = 40


@dataclass(frozen=True)
class Feed:
    messages: list[bytes]
    faults: list[range]
    """The positions of each run of faulty readings."""

    def fault_at(self, position: int) -> int | None:
        """The number, from 1, of the run that holds `position`."""
        return next((n for n, run in enumerate(self.faults, 1) if position in run), None)


def shuttle_feed() -> Feed:
    normal = (msgspec.json.encode(row) for row, faulty in Shuttle() if not faulty)
    faults = (msgspec.json.encode(row) for row, faulty in Shuttle() if faulty)
    feed = Feed(list(islice(normal, NORMAL_STRETCHES[0])), [])
    for stretch in NORMAL_STRETCHES[1:]:
        feed.faults.append(range(len(feed.messages), len(feed.messages) + FAULT_ROWS))
        feed.messages.extend([*islice(faults, FAULT_ROWS), *islice(normal, stretch)])
    return feed
