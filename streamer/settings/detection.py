"""Settings of the model, the window, incidents and keys: all that the engine reads."""

from datetime import date, time
from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator, Field, model_validator

from streamer.settings.section import Duration, Section

_CLOCK = r"^([01]?\d|2[0-3]):[0-5]\d$"


def _to_clock(value: object) -> object:
    """TOML has a type of its own for a time of day."""
    return value.strftime("%H:%M") if isinstance(value, time) else value


def _to_weekdays(value: object) -> object:
    days = value.split(",") if isinstance(value, str) else value
    return (
        [str(day).strip().lower()[:3] for day in days] if isinstance(days, list | tuple) else days
    )


def _to_dates(value: object) -> object:
    """As text, since pydantic would take a number for seconds since the epoch."""
    dates = value if isinstance(value, list | tuple) else str(value).split(",")
    try:
        return [date.fromisoformat(str(one).strip()) for one in dates]
    except ValueError:
        raise ValueError("expected dates such as 2027-12-25") from None


class DetectorSettings(Section):
    """What is learned, and how often normal data may score above 1."""

    false_alarm_rate: float = Field(0.001, gt=0, le=0.2)
    """The share of normal records that should score above 1, on a stationary stream."""
    warmup: int = Field(512, ge=16)
    """The first records of a stream, which only train."""
    n_components: int | None = Field(None, ge=1)
    """Directions that the projection keeps; all by default, as the score misses the others."""
    history: Path | None = None
    """A file of clean records that counts towards the warm-up."""
    models: Path | None = None
    """A file from `replay --save` or `export`. A key with no state of its own starts from it."""
    faults: Path | None = None
    """A file of known faulty records, which FEND-RCC takes as its novel rows."""
    peers: Literal["never", "warmup", "always"] = "never"
    """When a key is scored by a model of all its partition's keys: in its warm-up, or always."""
    siblings: bool = True
    """Whether a key is compared with its fleet, and the fleet's median is watched."""


class WindowSettings(Section):
    """What counts as normal, and for how long."""

    span: Duration = 86400.0
    """The least event time that the window covers."""
    adapt_after: Annotated[int, Field(ge=64)] | Literal["auto", "never"] = "auto"
    """Records, at least 64, after which a lasting departure becomes the new normal."""


class IncidentSettings(Section):
    """How anomalous records become incidents."""

    min_score: float = Field(1.0, ge=1)
    """A novelty is published once one of its records scores above this."""
    drift: bool = True
    """Whether slow drift opens an incident."""
    silence: bool = True
    """Whether a key or sensor that stops opens an incident."""


class KeySettings(Section):
    """Bounds on the streams of one partition."""

    limit: int = Field(10_000, ge=1)
    """Keys with a model of their own, per partition. The rest share one."""
    idle_after: Duration = 3600.0
    """Silence after which a key's novelty resolves as `idle`."""
    forget_after: Duration | None = None
    """Silence after which a key's state is deleted. By default, only when its place is needed."""


class OverrideSettings(Section):
    """Settings for some keys. The table's name is a pattern, in which `*` matches any text."""

    false_alarm_rate: float | None = Field(None, gt=0, le=0.2)
    """In place of `detector.false_alarm_rate`."""
    min_score: float | None = Field(None, ge=1)
    """In place of `incidents.min_score`."""
    drift: bool | None = None
    """In place of `incidents.drift`."""
    silence: bool | None = None
    """In place of `incidents.silence`."""
    min_deviation: dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)]] = Field(
        default_factory=dict
    )
    """By feature, in place of `features.NAME.min_deviation`."""


Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]


class MuteSettings(Section):
    """A recurring time in which keys open no incident and learn nothing, in `input.timezone`."""

    keys: str = "*"
    """A pattern, in which `*` matches any text."""
    days: Annotated[tuple[Weekday, ...], BeforeValidator(_to_weekdays)] = get_args(Weekday)
    """The days of the week on which it starts. With `dates`, none by default."""
    dates: Annotated[tuple[date, ...], BeforeValidator(_to_dates)] = ()
    """The dates on which it starts, such as `2027-12-25`."""
    start: Annotated[str, BeforeValidator(_to_clock), Field(pattern=_CLOCK)] = "00:00"
    """The time of day, such as `02:30`."""
    duration: Duration = Field(3600.0, le=7 * 86400)
    """How long it lasts, up to 7d. With `dates`, 24 hours by default."""

    @model_validator(mode="before")
    @classmethod
    def _only_those_dates(cls, given: object) -> object:
        if isinstance(given, dict) and given.get("dates"):
            return {"days": (), "duration": 86400} | given
        return given


class DetectionSettings(Section):
    """The sections that decide scores and events."""

    detector: DetectorSettings = DetectorSettings()
    window: WindowSettings = WindowSettings()
    incidents: IncidentSettings = IncidentSettings()
    keys: KeySettings = KeySettings()
    overrides: dict[str, OverrideSettings] = {}  # noqa: RUF012  (pydantic copies defaults)
    mutes: dict[str, MuteSettings] = {}  # noqa: RUF012
