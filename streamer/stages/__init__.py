"""Between the decoder and the engine: records in, vectors out."""

from streamer.settings import Settings
from streamer.stages.base import PassThrough, Stage, Staged, Vectors

__all__ = ["Stage", "Staged", "Vectors", "stage_for"]


def stage_for(settings: Settings) -> tuple[str, Stage]:
    """The stage that the settings ask for, and the name under which its state is stored."""
    return "none", PassThrough()
