"""Which features are to blame, what they were, and what was expected of them."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from streamer.detector import step as s
from streamer.detector.columns import Layout
from streamer.detector.incidents import rounded
from streamer.detector.stream import Stream
from streamer.events import Contribution
from streamer.model.arrays import Floats, index_of, select
from streamer.model.drift import Drift
from streamer.model.expectation import SIBLINGS

MOST_CONTRIBUTIONS, _LEAST_SHARE = 5, 0.05
"""An event names up to this many features, and beside the first only those with this share."""
BAND = 3.0
"""Spreads on either side of an expected value: 99.7% of Gaussian noise lies within."""
_EXACT_DIGITS = 15
"""All that a float64 holds of a decimal, so that an observed value reads as it was sent."""


def contributions(
    stream: Stream, note: Floats, texts: Mapping[float, str], siblings: int
) -> list[Contribution]:
    """The main features of a record, by their signals' strengths. `note` is (NOTES, d)."""
    layout, model = stream.layout, stream.memory.model
    assert model
    columns = np.flatnonzero(~layout.readings["cosine"]).tolist()
    expected = layout.in_units(note[s.EXPECTED])
    strengths = np.where(np.isnan(note[s.VALUE]), np.nan, note[s.STRENGTH])
    found = []
    for owner, share in _main_features(layout, strengths).items():
        feature, column = layout.features[owner], columns[owner]
        value, place = float(note[s.OBSERVED, column]), model.names.index(layout.names[column])
        if feature.kind == "category":
            usual = next(one.usual for one in model.rarities if one.column == place)
            normal = stream.memory.texts.get(int(usual))
            found.append(Contribution(feature.name, texts.get(value, ""), normal, share))
            continue
        derived = feature.kind == "counter" or stream.memory.members is not None
        value = rounded(value, 7 if derived else _EXACT_DIGITS)
        related = model.expectation.outer[place, SIBLINGS] and note[s.SIBLINGS, column] > -np.inf
        movement: Literal["less", "more"] | None = None
        near = abs(note[s.VALUE, column] - note[s.EXPECTED, column]) < BAND * note[s.SPREAD, column]
        if near and abs(note[s.SIGNAL, column]) == s.ROUGHNESS:
            movement = "less" if note[s.SIGNAL, column] < 0 else "more"
        rest = share, siblings if related and siblings else None, movement
        found.append(Contribution(feature.name, value, _beside(expected[owner], value), *rest))
    return found


def departures(layout: Layout, note: Floats) -> list[tuple[float, str, float]]:
    """The strength, name and size of each way in which a record departs, the strongest first."""
    found = []
    for j in np.flatnonzero(note[s.STRENGTH] > s.NAMED_RATIO).tolist():
        value, expected, strength, signal = note[
            [s.VALUE, s.EXPECTED, s.STRENGTH, s.SIGNAL], j
        ].tolist()
        if layout.columns[j].category:
            found.append((strength, f"{layout.names[j]} is {value}", 1.0))
        elif abs(signal) == s.ROUGHNESS:
            found.append(
                (strength, f"{layout.names[j]} moves {'less' if signal < 0 else 'more'}", 1.0)
            )
        else:
            found.append((strength, way(layout.names[j], value - expected), abs(value - expected)))
    return sorted(found, reverse=True)


def way(column: str, residual: float) -> str:
    return f"{column} {'below' if residual < 0 else 'above'}"


def drift_ways(drift: Drift, names: tuple[str, ...], least: float) -> dict[str, float]:
    """The size of each way in which a drift scores above `least`."""
    shifts = zip(names, (drift.observed - drift.expected).tolist(), drift.scores, strict=True)
    return {way(name, shift): abs(shift) for name, shift, score in shifts if score > least}


def drift_contributions(
    layout: Layout, drift: Drift, names: tuple[str, ...], named: Sequence[str] = ()
) -> list[Contribution]:
    """The features that have moved, or those `named`: where each now is, and what the same
    conditions used to give."""
    index = index_of(layout.names, names)
    now, old = (layout.in_units(select(values, index)) for values in drift[1:3])
    shares = _main_features(layout, select(drift.scores, index))
    if named:
        owners = index_of(named, [feature.name for feature in layout.features]).tolist()
        shares = {i: round(1 / len(owners), 3) for i in owners if i >= 0}
    return [
        Contribution(
            layout.features[i].name, _beside(now[i], old[i]), _beside(old[i], now[i]), share
        )
        for i, share in shares.items()
    ]


def _main_features(layout: Layout, strengths: Floats) -> dict[int, float]:
    """Their shares, by their places in the layout. A column whose strength is NaN is not blamed."""
    squares = np.square(np.minimum(strengths, 1e100)) + 1e-12
    # What is under half of its limit is noise, if anything is over it.
    squares[squares < min(np.nanmax(squares), 1) / 4] = 0
    totals = np.bincount(layout.owners, np.nan_to_num(squares / np.nansum(squares), nan=-1))
    first, *others = np.argsort(-totals, kind="stable")[:MOST_CONTRIBUTIONS].tolist()
    kept = [first, *(owner for owner in others if totals[owner] >= _LEAST_SHARE)]
    return {owner: round(min(max(float(totals[owner]), 0), 1), 3) for owner in kept}


def _beside(value: float, other: float) -> float:
    """Rounded to six digits, or to as many as give three of its distance from `other`."""
    ratio = abs(value) / abs(value - other) if value != other else 1
    return rounded(value, int(np.clip(np.log10(np.nan_to_num(ratio) + 1) + 4, 6, _EXACT_DIGITS)))
