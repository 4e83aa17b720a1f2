"""The day and the week: what each feature is at each half hour, and which jobs run when."""

from collections.abc import Sequence
from datetime import datetime
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple, Self
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from streamer.model.arrays import Floats, Ints, Records, index_of, medians, select
from streamer.stream.constants import (
    CALENDAR_DAYS,
    CYCLE_ERROR,
    DAY,
    LEAST_DAYS,
    LEEWAY,
    SLOT,
    WEEKLY_GAIN,
)

SLOTS = int(DAY // SLOT)
_OFFSET_STEP = 900
"""Seconds. Zones change their offset only at whole quarters of an hour."""
_DATED = 2**37
"""Seconds from 1970 within which a time has a date in every zone."""
_NEAR_DAYS = 4
"""A record dated further than this from those around it has a wrong clock, and is left out."""


def local_slots(times: Floats, zone: str) -> Ints:
    """Half hours since 1970 by the zone's clocks; -1 for an unknown time."""
    return local_seconds(times, zone) // int(SLOT)


def near_slots(times: Floats, zone: str) -> Ints:
    """(2, ...) each time's half hour, and the one beside it if that is within the leeway."""
    seconds, slot = local_seconds(times, zone), int(SLOT)
    leeway = np.where(seconds % slot < slot // 2, -LEEWAY, LEEWAY)
    return np.array([seconds, seconds + leeway]) // slot


def local_seconds(times: Floats, zone: str) -> Ints:
    known = (times >= 0) & (times < _DATED)
    seconds = np.where(known, times, 0).astype(np.int64)
    if zone != "UTC":
        steps, index = np.unique(seconds // _OFFSET_STEP, return_inverse=True)
        offsets = np.array([_offset(zone, step) for step in steps.tolist()], np.int64)
        seconds += offsets[index].reshape(seconds.shape)
    return np.where(known, seconds, -1)


@lru_cache(maxsize=4096)
def _offset(zone: str, step: int) -> int:
    offset = datetime.fromtimestamp(step * _OFFSET_STEP, ZoneInfo(zone)).utcoffset()
    return int(offset.total_seconds()) if offset else 0


@cache
def week_layout(d: int) -> np.dtype[Any]:
    """For each half hour of the week, the usual `range` about `centre`, and a job's usual score."""
    ranges = ("range", "f4", (7 * SLOTS, 2, d))
    return np.dtype([("centre", "f8", (d,)), ranges, ("job", "f4", (7 * SLOTS,))], align=True)


class Day(msgspec.Struct, frozen=True, eq=False):
    """The lowest and highest value of each feature, and the highest score, by half hour."""

    names: tuple[str, ...]
    centre: Floats
    unit: Floats
    ranges: Floats
    """(slots, 2, d) in `unit`s from `centre`: float16 once the day is over."""
    scores: Floats

    @classmethod
    def of(cls, names: Sequence[str], ranges: Floats, scores: Floats, over: bool) -> Self:
        d = len(names)
        if not over:
            return cls(tuple(names), np.zeros(d), np.ones(d), ranges, scores)
        centre = np.nan_to_num(medians(ranges[:, 0]))
        sizes = np.abs(ranges - centre).reshape(-1, d)
        unit = np.nan_to_num(medians(np.where(sizes == 0, np.nan, sizes)), nan=1.0)
        halves = ((ranges - centre) / unit).clip(-60_000, 60_000).astype(np.float16)
        return cls(tuple(names), centre, unit, halves, scores)

    def values(self, names: Sequence[str]) -> Floats:
        ranges = self.centre + self.unit * self.ranges
        return ranges if self.names == names else select(ranges, index_of(names, self.names))


class Week(NamedTuple):
    record: Records
    cycles: dict[str, Literal["day", "week"]]
    """The columns that follow one."""


class Calendar(msgspec.Struct):
    past: dict[int, Day] = {}
    """By days since 1970."""
    open: dict[int, Day] = {}
    today: int = -1

    def observe(self, names: Sequence[str], slots: Ints, values: Floats, scores: Floats) -> bool:
        """Take all rows, anomalous ones too: a median outvotes them. True if a day has ended."""
        order = slots.argsort(kind="stable")
        slots, values, scores = slots[order], values[order], scores[order]
        days = slots // SLOTS
        middle = int(days[len(days) // 2])
        if middle < 0:
            return False
        for day in sorted(set(days.tolist())):
            if abs(day - middle) <= _NEAR_DAYS and day not in self.past:
                own = slice(*days.searchsorted([day, day + 1]))
                self._widen(day, names, slots[own] % SLOTS, values[own], scores[own])
        if middle == self.today:
            return False
        self.today = middle
        for day in [day for day in self.open if not middle <= day <= middle + _NEAR_DAYS]:
            ended = self.open.pop(day)
            self.past[day] = Day.of(names, ended.values(names), ended.scores, over=True)
        for day in sorted(self.past, key=lambda day: (abs(day - middle), day))[CALENDAR_DAYS:]:
            del self.past[day]
        return True

    def forget(self, first: int, last: int) -> None:
        """Blank the half hours of a fault, so that it is not taken for a job."""
        for days in (self.past, self.open):
            for day in [day for day in days if first // SLOTS <= day <= last // SLOTS]:
                ranges, scores = days[day].ranges.copy(), days[day].scores.copy()
                hit = slice(max(first - day * SLOTS, 0), last - day * SLOTS + 1)
                ranges[hit], scores[hit] = np.nan, 0
                days[day] = msgspec.structs.replace(days[day], ranges=ranges, scores=scores)

    def week(self, names: Sequence[str]) -> Week | None:
        """What the next seven days should be like; None if there is neither a cycle nor a job."""
        known = [day for day in self.past if 0 < self.today - day <= CALENDAR_DAYS]
        if len(known) < LEAST_DAYS and not any(self.past[day].scores.max() > 1 for day in known):
            return None
        ranges = np.full((CALENDAR_DAYS, SLOTS, 2, len(names)), np.nan)
        scores = np.zeros((CALENDAR_DAYS, SLOTS))
        for day in known:
            ranges[day - self.today] = self.past[day].values(names)
            scores[day - self.today] = self.past[day].scores
        record, (daily, weekly) = np.zeros((), week_layout(len(names))), _cycles(ranges)
        cyclic = (daily | weekly) & (len(known) >= LEAST_DAYS)
        # One that came in both weeks before may have skipped the last, as for summer time.
        jobs = np.maximum(scores[-7:], np.minimum(scores[-14:-7], scores[-21:-14]))
        jobs = np.maximum(jobs, scores[-2:].min(axis=0))
        if not (cyclic.any() or jobs.max() > 1):
            return None
        weeks = ranges.reshape(-1, 7, SLOTS, 2, len(names))
        usual = _middle(weeks)
        lately = np.broadcast_to(_middle(ranges[-7:]), usual.shape).copy()
        lately[weekly | np.isnan(usual)] = np.nan  # A weekday not yet seen may be a rest day.
        usual[:, :, 0] = np.fmin(usual[:, :, 0], lately[:, :, 0])
        usual[:, :, 1] = np.fmax(usual[:, :, 1], lately[:, :, 1])
        usual[..., ~cyclic] = np.nan
        usual = np.roll(usual, self.today, axis=0).reshape(7 * SLOTS, 2, -1)
        jobs = np.roll(jobs, self.today, axis=0).ravel()
        record["centre"] = np.nan_to_num(medians(usual[:, 0]))
        record["range"] = usual - record["centre"]
        record["job"] = np.max([np.roll(jobs, shift) for shift in (-1, 0, 1)], axis=0)
        found = np.flatnonzero(cyclic).tolist()
        return Week(record, {names[i]: "week" if weekly[i] else "day" for i in found})

    def _widen(
        self, day: int, names: Sequence[str], slots: Ints, values: Floats, scores: Floats
    ) -> None:
        """`slots` are in order."""
        if earlier := self.open.get(day):
            ranges, peaks = earlier.values(names), earlier.scores.copy()
        else:
            ranges, peaks = np.full((SLOTS, 2, len(names)), np.nan), np.zeros(SLOTS, np.float32)
        met = np.array(sorted(set(slots.tolist())))
        starts, own = slots.searchsorted(met), ranges[met]
        for side, extreme in enumerate((np.fmin, np.fmax)):
            extreme(own[:, side], extreme.reduceat(values, starts), out=own[:, side])
        ranges[met] = own
        peaks[met] = np.fmax(peaks[met], np.minimum(np.fmax.reduceat(scores, starts), 1e30))
        self.open[day] = Day.of(names, ranges, peaks, over=False)


def _middle(ranges: Floats) -> Floats:
    """The median range along the first axis. Of two middle ones, the wider end counts."""
    return np.stack([-medians(-ranges[..., 0, :]), medians(ranges[..., 1, :])], axis=-2)


def _cycles(ranges: Floats) -> tuple[Any, Any]:
    """For each feature, whether a day foretells the next, and whether a week does so better."""
    middles = ranges.mean(axis=2)
    within = _mean_size(middles - medians(middles.swapaxes(0, 1))[:, None], 1)
    daily, weekly = (_mean_size(middles[lag:] - middles[:-lag], lag - 1) for lag in (1, 7))
    by_week = (weekly < WEEKLY_GAIN * daily) & (weekly < CYCLE_ERROR * within)
    return daily < CYCLE_ERROR * within, by_week


def _mean_size(differences: Floats, least_days: int) -> Floats:
    """(d,) from (days, slots, d); NaN if under `least_days` days have any."""
    known = ~np.isnan(differences)
    mean = np.nansum(np.abs(differences), axis=(0, 1)) / np.maximum(known.sum(axis=(0, 1)), 1)
    return np.where(known.any(axis=1).sum(axis=0) >= max(least_days, 1), mean, np.nan)
