"""Settings that say how messages become records, and which fields become features."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from pydantic import Field, SecretStr, field_validator, model_validator

from streamer.settings.section import Section
from streamer.settings.stages import Conditions, GatherSettings, PivotSettings, Texts

MAX_FEATURES = 2048
"""Features of one partition. It bounds the memory of a key, whatever the input holds."""
MESSAGE_KEY = "@key"
"""The name by which `input.key` and `input.filter` refer to the Kafka message key."""
HOME = "@home"
"""The value by which a filter refers to `input.home`."""


def matches(text: str, pattern: str) -> bool:
    """Whether `text` fits `pattern`, in which only `*` is special.

    >>> matches("Flow [l/s]", "*[l/s]"), matches("flow", "flo?")
    (True, False)
    """
    if "*" not in pattern:
        return text == pattern
    return fnmatchcase(text, pattern.replace("[", "[[]").replace("?", "[?]"))


class FeatureSettings(Section):
    """How one field is read. The table's name is the field's, and `*` in it matches any text."""

    kind: Literal["number", "counter", "category", "angle"] = "number"
    """A `counter` is read as its rate, and an `angle` in degrees. In a `category`, rare and unseen
    values are novel. If it is not set, a field that only rises is a counter."""
    log: bool = False
    """Compare on a logarithmic scale, for values that span orders of magnitude."""
    fill: float | None = Field(None, allow_inf_nan=False)
    """Stands in for a missing value. By default it is a gap."""
    min_deviation: float = Field(0.0, ge=0, allow_inf_nan=False)
    """The least departure worth an alert, in the feature's own units."""
    direction: Literal["up", "down", "both"] = "both"
    """The departures that matter."""
    role: Literal["output", "input"] = "output"
    """An `input` is a setpoint, a speed or the weather. It explains the other features, is never
    blamed, and opens no novelty or drift."""
    missing: Texts = ()
    """Values that mean "no reading" in this field, beside those of `input.missing`."""
    unit: str | None = Field(None, min_length=1, max_length=32)
    """Shown after the feature's values in alerts."""

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        if self.kind == "category" and (self.log or self.fill is not None or self.min_deviation):
            raise ValueError("log, fill and min_deviation do not apply to a category")
        if self.kind in ("category", "angle") and self.direction != "both":
            raise ValueError("direction does not apply to a category or an angle")
        if self.kind == "angle" and self.log:
            raise ValueError("log does not apply to an angle")
        return self


def table_for(tables: Mapping[str, FeatureSettings], name: str) -> FeatureSettings | None:
    """The field's own `[features]` table, or else the last one whose pattern fits."""
    if name in tables:
        return tables[name]
    fitting = [table for pattern, table in tables.items() if matches(name, pattern)]
    return fitting[-1] if fitting else None


