"""Settings of the stages, which join several records into each vector."""

import ipaddress
import re
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from streamer.settings.section import Duration, Section

_MINUTE = 60.0
_LIKE_ADDRESS_RANGE = re.compile(r"(\d+(\.\d+){3}|[\da-fA-F]*:[\da-fA-F:.]*:[\da-fA-F.]*)/\d+")


def _to_texts(value: object) -> object:
    """Let one value stand for a list of one, and a number or boolean for its text."""
    values = value if isinstance(value, list | tuple) else [value]
    return [str(one).lower() if isinstance(one, int | float) else one for one in values]


def address_range(text: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network | None:
    """None if the text is not written like a range. Raises ValueError if it is, and is none."""
    return ipaddress.ip_network(text, strict=False) if _LIKE_ADDRESS_RANGE.fullmatch(text) else None


def _ranges_are_valid(values: tuple[str, ...]) -> tuple[str, ...]:
    for value in values:
        address_range(value)
    return values


Texts = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_to_texts)]
Conditions = dict[str, Annotated[Texts, AfterValidator(_ranges_are_valid)]]
"""Fields, each with the values that it is compared to."""


class PivotSettings(Section):
    """Joins a key's readings into vectors, by their times."""

    name: Texts = ()
    """The fields that name the sensor, where a record has one reading."""
    value: str | None = Field(None, min_length=1)
    """The field that holds that reading."""
    join: bool = False
    """In place of `name` and `value`: join records that each hold some of the features."""
    step: Duration | None = None
    """The time that one vector covers. By default, the period of the key's fastest sensor."""
    wait: Duration | None = None
    """How long a vector waits for readings that are out of order. By default it is learned."""

    @property
    def enabled(self) -> bool:
        return bool(self.name or self.join)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if bool(self.name) != bool(self.value):
            raise ValueError("input.pivot.name and input.pivot.value go together")
        if (self.step or self.wait) and not self.enabled:
            raise ValueError("set input.pivot.name and input.pivot.value, or input.pivot.join")
        return self


class MeasureSettings(Section):
    """One gathered feature. With none of `sum`, `max`, `distinct` and `commonest`, it counts
    records."""

    sum: str | None = Field(None, min_length=1)
    """Add up this field."""
    max: str | None = Field(None, min_length=1)
    """Take this field's highest value."""
    distinct: Texts = ()
    """Count the different values, or combinations, of these fields."""
    commonest: Texts = ()
    """Count the records that have the commonest value, or combination, of these fields."""
    times: str | None = Field(None, min_length=1)
    """A field that multiplies each value of `sum` or `max` if it is above 0: a sampling rate."""
    per: float = Field(1.0, gt=0, allow_inf_nan=False)
    """Divides the result: `1e6` makes megabytes of bytes. With `log`, all under 1 is then alike."""
    filter: Conditions = Field(default_factory=dict)
    """Take only the records that pass, as in `input.filter`."""
    exclude: Conditions = Field(default_factory=dict)
    """Leave out records, as in `input.exclude`."""
    context: Texts = Field((), max_length=4)
    """Fields to add to the context from the records that this feature takes; with `sum` or
    `max`, from the highest."""

    @model_validator(mode="after")
    def _is_one_measure(self) -> Self:
        if sum(map(bool, (self.sum, self.max, self.distinct, self.commonest))) > 1:
            raise ValueError("set at most one of sum, max, distinct and commonest")
        if self.times and not (self.sum or self.max):
            raise ValueError("times applies to sum and max")
        return self


class GatherSettings(Section):
    """Sums up a key's records into one vector for each span of time."""

    span: Duration = _MINUTE
    """The time that one vector covers."""
    wait: Duration = 10.0
    """How long a span stays open after its end, for records that are out of order."""
    duration: str | None = Field(None, min_length=1)
    """A field of seconds that are added to a record's time, to gather it by when it ended."""
    limit: int = Field(250_000, ge=1)
    """Vectors that may be open at once. Further keys are gathered together as `(others)`."""
    features: dict[str, MeasureSettings] = Field(default_factory=dict, max_length=64)
    """What is measured. With none, nothing is gathered."""

    @property
    def number_fields(self) -> tuple[str, ...]:
        """The fields that are read as numbers."""
        names = [name for one in self.features.values() for name in (one.sum, one.max, one.times)]
        return tuple(dict.fromkeys(filter(None, [*names, self.duration])))

    @property
    def text_fields(self) -> tuple[str, ...]:
        """The fields that are read as text."""
        return tuple(
            dict.fromkeys(
                name
                for one in self.features.values()
                for name in (*one.distinct, *one.commonest, *one.filter, *one.exclude, *one.context)
            )
        )

    @model_validator(mode="after")
    def _measures_something(self) -> Self:
        if not self.features and (self.duration or self.span != _MINUTE):
            raise ValueError("input.gather.features must name what to measure")
        return self
