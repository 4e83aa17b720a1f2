"""The arrays that records touch, for all streams of one width, and a rectangle's way through them.

A rectangle is t consecutive records of each of k streams. No Python runs for each stream or record,
unless it has a category.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from streamer.engine.averages import OFFSET, VALUE, follow_signals
from streamer.model import Column, Model, scoring
from streamer.model.arrays import Floats, Ints, Mask, Records
from streamer.stream import signals as s
from streamer.stream.calendar import SLOTS, near_slots, week_layout
from streamer.stream.columns import Prepared, blank_history, history_layout, input_layout
from streamer.stream.constants import BLOCK, REVIEW_ROWS, SETTLED_SCORE, UNTIMED_STEP

KEPT_ROWS = BLOCK + REVIEW_ROWS
"""The last block of one review is kept for the next."""


@cache
def state_layout(d: int) -> np.dtype[Any]:
    """What changes with each record. `centre` is that of the last record's mode.

    `left` is that of the mode before, and `left_at` the time of the change. `split_at` is when the
    records began to be split between modes, and NaN if the last one was not.
    """
    averages = [(name, "f8", (d,)) for name in ("trend", "fast", "residual", "baseline")]
    records = [("history", history_layout(d)), ("extremes", s.extremes_layout(d))]
    modes = [("centre", "f8", (d,)), ("left", "f8", (d,)), ("left_at", "f8"), ("split_at", "f8")]
    return np.dtype([*records, *averages, ("slow", "f8", (2, d)), *modes, ("recent", "f8")])


def blank_state(d: int) -> Records:
    state = np.zeros((), state_layout(d))
    state["history"], state["extremes"] = blank_history(d), s.no_extremes(d, 1)[0]
    state["split_at"] = np.nan
    return state


@cache
def row_layout(d: int) -> np.dtype[Any]:
    """A row that waits for its review. `strength` is 0 unless it passed a limit."""
    numbers = [("time", "f8"), ("position", "i8"), ("score", "f4"), ("strength", "f4")]
    vectors = [("values", "f8", (d,)), ("trend", "f8", (d,))]
    return np.dtype([*vectors, *numbers, ("alerted", "?")], align=True)


@cache
def _blank_row(d: int) -> Records:
    return _bytes(Live.blank(d, 1).kept)


@cache
def _fixed_layout(d: int) -> np.dtype[Any]:
    """What changes only at reviews. `week` is a place among the weeks, or -1."""
    records = [("model", scoring.model_layout(d)), ("limits", s.limits_layout(d))]
    marks = [("inputs", input_layout(d)), ("category", "?", (d,)), ("week", "i4")]
    return np.dtype([*records, *marks], align=True)


class Live(NamedTuple):
    """One stream's share of a stack, less what follows from its model and calendar."""

    state: Records
    limits: Records
    kept: Records
    """(n,) rows."""

    @classmethod
    def blank(cls, d: int, rows: int = 0) -> "Live":
        kept = np.zeros(rows, row_layout(d))
        kept["values"] = kept["trend"] = kept["score"] = np.nan
        return cls(blank_state(d), np.zeros((), s.limits_layout(d)), kept)

    def select(self, index: Ints) -> "Live":
        """With the columns at `index`, where -1 is a new one."""
        chosen = Live.blank(len(index), len(self.kept))
        for source, target in zip(self, chosen, strict=True):
            _copy_columns(source, target, index)
        return chosen


def _copy_columns(source: Records, target: Records, index: Ints) -> None:
    for name in source.dtype.names or ():
        if source.dtype[name].names:
            _copy_columns(source[name], target[name], index)
        elif source.dtype[name].shape:
            target[name][..., index >= 0] = source[name][..., index[index >= 0]]
        else:
            target[name] = source[name]


class Pool:
    """A structured array whose places are lent and given back."""

    def __init__(self, layout: np.dtype[Any]) -> None:
        self.items: Records = np.zeros(0, layout)
        self._free: list[int] = []

    def lend(self) -> int:
        if not self._free:
            used = len(self.items)
            self.items = grown(self.items, used + 1)
            self._free = list(range(len(self.items) - 1, used - 1, -1))
        return self._free.pop()

    def take_back(self, *places: int) -> None:
        self._free += places


