"""The sliding window of normal rows: a ring of sealed segments, and the one being filled."""

import msgspec
import numpy as np

from streamer.engine.sample import Sample
from streamer.model.arrays import Rows

SEGMENTS = 16
SEGMENT_ROWS = 256
SEGMENT_RECORDS = 1024
YOUNG_SEGMENT_RECORDS = 128


class Period(msgspec.Struct):
    """A stretch of a stream, with a sample of its rows."""

    start: int
    """The position of its first record."""
    began: float = 0.0
    """The stream's clock at its start."""
    sample: Sample = msgspec.field(default_factory=lambda: Sample(SEGMENT_ROWS))

    def complete(self, position: int, clock: float | None, span: float, least: int) -> bool:
        """Whether it has at least `least` records and has lasted as long as a segment does.

        That is a sixteenth of `span` in event time and SEGMENT_RECORDS, or while the stream is
        young as many records as came before.
        """
        records = position - self.start
        lasted = clock is None or clock - self.began >= span / SEGMENTS
        return records >= least and (
            records >= self.start or (lasted and records >= SEGMENT_RECORDS)
        )


def compact(rows: Rows) -> Rows:
    """A fit needs only each feature's longest repeat, which all rows can share in memory."""
    longest = np.broadcast_to(rows.repeats.max(axis=0), rows.repeats.shape)
    return msgspec.structs.replace(rows, repeats=longest)


def store(segments: dict[int, Rows], period: Period) -> None:
    """Put a period's sample into the ring. A period that admitted nothing evicts nothing."""
    if period.sample.rows:
        segments[period.start] = compact(period.sample.rows)
    while len(segments) > SEGMENTS:
        del segments[min(segments)]
