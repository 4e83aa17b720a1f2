"""What a record's features were, what was expected of them, and which of them are to blame."""

from collections.abc import Mapping

import numpy as np

from streamer.engine.stack import Scored
from streamer.events import Contribution
from streamer.model.arrays import Floats, Mask, index_of, select
from streamer.model.drift import Drift
from streamer.model.explain import blame, implied
from streamer.stream import signals as s
from streamer.stream.columns import Layout
from streamer.stream.incidents import rounded
from streamer.stream.stream import Stream

MOST_CONTRIBUTIONS, LEAST_SHARE = 5, 0.05
"""An event names up to this many features, and beside the first only those with this share."""
BAND = 3.0
"""Deviations on either side of an expected value: 99.7% of Gaussian noise lies within."""
_EXACT_DIGITS = 15
"""All that a float64 holds of a decimal, so that an observed value reads as it was sent."""


def contributions(
    stream: Stream, scored: Scored, at: tuple[int, int], texts: Mapping[float, str]
) -> list[Contribution]:
    """The main features of the record `at` in the rectangle, the largest share first."""
    layout, model, level = stream.layout, stream.learner.model, scored.level
    assert model
    limits, (k, t) = scored.fixed["limits"][at[0]], at
    to_model, from_model = (
        index_of(model.columns, layout.names),
        index_of(layout.names, model.columns),
    )
    view, scaled = model.modes[level.mode[at]], select(level.scaled[at], to_model, 0)
    blind, arrived = scored.prepared.missing[at] | (from_model < 0), ~scored.lagging[at]

    excesses = s.excess(limits, scored.signals[at])[: s.ABSENT]
    signal = int(excesses.max(axis=1).argmax())
    if excesses.max() <= scored.scores[at] * limits["score_scale"]:
        seen = [(view, select(level.scaled[at] * arrived, to_model, 0))]
        if model.time:
            seen.append((model.time, select(scored.innovations[at] * arrived, to_model, 0)))
        shares, signal = select(blame(seen, MOST_CONTRIBUTIONS), from_model, 0), s.RESIDUAL
    elif signal == s.RESIDUAL:  # Its partners have residuals too, but smaller ones.
        shares = np.square(np.nan_to_num(scored.signals[at][signal]))
        shares = np.where(shares == shares.max(), shares, 0) / shares.sum()
    else:
        shares = np.square(excesses[signal])
        shares = np.where(shares > min(shares.max(), 1) / 2, shares, 0) / shares.sum()
    chosen = _main_features(layout, shares, blind)

    doubtful = blind | ~arrived | np.isin(layout.owners, list(chosen))
    offsets = implied(view, scaled, select(doubtful, to_model, True))
    expected = level.centre[k, t % level.centre.shape[1]] + select(offsets, from_model, 0)
    if signal == s.JUMP:
        expected += scored.before[at] - select(offsets, from_model, 0)
    if stream.peers and signal == s.PEERS:
        expected = np.where(np.isnan(stream.peers.middle), expected, stream.peers.middle)
    if scored.hours is not None:
        low, high = scored.hours[at]
        noise = select(view.noise * view.scaling.spread, from_model)
        expected = np.where(
            _hour_tells_more(expected, noise, low, high), (low + high) / 2, expected
        )
    observed = scored.prepared.observed[at][~layout.inputs["cosine"]]
    usual = {model.columns[one.column]: one.usual for one in model.rarities}
    found = []
    for owner, share in chosen.items():
        feature, value = layout.features[owner], float(observed[owner])
        if feature.kind == "category":
            normal = stream.texts.get(int(usual[layout.names[layout.owners.tolist().index(owner)]]))
            found.append(Contribution(feature.name, texts.get(value, ""), normal, share))
        else:
            value = rounded(value, 7 if feature.kind == "counter" else _EXACT_DIGITS)
            found.append(_numbers(feature.name, value, layout.in_units(expected)[owner], share))
    return found


def drift_contributions(layout: Layout, drift: Drift, names: tuple[str, ...]) -> list[Contribution]:
    """The features that have moved: where each now is, and where the others say it once was."""
    index = index_of(layout.names, names)
    shares = np.square(select(drift.scores, index, 0))
    shares = np.where(shares > min(shares.max(), 1) / 2, shares, 0) / shares.sum()
    now, old = (layout.in_units(select(values, index)) for values in drift[1:])
    return [
        _numbers(layout.features[i].name, rounded(now[i], _digits(now[i], old[i])), old[i], share)
        for i, share in _main_features(layout, shares, index < 0).items()
    ]


def expected_band(scored: Scored) -> Floats:
    """(3, k, t, d) the expected value and the band's two ends, in the model's units."""
    band = scored.level.expected((0, -BAND, BAND))
    if scored.hours is not None:
        low, high = scored.hours[:, :, 0], scored.hours[:, :, 1]
        noise = (band[2] - band[1]) / (2 * BAND)
        middle, width = (low + high) / 2, np.maximum(high - low, noise / 4)
        hourly = [middle, middle - width, middle + width]
        band = np.where(_hour_tells_more(band[0], noise, low, high), hourly, band)
    unknown = scored.fixed["model"]["unwatched"] | scored.fixed["category"]
    return np.where(unknown[:, None], np.nan, band)


def _hour_tells_more(expected: Floats, noise: Floats, low: Floats, high: Floats) -> Mask:
    """Where the hour's range is narrower than what the other features imply, or contradicts it."""
    margin = BAND * noise
    return np.asarray(
        (high - low < margin) | (expected < low - margin) | (expected > high + margin)
    )


def _main_features(layout: Layout, shares: Floats, blind: Mask) -> dict[int, float]:
    """By their places in the layout. A column that is `blind` has no reading to blame."""
    totals = np.bincount(layout.owners, np.where(blind, -1, shares))
    first, *others = np.argsort(-totals, kind="stable")[:MOST_CONTRIBUTIONS].tolist()
    kept = [first, *(owner for owner in others if totals[owner] >= LEAST_SHARE)]
    return {owner: round(min(max(float(totals[owner]), 0), 1), 3) for owner in kept}


def _numbers(name: str, observed: float, expected: float, share: float) -> Contribution:
    return Contribution(name, observed, rounded(expected, _digits(expected, observed)), share)


def _digits(value: float, other: float) -> int:
    """Six, or as many as show three of the difference between the two."""
    ratio = abs(value) / (abs(value - other) or np.inf)
    return min(int(np.log10(ratio)) + 3, _EXACT_DIGITS) if ratio > 1e3 else 6
