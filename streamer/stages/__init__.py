"""Between the decoder and the engine: records in, vectors out."""

import math

from streamer.decode import Decoded
from streamer.records import Batch
from streamer.settings import Settings
from streamer.stages.base import Stage, Staged, Vectors
from streamer.stages.gather import Gather
from streamer.stages.pivot import Pivot

__all__ = ["Stage", "Staged", "Vectors", "all_vectors", "stage_for"]


def stage_for(settings: Settings) -> tuple[str, Stage]:
    """The stage that the settings ask for, and the name under which its state is stored."""
    if settings.input.pivot.enabled:
        return "pivot", Pivot(settings)
    if settings.input.gather.features:
        return "gather", Gather(settings)
    return "none", Stage()


def all_vectors(settings: Settings, records: list[Decoded]) -> list[Batch]:
    """What the stage makes of a whole file or sample."""
    _, stage = stage_for(settings)
    staged = [*map(stage.push, records), stage.flush(math.inf)]
    return [vectors.batch for one in staged for vectors in one.vectors]