class RegistrySettings(Section):
    """The Confluent-compatible schema registry that Avro and Protobuf messages refer to."""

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

    format: Literal[
        "json",
        "influx",
        "float32",
        "avro",
        "protobuf",
        "json-schema",
        "otlp",
        "prometheus",
        "sparkplug",
    ] = "json"
    """The encoding of message values."""
    key: Texts = ()
    """The fields that name a record's stream; `@key` is the Kafka message key."""
    fleet: Texts = ()
    """The fields that name a key's fleet, such as its site. By default, a fleet is the keys of a
    partition that have the same features."""
    time: (
        Annotated[str, Field(min_length=1)]
        | Annotated[Texts, Field(min_length=1, max_length=2)]
        | None
    ) = None
    """The field that holds a record's time, or a date's and a clock's. By default, the Kafka
    timestamp."""
    time_format: str | None = Field(None, pattern=r"%|^(s|ms|us|ns|spreadsheet)$")
    """A `strptime` pattern, or `s`, `ms`, `us`, `ns` or `spreadsheet`. By default, ISO or epoch."""
    timezone: str = "UTC"
    """The IANA zone of times without an offset, and of the calendar."""
    features: Texts = Field((), max_length=MAX_FEATURES)
    """The fields to learn from. By default, every field that measures something."""
    ignore: Texts = ()
    """Fields that are never features; `*` matches any text."""
    filter: Conditions = Field(default_factory=dict)
    """Keeps the records in which each of these fields has one of its values. A value may be a
    pattern with `*`, an address range, `private`, `@home`, or numbers such as `1..1023`."""
    exclude: Conditions = Field(default_factory=dict)
    """Drops the records in which any of these fields has one of its values."""
    exclusions: dict[str, Conditions] = Field(default_factory=dict)
    """Rules with names of your choice. Each drops the records in which all of its fields have one
    of their values."""
    home: Texts = Field(("private",), min_length=1)
    """The address ranges of your own network, for which `@home` stands in a filter."""
    missing: Texts = ()
    """Values that mean "no reading" in any feature, such as `-200`."""
    context: Texts = Field((), max_length=16)
    """Fields whose commonest values among an incident's records are added to its events."""
    skip_empty: bool = False
    """Count a record with a value for none of the features as filtered, not as a dead letter."""
    records: str | None = Field(None, min_length=1)
    """The top-level field that wraps a message's record or list of records."""
    columns: Annotated[int, Field(ge=1, le=MAX_FEATURES, strict=True)] | Texts = ()
    """The names, or the number, of the values in float32, a JSON array or a headerless CSV."""
    decimal: Literal[".", ","] | None = None
    """A CSV file's decimal mark, needed only where a number such as 1,234 leaves it open."""
    registry: RegistrySettings = RegistrySettings()
    """Where Avro and Protobuf schemas come from."""
    pivot: PivotSettings = PivotSettings()
    """For input in which a record holds one reading, or only some."""
    gather: GatherSettings = GatherSettings()
    """For logs, whose records mean more by the minute than one by one."""

    @property
    def time_fields(self) -> tuple[str, ...]:
        """`time` as names: none, one, or two whose values are joined by a space."""
        return (self.time,) if isinstance(self.time, str) else self.time or ()

    @property
    def routing_fields(self) -> tuple[str, ...]:
        """The fields that decide whether a record is wanted, its stream and its fleet."""
        ruled = (name for rule in self.exclusions.values() for name in rule)
        return (*self.key, *self.fleet, *self.filter, *self.exclude, *ruled)

    @property
    def text_fields(self) -> tuple[str, ...]:
        """The fields, categories aside, whose values are names even if they look like numbers."""
        return (*self.routing_fields, *self.context, *self.pivot.name, *self.gather.text_fields)

    @property
    def has_series(self) -> bool:
        """Whether each record is a reading of a metric's series."""
        return self.format in ("otlp", "prometheus")

    @property
    def staged(self) -> bool:
        """Whether a stage joins several records into each vector."""
        return self.pivot.enabled or bool(self.gather.features)

    @property
    def column_names(self) -> tuple[str, ...]:
        """`columns` as names: a number stands for "0", "1" and so on."""
        if isinstance(self.columns, int):
            return tuple(map(str, range(self.columns)))
        return self.columns

    def spelled_out(self, values: tuple[str, ...]) -> tuple[str, ...]:
        """A filter's values, with those of `home` added for `@home`."""
        return (*values, *self.home) if HOME in values else values

    @field_validator("home")
    @classmethod
    def _are_addresses(cls, values: tuple[str, ...]) -> tuple[str, ...]:
        for value in values:
            if value != "private" and "*" not in value:
                ip_network(value, strict=False)
        return values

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
        if self.format in ("avro", "protobuf") and not self.registry.url:
            raise ValueError(f"{self.format} needs input.registry.url")
        if self.has_series and not (self.pivot.name and self.key):
            raise ValueError(f"{self.format} needs a key and the pivot: use --preset {self.format}")
        if self.fleet and not self.key:
            raise ValueError("input.fleet needs input.key: a fleet is made of keys")
        if self.pivot.enabled and self.gather.features:
            raise ValueError("set either input.pivot or input.gather")
        for setting, names in (("features", self.features), ("columns", self.column_names)):
            if len(set(names)) < len(names):
                twice = next(name for name in names if names.count(name) > 1)
                raise ValueError(f"input.{setting} names {twice!r} twice")
        return self
