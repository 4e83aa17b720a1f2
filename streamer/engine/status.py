"""What an operator can see of a stream."""

from dataclasses import dataclass
from typing import Literal

from streamer.events import Event


@dataclass(frozen=True, slots=True)
class StreamStatus:
    key: str
    shared: bool
    """True for the stream that takes all keys past the limit."""
    state: Literal["warming_up", "normal", "incident"]
    records: int
    warmup: int
    model: int
    """Counts the stream's models from 1; 0 while there is none."""
    model_age_records: int
    model_time: float | None
    """Event time at which the model took effect, in seconds since the epoch."""
    score: float | None
    feedback_real: int
    feedback_normal: int
    incident: Event | None
    """The latest event of the open incident."""
    incident_start: float | None
