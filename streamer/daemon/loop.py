"""The poll loop. It waits for nothing but messages: all that can be slow runs on a worker.

Slow input is batched by the brokers, which hold a fetch for `daemon.batch_delay`.
"""

import threading

from streamer.daemon.assignment import Assignment
from streamer.daemon.garbage import Collector
from streamer.daemon.monitor import Monitor
from streamer.daemon.partition import IDLE
from streamer.kafka.client import Retriable

_SHARED_WAIT = 0.005
"""Seconds to wait for one partition's refit, while another could be receiving."""
_RESTORE_WAIT = 0.02
"""Seconds of a poll while a restore may end."""


def loop(
    assignment: Assignment, monitor: Monitor, job_finished: threading.Event, stop: threading.Event
) -> None:
    collector = Collector()
    while not stop.is_set():
        fetched = assignment.fetch(timeout=_wait(assignment, job_finished))
        job_finished.clear()
        assignment.restore()
        for partition in list(assignment.running.values()):
            try:
                partition.step()
            except Retriable as error:
                assignment.start_over(partition.place, error)
        monitor.turn()
        collector.turn(fetched)


def _wait(assignment: Assignment, job_finished: threading.Event) -> float:
    """Wait for a refit here, as a poll cannot be woken. Return how long the poll may take."""
    partitions = assignment.running.values()
    longest = _RESTORE_WAIT if assignment.restoring else IDLE
    timeout = min([longest, *(partition.longest_wait() for partition in partitions)])
    fitting = [partition.scorer.busy for partition in partitions]
    if any(fitting):
        job_finished.wait(timeout if all(fitting) else min(timeout, _SHARED_WAIT))
        return 0.0
    return timeout
