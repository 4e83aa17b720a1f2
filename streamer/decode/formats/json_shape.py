"""The layout that a topic's JSON has had so far: the union of its records' fields."""

from typing import Any, TypeAlias

from streamer.decode import limits
from streamer.decode.formats.documents import Nesting
from streamer.settings.input import InputSettings

Tree: TypeAlias = "dict[str | int, Tree | None]"
"""An object's fields by name or an array's by index. None stands for a plain value."""

_SPARE_FIELDS = 512


class Shape:
    """Grows with each record, up to a bound: a wide layout slows every message down."""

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
        if self.tree and is_array(self.tree) != isinstance(item, list):
            self.tree, self._size = {}, 0
        if envelope != self.envelope:
            self.envelope = envelope
            self.version += 1
        self._room = max(self._room, min(limits.FIELDS, fields + _SPARE_FIELDS))
        self._merge(self.tree, item)

    def _merge(self, tree: Tree, item: dict[str, Any] | list[Any]) -> None:
        if tree and is_array(tree) != isinstance(item, list):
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


def is_array(tree: Tree) -> bool:
    return 0 in tree
