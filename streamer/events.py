"""What users receive: incident events and, on request, single anomalous records."""

from typing import Literal

import msgspec

VERSION = 1


class KafkaSource(msgspec.Struct, frozen=True):
    """The message that held the record."""

    topic: str
    partition: int
    offset: int


class FileSource(msgspec.Struct, frozen=True):
    """The record's place in a replayed file, counted from 0."""

    file: str
    row: int


Source = KafkaSource | FileSource
Reason = Literal["recovered", "new_normal", "idle"]
Kind = Literal["novelty", "drift", "silence"]
Withheld = Literal["verdict", "schedule", "ordinary", "young", "untimed", "min_score", "fleet"]
"""Why a record that scores far above 1 opens no incident."""


class Contribution(msgspec.Struct, frozen=True, omit_defaults=True):
    """A feature's part in a score: what it was, what would have been normal, and its share."""

    name: str
    observed: float | str
    expected: float | str | None
    share: float
    siblings: int | None = None
    """How many siblings the expected value rests on, if it does."""
    movement: Literal["less", "more"] | None = None
    """Given if the value is not what is wrong, but how much it moves from record to record."""


class Tally(msgspec.Struct, frozen=True):
    """A value of a context field, and how many of an incident's messages had it."""

    value: str
    count: int


class Event(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A step in the life of an incident."""

    version: int
    id: str
    incident: str
    type: Literal["opened", "updated", "resolved"]
    kind: Kind = msgspec.field(default_factory=lambda: "novelty")
    """The default is a factory, since a plain default would be left out of the JSON."""
    reason: Reason | None = None
    key: str
    time: str | None
    score: float
    records: int
    model: int
    source: Source
    features: list[Contribution]
    context: dict[str, list[Tally]] = {}
    example: Source | None = None
    """With `context`, the position of the incident's highest-scoring record."""
    recurrence: int | None = None
    """Of a novelty: how many like it the key had in the four weeks before."""
    keys: list[str] = []
    key_count: int | None = None
    """Of a fleet's incident: the first keys that it stands for, and how many there are."""


class Anomaly(msgspec.Struct, frozen=True, kw_only=True):
    """One record that scored above 1."""

    version: int
    id: str
    key: str
    time: str | None
    score: float
    model: int
    source: Source
    features: list[Contribution]


Verdict = Literal["real", "normal"]


class Feedback(msgspec.Struct, frozen=True):
    """An operator's judgement of an incident, as written to the feedback topic."""

    incident: str
    verdict: Verdict
