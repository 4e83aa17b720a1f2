"""Daemon processes that start at once, forked from one that has imported and compiled their code.

That takes seconds, and a test of crashes starts many daemons.
"""

import multiprocessing
import os
import subprocess

from tests.support.hosts import current_namespace, enter

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["streamer.daemon", "tests.support.faults", "tests.support.warm"])


class Forked:
    """As much of `subprocess.Popen` as tests/support/daemon.py uses."""

    def __init__(self, arguments, faults, environment, output, namespace):
        namespace = namespace or current_namespace()  # The fork server may be in another.
        self._process = _context.Process(
            target=_run, args=(arguments, faults, environment, output, namespace), daemon=True
        )
        self._process.start()
        self.terminate, self.kill = self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("streamer run", timeout)
        return self.poll()

    def send_signal(self, number):
        os.kill(self._process.pid, number)


def _run(arguments, faults, environment, output, namespace):
    from streamer.cli import main
    from tests.support.faults import install

    if namespace:
        enter(namespace)
    os.environ.update(environment)
    file = os.open(output, os.O_WRONLY | os.O_APPEND)
    for standard in (1, 2):
        os.dup2(file, standard)
    if faults:
        install(faults)
    main(arguments)
