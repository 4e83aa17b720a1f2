"""The step that each record takes: expect each reading from its context, and judge what is left.

    read -> expect -> signals -> limits        keep
                '---> FEND-RCC -> bag -> score

These are plain loops, compiled by Numba, over consecutive records of one key. So no result depends
on how the records are cut into batches. `tests/detector/naive.py` says the same in NumPy.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamer.compiled import Box, compiled, subroutine, vectorised
from streamer.model import expectation as e
from streamer.model import fit
from streamer.model.arrays import Floats, Ints, Records
from streamer.model.calibration import Calibration
from streamer.model.expectation import INNER, OUTER, Expectation
from streamer.model.spread import BINS, MOST_MOVEMENT, MOST_STATE
from streamer.model.view import View

VALUE, TREND, LAG, SIBLINGS, OBSERVED, ABSENT, EXPECTED, SPREAD, STRENGTH, SIGNAL, BLAME, RADIUS = (
    range(12)
)
"""What a step notes of each column. The first four are a `Rows.table`. `OBSERVED` is in the user's
units, `ABSENT` the records since its last reading, `STRENGTH` its highest signal as a multiple of
that one's limit, and `SIGNAL` which that is, with its sign. `BLAME` is its larger residual, in
spreads, and `RADIUS` that within which its siblings agree."""
NOTES = 12
SCORE, HIGHEST, HOLD = range(3)
"""A record's results. `SCORE` is the bag's. `HIGHEST` is the highest signal, or the score, as a
multiple of its limit: above 1 it opens an incident. Above 1, `HOLD` keeps one open."""
RESULTS = 3
LEARN, PEEK, RESCORE = range(3)
"""A step's tasks. Only the first counts and keeps its records. The last is given their values."""

FAST, SLOW = 0, 2
"""Signals of a residual: its two averages, in spreads. Add OUTER or INNER."""
LEVEL, JUMP, RANGE, RUN, ROUGHNESS, APART, GAP = range(4, 11)
"""Signals of a column. `LEVEL` is its distance from its centre, and `JUMP` from its last value.
`RANGE` is the average of how far it lies outside the window's range, as a share of that. `RUN`
counts the records in a row on one side of the outer expectation. `ROUGHNESS` is the logarithm of
how much it moves, against how much it used to. `APART` counts the records in a row far from close
siblings, and `GAP` those in a gap that has ended."""
SIGNALS = 11

FAST_WEIGHT, SLOW_WEIGHT = 0.24, 0.15
"""A new residual's weight in the averages of about 7 and about 12 records."""
RANGE_WEIGHT, _MOST_BEYOND = 0.06, 0.3
"""The same in `RANGE`, of about 30 records, and the share of the range at which it is clipped."""
ASIDE = 0.5
"""Spreads from its expected value at which a reading counts as on one side of it."""
FAR_OUT = 1.87
"""A residual enters them as at most this many times the fast one's limit. So it takes three records
to pass that, and a far value leaves no tail."""
FAR_APART = 0.7
"""Scales from close siblings at which a reading counts as apart from them."""
BASELINE_WEIGHT = 0.004
"""The same in the baselines, of about 500 records. The usual roughness has a quarter of it."""
KEEP_OPEN_RATIO = 0.9
"""The share of its limit above which a signal keeps an incident open."""
NAMED_RATIO = KEEP_OPEN_RATIO / 2
"""The share above which a signal is named, and counts as a way in which a record departs."""
FAR_ABOVE = 5.0
"""A record that scores more and opens no incident is counted, with the reason."""
DOUBTED, MOST_DOUBTED = 4.0, 3
"""A feature this many spreads from its expected value is no context for others: up to so many."""
_LARGEST = 1e36
"""Below float32's limit by enough that the difference of two values stays finite."""
_SOFTNESS = 4.0
"""Of the softplus that keeps scores positive. A typical row scores 0.17, and 1 stays 1."""
CLOSE = 0.1
"""Siblings explain a column closely if they leave under this many scales of it."""
_AGREED = 5.0
"""A reading is apart from its siblings only at this many times their radius of agreement."""
_FLEET_RADII = 1.5
"""A fleet's median has moved only by more than this many times the radius of its readings."""
_FLEET_LINEAR = 0.5
"""Scales of that scatter at which a relation cancels none, as the keys are in different states."""
ROUGHNESS_WEIGHT = 0.065
"""A new move's weight in a column's roughness, of about 30 records."""

