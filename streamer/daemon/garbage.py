"""When Python's cycle collector runs in the daemon.

By default it counts objects. A fetch is many short-lived ones, so it would run far too often. But a
high count alone lets memory climb: each poll of kafka-python that times out leaves a small cycle,
which can hold a whole fetch. So it also runs by the clock.
"""

import gc
import time

_OBJECTS = 50_000
_LEAST_INTERVAL = 1.0
_SHARE_OF_TIME = 0.005
"""Many streams make a collection slow, and then it runs less often."""


class Collector:
    def __init__(self) -> None:
        gc.freeze()  # what the imports have made lives to the end
        gc.set_threshold(_OBJECTS)
        self._due = 0.0

    def turn(self) -> None:
        if time.monotonic() >= self._due:
            started = time.thread_time()
            gc.collect()
            cost = time.thread_time() - started
            self._due = time.monotonic() + max(_LEAST_INTERVAL, cost / _SHARE_OF_TIME)