def grown(array: Records, least: int) -> Records:
    """`array`, or a copy that is half as long again if it is shorter than `least`."""
    if len(array) >= least:
        return array
    larger = np.zeros((max(least, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    _bytes(larger)[: len(array)] = _bytes(array)
    return larger


def _bytes(records: Records) -> Records:
    """NumPy copies whole records of bytes at once, and structured ones field by field."""
    return records.view(f"V{records.itemsize}")


@dataclass(slots=True)
class Scored:
    """All that is known of a rectangle. Arrays are (k, t, d) unless they say otherwise."""

    fixed: Records
    """(k,)."""
    prepared: Prepared
    level: scoring.Level
    innovations: Floats
    """The rows as the time view scales them."""
    trend: Floats
    """In the model's units, before each row."""
    before: Floats
    """The slow average before each row, as an offset from the mode's centre."""
    hours: Floats | None
    """(k, t, 2, d) the usual range of each row's half hour; NaN for a feature with no cycle."""
    jobs: Floats | None
    """(k, t) how strong a job has been at that time."""
    signals: Floats
    """(k, t, SIGNALS, d)."""
    scores: Floats
    """(k, t)."""
    lagging: Mask
    """Whether a feature has yet to follow a change of mode."""
    settling: Mask
    """(k, t) whether a row is odd, but only as a change of mode or a scheduled job makes it."""


class Stack:
    def __init__(self, d: int, timezone: str) -> None:
        self.d, self._timezone = d, timezone
        self._fixed = Pool(_fixed_layout(d))
        self.state: Records = np.zeros(0, state_layout(d))
        self.kept: Records = np.zeros((0, KEPT_ROWS), row_layout(d))
        self._views, self._weeks = Pool(scoring.view_layout(d)), Pool(week_layout(d))
        self._view_places: dict[int, list[int]] = {}
        self._encoders: dict[int, tuple[Model, Sequence[Column]]] = {}

    @property
    def fixed(self) -> Records:
        return self._fixed.items

    def add(self, live: Live, inputs: Records, columns: Sequence[Column]) -> int:
        """Make room for a stream, and return its slot."""
        slot = self._fixed.lend()
        self.state, self.kept = grown(self.state, slot + 1), grown(self.kept, slot + 1)
        self.state[slot] = live.state
        self.keep(slot, live.kept)
        fixed = self.fixed[slot]
        fixed["limits"], fixed["inputs"], fixed["week"] = live.limits, inputs, -1
        fixed["model"]["unwatched"] = True
        fixed["category"] = [column.category for column in columns]
        return slot

    def keep(self, slot: int, rows: Records) -> None:
        """Keep these rows, and no others."""
        own = _bytes(self.kept[slot])
        own[: len(rows)], own[len(rows) :] = _bytes(rows), _blank_row(self.d)

    def live(self, slot: int, rows: int) -> Live:
        """A copy, with the first `rows` that are kept."""
        state, limits = self.state[slot, ...], self.fixed["limits"][slot, ...]
        return Live(state.copy(), limits.copy(), self.kept[slot, :rows].copy())

    def remove(self, slot: int) -> None:
        self.set_week(slot, None)
        self._views.take_back(*self._view_places.pop(slot, ()))
        self._encoders.pop(slot, None)
        self._fixed.take_back(slot)

    def set_model(self, slot: int, model: Model, columns: Sequence[Column]) -> None:
        record, views = scoring.lay_out(model, columns)
        self._views.take_back(*self._view_places.pop(slot, ()))
        places = self._view_places[slot] = [self._views.lend() for _ in views]
        _bytes(self._views.items)[places] = _bytes(views)
        scoring.place(record, places)
        self.fixed["model"][slot] = record
        self._encoders.pop(slot, None)
        if model.rarities:
            self._encoders[slot] = model, columns

    def set_week(self, slot: int, week: Records | None) -> None:
        if (place := int(self.fixed["week"][slot])) >= 0:
            self._weeks.take_back(place)
        self.fixed["week"][slot] = place = -1 if week is None else self._weeks.lend()
        if week is not None:
            self._weeks.items[place] = week

    def rebase(
        self,
        slot: int,
        values: Floats,
        time: float,
        position: int,
        fresh: Mask,
        reach_was: Floats | None = None,
    ) -> None:
        """Carry the averages over to a new model, by a row of `values` (d,) like the last one.

        Those of the `fresh` columns start anew from that row. If what is normal has moved,
        so do those that are far from it by the old model's reach: they were clipped.
        """
        slots, state = np.array([slot]), self.state[slot]
        models, row = self.fixed.take(slots)["model"], values[None, None]
        level = self._level(slots, models, row, np.array([[time]]), np.array([[position]]))
        centre, offsets, reach = level.centre[0, 0], level.offsets[0, 0], models["reach"][0]
        centre = np.where(np.isnan(centre), state["centre"], centre)
        shift, ramp = state["centre"] - centre, models["slopes"][0] != 0
        fast, slow = state["fast"], state["slow"]
        if reach_was is not None:
            fresh = fresh | (np.abs(state["trend"] + shift - offsets) > reach_was / 3)
        state["trend"] = np.where(fresh, offsets, state["trend"] + shift).clip(-reach, reach)
        for average in (fast, slow[OFFSET]):
            average[:] = np.where(fresh, offsets, average + shift)
        slow[VALUE] = np.where(fresh, centre + offsets, slow[VALUE])
        slow[VALUE] = np.where(ramp, slow[OFFSET], slow[VALUE])
        state["centre"] = centre

    def store(self, slots: Ints, state: Records) -> None:
        _bytes(self.state)[slots] = _bytes(state)

    def score(
        self,
        slots: Ints,
        fixed: Records,
        state: Records,
        prepared: Prepared,
        times: Floats,
        positions: Ints,
    ) -> Scored:
        """`fixed` and `state` are copies of those at `slots`. The averages in `state` move on."""
        models, values = fixed["model"], prepared.values
        level = self._level(slots, models, values, times, positions)
        trend = scoring.follow_trend(models, level, state["trend"])
        scores, innovations = scoring.score_rows(
            models, self._views.items, level, trend[:, :-1], prepared.missing, state["recent"]
        )
        state["trend"] = trend[:, -1]
        hours, jobs = self._hours(fixed["week"], times)
        clock = np.where(np.isnan(times), UNTIMED_STEP * positions, times)
        signals, before, lagging, settling = follow_signals(
            fixed, state, prepared, level, hours, clock
        )
        settling &= scores > SETTLED_SCORE
        np.minimum(scores, 1, out=scores, where=settling)
        unwatched = models["unwatched"][:, None]
        if (blind := prepared.missing | unwatched).any():
            scores[blind.all(axis=2)] = np.nan
        trend = np.where(unwatched, np.nan, level.centre) + trend[:, :-1]
        return Scored(
            fixed,
            prepared,
            level,
            innovations,
            trend,
            before,
            None if hours is None else hours[0],
            jobs,
            signals,
            scores,
            lagging,
            settling,
        )

    def rescore(self, slots: Ints, times: Floats, positions: Ints) -> Scored:
        """Score the last record of each stream again, with nothing changed. All are (k,)."""
        fixed, state = self.fixed.take(slots), self.state.take(slots)
        rows = np.where(state["history"]["absent"] > 0, np.nan, state["history"]["last"])[:, None]
        prepared = Prepared(rows, rows, np.isnan(rows), *np.zeros((2, *rows.shape)))
        return self.score(slots, fixed, state, prepared, times[:, None], positions[:, None])

    def _level(
        self, slots: Ints, models: Records, values: Floats, times: Floats, positions: Ints
    ) -> scoring.Level:
        if self._encoders:
            values = values.copy()
            for slot, own in zip(slots.tolist(), values, strict=True):
                if encoder := self._encoders.get(slot):
                    scoring.encode_categories(*encoder, own)
        since = models["since"][:, None]
        clock = np.where(np.isnan(since), positions, times - since)
        return scoring.score_level(models, self._views.items, values, clock)

    def _hours(self, places: Ints, times: Floats) -> tuple[Floats, Floats] | tuple[None, None]:
        if places.max() < 0:
            return None, None
        weeks, slots = self._weeks.items, near_slots(times, self._timezone)
        known, at = (places[:, None] >= 0) & (slots[0] >= 0), slots % (7 * SLOTS)
        hours = weeks["centre"][places][:, None, None] + weeks["range"][places[:, None], at]
        hours[:, ~known] = np.nan
        return hours, np.where(known, weeks["job"][places[:, None], at[0]], 0)
