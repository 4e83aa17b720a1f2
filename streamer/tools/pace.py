"""Releasing items at a steady rate."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

_CATCH_UP_SECONDS = 1.0


def paced(items: Iterable[Item], per_second: float | None) -> Iterator[Item]:
    """Each item at its due time. A short delay is made up for; a long one causes no burst."""
    if per_second is None:
        yield from items
        return
    due = None
    for item in items:
        now = time.monotonic()
        due = now if due is None else max(due + 1 / per_second, now - _CATCH_UP_SECONDS)
        if due > now:
            time.sleep(due - now)
        yield item
