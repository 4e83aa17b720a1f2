"""The wanted fields of many records, column by column: what every format hands on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, repeat

import numpy as np

from streamer.decode.results import Floats, Ints, Unusable
from streamer.decode.values import Cell, Record, is_blank, to_number
from streamer.records import ForwardedKey


@dataclass(frozen=True, slots=True)
class Wanted:
    """The fields to read."""

    numbers: tuple[str, ...]
    cells: tuple[str, ...]
    """Those left as they come: keys, time, filters, categories and the label."""


@dataclass(slots=True)
class Columns:
    """Records, each tied to its message by that message's index in the batch."""

    message: Ints
    item: Ints
    numbers: Floats
    """(records, wanted numbers)"""
    cells: dict[str, Sequence[Cell]] = field(default_factory=dict)
    refused: list[tuple[int, int, Unusable]] = field(default_factory=list)
    """The message, item and reason of all that gave no record."""
    unreadable: list[tuple[int, str, Cell]] = field(default_factory=list)
    """The message, field and value of some cells that were neither numbers nor blank."""
    names: dict[str, int] = field(default_factory=dict)
    """Field names that may be new, each with the first message to have it."""

    @classmethod
    def blank(cls, wanted: Wanted, message: Sequence[int] | Ints) -> "Columns":
        """One record for each entry of `message`, with every field missing."""
        count = len(message)
        return cls(
            np.asarray(message, np.int64),
            np.zeros(count, np.int64),
            np.full((count, len(wanted.numbers)), np.nan),
            dict.fromkeys(wanted.cells, [None] * count),
        )

    def read_numbers(self, column: int, name: str, cells: Sequence[Cell]) -> None:
        """Fill a column of `numbers` from cells of any kind."""
        try:
            self.numbers[:, column] = np.fromiter(cells, np.float64, len(cells))  # None is NaN
        except (TypeError, ValueError, OverflowError):
            self.numbers[:, column] = list(map(to_number, cells))
            gaps = np.flatnonzero(np.isnan(self.numbers[:, column])).tolist()
            if (row := next((row for row in gaps if not is_blank(cells[row])), None)) is not None:
                self.unreadable.append((int(self.message[row]), name, cells[row]))


def from_records(wanted: Wanted, records: Sequence[tuple[int, int, Record]]) -> Columns:
    """The columns of records given with their message and item."""
    columns = Columns.blank(wanted, [message for message, _, _ in records])
    columns.item[:] = [item for _, item, _ in records]
    fields = [record for _, _, record in records]
    for column, name in enumerate(wanted.numbers):
        columns.read_numbers(column, name, list(map(dict.get, fields, repeat(name))))
    for name in wanted.cells:
        columns.cells[name] = list(map(dict.get, fields, repeat(name)))
    firsts = {tuple(record): message for message, _, record in reversed(records)}
    for names in sorted(firsts, key=firsts.__getitem__, reverse=True):
        columns.names.update(dict.fromkeys(names, firsts[names]))
    return columns


def own_records(columns: Columns, keys: Sequence[bytes | None]) -> Columns:
    """Without the records of re-keyed messages that are read in other partitions."""
    shared = {
        message: set(key.items)
        for message, key in enumerate(keys)
        if isinstance(key, ForwardedKey) and key.items is not None
    }
    if not shared:
        return columns

    def is_own(message: int, item: int) -> bool:
        return message not in shared or item in shared[message]

    rows = np.flatnonzero(list(map(is_own, columns.message.tolist(), columns.item.tolist())))
    return replace(
        columns,
        message=columns.message[rows],
        item=columns.item[rows],
        numbers=columns.numbers[rows],
        cells={name: [one[i] for i in rows.tolist()] for name, one in columns.cells.items()},
        refused=[refusal for refusal in columns.refused if is_own(*refusal[:2])],
    )


def join(wanted: Wanted, parts: Sequence[Columns]) -> Columns:
    """One table in the order of the messages, each of which is in a single part."""
    if len(parts) < 2:
        return parts[0] if parts else Columns.blank(wanted, [])
    joined = Columns(
        np.concatenate([part.message for part in parts]),
        np.concatenate([part.item for part in parts]),
        np.concatenate([part.numbers for part in parts]),
        {name: list(chain(*(part.cells[name] for part in parts))) for name in wanted.cells},
        [refusal for part in parts for refusal in part.refused],
        [cell for part in parts for cell in part.unreadable],
        {name: first for part in reversed(parts) for name, first in part.names.items()},
    )
    if (np.diff(joined.message) < 0).any():
        order = np.argsort(joined.message, kind="stable")
        joined.message, joined.item = joined.message[order], joined.item[order]
        joined.numbers = joined.numbers[order]
        rows = order.tolist()
        joined.cells = {name: [cells[i] for i in rows] for name, cells in joined.cells.items()}
    return joined
