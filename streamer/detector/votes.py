"""The median of a moment's readings, with each key brought to the fleet's size.

Keys differ in size and come and go, which would make a plain median jump. So each key keeps a line
from the fleet's plain median to its own readings, and votes through that. Arrays hold one key's
features, or (keys, features).
"""

import math
from typing import Any

import numpy as np

from streamer.compiled import compiled, subroutine
from streamer.model.arrays import DAY, WEEK, Floats, Ints, Records, medians

LEAST_KEYS = 4
"""Of a fleet. The median of three siblings outvotes one that is faulty."""
PLAIN, MEDIAN, AGREEMENT, RADIUS = range(4)
"""A moment's level: the plain median; that of the readings at one size; the distance from it within
which most agree, or NaN if that says nothing; and that within which three in four lie."""
_AGREEING_KEYS, _AGREEING_SHARE = 5, 0.6
"""Of the keys and of their weight, that must lie within the agreement."""
_MEMORY, _LEAST_MOMENTS = 2000, 32
"""Moments over which a key's size is averaged, unless a week has more; and before which it is not
relied on."""
_RELATED, _FAR_OUT = 0.15, 3.0
"""A record waits for its siblings if they have given this share of a feature's variance, or if it
is this many deviations from its key's mean."""
_MOSTLY = 0.6
"""The mean weight in its line above which a key is mostly close to it. Unrelated noise has 0.3."""
ODD_AFTER, _ODD_KEYS, _ODD_RATIO = 512, 6, 8.0
"""A key is the odd one out if, after so many moments and among so many keys, it is this many times
as far from the others as they are from each other."""

SIZE = np.dtype(
    [
        # Running moments of the key's readings, and the mean square of what its siblings leave.
        *((name, "f8") for name in ("n", "mean", "variance", "scatter")),
        # Its mean difference from the fleet, the moments for which it has been far from its
        # siblings, and the share of moments at which such a run has reached four.
        *((name, "f8") for name in ("offset", "run", "runs")),
        # Moments of its readings and the plain median, in which a fault weighs little.
        *((name, "f8") for name in ("weight", "own", "plain", "own2", "plain2", "product")),
    ]
)
"""How one feature of one key stands to its fleet."""


@compiled
def must_wait(sizes: Records, values: Floats, step: float) -> bool:
    """Whether siblings could bear on this record."""
    memory = _memory(step)
    for j in range(len(values)):
        size = sizes[j]
        related = size["scatter"] < (1 - _RELATED) * size["variance"]
        # A key's own outages can be most of its variance, so it is enough to be mostly close.
        moments = memory * -math.expm1(-size["n"] / memory)
        related |= size["variance"] > 0 and size["weight"] > _LEAST_MOMENTS + _MOSTLY * moments
        far = (values[j] - size["mean"]) ** 2 > _FAR_OUT**2 * size["variance"]
        if size["n"] > _LEAST_MOMENTS and (related or far):
            return True
    return False


