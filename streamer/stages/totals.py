"""What the gathering stage keeps of each group of records: sums, maxima and counts of values.

A group is one key in one span, and has a slot: a small number that is used again once the group
is closed. Each total holds all groups in arrays, so that a record costs no Python of its own.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple
from zlib import crc32

import msgspec
import numpy as np
from numpy.typing import NDArray
from river.sketch import NUnique

from streamer.decode import limits
from streamer.decode.results import Floats, Ints, Mask, TextColumn
from streamer.records import Tallies
from streamer.stages.base import CONTEXT_VALUES

EXACT_DISTINCT = 256
"""Distinct values of a group that are counted exactly. Past it, a HyperLogLog sketch is smaller."""
SKETCH_ERROR = 0.033
"""That sketch's relative standard error, which takes 1,024 registers."""
COUNTED_VALUES = 64
"""Values that are counted to find the commonest. With more, the rarer half is dropped."""
FEW_ENTRIES = 32
"""A group with no more is not worth compacting."""
_MIXER = 0x9E3779B1
"""An odd number near 2**32 over the golden ratio, which joins two fields' hashes."""

Texts = NDArray[np.object_]


class Records:
    """A batch's fields. Each is hashed once, however many totals read it."""

    def __init__(self, numbers: Mapping[str, Floats], texts: Mapping[str, TextColumn]) -> None:
        self.numbers, self.texts = numbers, texts
        self._hashes: dict[str, Ints] = {}

    def lack(self, name: str) -> bool:
        """Whether no record has a value in the field."""
        if name in self.texts:
            return not any(self.texts[name].words)
        return bool(np.isnan(self.numbers[name]).all())

    def hashes(self, name: str) -> Ints:
        """32 bits of each record's text, and 0 for none. They are the same in every process."""
        if name not in self._hashes:
            words, places = self.texts[name]
            hashes = np.fromiter(map(crc32, map(str.encode, words)), np.int64, len(words))
            self._hashes[name] = hashes[places]
        return self._hashes[name]

    def shown(self, name: str, rows: Ints) -> Texts:
        """Some records' text, as a context shows it."""
        words, places = self.texts[name]
        if max(map(len, words)) > limits.CONTEXT_LENGTH:
            words = [word[: limits.CONTEXT_LENGTH] for word in words]
        return np.asarray(np.array(words, object)[places[rows]])


