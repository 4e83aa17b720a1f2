"""Whether a field is a gauge, a counter or a running index, told by how its values move."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

Kind = Literal["number", "counter", "index"]

_PROOF = 48
"""Steps that prove a kind, and the bound of each score. A clear morning has fewer quarter hours."""
_FIRST_PROOF, _FIRST_PROOF_A_KEY = 12, 3
"""Steps among the first records, in all and for each key, that prove it if none is against it."""
_EXCEPTION = 4
"""Steps for a kind that one step against it cancels. Meters have glitches, and indexes gaps."""
_RESET = 0.25
"""A fall below this share of the highest value starts a counter again."""
_FOLLOWED_KEYS = 16
"""Keys whose steps are looked at. A few tell as much as thousands."""
_MOST_READINGS = 32_768
"""Readings after which an undecided field, such as a constant, is a gauge. It bounds the cost."""
_OTHER_KEY = 1 / 32
"""What a reading counts towards that if its key is not followed."""


@dataclass(slots=True)
class Trend:
    """A field is a counter while it only rises, rests or starts again. One that falls part of the
    way and goes on from there is a gauge for good, so that a later leak is not taken for a counter.
    It is stored as it is.

    >>> trend = Trend()
    >>> trend.follow(("a", i * i / 7) for i in range(100)), trend.kind
    ([(48, 'number')], 'counter')
    >>> trend.follow(("a", 1000.0 + i % 3) for i in range(100)), trend.kind, trend.settled
    ([(23, 'counter')], 'number', True)
    """

    kind: Kind = "number"
    settled: bool = False
    keys: dict[str, tuple[float, float, float, int]] = field(default_factory=dict)
    """Each key's last value, the highest that two in a row have reached, the value before its last
    reset, and its score as a counter."""
    first_step: float | None = None
    index_score: int = 0
    """At -`_PROOF`, the field is no index for good."""
    whole_rises: int = 0
    """Steps, as long as all are rises by a whole number; then -1."""
    readings: float = 0.0
    ahead: int = 0
    """Readings that were followed among the first records, and will come again."""

    @classmethod
    def starting_as(cls, kind: Kind = "number", may_be_index: bool = True) -> Self:
        return cls(kind, index_score=_PROOF * (kind == "index") if may_be_index else -_PROOF)

    def look_ahead(self, readings: Sequence[tuple[str, float]]) -> None:
        """Take the first records, so that their kind holds from the first one on."""
        self.follow(readings)
        self.ahead = len(readings)
        steps = sum(key in self.keys for key, _ in readings) - len(self.keys)
        if not self.settled and steps >= max(_FIRST_PROOF, _FIRST_PROOF_A_KEY * len(self.keys)):
            if self.index_score == steps:
                self.kind = "index"
            elif self.whole_rises == steps and self.kind == "number":
                self.kind = "counter"

    def follow(self, readings: Iterable[tuple[str, float]]) -> list[tuple[int, Kind]]:
        """Take keys with their values. Return each place at which a kind ended, and that kind."""
        ended: list[tuple[int, Kind]] = []
        for place, (key, value) in enumerate(readings):
            if self.settled:
                break
            if self.ahead:
                self.ahead -= 1
                continue
            kind = self.kind
            if key in self.keys:
                self._step(key, value)
            elif len(self.keys) < _FOLLOWED_KEYS:
                self.keys[key] = value, value, math.nan, 0
            if self.kind != kind:
                ended.append((place, kind))
            elif kind == "number":
                self.readings += 1 if key in self.keys else _OTHER_KEY
                self.settled |= self.readings >= _MOST_READINGS
        return ended

    def _step(self, key: str, value: float) -> None:
        last, high, peak, score = self.keys[key]
        if step := value - last:
            score += 1 if step > 0 and value >= max(high, 0) else -_EXCEPTION
            if value < _RESET * max(high, last):
                # The hour of the day, for one, always starts again from the same value.
                cycle = last == peak and self.kind == "number" and score > 0
                high, peak, score = value, last, -_PROOF if cycle else score
            else:
                high = max(high, min(value, last))
            score = max(-_PROOF, min(score, _PROOF))
            self.keys[key] = value, high, peak, score
        if self.whole_rises >= 0:
            self.whole_rises = self.whole_rises + 1 if step > 0 and step.is_integer() else -1
        if self.index_score > -_PROOF:
            self.first_step = step if self.first_step is None else self.first_step
            even = step > 0 and math.isclose(step, self.first_step, rel_tol=1e-4)
            self.index_score = min(self.index_score + (1 if even else -_EXCEPTION), _PROOF)

        if self.index_score == _PROOF or (self.kind == "index" and self.index_score > -_PROOF):
            self.kind = "index"
        elif score == -_PROOF and sum(one[-1] for one in self.keys.values()) < 0:
            self.kind, self.settled = "number", True
        elif self.kind != "counter":
            rises = score == _PROOF and sum(one[-1] for one in self.keys.values()) > 0
            self.kind = "counter" if rises or self.whole_rises >= _PROOF else "number"
