"""Work that must not hold up the poll loop: refits, restores and watching topics.

The threads are daemon threads, unlike an executor's, so that a slow refit or a broker that is
away cannot hold up the exit either.
"""

import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")
_LONGEST_PAUSE = 0.25
"""Seconds for which a job is held, so that a loop that is never idle still gets its models."""


class Workers:
    def __init__(self) -> None:
        self.finished = threading.Event()
        """Is set whenever a job ends."""
        self._unpaused = threading.Event()
        self._unpaused.set()
        self._queue: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        threading.Thread(target=self._serve_queue, name="refits", daemon=True).start()

    def enqueue(self, job: Callable[[], T]) -> Future[T]:
        """For computing: jobs run one at a time, in order."""
        future: Future[T] = Future()
        self._queue.put((future, job))
        return future

    def start(self, job: Callable[[], T]) -> Future[T]:
        """For waiting on Kafka: each job has a thread."""
        future: Future[T] = Future()
        threading.Thread(target=self._run, args=(future, job), daemon=True).start()
        return future

    @contextmanager
    def paused(self) -> Iterator[None]:
        """No queued job begins meanwhile.

        Beside one, each call of NumPy waits milliseconds to have the interpreter's lock back.
        """
        self._unpaused.clear()
        try:
            yield
        finally:
            self._unpaused.set()

    def _serve_queue(self) -> None:
        while True:
            future, job = self._queue.get()
            self._unpaused.wait(_LONGEST_PAUSE)
            self._run(future, job)

    def _run(self, future: Future[T], job: Callable[[], T]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(job())
            except Exception as error:
                future.set_exception(error)
            self.finished.set()
