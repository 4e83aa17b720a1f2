"""The poll loop. It waits for nothing but messages: all that can be slow runs on a worker."""

import threading

from streamer.daemon.assignment import Assignment
from streamer.daemon.monitor import Monitor
from streamer.kafka.client import Interrupted

_IDLE_POLL = 0.2
_SHARED_WAIT = 0.005


def loop(
    assignment: Assignment, monitor: Monitor, job_finished: threading.Event, stop: threading.Event
) -> None:
    while not stop.is_set():
        timeout = _wait_for_refits(assignment, job_finished)
        assignment.fetch(timeout)
        job_finished.clear()
        assignment.restore()
        for partition in list(assignment.running.values()):
            try:
                partition.step()
            except Interrupted as error:
                assignment.start_over(partition.number, error)
        monitor.turn()


def _wait_for_refits(assignment: Assignment, job_finished: threading.Event) -> float:
    """Return how long the next poll may take. A poll cannot be woken, so wait here instead."""
    partitions = assignment.running.values()
    patience = min((partition.patience() for partition in partitions), default=_IDLE_POLL)
    stalled = [partition.scorer.busy for partition in partitions]
    if not any(stalled):
        return patience
    job_finished.wait(patience if all(stalled) else min(patience, _SHARED_WAIT))
    return 0.0