READING = np.dtype(
    [("fill", "f8"), *((name, "?") for name in ("counter", "log", "sine", "cosine"))], align=True
)
"""How a column comes of its feature."""
STATE = np.dtype(
    [
        *((name, "f8") for name in ("count", "count_time", "count_before_fall")),
        *(
            (name, "f8") for name in ("last", "expected", "lag", "centre", "residual")
        ),  # In the column's own units.
        ("absent", "f8"),
        ("strength", "f8"),  # The highest since a reading was last as expected.
        ("trend", "f8"),
        ("baseline", "f8", (2,)),  # In the column's own units.
        *((name, "f8", (2,)) for name in ("fast", "slow")),
        *((name, "f8") for name in ("range", "run", "apart")),
        *((name, "f8") for name in ("roughness", "usual_roughness", "moves")),
        ("highest", "f4", (2, SIGNALS)),  # Of each signal and its negative, since the last review.
        ("limits", "f4", (2, SIGNALS)),
    ]
)
"""All that a column carries from one record to the next."""
HEAD = np.dtype(
    [
        ("seen", "i8"),  # Records so far, which is the position of the next.
        ("reviewed", "i8"),  # The position of the last review.
        ("thinning", "i8"),  # Of this many records, one is kept for the next.
        ("carried", "i8"),  # Rows kept from before the last review.
        ("lag_weight", "f8"),
        ("recent", "f8"),  # The average of raw scores.
        ("highest_score", "f8"),
        ("score_limit", "f8"),
        *((name, "f8") for name in ("score", "time")),  # Of the last record.
    ]
)
"""The same for a stream."""
KEPT = np.dtype([("time", "f8"), ("position", "i8"), ("score", "f8"), ("hold", "f8")])
"""Of a row that waits for its review, beside its `Rows.table`."""


class Scorer(NamedTuple):
    """A `Model` as arrays and numbers alone, for a stream's columns."""

    places: Ints
    """Of each of the model's columns among the stream's."""
    rarities: Floats
    """(categories, 2, values + 1) codes and their surprises. A NaN code ends each list."""
    expectation: Expectation
    phi: Floats
    level: View
    time: View
    """`level` again, if there is none."""
    timed: bool
    persistence: float
    calibration: Calibration
    sequential: bool


class BatchArrays(NamedTuple):
    """A batch's arrays, and those in which a step gives out its scores."""

    values: Floats
    siblings: Floats
    times: Floats
    local: Floats
    scores: Floats
    strengths: Floats


class StreamArrays(NamedTuple):
    """Those of a stream's `Live`, with its columns' `READING`."""

    sources: Ints
    """Of each column among the batch's features; -1 for none."""
    readings: Records
    heads: Records
    state: Records
    kept: Records
    table: Floats


class _Scratch(NamedTuple):
    context: Floats
    """The inner regression's: values, outer expectations, lags, modes and 1."""
    inputs: Floats
    work: Floats
    replaced: Ints
    system: Floats
    terms: Floats


def blank_state(d: int) -> Records:
    state = np.zeros(d, STATE)
    for name in (
        "count",
        "count_time",
        "count_before_fall",
        "last",
        "expected",
        "lag",
        "centre",
        "highest",
    ):
        state[name] = np.nan
    state["limits"] = np.inf
    return state


@compiled
def step(
    source: Box[BatchArrays],
    live: Box[StreamArrays],
    scorer: Box[Scorer] | None,
    rows: Ints,
    notes: Floats,
    results: Floats,
    task: int,
) -> tuple[int, bool]:
    """Fill in the `notes` (n, NOTES, d) and `results` (n, RESULTS) of a batch's `rows`.

    Returns their gaps, and whether one of them could open an incident or keep one open.
    """
    batch, own, gaps, highest = source.content, live.content, 0, 0.0
    if task != RESCORE:
        gaps = _read(batch, own, rows, notes)
    results[:] = np.nan
    if scorer is not None:
        model = scorer.content
        d, views = len(model.places), (model.level.coefficients, model.time.coefficients)
        scratch = _Scratch(
            np.zeros(3 * d + len(model.expectation.modes) + 1),
            np.zeros(model.expectation.outer.shape[1]),
            np.zeros((12, d)),
            np.zeros(d, np.int64),
            np.empty((d, d + 1)),
            np.empty((2, max(d, views[0].shape[1], views[1].shape[1])), np.float32),
        )
        for i, row in enumerate(rows):
            when = batch.times[row], batch.local[row], own.heads[0]["seen"] + i
            judged = _judge(model, own.heads[0], own.state, when, notes[i], results[i], scratch)
            highest = max(highest, judged)
    if task == LEARN:
        _keep(batch, own, rows, notes, results)
    return gaps, highest > 1


@subroutine
def _read(batch: BatchArrays, live: StreamArrays, rows: Ints, notes: Floats) -> int:
    """Note the batch's features as columns. Returns the gaps."""
    gaps = 0
    notes[:] = np.nan
    for i, row in enumerate(rows):
        for j, source in enumerate(live.sources):
            reading, own = live.readings[j], live.state[j]
            value = batch.values[row, source] if source >= 0 else np.nan
            gaps += math.isnan(value)
            value = rate(own, value, batch.times[row]) if reading["counter"] else value
            value = reading["fill"] if math.isnan(value) else value
            if math.isnan(value):
                own["absent"] += 1
            else:
                own["highest"][0, GAP] = _higher(own["highest"][0, GAP], own["absent"])
                own["absent"] = 0
                notes[i, OBSERVED, j], notes[i, VALUE, j] = value, _transformed(reading, value)
            if len(batch.siblings) and source >= 0:
                median, radius = batch.siblings[row, 0, source], batch.siblings[row, 1, source]
                notes[i, SIBLINGS, j] = _transformed(reading, median)
                median = value if math.isnan(median) else median
                edge = _transformed(reading, median + radius)
                notes[i, RADIUS, j] = edge - _transformed(reading, median)
            notes[i, ABSENT, j] = own["absent"]
    return gaps


