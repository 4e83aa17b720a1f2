"""Jobs on daemon threads. Unlike an executor's, these cannot hold up the exit when a refit is slow
or a broker is away."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def in_thread(job: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    threading.Thread(target=complete, args=(future, job), daemon=True).start()
    return future


def complete(future: Future[T], job: Callable[[], T]) -> None:
    """Give the future the job's result or exception, unless it has been cancelled."""
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(job())
        except Exception as error:
            future.set_exception(error)
