"""What decoding gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from streamer.errors import StreamerError
from streamer.records import Batch

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

Reason = Literal[
    "empty",
    "malformed",
    "unknown_schema",
    "wrong_length",
    "no_key",
    "bad_time",
    "no_values",
    "too_large",
    "too_deep",
    "too_many_records",
    "too_many_fields",
    "name_too_long",
    "key_too_long",
]
REASONS: tuple[Reason, ...] = get_args(Reason)
SENSOR = "@sensor"
"""In `Decoded.texts`, the sensor of each single reading, as `features.marked` gives it."""


class Unavailable(StreamerError):
    """The schema registry cannot answer now. Nothing was consumed: offer the messages again."""


class Unusable(Exception):
    """Why a message or record is set aside. It leaves this package only as a `Rejected`."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason: Reason = reason
        self.detail = detail

    def kept(self) -> "Unusable":
        """A copy to store, without the traceback that holds the message's parsed form alive."""
        return Unusable(self.reason, self.detail)


@dataclass(frozen=True, slots=True)
class Rejected:
    """A message, or one of its records, that cannot be scored."""

    offset: int
    item: int
    reason: Reason
    detail: str
    value: bytes | None
    """The whole message. Of several rejected records in one message, only the first has it."""
    key: bytes | None


@dataclass(frozen=True, slots=True)
class Notice:
    """Something that the user should hear about the input, in one printable line."""

    kind: Literal[
        "chosen",
        "left_out",
        "absent",
        "appeared",
        "vanished",
        "unreadable",
        "out_of_order",
        "advice",
        "late",
        "misread",
    ]
    message: str

    @property
    def warning(self) -> bool:
        return self.kind not in ("chosen", "left_out", "appeared")


class TextColumn(NamedTuple):
    """A field's text in each record. Empty text stands for no value."""

    words: list[str]
    """The distinct texts."""
    places: Ints
    """(n,) each record's place in `words`."""

    def tolist(self) -> list[str]:
        return list(map(self.words.__getitem__, self.places.tolist()))


@dataclass(frozen=True, slots=True)
class Decoded:
    """The fate of every record: in the batch, rejected or filtered."""

    batch: Batch | None = None
    rejected: list[Rejected] = field(default_factory=list)
    filtered: int = 0
    notices: list[Notice] = field(default_factory=list)
    labels: Floats | None = None
    """With a label field, for each row of the batch: 1 anomalous, 0 normal, NaN unknown."""
    out_of_order: int = 0
    """Steps back in time of over an hour in the batch: one for each late or future record."""
    texts: Mapping[str, TextColumn] = field(default_factory=dict)
    """For each row of the batch, the fields that the stage reads as text."""
