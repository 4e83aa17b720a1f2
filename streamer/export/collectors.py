"""Series that are worked out when Prometheus asks, so that the poll loop pays little for them."""

import heapq
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeGuard, get_args

import numpy as np
from numpy.typing import NDArray
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from streamer.engine import StreamStatus
from streamer.events import Kind
from streamer.export.status import Statuses, count_states, open_incidents
from streamer.settings import Settings
from streamer.settings.input import matches

Reading = tuple[str, float | str | None, float | str | None]
"""A feature's name, with its observed and expected value in a stream's latest record."""
Readings = Callable[[Any, Sequence[str]], Mapping[str, Sequence[Reading]]]
"""From a partition and some keys to their readings, which cost far less when taken together."""

FEATURES_PER_INCIDENT = 3
SHARED_KEY = "(shared)"
_READ_EVERY = 5.0
"""Seconds between readings of a stream. Each costs an explanation, and scrapes are rarer."""


class Scores(Collector):
    """A histogram that takes a whole batch at once."""

    BOUNDS = np.array([0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 4, 8, 16, np.inf])

    def __init__(self) -> None:
        # One tuple, replaced whole, so that a scrape sees counts and a sum that belong together.
        self._state = np.zeros(len(self.BOUNDS), dtype=np.int64), 0.0

    def observe(self, scores: NDArray[np.floating]) -> None:
        counts, total = self._state
        added = np.bincount(self.BOUNDS.searchsorted(scores), minlength=len(counts))
        self._state = counts + added, total + float(scores.sum(dtype=np.float64))

    def collect(self) -> Iterator[Metric]:
        counts, total = self._state
        buckets = list(zip(map(floatToGoString, self.BOUNDS), counts.cumsum(), strict=True))
        yield HistogramMetricFamily(
            "streamer_score", "Scores of records. Above 1 is anomalous.", buckets, total
        )


class _Exported(NamedTuple):
    """A stream that has series of its own."""

    status: StreamStatus
    readings: Sequence[Reading]
    read_at: float


class Partitions(Collector):
    """What this replica owns now. A partition's series leave with it."""

    def __init__(self, settings: Settings) -> None:
        self.lag: Mapping[Any, int] = {}
        self._bounds, self._max_age = settings.metrics, settings.alertmanager.max_age
        self._statuses: Statuses = {}
        self._exported: Mapping[tuple[str, str], _Exported] = {}

    def update(self, statuses: Statuses, readings: Readings) -> None:
        """Choose the streams with series of their own, and read their values. For the poll loop."""
        every = ((partition, s) for partition, streams in statuses.items() for s in streams)
        chosen = heapq.nlargest(self._bounds.streams, every, key=lambda pair: self._rank(pair[1]))
        exported: dict[tuple[str, str], _Exported] = {}
        unread: dict[Any, list[StreamStatus]] = {}
        now = time.monotonic()
        for partition, stream in chosen:
            labels = str(partition), SHARED_KEY if stream.shared else stream.key
            last = self._exported.get(labels)
            if last and now - last.read_at < _READ_EVERY and last.status.state == stream.state:
                exported.setdefault(labels, last._replace(status=stream))
            elif labels not in exported:
                exported[labels] = _Exported(stream, (), now)
                if self._bounds.features and not stream.shared:
                    unread.setdefault(partition, []).append(stream)
        for partition, streams in unread.items():
            found = readings(partition, [stream.key for stream in streams])
            for stream in streams:
                values = self._main(stream, found.get(stream.key, ()))
                exported[str(partition), stream.key] = _Exported(stream, values, now)
        self._statuses, self._exported = statuses, exported

    def collect(self) -> Iterator[Metric]:
        statuses = self._statuses
        lag = _gauge("lag_messages", "Offsets of an owned partition not yet read.", "partition")
        for partition, messages in self.lag.items():
            lag.add_metric([str(partition)], messages)
        streams = _gauge("streams", "Streams by state.", "state")
        for state, count in count_states(statuses).items():
            streams.add_metric([state], count)
        muted = _gauge("muted_streams", "Streams that are muted.")
        muted.add_metric([], sum(s.muted for streams in statuses.values() for s in streams))
        incidents = _gauge(
            "incidents_open", "Open incidents, but for those of old records.", "kind"
        )
        found = open_incidents(statuses, time.time(), self._max_age)
        kinds = Counter(incident.event.kind for incident in found if incident.current)
        for kind in get_args(Kind):
            incidents.add_metric([kind], kinds[kind])
        yield from (lag, streams, muted, incidents)
        yield from _stream_series(self._exported)

    def _rank(self, stream: StreamStatus) -> tuple[float, bool, int]:
        """The worst incidents, the keys asked for, the busiest: a choice that seldom changes."""
        worst = max((event.score for event, _ in stream.incidents), default=0.0)
        asked_for = bool(self._bounds.keys) and any(
            matches(stream.key, pattern) for pattern in self._bounds.keys
        )
        return worst, asked_for, stream.records

    def _main(self, stream: StreamStatus, readings: Sequence[Reading]) -> Sequence[Reading]:
        """The features that an open incident names, then the others in their order."""
        named = {feature.name for event, _ in stream.incidents for feature in event.features}
        return sorted(readings, key=lambda one: one[0] not in named)[: self._bounds.features]


def _stream_series(streams: Mapping[tuple[str, str], _Exported]) -> Iterator[Metric]:
    which = "partition", "key"
    score = _gauge("stream_score", "The score of a stream's latest record.", *which)
    age = _gauge("stream_model_age_records", "Records since a stream's last refit.", *which)
    by_kind = {
        "novelty": _gauge("incident_score", "The score of an open novelty.", *which),
        "drift": _gauge("drift_score", "The score of an open drift.", *which),
        "silence": _gauge("silence_score", "The score of an open silence.", *which),
    }
    each = *which, "feature"
    share = _gauge("incident_feature_ratio", "A main feature's share of an open novelty.", *each)
    observed = _gauge("feature_observed", "A feature's value in the latest record.", *each)
    expected = _gauge("feature_expected", "The value that was expected of it.", *each)
    for labels, (stream, readings, _) in streams.items():
        if stream.model:
            age.add_metric(labels, stream.model_age_records)
        if _is_number(stream.score):
            score.add_metric(labels, stream.score)
        # A key with several silent sensors has one series, that of the longest silence.
        events = sorted((event for event, _ in stream.incidents), key=lambda e: e.score)
        for kind, event in {event.kind: event for event in events}.items():
            by_kind[kind].add_metric(labels, event.score)
            for feature in event.features[:FEATURES_PER_INCIDENT] if kind == "novelty" else ():
                share.add_metric([*labels, feature.name], feature.share)
        for name, *values in readings:
            for family, value in zip((observed, expected), values, strict=True):
                if _is_number(value):
                    family.add_metric([*labels, name], value)
    yield from (score, age, *by_kind.values(), share, observed, expected)


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, float | int) and not math.isnan(value)


def _gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"streamer_{name}", description, labels=labels)
