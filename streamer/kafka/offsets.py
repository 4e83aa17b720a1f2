"""Committing an offset without a transaction, the same way for both clients."""

import threading

import tenacity

from streamer.kafka.client import REQUEST_TIMEOUT, Interrupted, Member


def commit_offset(member: Member, partition: int, offset: int, closed: threading.Event) -> None:
    """The group refuses offsets while it rebalances, so try until the partition is given up."""
    for attempt in tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Interrupted),
        stop=tenacity.stop_after_delay(REQUEST_TIMEOUT) | tenacity.stop_when_event_set(closed),
        wait=tenacity.wait_fixed(0.2),
        reraise=True,
    ):
        with attempt:
            if closed.is_set():
                raise Interrupted("the partition has moved on")
            member.commit(partition, offset)
