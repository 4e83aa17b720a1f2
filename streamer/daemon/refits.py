"""The thread that runs refits, one at a time and in order, beside the poll loop."""

import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from streamer.engine import Refitted
from streamer.process.threads import complete

_Job = Callable[[], Refitted | None]
_LONGEST_PAUSE = 0.25
"""Seconds for which a job is held, so that a loop that is never idle still gets its models."""


class RefitWorker:
    def __init__(self) -> None:
        self.finished = threading.Event()
        """Is set whenever a job ends."""
        self._unpaused = threading.Event()
        self._unpaused.set()
        self._queue: queue.SimpleQueue[tuple[Future[Refitted | None], _Job]] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="refits", daemon=True).start()

    def submit(self, job: _Job) -> Future[Refitted | None]:
        future: Future[Refitted | None] = Future()
        self._queue.put((future, job))
        return future

    @contextmanager
    def paused(self) -> Iterator[None]:
        """No job begins meanwhile.

        Beside one, each call of NumPy waits milliseconds to have the interpreter's lock back.
        """
        self._unpaused.clear()
        try:
            yield
        finally:
            self._unpaused.set()

    def _serve(self) -> None:
        while True:
            future, job = self._queue.get()
            self._unpaused.wait(_LONGEST_PAUSE)
            complete(future, job)
            self.finished.set()