@compiled
def rate(own: Any, count: float, time: float) -> float:
    """A counter's increase a second, or a record where there are no times.

    A fall is a reset and has no rate. Nor has a leap back to the count before a fall: the meter
    only gave a wrong reading in between.
    """
    if math.isnan(count):
        return math.nan
    earlier, elapsed = own["count"], time - own["count_time"]
    own["count"], own["count_time"] = count, own["count_time"] if math.isnan(time) else time
    if count < earlier:
        own["count_before_fall"] = earlier
    elif not (elapsed <= 0 or earlier < own["count_before_fall"] <= count):
        return float((count - earlier) / (1 if math.isnan(elapsed) else elapsed))
    return math.nan


@subroutine
def _transformed(reading: Any, value: float) -> float:
    value = _clip(value, -_LARGEST, _LARGEST)
    if reading["log"]:
        return math.copysign(math.log1p(abs(value)), value)
    if reading["sine"]:
        return math.sin(math.radians(value))
    return math.cos(math.radians(value)) if reading["cosine"] else value


@subroutine
def _judge(
    scorer: Scorer,
    head: Any,
    state: Records,
    when: tuple[float, float, int],
    note: Floats,
    result: Floats,
    scratch: _Scratch,
) -> float:
    """Fill in the rest of a record's `note`, and its `result`. Above 1, the return is notable.

    `when` is its time, its local time and its position.
    """
    model, places, context, work = scorer.expectation, scorer.places, scratch.context, scratch.work
    columns, d = model.columns, len(places)
    far, trend_weight, reach = e.FAR, fit.TREND_WEIGHT, fit.TREND_REACH
    x, centres, siblings, seen, steps = work[0], work[1], work[2], work[3], work[4]
    expected, spreads = work[5:7], work[7:9]
    clock = when[2] if math.isnan(model.since) else when[0] - model.since
    category = present = 0
    for j, at in enumerate(places):
        column, value = columns[j], note[VALUE, at]
        if column["category"]:
            value, category = _surprise(scorer.rarities[category], value), category + 1
        centres[j] = column["centre"] + column["slope"] * (0 if math.isnan(clock) else clock)
        x[j] = _clip((value - centres[j]) / column["scale"], -far, far)
        siblings[j] = _clip((note[SIBLINGS, at] - centres[j]) / column["scale"], -far, far)
        lag = (state[at]["lag"] - centres[j]) / column["scale"]
        context[2 * d + j] = lag if not math.isnan(lag) else 0 if math.isnan(x[j]) else x[j]
        note[LAG, at] = state[at]["lag"]
        present += not (math.isnan(x[j]) or column["input"])

    _expect_outer(model, x, siblings, when[1], expected, spreads, scratch)
    unsure = _unsureness(model.leverage, scratch.inputs)
    replaced = _expect_inner(model, state, places, x, expected, spreads, unsure, scratch)

    strength = hold = absence = largest = 0.0
    for j, at in enumerate(places):
        column, own = columns[j], state[at]
        absence = max(absence, note[ABSENT, at] / own["limits"][0, GAP])
        # A reading that is missing or doubted enters the lag as it was expected. Not so if half
        # of them are: each would be expected from the others' lags, and none would come back.
        trusted = x[j] if 2 * replaced >= max(d, 3) and not math.isnan(x[j]) else context[j]
        trusted = _clip(trusted, column["low"] - reach, column["high"] + reach)
        lag = context[2 * d + j] + head["lag_weight"] * (trusted - context[2 * d + j])
        own["lag"] = centres[j] + column["scale"] * lag
        least = column["min_deviation"]
        if least:
            if column["log"]:
                level = centres[j] + column["scale"] * expected[OUTER, j]
                least = math.log1p(least * math.exp(-abs(level)))
            least /= column["scale"]
            for which in range(2):
                spreads[which, j] = max(spreads[which, j], least / 4)

        left = (context[j] if math.isnan(x[j]) else x[j]) - expected[OUTER, j]
        left = 0 if abs(left) < least or column["input"] else left / spreads[OUTER, j]
        seen[j] = left = 0.0 if left * column["direction"] < -2 else left
        most = reach * scorer.level.columns[j]["spread"]
        beyond, trend = left - _clip(left, -most, most), _clip(own["trend"], -most, most)
        left -= beyond
        steps[j] = trend_weight * left + (1 - trend_weight - scorer.phi[j]) * trend
        own["trend"] = trend + trend_weight * (left - trend)
        # If this row is ever learned as normal, it is with the trend that it would have had.
        trend = expected[OUTER, j] + (trend + beyond) * spreads[OUTER, j]
        note[TREND, at] = centres[j] + column["scale"] * trend
        # A fleet's median has not moved while its keys scatter more. A relation cancels that as
        # far as it narrows the spread, and as the keys are near enough for it to be a line.
        scatter = 0.0
        if math.isnan(siblings[j]) and note[RADIUS, at] > 0:
            scatter = _FLEET_RADII * note[RADIUS, at] / column["scale"]
        uncancelled = min(max(spreads[INNER, j] / spreads[OUTER, j], scatter / _FLEET_LINEAR), 1)
        leasts = max(least, scatter), max(least, scatter * uncancelled)
        if not column["input"]:
            means = expected[OUTER, j], expected[INNER, j]
            pair = spreads[OUTER, j], spreads[INNER, j]
            holds = _follow(
                column, own, x[j], means, pair, leasts, unsure, scorer.sequential, note[:, at]
            )
            note[EXPECTED, at] = centres[j] + column["scale"] * note[EXPECTED, at]
            note[SPREAD, at] *= column["scale"]
            own["expected"], largest = note[EXPECTED, at], max(largest, note[BLAME, at])
            strength, hold = max(strength, note[STRENGTH, at]), max(hold, holds)
        if not math.isnan(x[j]):
            own["last"] = note[VALUE, at]

    score = _score(scorer, head, seen, steps, scratch.terms) if present else np.nan
    head["highest_score"] = _higher(head["highest_score"], score)
    of_score = score / head["score_limit"] if largest > 0 else 0.0
    share = of_score / largest
    for at in places:  # The score's strength goes to the features with the largest residuals.
        if share * note[BLAME, at] > note[STRENGTH, at]:
            note[STRENGTH, at], note[SIGNAL, at] = share * note[BLAME, at], np.nan
    hold = max(max(hold, of_score) / KEEP_OPEN_RATIO, min(score, of_score * 4) if present else 0.0)
    result[SCORE], result[HIGHEST], result[HOLD] = score, max(strength, of_score), hold
    return max(result[HIGHEST], hold, absence, score / FAR_ABOVE if present else 0.0)