class StoredTotal(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """Groups are numbered in the order of their slots in the dump. Numbers are little-endian."""

    numbers: bytes = b""
    """A float64 for each group."""
    entries: bytes = b""
    """Three rows of uint32: each entry's group, the CRC-32 of its value, and its count."""
    texts: list[str] = []
    """Of each entry, or the context of each group's highest value."""
    sketches: dict[int, bytes] = {}
    """By group, the registers of a HyperLogLog sketch."""


class Closed(NamedTuple):
    """What some groups came to, in the order of their slots."""

    values: Floats | None = None
    context: Callable[[int], Tallies] | None = None


class Total(ABC):
    """The result for a group depends on its records and on when `compact` was called, and not on
    how the records were cut into batches."""

    kind: str
    """Its name in the stored state."""

    @abstractmethod
    def add(self, records: Records, rows: Ints, slots: Ints) -> None:
        """Take the records at `rows`, each into the group at its slot."""

    def compact(self) -> int:
        """Bring each group down to its bound. Returns the entries that are left in all."""
        return 0

    @abstractmethod
    def close(self, slots: Ints) -> Closed:
        """Read these groups out, and empty their slots."""

    @abstractmethod
    def dump(self, slots: Ints) -> StoredTotal:
        """The open groups, whose slots these are, renumbered from 0."""

    @abstractmethod
    def load(self, stored: StoredTotal) -> None:
        """Go on from a dump."""


def _grown(array: NDArray[Any], slots: Ints, blank: object) -> NDArray[Any]:
    """`array`, with rows added if it does not have all the slots."""
    if (needed := int(slots.max(initial=-1)) + 1) <= len(array):
        return array
    more = np.full((2 * needed - len(array), *array.shape[1:]), blank, array.dtype)
    return np.concatenate([array, more])


def _amounts(records: Records, rows: Ints, field: str, times: str | None) -> tuple[Floats, Mask]:
    """A field's values, each multiplied by `times` if that is above 0, and which are numbers."""
    values = records.numbers[field][rows]
    if times:
        factors = records.numbers[times][rows]
        with np.errstate(over="ignore"):
            values = values * np.where(factors > 0, factors, 1)
    return values, np.isfinite(values)


class Sum(Total):
    """The sum of a field, or with none the count of records."""

    kind = "sum"

    def __init__(self, field: str | None, times: str | None) -> None:
        self._field, self._times = field, times
        self._sums: Floats = np.zeros(0)

    def add(self, records: Records, rows: Ints, slots: Ints) -> None:
        self._sums = _grown(self._sums, slots, 0)
        if self._field is None:
            np.add.at(self._sums, slots, 1.0)
            return
        values, known = _amounts(records, rows, self._field, self._times)
        with np.errstate(over="ignore", invalid="ignore"):
            np.add.at(self._sums, slots[known], values[known])

    def close(self, slots: Ints) -> Closed:
        self._sums = _grown(self._sums, slots, 0)
        values, self._sums[slots] = self._sums[slots], 0
        return Closed(values)

    def dump(self, slots: Ints) -> StoredTotal:
        return StoredTotal(_grown(self._sums, slots, 0)[slots].astype("<f8").tobytes())

    def load(self, stored: StoredTotal) -> None:
        self._sums = np.frombuffer(stored.numbers, "<f8").astype(np.float64)


class Highest(Total):
    """The highest value of a field, and the context of the first record that had it."""

    kind = "max"

    def __init__(self, field: str, times: str | None, context: Mapping[str, str]) -> None:
        """`context` maps each field to its name in events."""
        self._field, self._times, self._context = field, times, context
        self._highest: Floats = np.zeros(0)
        self._texts: Texts = np.zeros((0, len(context)), object)

    def add(self, records: Records, rows: Ints, slots: Ints) -> None:
        self._grow(slots)
        values, known = _amounts(records, rows, self._field, self._times)
        higher = known & (values > self._highest[slots])
        rows, slots, values = rows[higher], slots[higher], values[higher]
        np.maximum.at(self._highest, slots, values)
        best = values == self._highest[slots]
        slots, first = np.unique(slots[best], return_index=True)
        for column, field in enumerate(self._context):
            self._texts[slots, column] = records.shown(field, rows[best][first])

    def close(self, slots: Ints) -> Closed:
        self._grow(slots)
        values, texts = self._highest[slots], self._texts[slots]
        self._highest[slots], self._texts[slots] = -math.inf, ""

        def context(group: int) -> Tallies:
            pairs = zip(self._context.values(), texts[group], strict=True)
            return {name: {text: 1} for name, text in pairs if text}

        return Closed(values, context)

    def dump(self, slots: Ints) -> StoredTotal:
        self._grow(slots)
        texts = self._texts[slots].ravel().tolist()
        return StoredTotal(self._highest[slots].astype("<f8").tobytes(), texts=texts)

    def load(self, stored: StoredTotal) -> None:
        self._highest = np.frombuffer(stored.numbers, "<f8").astype(np.float64)
        self._texts = np.array(stored.texts, object).reshape(len(self._highest), len(self._context))

    def _grow(self, slots: Ints) -> None:
        self._highest = _grown(self._highest, slots, -math.inf)
        self._texts = _grown(self._texts, slots, "")


class Entries(NamedTuple):
    """Values in groups, in the order in which they first came. A pair may be there many times."""

    slots: Ints
    hashes: Ints
    counts: Ints
    texts: Texts
    """Empty, except in a context."""

    def at(self, which: Ints | Mask) -> "Entries":
        texts = self.texts[which] if len(self.texts) else self.texts
        return Entries(self.slots[which], self.hashes[which], self.counts[which], texts)

    def merged(self) -> "Entries":
        """With each pair of slot and value once."""
        pairs = self.slots << 32 | self.hashes
        _, first, pair = np.unique(pairs, return_index=True, return_inverse=True)
        counts = np.zeros_like(self.counts)
        counts[first] = np.bincount(pair, self.counts)
        return self._replace(counts=counts).at(counts > 0)

    def renumbered(self, slots: Ints) -> "Entries":
        """With each slot replaced by its place in `slots`, or by -1."""
        places = np.full(max(self.slots.max(initial=0), slots.max(initial=0)) + 1, -1)
        places[slots] = np.arange(len(slots))
        return self._replace(slots=places[self.slots])

    def sizes(self) -> Ints:
        """For each entry, how many its group has."""
        return np.asarray(np.bincount(self.slots)[self.slots])


_NO_INTS = np.zeros(0, np.int64)
_NO_ENTRIES = Entries(_NO_INTS, _NO_INTS, _NO_INTS, np.zeros(0, object))


class Counts(Total):
    """How often each value, or combination, of some fields came. The first must have a value."""

    def __init__(self, fields: Sequence[str]) -> None:
        self._fields = fields
        self._parts = [_NO_ENTRIES]

    def add(self, records: Records, rows: Ints, slots: Ints) -> None:
        hashes = records.hashes(self._fields[0])[rows]
        known = hashes != 0
        for field in self._fields[1:]:
            hashes = (hashes * _MIXER + records.hashes(field)[rows]) & 0xFFFF_FFFF
        if count := np.count_nonzero(known):
            texts = self._texts(records, rows[known])
            self._parts.append(Entries(slots[known], hashes[known], np.ones(count, int), texts))

    def compact(self) -> int:
        entries = self._all()
        many = entries.sizes() > FEW_ENTRIES
        self._parts = [entries.at(~many), self._bounded(entries.at(many).merged())]
        return sum(len(part.slots) for part in self._parts)

    def dump(self, slots: Ints) -> StoredTotal:
        *numbers, texts = self._all().renumbered(slots)
        return StoredTotal(entries=np.array(numbers, "<u4").tobytes(), texts=texts.tolist())

    def load(self, stored: StoredTotal) -> None:
        slots, hashes, counts = np.frombuffer(stored.entries, "<u4").astype(np.int64).reshape(3, -1)
        self._parts = [Entries(slots, hashes, counts, np.array(stored.texts, object))]

    def _texts(self, records: Records, rows: Ints) -> Texts:
        return _NO_ENTRIES.texts

    def _bounded(self, entries: Entries) -> Entries:
        """Of a group with too many values, the commoner half."""
        order = np.lexsort([-entries.counts, entries.slots])
        slots, ranks = entries.slots[order], np.empty_like(order)
        ranks[order] = np.arange(len(order)) - np.searchsorted(slots, slots)
        return entries.at((entries.sizes() <= COUNTED_VALUES) | (ranks < COUNTED_VALUES // 2))

    def _all(self) -> Entries:
        if len(self._parts) > 1:
            self._parts = [Entries(*map(np.concatenate, zip(*self._parts, strict=True)))]
        return self._parts[0]

    def _remove(self, slots: Ints) -> Entries:
        """Take out the entries of these groups, numbered by their places in `slots`."""
        entries = self._all()
        renumbered = entries.renumbered(slots)
        self._parts = [entries.at(renumbered.slots < 0)]
        return renumbered.at(renumbered.slots >= 0)


class Commonest(Counts):
    """The count of the commonest value."""

    kind = "commonest"

    def close(self, slots: Ints) -> Closed:
        entries, most = self._remove(slots).merged(), np.zeros(len(slots), np.int64)
        np.maximum.at(most, entries.slots, entries.counts)
        return Closed(most.astype(np.float64))


class Context(Counts):
    """The commonest values of one field. They are counted only for the groups that are read."""

    kind = "context"

    def __init__(self, field: str, name: str) -> None:
        super().__init__([field])
        self._name = name

    def close(self, slots: Ints) -> Closed:
        entries = self._remove(slots)

        @cache
        def by_group() -> Entries:
            return entries.at(np.argsort(entries.slots, kind="stable"))

        def context(group: int) -> Tallies:
            own = by_group().at(np.arange(*np.searchsorted(by_group().slots, [group, group + 1])))
            counts = Counter[str]()
            for text, count in zip(own.texts.tolist(), own.counts.tolist(), strict=True):
                counts[text] += count
            return {self._name: dict(counts.most_common(CONTEXT_VALUES))} if counts else {}

        return Closed(context=context)

    def _texts(self, records: Records, rows: Ints) -> Texts:
        return records.shown(self._fields[0], rows)


class Distinct(Counts):
    """The number of different values."""

    kind = "distinct"

    def __init__(self, fields: Sequence[str]) -> None:
        super().__init__(fields)
        self._sketches: dict[int, NUnique] = {}

    def close(self, slots: Ints) -> Closed:
        if self._sketches and (closing := self._sketches.keys() & slots.tolist()):
            entries = self._all()
            self._parts = [self._sketched(entries, np.isin(entries.slots, list(closing)))]
        entries = self._remove(slots)
        pairs = np.sort(entries.slots << 32 | entries.hashes)
        firsts = pairs[np.diff(pairs, prepend=-1) != 0]
        values = np.bincount(firsts >> 32, minlength=len(slots)).astype(np.float64)
        for place in np.flatnonzero(np.isin(slots, list(self._sketches))).tolist():
            values[place] = self._sketches.pop(int(slots[place])).get()
        return Closed(values)

    def dump(self, slots: Ints) -> StoredTotal:
        stored = super().dump(slots)
        for place in np.flatnonzero(np.isin(slots, list(self._sketches))).tolist():
            stored.sketches[place] = bytes(self._sketches[int(slots[place])].buckets)
        return stored

    def load(self, stored: StoredTotal) -> None:
        super().load(stored)
        for slot, registers in stored.sketches.items():
            self._sketch(slot).buckets = list(registers)

    def _bounded(self, entries: Entries) -> Entries:
        return self._sketched(entries, entries.sizes() > EXACT_DISTINCT)

    def _sketched(self, entries: Entries, which: Mask) -> Entries:
        """Move some entries into their groups' sketches, and return the others."""
        pairs = zip(entries.slots[which].tolist(), entries.hashes[which].tolist(), strict=True)
        for slot, value in pairs:
            self._sketch(slot).update(str(value))
        return entries.at(~which)

    def _sketch(self, slot: int) -> NUnique:
        if slot not in self._sketches:
            self._sketches[slot] = NUnique(SKETCH_ERROR, seed=0)
        return self._sketches[slot]
