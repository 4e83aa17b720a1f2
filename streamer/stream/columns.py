"""From features as they are decoded to a model's columns: rates, logarithms, angles and gaps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from streamer.model.arrays import Column, Floats, Ints, Mask, Records, carry_forward
from streamer.records import Feature

MISSING_CATEGORY = -1.0
_LARGEST = 1e36
"""Below float32's limit by enough that the difference of two values stays finite."""
_DIRECTIONS = {"up": 1, "down": -1, "both": 0}


def meaning(feature: Feature) -> str:
    """The name of a feature's column. It changes with any setting that changes the values."""
    plain = feature.kind == "number" and not feature.log
    return feature.name if plain else f"{feature.name}\0{feature.kind}\0{int(feature.log)}"


@cache
def input_layout(d: int) -> np.dtype[Any]:
    marks = [(name, "?", (d,)) for name in ("counter", "log", "sine", "cosine")]
    return np.dtype([("fill", "f8", (d,)), *marks], align=True)


@dataclass(frozen=True, slots=True, eq=False)
class Layout:
    """The columns of a set of features. An angle has two, its sine and its cosine."""

    features: tuple[Feature, ...]
    columns: tuple[Column, ...]
    names: tuple[str, ...]
    owners: Ints
    """(d,) the feature of each column."""
    inputs: Records
    """What `prepare` needs to know of them."""

    def prepare_alone(self, raw: Floats, times: Floats) -> Floats:
        """(n, d) model units, from consecutive records that have no history."""
        history = blank_history(len(self.names))[None]
        return np.asarray(prepare(self.inputs[None], history, raw[None], times[None]).values[0])

    @property
    def fills(self) -> Floats:
        """(d,) what a record with no readings gives, in the model's units."""
        return self.prepare_alone(np.full((1, len(self.names)), np.nan), np.zeros(1)).ravel()

    def in_units(self, values: Floats) -> Floats:
        """(..., features) in the user's units, from the columns' (..., d)."""
        values, inputs = values.copy(), self.inputs
        logs = values[..., inputs["log"]]
        values[..., inputs["log"]] = np.copysign(np.expm1(np.minimum(np.abs(logs), 700)), logs)
        radians = np.arctan2(values[..., inputs["sine"]], values[..., inputs["cosine"]])
        values[..., inputs["sine"]] = np.degrees(radians) % 360
        return np.asarray(values[..., ~inputs["cosine"]])


def layout_of(features: Sequence[Feature]) -> Layout:
    """In order of name, so that the order of a record's fields makes no difference."""
    return _layout(tuple(sorted(features, key=lambda feature: feature.name)))


@lru_cache(maxsize=4096)
def _layout(features: tuple[Feature, ...]) -> Layout:
    columns, inputs = [], []
    owners: list[int] = []
    for owner, feature in enumerate(features):
        name, category = meaning(feature), feature.kind == "category"
        fill = MISSING_CATEGORY if category else math.nan if feature.fill is None else feature.fill
        if feature.kind == "angle":
            least = math.radians(feature.min_deviation)
            columns.append(Column(name + "\0sin", min_deviation=least))
            columns.append(Column(name + "\0cos", min_deviation=least, cosine=True))
            inputs += [(fill, False, False, True, False), (fill, False, False, False, True)]
        else:
            log, direction = feature.log and not category, _DIRECTIONS[feature.direction]
            columns.append(Column(name, category, log, feature.min_deviation, direction))
            inputs.append((fill, feature.kind == "counter", log, False, False))
        owners += [owner] * (len(columns) - len(owners))
    record = np.zeros((), input_layout(len(columns)))
    for name, vector in zip(record.dtype.names or (), zip(*inputs, strict=True), strict=False):
        record[name] = vector
    names = tuple(column.name for column in columns)
    return Layout(features, tuple(columns), names, np.array(owners, np.intp), record)


