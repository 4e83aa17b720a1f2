"""The daemon's metrics. Each is updated once a batch at most."""

import collections
from collections.abc import Iterable, Mapping
from functools import partial
from importlib.metadata import version
from typing import Any, get_args

import numpy as np
import prometheus_client as prometheus

from streamer.decode import REASONS, Decoded
from streamer.engine import Output
from streamer.events import Event, Withheld
from streamer.export.collectors import Partitions, Readings, Scores
from streamer.export.status import Statuses
from streamer.settings import Settings

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_ITERATIONS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64)


class Metrics:
    def __init__(self, settings: Settings) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = prometheus.CollectorRegistry()
        self._scores = Scores()
        self._owned = Partitions(settings)
        self.registry.register(self._scores)
        self.registry.register(self._owned)
        prometheus.ProcessCollector(registry=self.registry)
        prometheus.Info("streamer", "The version, and what it reads.", registry=self.registry).info(
            {
                "version": version("fend-streamer"),
                "group": settings.kafka.group,
                "topic": settings.kafka.topic or "",
            }
        )

        counter = self._counter
        gauge = partial(prometheus.Gauge, namespace="streamer", registry=self.registry)
        histogram = partial(prometheus.Histogram, namespace="streamer", registry=self.registry)
        self._records = counter(
            "records",
            "Records by what became of them.",
            outcome=("scored", "warming_up", "muted", "filtered", "dead_letter"),
        )
        self._dead_letters = counter("dead_letters", "Unusable records by reason.", reason=REASONS)
        self._filled = counter("filled_values", "Missing or non-finite values.")
        self._out_of_order = counter("out_of_order_records", "Steps back in time of over an hour.")
        self.late_records = counter("late_records", "Records dropped for their time.")
        self._shared = counter("shared_model_records", "Records whose key found no room.")
        self._evicted = counter("evicted_keys", "Keys whose state was deleted.")
        self.split_keys = gauge("split_keys", "Keys found not to follow the partitioning.")
        self._opened = counter("incidents_opened", "Incidents opened, of any kind.")
        self._opened_by_kind = {
            "drift": counter("drifts_opened", "Drifts opened."),
            "silence": counter("silences_opened", "Silences opened."),
        }
        self._fleet_opened = counter("fleet_incidents_opened", "Incidents of a whole fleet opened.")
        self._unopened = counter(
            "withheld_records",
            "Records that scored far above 1 and opened no incident, by reason.",
            reason=get_args(Withheld),
        )
        self._resolved = counter(
            "incidents_resolved",
            "Incidents resolved, by reason.",
            reason=("recovered", "new_normal", "idle"),
        )
        self.refits = counter("refits", "Refits by outcome.", outcome=("ok", "failed"))
        self.refit_seconds = histogram(
            "refit_duration_seconds", "Time of a refit.", buckets=_SECONDS
        )
        self.refit_iterations = histogram(
            "refit_iterations", "Half-quadratic iterations of a refit.", buckets=_ITERATIONS
        )
        self.partitions = gauge("partitions", "Input partitions that this replica owns.")
        self.stalled_partitions = gauge(
            "stalled_partitions", "Owned partitions that cannot make progress."
        )
        self.last_poll = gauge("last_poll_timestamp_seconds", "When the poll loop last turned.")
        self.commits = counter("commits", "Commits by outcome.", outcome=("ok", "failed"))
        self._state_bytes = counter("state_written_bytes", "Bytes committed to the state topic.")
        self.restore_seconds = histogram(
            "restore_duration_seconds", "Time to restore a partition's state.", buckets=_SECONDS
        )
        self.alert_requests = counter(
            "alertmanager_requests",
            "Requests to Alertmanager by outcome.",
            outcome=("ok", "rejected", "failed"),
        )
        self.dropped_alerts = counter(
            "alertmanager_dropped_alerts", "Resolved incidents given up undelivered."
        )
        self.withheld_alerts = counter(
            "alertmanager_withheld_alerts", "Incidents that opened in records too old to page for."
        )
        self.last_poll.set_to_current_time()

    def decoded(self, decoded: Decoded) -> None:
        if decoded.filtered:
            self._records.labels("filtered").inc(decoded.filtered)
        self._out_of_order.inc(decoded.out_of_order)
        for reason, count in collections.Counter(r.reason for r in decoded.rejected).items():
            self._records.labels("dead_letter").inc(count)
            self._dead_letters.labels(reason).inc(count)

    def scored(self, output: Output) -> None:
        scores = output.scores[~np.isnan(output.scores)]
        self._scores.observe(scores)
        self._records.labels("scored").inc(len(scores))
        self._records.labels("warming_up").inc(len(output.scores) - len(scores) - output.muted)
        self._records.labels("muted").inc(output.muted)
        self._filled.inc(output.filled)
        self._shared.inc(output.shared)
        self._evicted.inc(output.evicted)
        for reason, count in collections.Counter(reason for _, reason in output.withheld).items():
            self._unopened.labels(reason).inc(count)

    def committed(self, events: Iterable[Event] = (), state_bytes: int = 0) -> None:
        self.commits.labels("ok").inc()
        self._state_bytes.inc(state_bytes)
        for event in events:
            if event.type == "opened":
                self._opened.inc()
                self._fleet_opened.inc(bool(event.key_count))
                if of_kind := self._opened_by_kind.get(event.kind):
                    of_kind.inc()
            elif event.type == "resolved":
                self._resolved.labels(event.reason).inc()

    def lag(self, by_partition: Mapping[Any, int]) -> None:
        """Replace the lag of all owned partitions."""
        self._owned.lag = dict(by_partition)

    def streams(self, statuses: Statuses, readings: Readings = lambda *_: {}) -> None:
        """Replace the streams of all owned partitions. `readings` is called before this returns."""
        self._owned.update(dict(statuses), readings)

    def _counter(self, name: str, description: str, **label: Iterable[str]) -> prometheus.Counter:
        """A counter with at most one label, whose values all start at zero."""
        counter = prometheus.Counter(name, description, label, "streamer", registry=self.registry)
        for values in label.values():
            for value in values:
                counter.labels(value)
        return counter
