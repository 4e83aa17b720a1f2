"""What the loop tells the outside as it turns: liveness, lag and the streams' status."""

import time
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial

from streamer.daemon.advice import Advice
from streamer.daemon.assignment import Assignment
from streamer.daemon.context import Context
from streamer.export import Health, Notifier, Statuses
from streamer.kafka.client import FETCH_WAIT, Interrupted

_INTERVAL = 1.0
_STALE_AFTER = 10.0


class Board:
    """What the HTTP thread reads."""

    def __init__(self) -> None:
        self.health = Health()
        self.statuses: Statuses = {}


class Monitor:
    def __init__(
        self,
        context: Context,
        assignment: Assignment,
        advice: Advice,
        board: Board,
        systemd: Notifier,
        following_feedback: Future[None],
    ) -> None:
        self._context, self._assignment, self._advice = context, assignment, advice
        self._board, self._systemd = board, systemd
        self._following_feedback = following_feedback
        self._report_at = self._ask_ends_at = 0.0
        self._asked_ends: dict[int, int] = {}
        self._asking: Future[None] | None = None

    def turn(self) -> None:
        self._board.health.loop_turned()
        self._systemd.watchdog()
        if (now := time.monotonic()) >= self._report_at:
            self._report_at = now + _INTERVAL
            self._context.metrics.loop_turned()
            self._report_lag(now)
            self._report_streams()
            if self._following_feedback.done():
                self._following_feedback.result()

    def _report_lag(self, now: float) -> None:
        lag = {}
        for number, partition in self._assignment.running.items():
            position, end = self._assignment.member.progress(number)
            partition.passed(position or 0)
            end = max(end or 0, self._asked_ends.get(number, 0))
            lag[number] = max(0, end - partition.position)
        self._context.metrics.lag(lag)
        self._context.metrics.partitions(len(self._assignment.numbers))
        # A client learns a partition's end from fetches, and a paused one has none.
        stale = [n for n, since in self._assignment.paused_at.items() if now - since > _STALE_AFTER]
        if stale and now >= self._ask_ends_at and (self._asking is None or self._asking.done()):
            self._ask_ends_at = now + _STALE_AFTER
            self._asking = self._context.workers.start(partial(self._ask_ends, stale))

    def _ask_ends(self, partitions: list[int]) -> None:
        client, kafka = self._context.client, self._context.settings.kafka
        with suppress(Interrupted), closing(client.reader(kafka, FETCH_WAIT)) as reader:
            self._asked_ends = {n: reader.bounds(kafka.topic, n)[1] for n in partitions}

    def _report_streams(self) -> None:
        running = self._assignment.running
        statuses = {
            number: engine.status() if (engine := partition.scorer.pipeline.engine) else []
            for number, partition in running.items()
        }
        self._board.statuses = statuses
        self._context.metrics.streams(statuses)
        self._context.alertmanager.sync(
            {n: statuses[n] for n in running if not running[n].rereading}
        )
        self._advice.review(statuses)
