"""The fast path for JSON: one typed msgspec decode a message, and no other Python.

The type is built from the layout seen so far and forbids unknown fields, so it accepts only
messages whose meaning is settled. Every other message is left to the plain path.
"""

import math
import struct
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, starmap
from operator import attrgetter, itemgetter
from typing import Annotated, Any, TypeAlias

import msgspec
import numpy as np
from msgspec.structs import astuple

from streamer.decode import limits
from streamer.decode.columns import Columns, Wanted
from streamer.decode.formats.documents import Nesting
from streamer.settings.input import InputSettings

Tree: TypeAlias = "dict[str | int, Tree | None]"
"""An object's fields by name or an array's by index. None stands for a plain value."""

_SPARE_FIELDS = 512
"""Fields that a layout may have beyond its widest record: each slows every message down."""
_VALUE = float | bool | str | None
_EXACT_VALUE = int | _VALUE  # a key may be a whole number beyond a float's precision
_REFUSED = (msgspec.DecodeError, TypeError, ValueError)
_STRICT: dict[str, Any] = {"forbid_unknown_fields": True, "frozen": True, "gc": False}


class Shape:
    """The layout that a topic's JSON has had so far: the union of its records' fields."""

    def __init__(self, given: InputSettings) -> None:
        self._wrapper = given.records
        self._room = _SPARE_FIELDS
        self._size = 0
        self.tree: Tree = {}
        self.envelope = Nesting(None, many=False)
        self.version = 0
        """Changes whenever `tree` or `envelope` does."""

    def learn(self, envelope: Nesting, item: dict[str, Any] | list[Any], fields: int) -> None:
        """Make room for `item`, a usable record of so many fields."""
        if isinstance(item, list):
            if any(isinstance(value, dict | list) for value in item):
                return  # on its own, this would be a message of many records
        elif self._wrapper in item:
            return  # and this could be a wrapped one
        if not item:
            return
        if self.tree and _is_array(self.tree) != isinstance(item, list):
            self.tree, self._size = {}, 0
        if envelope != self.envelope:
            self.envelope = envelope
            self.version += 1
        self._room = max(self._room, min(limits.FIELDS, fields + _SPARE_FIELDS))
        self._merge(self.tree, item)

    def _merge(self, tree: Tree, item: dict[str, Any] | list[Any]) -> None:
        if tree and _is_array(tree) != isinstance(item, list):
            return
        for part, value in enumerate(item) if isinstance(item, list) else item.items():
            nested = isinstance(value, dict | list) and len(value) > 0
            if part not in tree or (nested and tree[part] is None):
                if self._size >= self._room:
                    return
                tree[part] = {} if nested else None
                self._size += 1
                self.version += 1
            if nested and (branch := tree[part]) is not None:
                self._merge(branch, value)


def _is_array(tree: Tree) -> bool:
    return 0 in tree


