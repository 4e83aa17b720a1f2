"""Series that are worked out when Prometheus asks, so that the poll loop pays little for them."""

import heapq
import math
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from streamer.engine import StreamStatus
from streamer.export.status import Statuses, count_states

FEATURES_PER_INCIDENT = 3
SHARED_KEY = "(shared)"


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


class Partitions(Collector):
    """What this replica owns now. A partition's series leave with it."""

    def __init__(self, limit: int) -> None:
        self.lag: Mapping[int, int] = {}
        self.statuses: Statuses = {}
        self._limit = limit

    def collect(self) -> Iterator[Metric]:
        lag = _gauge("lag_messages", "Offsets of an owned partition not yet read.", "partition")
        for partition, messages in self.lag.items():
            lag.add_metric([str(partition)], messages)
        yield lag
        statuses = self.statuses
        streams = _gauge("streams", "Streams by state.", "state")
        for state, count in count_states(statuses).items():
            streams.add_metric([state], count)
        yield streams
        yield from _stream_series(self._chosen(statuses))

    def _chosen(self, statuses: Statuses) -> dict[tuple[str, str], StreamStatus]:
        """The worst incidents, then the busiest streams: a choice that seldom changes."""
        every = ((partition, s) for partition, streams in statuses.items() for s in streams)
        chosen: dict[tuple[str, str], StreamStatus] = {}
        for partition, stream in heapq.nlargest(self._limit, every, key=lambda e: _rank(e[1])):
            chosen.setdefault((str(partition), SHARED_KEY if stream.shared else stream.key), stream)
        return chosen


def _rank(stream: StreamStatus) -> tuple[float, int]:
    return stream.incident.score if stream.incident else -math.inf, stream.records


def _stream_series(streams: Mapping[tuple[str, str], StreamStatus]) -> Iterator[Metric]:
    which = "partition", "key"
    score = _gauge("stream_score", "The score of a stream's latest record.", *which)
    age = _gauge("stream_model_age_records", "Records since a stream's last refit.", *which)
    incident = _gauge("incident_score", "The score in an open incident's latest event.", *which)
    share = _gauge(
        "incident_feature_ratio", "A main feature's share of an open incident.", *which, "feature"
    )
    for labels, stream in streams.items():
        if stream.model:
            age.add_metric(labels, stream.model_age_records)
        if stream.score is not None and not math.isnan(stream.score):
            score.add_metric(labels, stream.score)
        if stream.incident:
            incident.add_metric(labels, stream.incident.score)
            for feature in stream.incident.features[:FEATURES_PER_INCIDENT]:
                share.add_metric([*labels, feature.name], feature.share)
    yield from (score, age, incident, share)


def _gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"streamer_{name}", description, labels=labels)
