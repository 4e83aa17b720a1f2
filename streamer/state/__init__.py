"""A partition's state as records of a compacted topic. Nothing here talks to Kafka."""

from streamer.state.envelope import BadState, Record
from streamer.state.schemas import Head
from streamer.state.store import Checkpoint, Store, Stored

__all__ = ["BadState", "Checkpoint", "Head", "Record", "Store", "Stored"]
