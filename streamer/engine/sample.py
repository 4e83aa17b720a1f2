"""A bounded, even sample of rows that depends only on their positions."""

import msgspec
import numpy as np

from streamer.model.arrays import Ints, Rows

# 2**64 over the golden ratio. Its multiples spread evenly and follow no period of the data.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def lowest(positions: Ints, limit: int) -> Ints:
    """Indexes, in order, of the `limit` positions that a sample keeps."""
    if len(positions) <= limit:
        return np.arange(len(positions))
    return np.sort(np.argpartition(positions.astype(np.uint64) * _GOLDEN, limit)[:limit])


class Sample(msgspec.Struct):
    """Adding rows in one go or in several leaves the same sample."""

    limit: int
    rows: Rows | None = None

    def add(self, rows: Rows, which: Ints) -> None:
        if not len(which):
            return
        rows = rows[which[lowest(rows.positions[which], self.limit)]]
        if self.rows:
            rows = Rows.join([self.rows, rows])
            rows = rows[lowest(rows.positions, self.limit)]
        self.rows = rows
