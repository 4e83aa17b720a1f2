"""Limits for each key of a population, so that one key's usual bursts hide none of another's.

The shared stream's own limits know no keys: one host's nightly backup raises them for all. Here a
key's limit comes of its own range or that of its ordinary peers, whichever reaches further.
"""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from streamer.model.arrays import DAY, HOUR, Column, Floats, Ints

ODD_SHARE, MOST_ODD = 1 / 8, 32
"""The keys that reach furthest in a feature, and do not count as ordinary: a share, and a bound."""
KEPT_KEYS = 256
"""Keys that are remembered for each end of each feature. The others lie within the ordinary."""
LEAST_KEYS, LEAST_AGE = 3, HOUR
"""There are no limits until this many keys have been heard for this many seconds."""
MARGIN = 0.7
"""A limit lies this many widths of the range beyond it, as a young stream's limit of level does."""
HALF_LIFE = 56 * DAY
"""Of a range that is no longer reached. A monthly job stays within its limit."""
_RENEWAL = 64
"""The fewest records from one renewal of the limits to the next."""
_SIDES = np.array([[1.0], [-1.0]])


class Peers(msgspec.Struct):
    """Only features with a `min_deviation` take part, since most keys' range may have no width.

    A range is (2, d): the highest value, and the lowest one's negative.
    """

    names: tuple[str, ...]
    keys: dict[str, int]
    """Each key's place in the arrays."""
    known: Floats
    """The ranges at the last renewal, from which the limits come."""
    seen: Floats
    """The ranges so far, of the records that passed no limit."""
    ordinary: Floats
    """The range of ordinary keys; NaN while there are no limits."""
    until_renewal: int = _RENEWAL
    """In records, so that no limit depends on the batches."""
    age: float = 0.0
    time: float = math.nan
    """Seconds for which keys have been heard, and the time of the last renewal."""

    @classmethod
    def of(cls, names: tuple[str, ...]) -> "Peers":
        nothing = np.zeros((0, 2, len(names)))
        return cls(names, {}, nothing, nothing, np.full((2, len(names)), np.nan))

    @property
    def middle(self) -> Floats:
        """(d,) of the ordinary range."""
        return np.asarray((self.ordinary[0] - self.ordinary[1]) / 2)

    def weigh(
        self, columns: Sequence[Column], keys: Sequence[str], values: Floats, times: Floats
    ) -> Floats:
        """(t, d) each value as a multiple of its key's limit, negative below; then learn them."""
        least = np.array([one.min_deviation or np.nan for one in columns])
        logs = np.array([one.log for one in columns])
        wanted = np.array([[one.direction * side >= 0 for one in columns] for side in (1, -1)])
        sides = np.where(np.isnan(least), np.nan, values)[:, None] * _SIDES
        excess, start = np.empty(sides.shape), 0
        while start < len(keys):
            part = slice(start, start := min(start + self.until_renewal, len(keys)))
            places = self._places(keys[part])
            reach = np.fmax(self.known[places], self.ordinary) + 0 * self.ordinary
            step = np.where(logs, np.log1p(least * np.exp(-np.abs(reach))), least)
            limit = reach + np.maximum(MARGIN * (reach + self.ordinary[::-1]), step)
            middle = self.middle * _SIDES
            excess[part] = np.fmax((sides[part] - middle) / (limit - middle), 0) * wanted
            quiet = excess[part].max(axis=(1, 2), initial=0) <= 1
            np.fmax.at(self.seen, places[quiet], sides[part][quiet])
            self.until_renewal -= len(places)
            if not self.until_renewal:
                self._renew(float(times[start - 1]))
        return np.asarray(excess[:, 0] - excess[:, 1])

    def _places(self, keys: Sequence[str]) -> Ints:
        places = np.array([self.keys.setdefault(key, len(self.keys)) for key in keys])
        if (more := len(self.keys) - len(self.seen)) > 0:
            blank = np.full((more, *self.ordinary.shape), np.nan)
            self.known, self.seen = np.vstack([self.known, blank]), np.vstack([self.seen, blank])
        return places

    def _renew(self, time: float) -> None:
        passed = min(time - self.time, DAY) if time > self.time else 0.0
        self.age, self.time = self.age + passed, time
        fading = (1 - 0.5 ** (passed / HALF_LIFE)) / 2
        self.seen = self.seen - fading * self.seen.sum(axis=1, keepdims=True)
        furthest = np.argsort(-self.seen, axis=0, kind="stable")[:KEPT_KEYS]
        if len(furthest) >= LEAST_KEYS and self.age >= LEAST_AGE:
            odd = min(math.ceil(ODD_SHARE * len(furthest)), MOST_ODD)
            self.ordinary = np.take_along_axis(self.seen, furthest[odd : odd + 1], axis=0)[0]
        kept, names = np.unique(furthest), list(self.keys)
        self.keys = {names[old]: new for new, old in enumerate(kept.tolist())}
        self.known, self.seen = self.seen[kept], self.seen[kept]
        self.until_renewal = max(_RENEWAL, 2 * len(kept))
