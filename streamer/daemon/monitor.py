"""What the poll loop reports: liveness, lag, stalls and the streams' status."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future

import structlog

from streamer.daemon.assignment import Assignment
from streamer.daemon.shared import Shared
from streamer.engine import Engine, StreamStatus
from streamer.export import Label
from streamer.export.status import learned_by
from streamer.kafka.client import Place
from streamer.process.server import Health
from streamer.process.systemd import Notifier

log = structlog.get_logger()

_INTERVAL = 1.0
"""Seconds between reports."""
_SHARE_OF_TIME = 0.002
"""That may go into listing the streams. With many keys, they are listed less often."""
_LONGEST_INTERVAL = 10.0
_NO_FETCH_FOR = 30.0
"""Seconds without a message after which a partition that has more counts as stalled."""
_REPEAT_AFTER = 60.0
"""Seconds between the log lines of one stall."""


class Monitor:
    def __init__(
        self,
        shared: Shared,
        assignment: Assignment,
        health: Health,
        systemd: Notifier,
        followers: Sequence[Future[None]],
    ) -> None:
        """The failure of one of `followers` stops the daemon."""
        self._shared, self._assignment = shared, assignment
        self._health, self._systemd, self._followers = health, systemd, followers
        self._reported_at, self._list_at = time.monotonic(), 0.0
        self._unfetched: dict[Place, tuple[int, float]] = {}
        """An offset that is there to be fetched, and for how many seconds it has not been."""
        self._logged_at: dict[tuple[str, str], float] = {}

    def turn(self) -> None:
        self._health.loop_turned()
        self._systemd.watchdog()
        self._shared.inspections.answer(lambda label, key: learned_by(self._engines()[label], key))
        if (elapsed := time.monotonic() - self._reported_at) < _INTERVAL:
            return
        now = self._reported_at = time.monotonic()
        for follower in self._followers:
            if follower.done():
                follower.result()
        self._assignment.follow_topics()
        self._shared.metrics.last_poll.set_to_current_time()
        # A long gap means that the process was frozen or busy, which says nothing of the input.
        self._report_progress(now, min(elapsed, 2 * _INTERVAL))
        if now >= self._list_at:
            started = time.thread_time()
            self._report_streams()
            cost = time.thread_time() - started
            self._list_at = now + min(_LONGEST_INTERVAL, cost / _SHARE_OF_TIME)

    def _report_progress(self, now: float, elapsed: float) -> None:
        assignment, watch = self._assignment, self._shared.watch
        watch.wanted = places = assignment.places
        lag, causes = {}, {}
        for place in places:
            end = watch.ends.get(place)
            if partition := assignment.running.get(place):
                partition.passed(assignment.member.position(place))
                self._note_unfetched(place, partition.wanted, end or 0, elapsed)
            if cause := self._cause(place, now):
                causes[place] = cause
            done = partition.position if partition and not cause else watch.committed.get(place, 0)
            received = partition.wanted if partition else 0
            behind = lag[self._shared.label(place)] = max(0, max(end or 0, received) - done)
            if partition and (cause or watch.failing or watch.rekeying_lags):
                partition.quiet_for = 0.0  # The producers may have been cut off as well.
            elif partition and end is not None and not behind:
                partition.quiet_for += elapsed
        for place in watch.view.sources if assignment.rekeyer.active else ():
            behind = watch.ends.get(place, 0) - watch.committed.get(place, 0)
            lag[f"{place.topic}:{place.partition}"] = max(0, behind)
        self._unfetched = {p: u for p, u in self._unfetched.items() if p in assignment.running}
        self._shared.metrics.lag(lag)
        self._shared.metrics.partitions.set(len(places))
        self._report_stalls(causes, now)

    def _note_unfetched(self, place: Place, wanted: int, end: int, elapsed: float) -> None:
        offset, seconds = self._unfetched.pop(place, (wanted, 0.0))
        partition = self._assignment.running[place]
        if wanted < end and not (
            partition.inbox or partition.scorer.busy or self._assignment.paused
        ):
            self._unfetched[place] = wanted, seconds + elapsed if offset == wanted else 0.0

    def _cause(self, place: Place, now: float) -> str | None:
        watch, kafka = self._shared.watch, self._shared.settings.kafka
        view, state_topic = watch.view, kafka.state_topic_of(place.topic)
        if cause := watch.problem or view.problems.get(place.topic, view.problems.get(state_topic)):
            return cause
        if place.topic in view.found and place.partition in view.found[place.topic].leaderless:
            return "the partition has no leader"
        if cause := self._assignment.problem(place, now):
            return cause
        offset, seconds = self._unfetched.get(place, (0, 0.0))
        return f"offset {offset} cannot be fetched" if seconds > _NO_FETCH_FOR else None

    def _report_stalls(self, causes: Mapping[Place, str], now: float) -> None:
        """A topic or cluster that cannot be used counts even if this replica has no partition."""
        stalls: dict[tuple[str, str], list[int]] = {}
        for place, cause in causes.items():
            stalls.setdefault((place.topic, cause), []).append(place.partition)
        for topic, cause in self._shared.watch.view.problems.items():
            if cause not in causes.values():
                stalls[topic, cause] = []
        if not causes and (problem := self._shared.watch.problem):
            stalls = {(topic, problem): [] for topic in self._shared.watch.view.inputs}
        for (topic, cause), partitions in stalls.items():
            if now - self._logged_at.get((topic, cause), -_REPEAT_AFTER) >= _REPEAT_AFTER:
                self._logged_at[topic, cause] = now
                log.warning("no progress", topic=topic, partitions=partitions, cause=cause)
        if self._logged_at and not stalls:
            log.info("progress again")
        self._logged_at = {stall: at for stall, at in self._logged_at.items() if stall in stalls}
        told = "; ".join(f"{topic}: {cause}" for topic, cause in stalls)
        self._health.stalled = told or None
        self._shared.metrics.stalled_partitions.set(max(len(causes), bool(stalls)))

    def _report_streams(self) -> None:
        running = {partition.label: partition for partition in self._assignment.running.values()}
        statuses: dict[Label, list[StreamStatus]] = {
            label: partition.scorer.streams() for label, partition in running.items()
        }
        self._shared.statuses = statuses
        engines = self._engines()
        self._shared.metrics.streams(statuses, lambda label, keys: engines[label].readings(keys))
        self._shared.alertmanager.sync(
            {label: statuses[label] for label in running if not running[label].recovering}
        )
        self._shared.advice.review(statuses)

    def _engines(self) -> dict[Label, Engine]:
        return {one.label: one.scorer.pipeline.engine for one in self._assignment.running.values()}
