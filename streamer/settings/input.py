"""Settings that say how messages become records, and which fields become features."""

from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator

from streamer.settings.section import Section

MAX_FEATURES = 2048
MESSAGE_KEY = "@key"
"""The name by which `input.key` and `input.filter` refer to the Kafka message key."""


def _to_texts(value: object) -> object:
    """Let one value stand for a list of one, and a number or boolean for its text."""
    values = value if isinstance(value, list | tuple) else [value]
    return [str(one).lower() if isinstance(one, int | float) else one for one in values]


Texts = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_to_texts)]


class FeatureSettings(Section):
    """How one field is read. The table's name is the field's, and `*` in it matches any text."""

    kind: Literal["number", "counter", "category"] = "number"
    """A `counter` is read as its rate. In a `category`, rare and unseen values are novel."""
    log: bool = False
    """Compare on a logarithmic scale, for values that span orders of magnitude."""
    fill: float | None = Field(None, allow_inf_nan=False)
    """Stands in for a missing value. By default the stream's last value does."""
    min_deviation: float = Field(0.0, ge=0, allow_inf_nan=False)
    """The least departure worth an alert, in the feature's own units."""

    @model_validator(mode="after")
    def _category_has_no_scale(self) -> Self:
        if self.kind == "category" and (self.log or self.fill is not None or self.min_deviation):
            raise ValueError("log, fill and min_deviation do not apply to a category")
        return self


class RegistrySettings(Section):
    """The Confluent-compatible schema registry that Avro messages refer to."""

    url: str | None = None
    """The registry's address, such as `https://registry:8081`."""
    username: str | None = None
    """The user for basic authentication."""
    password: SecretStr | None = None
    """That user's password."""
    password_file: Path | None = None
    """A file that holds the password."""
    ca_file: Path | None = None
    """The certificates that sign the registry's own, if the system's do not."""

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: str | None) -> str | None:
        if url is not None and urlsplit(url).scheme not in ("http", "https"):
            raise ValueError("expected an address that starts with http:// or https://")
        if url is not None and "@" in url:
            raise ValueError("give a user and password in input.registry.username and .password")
        return url


class InputSettings(Section):
    """What the messages or rows look like."""

    format: Literal["json", "influx", "float32", "avro"] = "json"
    """The encoding of message values."""
    key: Texts = ()
    """The fields that name a record's stream; `@key` is the Kafka message key."""
    time: str | None = Field(None, min_length=1)
    """The field that holds a record's time. By default, the Kafka timestamp."""
    time_format: str | None = Field(None, pattern=r"%|^(s|ms|us|ns|spreadsheet)$")
    """A `strptime` pattern, or `s`, `ms`, `us`, `ns` or `spreadsheet`. By default, ISO or epoch."""
    timezone: str = "UTC"
    """The IANA zone of times without an offset, and of the calendar."""
    features: Texts = Field((), max_length=MAX_FEATURES)
    """The fields to learn from. By default, the numeric fields of the first records."""
    ignore: Texts = ()
    """Fields that are never features; `*` matches any text."""
    filter: dict[str, Texts] = Field(default_factory=dict)
    """Keeps the records whose fields have one of these values; `*` matches any text."""
    skip_empty: bool = False
    """Count a record with a value for none of the features as filtered, not as a dead letter."""
    records: str | None = Field(None, min_length=1)
    """The top-level field that wraps a message's record or list of records."""
    columns: Annotated[int, Field(ge=1, le=MAX_FEATURES, strict=True)] | Texts = ()
    """The names, or the number, of the values in float32, a JSON array or a headerless CSV."""
    decimal: Literal[".", ","] | None = None
    """A CSV file's decimal mark, needed only where a number such as 1,234 leaves it open."""
    registry: RegistrySettings = RegistrySettings()
    """Where Avro schemas come from."""

    @property
    def column_names(self) -> tuple[str, ...]:
        """`columns` as names: a number stands for "0", "1" and so on."""
        if isinstance(self.columns, int):
            return tuple(map(str, range(self.columns)))
        return self.columns

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError("expected an IANA time zone, such as Europe/Berlin") from None
        return name

    @field_validator("columns", mode="before")
    @classmethod
    def _count_may_be_text(cls, value: object) -> object:
        return int(value) if isinstance(value, str) and value.isdecimal() else value

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.format == "float32" and not (self.columns or self.features):
            raise ValueError("float32 needs input.columns: the names, or the number, of its values")
        if self.format == "avro" and not self.registry.url:
            raise ValueError("avro needs input.registry.url")
        for setting, names in (("features", self.features), ("columns", self.column_names)):
            if len(set(names)) < len(names):
                twice = next(name for name in names if names.count(name) > 1)
                raise ValueError(f"input.{setting} names {twice!r} twice")
        return self