@compiled
def vote(values: Floats, sizes: Records, step: float) -> tuple[Floats, Floats, Floats]:
    """The level (4, features); each reading at the fleet's size; and the median of its others."""
    k, d = values.shape
    level, aligned, others = np.empty((4, d)), np.empty((k, d)), np.empty((k, d))
    order, weights, column = np.empty(k, np.int64), np.empty(k), np.empty(k)
    for j in range(d):
        independent = 0
        for i in range(k):
            size, gain, column[i] = sizes[i, j], _gain(sizes[i, j]), values[i, j]
            aligned[i, j] = size["plain"] + (values[i, j] - size["own"]) / gain
            weights[i] = size["scatter"] / gain**2 if size["n"] > _LEAST_MOMENTS else np.inf
            independent += size["runs"] * DAY > step
            others[i, j] = np.nan
        for part in range(4):
            level[part, j] = np.nan
        n = _sort(column, order)
        if n < LEAST_KEYS:
            continue
        level[PLAIN, j] = column[order[(n - 1) // 2]] / 2 + column[order[n // 2]] / 2
        # A key that has strayed from the others more than the best third do counts for less.
        _sort(weights, order)
        usual, total = weights[order[k // 3]], 0.0
        for i in range(k):
            weights[i], column[i] = (
                max(usual / weights[i], 0.01) if weights[i] > usual else 1.0,
                aligned[i, j],
            )
            total += 0 if math.isnan(column[i]) else weights[i]
        n = _sort(column, order)
        level[MEDIAN, j] = _median(column, weights, order, n, -1, total)
        for i in range(k):
            others[i, j] = _median(
                column, weights, order, n, i, total - weights[i] * (not math.isnan(column[i]))
            )
        for i in range(k):
            column[i] = abs(column[i] - level[MEDIAN, j])
        n, below = _sort(column, order), 0.0
        level[RADIUS, j] = column[order[(3 * n - 1) // 4]]
        # Where a quarter of the keys go their own way every day, that is how these machines run.
        for at in range(n if 4 * independent < k else 0):
            below += weights[order[at]]
            if below > _AGREEING_SHARE * total and at + 1 >= _AGREEING_KEYS:
                level[AGREEMENT, j] = column[order[at]]
                break
    return level, aligned, others


@compiled
def learn(sizes: Records, values: Floats, level: Floats, theirs: Floats, step: float) -> Floats:
    """A record's row of `Siblings.table`, from its siblings' median `theirs`. `sizes` move on."""
    found, memory = np.empty((4, len(values))), _memory(step)
    for j in range(len(values)):
        size = sizes[j]
        implied = size["own"] + _gain(size) * (theirs[j] - size["plain"])
        found[0, j], found[1, j] = theirs[j], level[AGREEMENT, j]
        found[2, j], found[3, j] = implied, math.sqrt(size["scatter"])
        if not abs(values[j]) + abs(theirs[j]) < 1e100:
            continue
        size["n"] += 1
        own, square, weight = values[j] - size["mean"], (values[j] - implied) ** 2, 1.0
        offset, known = values[j] - level[PLAIN, j] - size["offset"], size["n"] > _LEAST_MOMENTS
        if (
            known and size["variance"] > 0
        ):  # A sentinel moves nothing far, and a fault not the line.
            weight, most = (
                1 / (1 + min(4 * square / size["variance"], 1e100)) ** 2,
                16 * math.sqrt(size["variance"]),
            )
            own, offset = min(max(own, -most), most), min(max(offset, -most), most)
            square = min(square, 16 * size["variance"])
        share = 1 / min(size["n"], memory)
        size["mean"] += share * own
        size["variance"] = (1 - share) * (size["variance"] + share * own * own)
        size["scatter"] += share * (square * (size["n"] > 1) - size["scatter"])
        size["offset"] += share * offset
        size["run"] = (size["run"] + 1) * (known and square > size["variance"] / 2)
        size["runs"] += share * ((size["run"] == 4) - size["runs"])
        size["weight"] += weight - size["weight"] / memory
        share, own, plain = (
            weight / size["weight"],
            values[j] - size["own"],
            level[PLAIN, j] - size["plain"],
        )
        size["own"] += share * own
        size["plain"] += share * plain
        size["own2"] = (1 - share) * (size["own2"] + share * own * own)
        size["plain2"] = (1 - share) * (size["plain2"] + share * plain * plain)
        size["product"] = (1 - share) * (size["product"] + share * own * plain)
    return found


def odd_feature(own: Records, others: list[Records]) -> tuple[int, float, float, float] | None:
    """Its place, its mean, the others' mean, and their difference as a multiple of its limit."""
    known = [one["offset"] for one in others if one["n"].max() > ODD_AFTER / 2]
    if len(known) < _ODD_KEYS - 1:
        return None
    usual = medians(offsets := np.array(known))
    theirs, apart = own["mean"] - own["offset"] + usual, 1.48 * medians(np.abs(offsets - usual))
    # A difference of under a quarter is a machine's size or place, however alike the others are.
    limit = np.maximum(
        _ODD_RATIO * np.maximum(apart, np.sqrt(own["scatter"]) / 2), np.abs(theirs) / 4
    )
    alone = np.minimum(
        np.abs(own["offset"] - usual), 2 * np.abs(offsets - own["offset"]).min(axis=0)
    )
    scores = np.minimum(alone, 1e6 * limit) / (limit + 1e-300) * (own["n"] > ODD_AFTER / 2)
    j = int(scores.argmax())
    return (j, float(own["mean"][j]), float(theirs[j]), float(scores[j])) if scores[j] > 1 else None


@subroutine
def _memory(step: float) -> float:
    return max(_MEMORY, WEEK / step) if step > 0 else _MEMORY


@subroutine
def _gain(size: Any) -> float:
    """The key's swing over the fleet's. It is 1 as far as the two are unrelated."""
    if not (size["own2"] > 0 and size["plain2"] > 0):
        return 1.0
    slope = size["product"] / size["plain2"]
    related = min(2 * slope * size["product"] / size["own2"], 1)
    return float(min(max(1 + related * (slope - 1), 0.1), 10.0))


@subroutine
def _median(values: Floats, weights: Floats, order: Ints, n: int, but: int, total: float) -> float:
    """The mean of the two values that reach half of the `total` weight, leaving one out."""
    median, below, found = 0.0, 0.0, 0
    for at in range(n):
        below += weights[order[at]] * (order[at] != but)
        while found < 2 and below > total / 2 + (found - 0.5) * 1e-9:
            median, found = median + values[order[at]] / 2, found + 1
    return median


@subroutine
def _sort(values: Floats, order: Ints) -> int:
    """Fill `order` with the places of the values that are not NaN, and return how many they are."""
    n = 0
    for i in range(len(values)):
        if not math.isnan(values[i]):
            at = n
            while at and values[order[at - 1]] > values[i]:
                order[at], at = order[at - 1], at - 1
            order[at], n = i, n + 1
    return n
