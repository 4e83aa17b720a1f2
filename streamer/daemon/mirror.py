"""An input topic that is made anew may begin with records that have been learned already, as when
a mirror fills it. Offsets say nothing then, so these messages are known by their times."""

import statistics
import time
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamer.clock import believed
from streamer.decode.locate import Located

RECENT_TIMES = 31
"""Of the last records, which show how far the input has got. A few may have wrong clocks."""
SKIPPED = "messages skipped: they are no later than those read before the topic was made anew"


class Duplicates:
    """Counts off the old messages at the start of one partition."""

    def __init__(self, recent_times: Sequence[float]) -> None:
        self.active = bool(recent_times)
        """Until the first new message."""
        self._recent = recent_times
        self._reached = min(statistics.median(recent_times or [0.0]), time.time())

    def count(self, located: Located) -> int:
        """How many of the next messages, from the first on, are to be skipped."""
        if not self.active:
            return 0
        old = (located.times <= self._reached) | np.isin(located.times, self._recent)
        if len(new := np.flatnonzero(believed(located.times, key_numbers(located)) & ~old)):
            self.active, old = False, old[: new[0]]
        return int(np.flatnonzero(old).max(initial=-1)) + 1


def with_times(recent: Sequence[float], more: NDArray[np.float64]) -> tuple[float, ...]:
    return (*recent, *more[np.isfinite(more)][-RECENT_TIMES:].tolist())[-RECENT_TIMES:]


def key_numbers(located: Located) -> NDArray[np.int64]:
    """For each message, a number for its key that is the same in every batch."""
    words, places = located.keys
    numbers = np.zeros(len(located.times), np.int64)
    numbers[located.message] = np.array([hash(word) % 2**32 for word in words])[places]
    return numbers