@subroutine
def _surprise(rarity: Floats, code: float) -> float:
    k = 0
    while not (rarity[0, k] == code or math.isnan(rarity[0, k])):
        k += 1
    return math.nan if math.isnan(code) else float(rarity[1, k])


@subroutine
def _expect_outer(
    model: Expectation,
    x: Floats,
    siblings: Floats,
    local: float,
    expected: Floats,
    spreads: Floats,
    scratch: _Scratch,
) -> None:
    """From the calendar, the siblings and the inputs. `scratch` gets the variance that is added."""
    context, doubts = scratch.context, scratch.work[9]
    columns, d, slots = model.columns, len(x), len(model.profile)
    place = local % model.period / model.period * slots - 0.5 if slots else np.nan
    first = 0 if math.isnan(place) else math.floor(place)
    before, after = first % max(slots, 1), (first + 1) % max(slots, 1)
    terms = _input_terms(model, x, context[2 * d :], scratch.inputs)
    for j in range(d):
        column, weights = columns[j], model.outer[j]
        usual, error, difference, other = 0.0, 1.0, 0.0, 0.0
        if not math.isnan(place):
            usual, error = _between(model.profile, before, after, place - first, j)
            difference, other = _between(model.profile, before, after, place - first, d + j)
        theirs = usual if math.isnan(siblings[j]) else siblings[j] + difference
        level = weights[e.CONSTANT] + weights[e.CALENDAR] * usual + weights[e.SIBLINGS] * theirs
        for k in range(terms):
            level += weights[e.FIRST_INPUT + k] * scratch.inputs[k]
        expected[OUTER, j], spreads[OUTER, j] = _by_level(column, OUTER, level)
        doubt = (model.doubts[j] * error) ** 2 + (model.doubts[d + j] * other) ** 2
        # Context that the rest contradicts is uncertain by its own part in the result.
        doubt += (weights[e.CALENDAR] * (usual - level)) ** 2
        doubt += (weights[e.SIBLINGS] * (theirs - level)) ** 2 * (terms > 0)
        doubts[j] = max(doubt - spreads[OUTER, j] ** 2, 0)
        doubts[j] += (weights[e.SIBLINGS] * error) ** 2 * math.isnan(siblings[j])
        context[d + j] = expected[OUTER, j]
        context[j] = (
            x[j] if not math.isnan(x[j]) else context[2 * d + j if column["input"] else d + j]
        )


