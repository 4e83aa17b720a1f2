"""Settings of the model, the window, incidents and keys: all that the engine reads."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from streamer.settings.section import Duration, Section


class DetectorSettings(Section):
    """What is learned, and how often normal data may score above 1."""

    false_alarm_rate: float = Field(0.001, gt=0, le=0.2)
    """The share of normal records that score above 1."""
    warmup: int = Field(512, ge=16)
    """The first records of a stream, which only train."""
    n_components: int | None = Field(None, ge=1)
    """Directions that the projection keeps; all by default, since a fault in another is unseen."""
    history: Path | None = None
    """A file of clean records that counts towards the warm-up."""
    faults: Path | None = None
    """A file of known faulty records, which FEND-RCC takes as its novel rows."""
    peers: Literal["never", "warmup", "always"] = "never"
    """When a key is scored by a model of all its partition's keys: in its warm-up, or always."""


class WindowSettings(Section):
    """What counts as normal, and for how long."""

    span: Duration = 86400.0
    """The least event time that the window covers."""
    adapt_after: Annotated[int, Field(ge=64)] | Literal["auto", "never"] = "auto"
    """Records after which a lasting departure becomes the new normal."""


class IncidentSettings(Section):
    """How anomalous records become incidents."""

    min_score: float = Field(1.0, ge=1)
    """Records above this score count towards an incident."""
    drift: bool = True
    """Whether a slow move away from what a stream once was opens an incident."""
    silence: bool = True
    """Whether a key or sensor that stops opens an incident."""


class KeySettings(Section):
    """Bounds on the streams of one partition."""

    limit: int = Field(1024, ge=1)
    """Keys with a model of their own, per partition. The rest share one."""
    idle_after: Duration = 3600.0
    """Silence after which a key's incident resolves as `idle`."""
    forget_after: Duration = 7 * 86400.0
    """Silence after which a key's state is deleted."""


class DetectionSettings(Section):
    """The sections that decide scores and events."""

    detector: DetectorSettings = DetectorSettings()
    window: WindowSettings = WindowSettings()
    incidents: IncidentSettings = IncidentSettings()
    keys: KeySettings = KeySettings()
