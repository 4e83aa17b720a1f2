"""Batches in; scores, events and refit requests out. Deterministic, and free of I/O."""

from streamer.engine.engine import Engine, Output
from streamer.engine.refit import Refit
from streamer.engine.status import StreamStatus
from streamer.model.fit import Fitted

__all__ = ["Engine", "Fitted", "Output", "Refit", "StreamStatus"]
