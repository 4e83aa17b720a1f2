"""Keeps libraries from importing optional packages of which a command has no use."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class _Refusal:
    """An import finder. A None in `sys.modules` would not do: Cython takes it for the module."""

    package: str

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == self.package:
            raise ModuleNotFoundError(f"{name} is left out to save time", name=name)


@contextmanager
def without(package: str) -> Iterator[None]:
    """As if `package` were not installed, unless it has been imported already."""
    sys.meta_path.insert(0, refusal := _Refusal(package))
    try:
        yield
    finally:
        sys.meta_path.remove(refusal)
