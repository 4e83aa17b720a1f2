"""The series of OpenTelemetry and Prometheus as a bounded number of features for each key."""

import math
from collections import Counter

import msgspec

from streamer.decode.formats.metrics import UNNAMED
from streamer.decode.results import Notice
from streamer.decode.values import quoted

OWN_A_METRIC, OWN_A_KEY = 32, 128
"""Series that are features of their own. The other series of a metric are pooled into one."""
FEATURES_A_KEY = 512
"""With the pools, so that a key with hundreds of metrics still has each of them watched."""
SERIES_A_KEY, SERIES = 20_000, 250_000
"""Series whose last values are kept, for one key and for a partition."""
_ROUNDS = 64
"""Readings for each known series between two sweeps. A sweep forgets those that have had none."""
_LEAST_SWEEP = 100_000
"""The least number of readings between two sweeps, so that a few rare series are not forgotten."""
_SCRAPE = 0.5
"""Seconds within which readings belong to one scrape."""


class _Series(msgspec.Struct, array_like=True):
    feature: str
    pool: str
    """The feature that its metric's further series share."""
    seen: bool = True
    """Since the last sweep."""
    value: float = math.nan
    count: float = math.nan
    """The last cumulative value, and for a mean the count that it is the sum of."""


class Resource(msgspec.Struct):
    series: dict[str, _Series] = {}
    features: dict[str, tuple[float, float, float]] = {}
    """Each one's time, sum and weight: a running total, or the parts of one scrape's mean."""


class Pooling:
    """Gives each reading its feature, and the value that the feature has with it."""

    def __init__(self, resources: dict[str, Resource], until_sweep: int) -> None:
        self.resources, self.until_sweep = resources, until_sweep
        self.notices: list[Notice] = []
        self._said: set[str] = set()
        self._count()

    def take(
        self, key: str, name: str, pool: str, kind: str, time: float, value: float, count: float
    ) -> tuple[str, float]:
        """`kind` is that of `formats.metrics.sample`. The value is NaN if there is none."""
        self.until_sweep -= 1
        if self.until_sweep < 0:
            self._sweep()
        resource = self.resources.get(key) or Resource()
        if not (one := resource.series.get(name) or self._admit(key, resource, name, pool)):
            return name, math.nan
        one.seen = True
        if one.feature != pool and kind in ("counter", "gauge", ""):
            return name, value
        if kind in ("counter", "mean"):
            value, count, one.value, one.count = value - one.value, count - one.count, value, count
        at, total, weight = resource.features[one.feature]
        if kind in ("counter", "delta"):
            total, weight = total + (value if value > 0 else 0), 1  # a reset adds nothing
        elif not count > 0:
            return one.feature, math.nan
        elif abs(time - at) < _SCRAPE:
            total, weight = total + value, weight + count
        else:
            at, total, weight = time, value, count
        resource.features[one.feature] = at, total, weight
        return one.feature, total / weight if math.isfinite(total) else math.nan

    def _admit(self, key: str, resource: Resource, name: str, pool: str) -> _Series | None:
        """A series without attributes is its metric's only one, and comes with no `pool`."""
        features = resource.features
        own = not pool or (self._own[key, pool] < OWN_A_METRIC and len(features) < OWN_A_KEY)
        feature = name if own else pool
        full = feature not in features and len(features) >= FEATURES_A_KEY
        if full or len(resource.series) >= SERIES_A_KEY or self._size >= SERIES:
            self._say(
                "", f"{quoted(key)} has too many series: {quoted(name)} and more are left out"
            )
            return None
        if key == UNNAMED and not features:
            what = "a resource has no attributes, so all such senders are one stream"
            fix = "add the Collector's resourcedetection processor, or job and instance labels"
            self.notices.append(Notice("advice", f"{what}: {fix}"))
        if not own:
            what = f"{quoted(key)} has more series than are watched singly"
            self._say(pool, f"{what}: the others of a metric are pooled, as in {quoted(pool)}")
        self.resources[key] = resource
        self._own[key, pool] += own
        self._size += 1
        features.setdefault(feature, (-math.inf, 0.0, 0.0))
        return resource.series.setdefault(name, _Series(feature, pool))

    def _say(self, subject: str, what: str) -> None:
        if subject not in self._said and len(self._said - {""}) < (8 if subject else math.inf):
            self._said.add(subject)
            self.notices.append(
                Notice("left_out", f"{what} (choose with input.filter or --ignore)")
            )

    def _sweep(self) -> None:
        for key, resource in list(self.resources.items()):
            resource.series = {name: one for name, one in resource.series.items() if one.seen}
            for one in resource.series.values():
                one.seen = False
            features = (one.feature for one in resource.series.values())
            resource.features = {name: resource.features[name] for name in features}
            if not resource.series:
                del self.resources[key]
        self._count()
        self.until_sweep = max(_LEAST_SWEEP, _ROUNDS * self._size)

    def _count(self) -> None:
        series = [(key, one) for key, all in self.resources.items() for one in all.series.values()]
        self._size = len(series)
        self._own = Counter((key, one.pool) for key, one in series if one.feature != one.pool)
