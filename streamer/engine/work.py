"""A batch on its way through the streams."""

from dataclasses import dataclass, field

from streamer.engine.describe import source_at
from streamer.events import Anomaly, Event, Source
from streamer.model.arrays import Floats
from streamer.records import Batch


@dataclass(slots=True)
class Work:
    """A batch in progress, and what has come of it so far, by row."""

    batch: Batch
    origin: Source
    explain_all: bool
    scores: Floats
    events: list[tuple[int, Event]] = field(default_factory=list)
    anomalies: list[tuple[int, Anomaly]] = field(default_factory=list)
    refits: list[int] = field(default_factory=list)

    def place(self, row: int) -> tuple[Source, int]:
        return source_at(self.origin, int(self.batch.offsets[row])), int(self.batch.items[row])

    def key(self, row: int) -> str:
        return self.batch.keys[int(self.batch.key_index[row])]
