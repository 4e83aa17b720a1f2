"""What every stage must do."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from streamer.decode import Decoded, Notice
from streamer.decode.results import Floats
from streamer.records import Batch

CONTEXT_VALUES = 8
"""Values of each context field that a vector carries: a few more than an event shows."""


@dataclass(frozen=True, slots=True)
class Vectors:
    """Rows for the engine. Each has the offset and item of one of the records that made it."""

    batch: Batch
    labels: Floats | None = None
    """In a labelled replay, the highest label among each row's records."""


@dataclass(frozen=True, slots=True)
class Staged:
    """What a stage gives back."""

    vectors: list[Vectors] = field(default_factory=list)
    late: int = 0
    """Records that were dropped for their time, as a rule because their vector had gone on."""
    notices: list[Notice] = field(default_factory=list)


class OnceEach:
    """Passes on the first notice of each kind in the life of the process."""

    def __init__(self) -> None:
        self.kinds: set[str] = set()
        self._new: list[Notice] = []

    def add(self, notice: Notice) -> None:
        if notice.kind not in self.kinds:
            self.kinds.add(notice.kind)
            self._new.append(notice)

    def take(self) -> list[Notice]:
        new, self._new = self._new, []
        return new


class Stage:
    """Turns decoded records into the vectors that the engine scores. In this base class, each
    record is a whole vector.

    A stage does no I/O and reads no clock. The same records give the same vectors in the same
    order, however they are cut into batches, and wherever the stage is dumped and loaded.
    """

    def push(self, decoded: Decoded) -> Staged:
        """Take the next records, and return the vectors that they complete."""
        return Staged(split_at_changes(decoded.batch, decoded.labels) if decoded.batch else [])

    def flush(self, quiet: float) -> Staged:
        """Return the vectors whose wait is over once no record has come for `quiet` seconds.

        At the end of a file `quiet` is infinite, and nothing stays behind.
        """
        return Staged()

    @property
    def oldest_offset(self) -> int | None:
        """The lowest offset that a waiting vector can have; None if nothing waits."""
        return None

    def dump(self, whole: bool = False) -> dict[str, bytes | None]:
        """The parts that have changed since the last dump, or all; None for a deleted one."""
        return {}

    def load(self, parts: Mapping[str, bytes]) -> None:
        """Go on from stored parts."""


def split_at_changes(batch: Batch, labels: Floats | None) -> list[Vectors]:
    """Pieces in each of which a key has one fleet, and a feature one kind, as the engine assumes.

    Either can change from one record to the next. The batch then lists the key or feature twice,
    and is cut at the change, so that the result does not depend on batch sizes.
    """
    names = [feature.name for feature in batch.features]
    if len(set(batch.keys)) == len(batch.keys) and len(set(names)) == len(names):
        return [Vectors(batch, labels)]
    counts = Counter(names)
    single = [column for column, name in enumerate(names) if counts[name] == 1]
    repeated = [column for column, name in enumerate(names) if counts[name] > 1]
    starts = [0]
    # For each piece, the place of each key in the batch, and the column of each repeated feature.
    places: list[dict[tuple[str, str], int]] = [{}]
    for row, present in enumerate((~np.isnan(batch.values[:, repeated])).tolist()):
        key = int(batch.key_index[row])
        used = {("feature", names[column]): column for column in compress(repeated, present)}
        used["key", batch.keys[key]] = key
        if any(places[-1].get(name, place) != place for name, place in used.items()):
            starts.append(row)
            places.append({})
        places[-1] |= used
    pieces = []
    for rows, used in zip(map(slice, starts, [*starts[1:], None]), places, strict=True):
        columns = sorted(single + [place for (kind, _), place in used.items() if kind == "feature"])
        pieces.append(
            Vectors(_part(batch, rows, columns), None if labels is None else labels[rows])
        )
    return pieces


def _part(batch: Batch, rows: slice, columns: list[int]) -> Batch:
    keys, key_index = np.unique_inverse(batch.key_index[rows])
    return Batch(
        batch.values[rows].take(columns, axis=1),
        batch.times[rows],
        batch.offsets[rows],
        batch.items[rows],
        key_index,
        [batch.keys[key] for key in keys],
        batch.texts,
        tuple(batch.features[column] for column in columns),
        batch.context and batch.context[rows],
        batch.fleets and [batch.fleets[key] for key in keys],
    )