@subroutine
def _input_terms(model: Expectation, x: Floats, lags: Floats, terms: Floats) -> int:
    """Fill in the outer regressors that come of the inputs, and return how many they are."""
    count = 0
    for k in range(len(x)):
        if model.columns[k]["input"]:
            for value in (lags[k] if math.isnan(x[k]) else x[k], lags[k]):
                terms[count], terms[count + 1] = value, min(value * value, e.MOST_SQUARE)
                count += 2
    paired = min(count // 4, e.PAIRED)
    for a in range(paired):
        for b in range(a + 1, paired):
            terms[count] = _clip(terms[4 * a] * terms[4 * b], -e.MOST_SQUARE, e.MOST_SQUARE)
            count += 1
    return count


@subroutine
def _between(profile: Floats, before: int, after: int, share: float, j: int) -> tuple[float, float]:
    """As `cycles.look_up`."""
    change = float(profile[after, 0, j]) - profile[before, 0, j]
    error = max(profile[before, 1, j], profile[after, 1, j], abs(change) / 3)
    return profile[before, 0, j] + share * change, error


@subroutine
def _expect_inner(
    model: Expectation,
    state: Records,
    places: Ints,
    x: Floats,
    expected: Floats,
    spreads: Floats,
    unsure: float,
    scratch: _Scratch,
) -> int:
    """From the mode, the other features and their lags too. It completes both spreads.

    A feature that is missing, or far from what is expected of it, is replaced in `context` by
    what the rest imply. It would carry the expected values of its healthy partners away with it.
    Returns how many are replaced.
    """
    columns, d, modes = model.columns, len(x), len(model.modes)
    context, replaced = scratch.context, scratch.replaced
    best, least = 0, np.inf
    for mode in range(modes if modes > 1 else 0):
        misfit = 0.0
        for j in range(d):
            square = ((x[j] - model.modes[mode, 0, j]) / model.modes[mode, 1, j]) ** 2
            misfit += 0 if math.isnan(square) or columns[j]["category"] else square / (square + 9)
        best, least = (mode, misfit) if misfit < least else (best, least)
    for mode in range(modes + 1):
        context[3 * d + mode] = mode in (best, modes)

    doubts, levels, added = scratch.work[9], scratch.work[10], spreads[INNER]
    levels[:] = added[:] = 0
    for k, regressor in enumerate(model.regressors):
        value = context[regressor]
        for j in range(d):
            levels[j] += model.inner[k, j] * value
        for j in range(d if d <= regressor < 2 * d and doubts[regressor - d] else 0):
            added[j] += model.inner[k, j] ** 2 * doubts[regressor - d]
    count, moving = 0, 0.0
    for j in range(d):
        column = columns[j]
        if math.isnan(x[j]) and not column["input"]:
            replaced[count], count = j, count + 1
        moving += _move(column, x[j], context[2 * d + j])
    for j in range(d):
        looseness = columns[j]["looseness"]
        others = (moving - _move(columns[j], x[j], context[2 * d + j])) / max(d - 1, 1)
        variance = spreads[OUTER, j] ** 2 + doubts[j] + (looseness[OUTER] * others) ** 2
        spreads[OUTER, j] = math.sqrt(variance) * unsure
        doubts[j] = columns[j]["passing"] * added[j] + (looseness[INNER] * others) ** 2

    widths = scratch.work[11]
    _find_widths(model, context, widths)
    for turn in range(MOST_DOUBTED + 1):
        if count:
            _replace(model, replaced[:count], levels, context, scratch.system)
        worst, most = -1, 0.0
        for j in range(d):
            column = columns[j]
            expected[INNER, j], spread = _by_level(column, INNER, levels[j])
            spreads[INNER, j] = math.sqrt((widths[j] * spread) ** 2 + doubts[j]) * unsure
            baseline = state[places[j]]["baseline"][INNER] / column["scale"]
            size = abs(_less(x[j] - expected[INNER, j], baseline)) / spreads[INNER, j]
            if size > DOUBTED and not (column["input"] or _is_among(j, replaced[:count])):
                # Of two that disagree, the one at fault has left its lag and its outer context.
                outer = abs(x[j] - expected[OUTER, j]) / spreads[OUTER, j]
                moved = _share(x[j] - context[2 * d + j], x[j] - expected[INNER, j])
                size = size**2 * (1 + moved) + min(outer, size) ** 2
                worst, most = (j, size) if size > most else (worst, most)
        if worst < 0 or turn == MOST_DOUBTED:
            break
        replaced[count], count = worst, count + 1
    return count


@subroutine
def _unsureness(leverage: Floats, terms: Floats) -> float:
    """As `spread.unsureness`."""
    total = 0.0
    for a in range(leverage.shape[1]):
        for b in range(leverage.shape[1]):
            total += (terms[a] - leverage[0, a]) * leverage[1 + a, b] * (terms[b] - leverage[0, b])
    return math.sqrt(max(total, 1))


@subroutine
def _find_widths(model: Expectation, context: Floats, widths: Floats) -> None:
    """The factors on the inner spreads, from each column's value and its distance from its lag."""
    widening, d = model.widening, len(widths)
    if not len(widening):
        widths[:] = 1
        return
    widths[:] = 0
    for k in range(d):
        column = model.columns[k]
        value = _clip(_clip(context[k], column["low"], column["high"]), -MOST_STATE, MOST_STATE)
        move = math.sqrt(min(abs(context[k] - context[2 * d + k]), MOST_MOVEMENT))
        for j in range(d):
            widths[j] += widening[k, j] * value + widening[d + k, j] * move
    for j in range(d):
        widths[j] = math.exp(_clip(widths[j] + widening[-3, j], widening[-2, j], widening[-1, j]))


@subroutine
def _move(column: Any, x: float, lag: float) -> float:
    if column["category"] or math.isnan(x):
        return 0.0
    return _clip(abs(x - lag) - column["stillness"], 0.0, MOST_MOVEMENT)


@subroutine
def _is_among(j: int, which: Ints) -> bool:
    found = False
    for k in which:
        found |= j == k
    return found


@subroutine
def _replace(
    model: Expectation, which: Ints, levels: Floats, context: Floats, system: Floats
) -> None:
    """Move the values at `which` to where none of them has a residual, and `levels` with them."""
    count = len(which)
    for a in range(count):
        j = which[a]
        for b, k in enumerate(which):
            system[a, b] = (a == b) * 1.001 - model.inner[k, j]
        system[a, count] = _by_level(model.columns[j], INNER, levels[j])[0] - context[j]
        system[a, a] -= 0.001 * (count == 1)
    for a in range(count):
        for b in range(count):
            factor = (a != b) * system[b, a] / system[a, a]
            for c in range(a, count + 1):
                system[b, c] -= factor * system[a, c]
    for a, k in enumerate(which):
        move = system[a, count] / system[a, a]
        context[k] += move
        for j in range(len(levels)):
            levels[j] += model.inner[k, j] * move


@subroutine
def _by_level(column: Any, which: int, level: float) -> tuple[float, float]:
    """The expected value and the spread, between those of the two nearest bins."""
    levels, biases, spreads = column["levels"], column["biases"], column["spreads"]
    k = 0
    for edge in range(1, BINS - 1):
        k += level >= levels[which, edge]
    width = levels[which, k + 1] - levels[which, k]
    share = _clip((level - levels[which, k]) / width, 0.0, 1.0) if width > 0 else 0.0
    beyond = max(level - column["reach"][which, 1], column["reach"][which, 0] - level, 0)
    bias = biases[which, k] + share * (biases[which, k + 1] - biases[which, k])
    spread = spreads[which, k] + share * (spreads[which, k + 1] - spreads[which, k])
    return level + bias, spread + column["extrapolation"] * beyond


@subroutine
def _follow(
    column: Any,
    own: Any,
    x: float,
    expected: tuple[float, float],
    spreads: tuple[float, float],
    leasts: tuple[float, float],
    unsure: float,
    sequential: bool,
    note: Floats,
) -> float:
    """Move a column's signals on, and note its strength and its one expected value, scaled.

    Each of the pairs is of the outer and the inner regression. A residual below its `leasts` is
    none. Returns the strength of the signals that keep an incident open, which a jump does not.
    """
    note[EXPECTED], note[SPREAD], note[STRENGTH] = expected[INNER], spreads[INNER], 0
    note[BLAME] = 0
    if math.isnan(x):
        return 0.0
    scale, hold, left, now = column["scale"], 0.0, 0.0, 0.0
    for which in (INNER, OUTER):
        left, least = _less(x - expected[which], own["baseline"][which] / scale), leasts[which]
        now, strength = 0.0 if abs(left) < least else left / spreads[which], note[STRENGTH]
        if sequential and not column["category"]:
            limits = own["limits"]
            near = _clip(now, -FAR_OUT * limits[1, FAST + which], FAR_OUT * limits[0, FAST + which])
            was = own["fast"][which]
            if abs(was) > limits[int(was < 0), FAST + which] and _share(now, was) < 0.25:
                own["fast"][which] = own["slow"][which] = (
                    0  # The fault is over, and leaves no tail.
                )
            fast = own["fast"][which] + FAST_WEIGHT * (near - own["fast"][which])
            slow = own["slow"][which] + SLOW_WEIGHT * (near - own["slow"][which])
            # The slow average goes no further than the fast one bears out, so it ends with a fault.
            slow = _clip(slow, (fast - abs(fast)) / 2 - 1, (fast + abs(fast)) / 2 + 1)
            own["fast"][which], own["slow"][which] = fast, slow
            # An average counts only as far as the record bears it out, so it ends with a fault.
            hold = max(hold, _signal(own, FAST + which, fast, _share(2 * now, fast), note))
            hold = max(hold, _signal(own, SLOW + which, slow, _share(2 * now, slow), note))
        # A record's own residual opens nothing, but says which feature the bag's score is about.
        if now * column["direction"] >= 0:
            note[BLAME] = _higher(note[BLAME], abs(now))
        # The outer expectation is told only where it sees a departure that the inner one does not.
        # Partners pull the inner one along, so less is asked if an outer signal is the strongest.
        leads = note[STRENGTH] > max(strength, KEEP_OPEN_RATIO)
        seen = (x - note[EXPECTED]) / left
        if which == INNER or (leads and seen < 0.75) or (abs(now) > DOUBTED and seen < 0.5):
            note[EXPECTED], note[SPREAD] = x - left, spreads[which]
    if column["category"]:  # Its level is the surprise of its value.
        return _signal(own, LEVEL, max(x, 0) * scale, 1.0, note)

    # A level or a jump counts only as far as the outer context does not explain it.
    value, residual, matters = note[VALUE], left * scale, abs(left) >= least
    level, beyond = value - own["centre"], 0.0
    if not column["slope"]:
        unexplained = min(abs(now) / 2, _share(4 * residual, level))
        hold = max(hold, _signal(own, LEVEL, level, unexplained, note))
        low, high = column["low"], column["high"]
        beyond = (x - _clip(x, low, high)) / (high - low + 1e-3)
        beyond = unexplained * _clip(beyond, -_MOST_BEYOND, _MOST_BEYOND)
    if not sequential:
        return hold
    own["range"] += RANGE_WEIGHT * (beyond - own["range"])
    hold = max(hold, _signal(own, RANGE, own["range"], _share(2 * beyond, own["range"]), note))
    own["run"] = _counted(own["run"], now, abs(now) > ASIDE)
    ratio = _signal(own, RUN, own["run"], 1.0, note)
    if ratio > max(hold, 1):  # After such a run, the band is too narrow to hold the reading.
        note[EXPECTED], note[SPREAD] = x - left, min(spreads[OUTER], abs(left) / DOUBTED)
    hold = max(hold, ratio)
    apart = column["closeness"] < CLOSE and abs(left) > max(
        _AGREED * note[RADIUS] / scale, FAR_APART
    )
    apart = apart and matters and note[RADIUS] >= 0 and (value - note[SIBLINGS]) / residual > 0.5
    own["apart"] = _counted(own["apart"], left, apart)
    if apart:
        hold = max(hold, _signal(own, APART, own["apart"], 1.0, note))
        if (x - note[EXPECTED]) / left < 0.5:
            note[EXPECTED], note[SPREAD] = x - left, min(spreads[OUTER], abs(left) / DOUBTED)
    if not math.isnan(own["last"]):
        jump = value - own["last"]
        unexplained = _share(2 * (residual - own["residual"]), jump) * (abs(jump) >= least * scale)
        # The way back from a departure that passed a limit is no jump.
        returns = own["strength"] > KEEP_OPEN_RATIO and abs(residual) < abs(own["residual"])
        ratio = _signal(own, JUMP, jump, 0.0 if returns else unexplained / unsure, note)
        if ratio > 1 and abs(x - note[EXPECTED]) < DOUBTED * note[SPREAD] and hold < 1:
            note[EXPECTED], note[SPREAD] = x - jump / scale, abs(jump) / scale / ratio / DOUBTED
        # The root keeps one change of speed from counting as much as a lasting tremor.
        move, usual, stuck = math.sqrt(min(abs(jump), 4 * scale)), own["usual_roughness"], False
        own["moves"] += 1
        own["roughness"] += max(ROUGHNESS_WEIGHT, 1 / own["moves"]) * (move - own["roughness"])
        if usual > 0 and own["moves"] * ROUGHNESS_WEIGHT > 2:
            roughness = math.log(own["roughness"] / usual + 0.01)
            ratio = _signal(own, ROUGHNESS, roughness, 1.0, note)
            hold, stuck = max(hold, ratio), roughness < 0 and ratio > KEEP_OPEN_RATIO
        if not stuck:
            own["usual_roughness"] += max(BASELINE_WEIGHT / 4, 1 / own["moves"]) * (move - usual)
    still_off = abs(now) > 1 and abs(residual) > abs(own["residual"]) / 2
    own["residual"], own["strength"] = residual, max(note[STRENGTH], own["strength"] * still_off)
    for which in range(2 if hold < KEEP_OPEN_RATIO else 0):
        left, most = (
            (x - expected[which]) * scale - own["baseline"][which],
            2 * spreads[which] * scale,
        )
        own["baseline"][which] += BASELINE_WEIGHT * _clip(left, -most, most)
    return hold


@subroutine
def _signal(own: Any, signal: int, value: float, share: float, note: Floats) -> float:
    """Note how high a signal gets. Hold a `share` of it against its limit, and return the ratio."""
    highest = own["highest"]
    highest[0, signal] = _higher(highest[0, signal], value)
    highest[1, signal] = _higher(highest[1, signal], -value)
    ratio = share * abs(value) / own["limits"][int(value < 0), signal]
    ratio, strength = ratio if ratio > 0 else 0.0, note[STRENGTH]
    if ratio > max(strength, NAMED_RATIO):  # So seldom true that the processor guesses it.
        note[SIGNAL] = math.copysign(signal, value)
    note[STRENGTH] = ratio if ratio > strength else strength
    return float(ratio)


@subroutine
def _score(scorer: Scorer, head: Any, seen: Floats, steps: Floats, terms: Floats) -> float:
    """The calibrated score of a record's residuals, and of their `steps` for the time view."""
    knee, weight, most = fit.AGREEMENT_KNEE, fit.PERSISTENCE_WEIGHT, fit.MOST_PERSISTENCE
    raw = _raw_score(scorer.level, seen, terms)
    if scorer.timed:
        both = math.asinh(raw / knee) + math.asinh(_raw_score(scorer.time, steps, terms) / knee)
        own = knee * math.sinh(both / 2)
        raw = own + scorer.persistence * head["recent"]
        head["recent"] += weight * (min(own, most) - head["recent"])
    return calibrated(raw, scorer.calibration)


@subroutine
def calibrated(raw: float, calibration: Calibration) -> float:
    """1 at the threshold, nearly linear above it, and positive."""
    score = _SOFTNESS * (raw - calibration.typical) / (calibration.threshold - calibration.typical)
    return (max(score, 0) + math.log1p(math.exp(-abs(score)))) / math.log1p(math.exp(_SOFTNESS))


@vectorised
def _raw_score(view: View, row: Floats, scratch: Floats) -> float:
    """Scale the row, project it, and take -log sum(alpha k(z, sv)) of the pooled bag."""
    (d, components), support = view.basis.shape, view.coefficients.shape[1]
    projected, terms = scratch[0], scratch[1]
    for k in range(components):
        projected[k] = 0
    for j in range(d):
        column = view.columns[j]
        size = (row[j] - column["centre"]) / (column["spread"] * column["knee"])
        square = size * size
        if square < 0.0625:  # asinh, by its series where that is good to 1e-6.
            size *= 1 - square * (1 / 6 - square * (3 / 40 - square * 15 / 336))
        else:
            size = math.copysign(math.log(abs(size) + math.sqrt(square + 1)), size)
        scaled = np.float32(column["knee"] * size - column["mean"])
        for k in range(components):
            projected[k] += scaled * view.basis[j, k]
    square = 0.0
    for s in range(support):
        terms[s] = view.coefficients[components + 1, s]
    for k in range(components):
        along = projected[k]
        square += along * along
        for s in range(support):
            terms[s] += along * view.coefficients[k, s]
    largest, total = terms[0], np.float32(0)
    for s in range(support):
        largest = max(largest, terms[s])
    for s in range(support):
        # exp(t) = exp(t / 64) ** 64, by a series that the processor takes eight at a time.
        t = max(terms[s] - largest, np.float32(-20)) / np.float32(64)
        power = np.float32(1)
        for order in range(5, 0, -1):
            power = np.float32(1) + power * t / np.float32(order)
        for _ in range(6):
            power *= power
        total += power
    score = -(view.coefficients[components, 0] * square + largest + math.log(total))
    return float((score - view.typical) / view.unit)


@subroutine
def _keep(
    batch: BatchArrays, live: StreamArrays, rows: Ints, notes: Floats, results: Floats
) -> None:
    """Give out the scores, and keep one record of each group, picked to follow no period."""
    head = live.heads[0]
    for i, row in enumerate(rows):
        score = results[i, SCORE]
        batch.scores[row], batch.strengths[row] = score, results[i, HIGHEST]
        group, within = divmod(head["seen"] - head["reviewed"], head["thinning"])
        if within == ((head["seen"] - within) * 40503 >> 12) % 65521 % head["thinning"]:
            own = live.kept[head["carried"] + group]
            own["time"], own["position"], own["score"] = batch.times[row], head["seen"], score
            own["hold"] = results[i, HOLD]
            for part in range(live.table.shape[1]):
                for j in range(live.table.shape[2]):
                    live.table[head["carried"] + group, part, j] = notes[i, part, j]
        head["seen"] += 1
        head["score"], head["time"] = score, batch.times[row]


@subroutine
def _counted(run: float, side: float, goes_on: bool) -> float:
    """A run's records, negative below, after one on this `side`."""
    return (run * (run * side > 0) + math.copysign(1, side)) * goes_on


@subroutine
def _less(residual: float, baseline: float) -> float:
    """Subtract the baseline only as far as that shrinks the residual. So a repair is no novelty."""
    size = abs(baseline) / 2
    return residual - _clip(residual, baseline / 2 - size, baseline / 2 + size)


@subroutine
def _share(part: float, whole: float) -> float:
    return _clip(part / whole, 0.0, 1.0) if whole else 0.0


@subroutine
def _clip(value: float, low: float, high: float) -> float:
    """NaN stays."""
    value = low if value < low else value
    return high if value > high else value


@subroutine
def _higher(highest: float, value: float) -> float:
    """NaN is no value."""
    highest = value if math.isnan(highest) else highest
    return value if value > highest else highest