class _Node:
    """The type of one object or array, and where its values go."""

    def __init__(
        self,
        tree: Tree,
        names: Sequence[str],
        wanted: Wanted,
        taken: set[str],
        complete: bool = False,
    ) -> None:
        self._numbers: list[tuple[int, int, str]] = []  # place in the struct, column, name
        self._cells: list[tuple[attrgetter[Any], str]] = []
        self._children: list[tuple[attrgetter[Any], _Node]] = []
        columns = {name: column for column, name in enumerate(wanted.numbers)}
        fields: list[Any] = []
        for place, (name, branch) in enumerate(zip(names, tree.values(), strict=True)):
            attribute = f"f{place}"
            if branch is not None:
                child = _Node(branch, [f"{name}.{part}" for part in branch], wanted, taken)
                self._children.append((attrgetter(attribute), child))
                fields.append((attribute, child.type, child.type()))
                continue
            if name in taken:
                raise ValueError("two paths have one name, so their order would matter")
            taken.add(name)
            if name in columns:
                self._numbers.append((place, columns[name], name))
            if name in wanted.cells:
                self._cells.append((attrgetter(attribute), name))
            kind = _EXACT_VALUE if name in wanted.cells else _VALUE
            fields.append((attribute, kind) if complete else (attribute, kind, math.nan))

        rename = None if _is_array(tree) else {f"f{i}": str(part) for i, part in enumerate(tree)}
        self.type: Any = msgspec.defstruct(
            "Record", fields, rename=rename, array_like=_is_array(tree), **_STRICT
        )
        # Packing a whole struct beats picking from it. "?" takes any object; 7x pads it to 8 bytes.
        self._numbers.sort(key=itemgetter(1))
        self._places = [place for place, _, _ in self._numbers]
        self._columns = [column for _, column, _ in self._numbers]
        codes = ["?7x"] * len(fields)
        for place in self._places:
            codes[place] = "d"
        self._pack = struct.Struct("=" + "".join(codes)).pack

    def _fill_numbers(self, objects: list[Any], columns: Columns) -> None:
        try:
            packed = np.frombuffer(b"".join(starmap(self._pack, map(astuple, objects))))
        except (struct.error, OverflowError):  # a null, or a number in quotes
            cells = list(zip(*map(astuple, objects), strict=True))
            for place, column, name in self._numbers:
                columns.read_numbers(column, name, cells[place])
            return
        numbers = packed.reshape(len(objects), -1).take(self._places, axis=1)
        if numbers.shape == columns.numbers.shape:
            columns.numbers = numbers
        else:
            columns.numbers[:, self._columns] = numbers

    def fill(self, objects: list[Any], columns: Columns) -> None:
        if self._numbers:
            self._fill_numbers(objects, columns)
        for get, name in self._cells:
            columns.cells[name] = list(map(get, objects))
        for get, child in self._children:
            child.fill(list(map(get, objects)), columns)


class TypedReader:
    """Reads the messages that fit one shape."""

    def __init__(self, shape: Shape, given: InputSettings, wanted: Wanted) -> None:
        """Raises ValueError if the shape has a name that a typed decoder cannot take."""
        array = _is_array(shape.tree)
        names = (array and given.column_names) or [str(part) for part in shape.tree]
        self._root = _Node(shape.tree, names, wanted, set(), complete=array)
        self._wanted = wanted
        self._wrapper, self._many = shape.envelope
        kind: Any = self._root.type
        if self._many:
            bounds = msgspec.Meta(min_length=1, max_length=limits.RECORDS)
            kind = Annotated[list[kind], bounds]
        if self._wrapper:
            rename = {"inner": self._wrapper}
            kind = msgspec.defstruct("Wrapper", [("inner", kind)], rename=rename, **_STRICT)
        self._decode = msgspec.json.Decoder(kind).decode

    def read(self, values: Sequence[Any], start: int) -> tuple[Columns, list[int]]:
        """The columns of the messages that fit, counted from `start`, and which ones do not."""
        objects, misfits = self._objects(values)
        message = np.arange(start, start + len(values))
        if misfits:
            message = np.delete(message, misfits)
        if self._wrapper:
            objects = list(map(attrgetter("inner"), objects))
        if self._many:
            counts = np.fromiter(map(len, objects), np.int64, len(objects))
            objects = list(chain.from_iterable(objects))
            columns = Columns.blank(self._wanted, np.repeat(message, counts))
            columns.item = np.arange(len(objects)) - np.repeat(counts.cumsum() - counts, counts)
        else:
            columns = Columns.blank(self._wanted, message)
        if objects:
            self._root.fill(objects, columns)
        return columns, [start + index for index in misfits]

    def _objects(self, values: Sequence[Any]) -> tuple[list[Any], list[int]]:
        with suppress(*_REFUSED):  # as a rule all fit, and then no Python runs for each
            if max(map(len, values)) <= limits.MESSAGE_BYTES:
                return list(map(self._decode, values)), []
        objects, misfits = [], []
        for index, value in enumerate(values):
            try:
                if len(value) <= limits.MESSAGE_BYTES:
                    objects.append(self._decode(value))
                    continue
            except _REFUSED:
                pass
            misfits.append(index)
        return objects, misfits
