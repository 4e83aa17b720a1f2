"""The poll loop. It waits for nothing but messages: all that can be slow runs on a worker."""

import threading
import time

from streamer.daemon.assignment import Assignment
from streamer.daemon.garbage import Collector
from streamer.daemon.monitor import Monitor
from streamer.daemon.partition import IDLE
from streamer.kafka.client import Interrupted

_LINGER = 0.02
"""Between the polls of a trickle, whose every message would otherwise be a batch of its own."""
_SHARED_WAIT = 0.005
"""For one partition's refit, while another could be receiving."""


def loop(
    assignment: Assignment, monitor: Monitor, job_finished: threading.Event, stop: threading.Event
) -> None:
    polled_at, collector = 0.0, Collector()
    while not stop.is_set():
        assignment.fetch(timeout=_wait(assignment, job_finished, polled_at))
        polled_at = time.monotonic()
        job_finished.clear()
        assignment.restore()
        for partition in list(assignment.running.values()):
            try:
                partition.step()
            except Interrupted as error:
                assignment.start_over(partition.number, error)
        monitor.turn()
        collector.turn()


def _wait(assignment: Assignment, job_finished: threading.Event, polled_at: float) -> float:
    """Wait for a worker here, as a poll cannot be woken. Return how long the poll may take."""
    partitions = assignment.running.values()
    patience = min((partition.patience() for partition in partitions), default=IDLE)
    stalled = [partition.scorer.busy for partition in partitions]
    if any(stalled):
        job_finished.wait(patience if all(stalled) else min(patience, _SHARED_WAIT))
        return 0.0
    if patience == IDLE and assignment.received:
        job_finished.wait(polled_at + _LINGER - time.monotonic())
    return patience