@cache
def history_layout(d: int) -> np.dtype[Any]:
    """What a stream remembers of its last records to prepare the next ones."""
    floats = [(name, "f8", (d,)) for name in ("last", "count", "count_time", "count_before_fall")]
    return np.dtype([*floats, ("repeats", "f8", (d,)), ("absent", "f8", (d,))])


def blank_history(d: int) -> Records:
    history = np.zeros((), history_layout(d))
    for name in ("last", "count", "count_time", "count_before_fall"):
        history[name] = np.nan
    return history


@dataclass(slots=True)
class Prepared:
    """(k, t, d) each: t consecutive records of k streams."""

    observed: Floats
    """In the user's units, with a counter as its rate."""
    values: Floats
    """In the model's units. NaN is no reading."""
    missing: Mask
    repeats: Floats
    """Readings since the value last changed. A gap neither counts nor ends the run."""
    absent: Floats
    """Records since the last reading."""


def prepare(inputs: Records, history: Records, raw: Floats, times: Floats) -> Prepared:
    """`raw` is (k, t, d) and `times` (k, t). `history` (k,) is updated."""
    if (counter := inputs["counter"][:, None]).any():
        raw = np.where(counter, _rates(history, np.where(counter, raw, np.nan), times), raw)
    if (missing := np.isnan(raw)).any():
        raw = np.where(missing, inputs["fill"][:, None], raw)
        missing = np.isnan(raw)
    values = raw.clip(-_LARGEST, _LARGEST)
    if (log := inputs["log"][:, None]).any():
        values = np.where(log, np.copysign(np.log1p(np.abs(values)), values), values)
    if (sine := inputs["sine"][:, None]).any():
        radians = np.radians(values)
        values = np.where(inputs["cosine"][:, None], np.cos(radians), values)
        values = np.where(sine, np.sin(radians), values)
    return Prepared(raw, values, missing, *count_runs(history, values, missing))


def count_runs(history: Records, values: Floats, missing: Mask) -> tuple[Floats, Floats]:
    """`Prepared.repeats` and `Prepared.absent`. `history` is updated."""
    known = carry_forward(values, history["last"])
    same = values == known[:, :-1]
    repeats = _run_lengths(same, ~(same | missing), history["repeats"])
    absent = _run_lengths(missing, ~missing, history["absent"])
    history["last"], history["repeats"] = known[:, -1], repeats[:, -1]
    history["absent"] = absent[:, -1]
    return repeats, absent


def _rates(history: Records, counts: Floats, times: Floats) -> Floats:
    """The increase a second, or a record where there are no times.

    A fall is a reset and has no rate. Nor has a leap back to the count before a fall: the meter
    only gave a wrong reading in between.
    """
    earlier = carry_forward(counts, history["count"])
    stamps = np.where(np.isnan(counts), np.nan, times[..., None])
    when = carry_forward(stamps, history["count_time"])
    increase = counts - earlier[:, :-1]
    fell_from = np.where(increase < 0, earlier[:, :-1], np.nan)
    before_fall = carry_forward(fell_from, history["count_before_fall"])
    history["count"], history["count_time"] = earlier[:, -1], when[:, -1]
    history["count_before_fall"] = before_fall[:, -1]
    leap = (counts >= before_fall[:, 1:]) & (earlier[:, :-1] < before_fall[:, 1:] / 2)
    elapsed = np.nan_to_num(times[..., None] - when[:, :-1], nan=1.0)
    usable = (increase >= 0) & (elapsed > 0) & ~leap
    return np.divide(increase, elapsed, out=np.full_like(increase, np.nan), where=usable)


def _run_lengths(counted: Mask, ended: Mask, last: Floats) -> Floats:
    """How many rows have been `counted` since one `ended` the run, going on from `last`."""
    if ended.all():
        return np.zeros(counted.shape)
    total = last[:, None] + np.cumsum(counted, axis=1)
    return np.asarray(total - np.maximum.accumulate(np.where(ended, total, 0), axis=1))
