"""The demo's stream: the UCI Statlog (Shuttle) readings that River ships.

The file's rows are in random order. Its labels only serve to arrange them, as long stretches of
normal operation with runs of recorded faults between, and are not sent.
"""

from dataclasses import dataclass
from itertools import islice

import msgspec
from river.datasets import Shuttle

NORMAL_STRETCHES = (1500, 1200, 1200, 600)
FAULT_ROWS = 40


@dataclass(frozen=True)
class Feed:
    messages: list[bytes]
    faults: list[range]
    """The positions of each run of faulty readings."""

    def faults_between(self, first: int, last: int) -> list[int]:
        """The numbers, from 1, of the runs that reach into these positions."""
        return [n for n, run in enumerate(self.faults, 1) if run.start <= last and first < run.stop]


def shuttle_feed() -> Feed:
    normal = (msgspec.json.encode(row) for row, faulty in Shuttle() if not faulty)
    faults = (msgspec.json.encode(row) for row, faulty in Shuttle() if faulty)
    feed = Feed(list(islice(normal, NORMAL_STRETCHES[0])), [])
    for stretch in NORMAL_STRETCHES[1:]:
        feed.faults.append(range(len(feed.messages), len(feed.messages) + FAULT_ROWS))
        feed.messages.extend([*islice(faults, FAULT_ROWS), *islice(normal, stretch)])
    return feed
