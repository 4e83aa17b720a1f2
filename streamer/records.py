"""What travels from a source through the decoder to the engine, column by column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Messages:
    """Consecutive Kafka messages of one partition."""

    values: Sequence[bytes | None]
    keys: Sequence[bytes | None]
    offsets: NDArray[np.int64]
    timestamps: NDArray[np.int64]
    """Milliseconds since the epoch; negative where the broker has none."""

    def __len__(self) -> int:
        return len(self.values)


class ForwardedKey(bytes):
    """The key of a message that has come through the internal topic of `kafka.rekey`."""

    origin: tuple[str, int, int]
    """Its topic, partition and offset in the input."""
    items: Sequence[int] | None
    """Which of its records belong to this partition, if not all do."""


class Feature(msgspec.Struct, frozen=True):
    """One column of a batch, and how a stream turns it into a model input."""

    name: str
    kind: Literal["number", "counter", "category", "angle"] = "number"
    """A counter is read as its rate, and an angle in degrees. A category's column holds codes."""
    log: bool = False
    fill: float | None = None
    """Stands in for a missing value. With none, it is a gap."""
    min_deviation: float = 0.0
    """The least departure worth an alert, in the feature's own units."""
    direction: Literal["up", "down", "both"] = "both"
    """The departures that matter."""
    role: Literal["output", "input"] = "output"
    """An input explains the other features, and is never blamed."""


Tallies = Mapping[str, Mapping[str, int]]
"""For each field of `input.context`, how many of a record's messages had each value."""


class Level(NamedTuple):
    """A fleet's median at one moment, which is a record of the fleet's own stream."""

    row: int
    """The batch's row before which it is judged."""
    fleet: str
    time: float
    features: tuple[str, ...]
    values: NDArray[np.float64]
    """(features,) with a counter as its rate."""
    radius: NDArray[np.float64]
    """(features,) the distance from `values` within which three readings in four lie."""
    members: Sequence[str]
    """Some of them twice."""
    voters: Sequence[str]
    readings: NDArray[np.floating]
    """(voters, features) those that it is the median of, each brought to the fleet's size."""


@dataclass(frozen=True, slots=True)
class Siblings:
    """What the fleets did at the moments of a batch's records."""

    table: NDArray[np.float64]
    """(n, 4, features), NaN where unknown: the median of each record's siblings; the distance from
    it within which they agree; that median at the key's own size; and the deviation by which
    the key usually differs from that."""
    counts: Sequence[int]
    """(n,) how many siblings there are."""
    fleets: Sequence[str | None]
    """(n,) the key of the fleet's own stream."""
    levels: Sequence[Level]
    odd: Mapping[int, tuple[str, float, float, float]]
    """By row, a feature in which its key is the odd one out: the name, its mean, its siblings'
    mean, and their difference as a multiple of its limit."""


@dataclass(frozen=True, slots=True)
class Batch:
    """Decoded records of one partition or file, in input order."""

    values: NDArray[np.float64]
    """(n, features), untransformed; NaN where a value is missing or not finite."""
    times: NDArray[np.float64]
    """(n,) seconds since the epoch; NaN where unknown."""
    offsets: NDArray[np.int64]
    """(n,) the message's offset, or the row of a file."""
    items: NDArray[np.int64]
    """(n,) the record's index within its message."""
    key_index: NDArray[np.int64]
    """(n,) an index into `keys`."""
    keys: Sequence[str] = ("",)
    """The distinct keys. Unkeyed input has the one key ""."""
    texts: Mapping[float, str] = field(default_factory=dict)
    """The text of each category code in `values`. A code is a whole number below 2**24."""
    features: tuple[Feature, ...] = ()
    """The columns of `values`. They may differ from batch to batch: a feature that is absent and
    one whose column is all NaN mean the same."""
    context: Sequence[Tallies] | None = None
    """(n,) who did what in each record. Only anomalous rows are read, so it may be lazy."""
    fleets: Sequence[str] = ()
    """The fleet that `input.fleet` names for each of `keys`. Empty without that setting."""
    siblings: Siblings | None = None

    def __len__(self) -> int:
        return len(self.values)

    def rows_serving(self, key: str | None) -> NDArray[np.intp]:
        """Of `Priors`: the rows of `key`, or else those with no key."""
        chosen = [self.keys.index(name) for name in (key or "", "") if name in self.keys]
        return np.flatnonzero(self.key_index == (chosen[0] if chosen else -1))


@dataclass(frozen=True, slots=True)
class Priors:
    """Records known before the first one arrives. Those with the key "" serve every stream."""

    history: Batch | None = None
    faults: Batch | None = None
