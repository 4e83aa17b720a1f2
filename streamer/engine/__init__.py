"""Batches in; scores, events and refit requests out. Deterministic, and free of I/O."""

from streamer.engine.engine import Engine, Output
from streamer.engine.incidents import count_incidents
from streamer.engine.refit import Fitted, Refit
from streamer.engine.status import StreamStatus

__all__ = ["Engine", "Fitted", "Output", "Refit", "StreamStatus", "count_incidents"]
