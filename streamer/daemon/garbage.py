"""When Python's cycle collector runs in the daemon.

By default it counts objects. A fetch is many short-lived ones, so it would run far too often. But a
high count alone lets memory climb: each poll of kafka-python that times out leaves a small cycle,
which can hold a whole fetch. So it also runs by the clock, and seldom while little is fetched.
"""

import gc
import time

_OBJECTS = 50_000
_LEAST_INTERVAL = 1.0
_SHARE_OF_TIME = 0.005
"""Many streams make a collection slow, and then it runs less often."""
_FETCHED_BYTES, _LONGEST_INTERVAL = 32 << 20, 120.0
"""A collection that is due waits for this much input, but no more than this many seconds."""


class Collector:
    def __init__(self) -> None:
        gc.freeze()  # what the imports have made lives to the end
        gc.set_threshold(_OBJECTS)
        self._due, self._fetched = 0.0, 0

    def turn(self, fetched: int) -> None:
        """`fetched` is the bytes of messages since the last call."""
        self._fetched += fetched
        wait = 0.0 if self._fetched >= _FETCHED_BYTES else _LONGEST_INTERVAL
        if time.monotonic() >= self._due + wait:
            started = time.thread_time()
            gc.collect()
            cost = time.thread_time() - started
            self._due = time.monotonic() + max(_LEAST_INTERVAL, cost / _SHARE_OF_TIME)
            self._fetched = 0
