"""A replay's refits on a second core. The engine's results do not depend on when they are done."""

import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection

from threadpoolctl import threadpool_limits

from streamer.engine import Engine, Refit, Refitted

_WORTH_A_PROCESS = 1.0
"""Seconds of refits after which the second process starts: about what its imports take."""


class Refits:
    """Shares an engine's refits with another process, as threads would take turns in NumPy."""

    def __init__(self) -> None:
        self._seconds, self._sender = 0.0, ThreadPoolExecutor(1)
        self._pipe: Connection | None = None
        self._ready = False
        self._jobs: dict[Refit, Future[Refitted | None]] = {}

    def close(self) -> None:
        """The other process ends with its pipe."""
        self._sender.shutdown(cancel_futures=True)
        if self._pipe:
            self._pipe.close()

    def __call__(self, engine: Engine, awaited: bool) -> None:
        """Deliver the refits that are done: at least one, if the engine has `awaited` them."""
        if self._pipe and not self._ready and self._pipe.poll():
            with suppress(EOFError):
                self._ready = self._pipe.recv()
        if not self._ready:
            self._run_alone(engine)
            return
        self._jobs |= {one: self._sender.submit(self._send, one) for one in engine.take_refits()}
        done = [refit for refit, job in self._jobs.items() if job.done()]
        if awaited and not done:
            unbegun = (refit for refit, job in reversed(self._jobs.items()) if job.cancel())
            done = [next(unbegun, None) or next(iter(self._jobs))]
        for refit in done:
            job = self._jobs.pop(refit)
            engine.deliver(refit, (None if job.cancelled() else job.result()) or refit.run())

    def _run_alone(self, engine: Engine) -> None:
        for refit in engine.take_refits():
            started = time.process_time()
            engine.deliver(refit, refit.run())
            # A first fit may have to compile.
            self._seconds += (time.process_time() - started) * (refit.previous is not None)
        if self._seconds > _WORTH_A_PROCESS and not self._pipe and _cores() > 1:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            # It inherits this, so that Ctrl-C ends it through the pipe and without a traceback.
            handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
            with suppress(OSError), theirs:  # With no room for a process, the replay goes on alone.
                context.Process(target=_serve, args=(theirs,), daemon=True).start()
            signal.signal(signal.SIGINT, handler)

    def _send(self, refit: Refit) -> Refitted | None:
        """None if the other process has gone."""
        assert self._pipe
        with suppress(EOFError, OSError):
            self._pipe.send(refit)
            result: Refitted = self._pipe.recv()
            return result
        return None


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _serve(pipe: Connection) -> None:
    """Ends with the pipe, or at a refit that fails. The replay then runs that itself."""
    with threadpool_limits(1), suppress(Exception):
        pipe.send(True)
        while True:
            pipe.send(pipe.recv().run())
