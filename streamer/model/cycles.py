"""What each feature usually is at each time of its cycle, from the means of past half hours."""

from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from streamer.model.arrays import (
    DAY,
    HOUR,
    WEEK,
    Floats,
    Ints,
    medians,
    ordered_rows,
    pick,
    quantile,
    select,
    zeroed,
)

SLOT = HOUR / 2
"""The calendar's resolution. Finer slots would hold too few records, at five minutes a record."""
SLOTS = int(DAY // SLOT)
_WEEKEND = (2, 3)
"""Saturday and Sunday, in days after a Thursday, which 1 January 1970 was."""
_OWN_WEEKDAY = 3.0
"""A weekday has a value of its own where it differs from days of its kind by this many of their
usual errors. Less is mostly the weather."""
_OTHER_CYCLE = 0.5
"""Another period replaces the week if it leaves under this share of the week's error."""
_REPEATS = 0.2
"""The least autocorrelation at such a period. Halving the error takes about 0.7."""
_CYCLES_KEPT = 6
"""Periods that foretell the next. With more, an error in their length adds up."""
_OFFSET_STEP, _DAY_STEPS = 900, 96
"""Seconds, and so many in a day. Zones change their offset only at quarters of an hour."""
DATED = 2**37
"""Seconds from 1970 within which a time has a date in every zone."""


def local_seconds(times: Floats, zone: str) -> Floats:
    """Seconds since 1970 by the zone's clocks; NaN for a time that has no date."""
    seconds = np.where((times >= 0) & (times < DATED), times, np.nan)
    if zone != "UTC" and len(seconds):
        days, steps = np.divmod((zeroed(seconds) // _OFFSET_STEP).astype(np.intp), _DAY_STEPS)
        days, index = np.unique(days, return_inverse=True)
        seconds += np.array([_offsets(zone, day) for day in days.tolist()])[index, steps]
    return seconds


@lru_cache(maxsize=4096)
def _offsets(zone: str, day: int) -> Floats:
    """From UTC, in seconds, at each step of a day since 1970."""

    def at(step: int) -> float:
        local = datetime.fromtimestamp(day * DAY + step * _OFFSET_STEP, ZoneInfo(zone))
        return (local.utcoffset() or timedelta()).total_seconds()

    if at(0) == at(_DAY_STEPS):
        return np.full(_DAY_STEPS, at(0))
    return np.array([at(step) for step in range(_DAY_STEPS)])


class Cycle(NamedTuple):
    """Each table has the usual values and their usual errors, (slots, 2, d)."""

    period: float
    """Seconds."""
    future: Floats
    """Over one period, whose start is a whole number of periods after 1970."""
    start: float
    past: Floats
    """For each half hour from the local time `start` on, as the other days foretell it."""
    weekly: bool
    """Whether the days of the week differ."""

    def foretold(self, local: Floats) -> tuple[Floats, Floats]:
        """(n, d) each: the usual values and their errors, for rows that the calendar may hold."""
        inside = (local >= self.start) & (local < self.start + len(self.past) * SLOT)
        found = look_up(self.past, (local - self.start) / SLOT)
        if not inside.all():
            phase = local[~inside] % self.period / self.period
            found[~inside] = look_up(self.future, phase * len(self.future))
        return found[:, 0], found[:, 1]

    def with_kept_differences(self) -> "Cycle":
        """For a calendar whose second half of columns is the differences from the siblings.

        Such a difference is a schedule only where it hardly varies from day to day. One that comes
        and goes is a fault, however often it comes, and counts as none.
        """
        d, tables = self.future.shape[2] // 2, [self.future.copy(), self.past.copy()]
        # What goes with the siblings' level is the key's size, which the regression knows.
        differences = zeroed(self.future[:, 0, d:])
        theirs = zeroed(self.future[:, 0, :d]) - differences
        half = len(theirs) // 2
        order = np.argsort(theirs, axis=0)
        runs, rises = (np.take_along_axis(one, order, axis=0) for one in (theirs, differences))
        runs, rises = (one[-half:] - one[:half] for one in (runs, rises))
        slope = medians(rises / np.where(runs > 0, runs, np.nan), 0.0)
        intercept = medians(differences - slope * theirs)
        for table in tables:
            own = table[:, 0, d:] - intercept - slope * (table[:, 0, :d] - table[:, 0, d:])
            table[:, 0, d:] = np.where(np.abs(own) > _OWN_WEEKDAY * table[:, 1, d:], own, 0)
        return self._replace(future=tables[0], past=tables[1])


def look_up(table: Floats, places: Floats) -> Floats:
    """(n, 2, d) between the middles of two slots, with the larger of their errors.

    A machine may be some minutes early or late, so a third of their difference is an error too.
    """
    known = ~np.isnan(places)
    places = np.where(known, places - 0.5, 0)
    first = np.floor(places).astype(np.intp)
    before, after = (table.take(first + step, axis=0, mode="wrap") for step in (0, 1))
    change, found = after[:, 0] - before[:, 0], np.empty(before.shape)
    found[:, 0] = before[:, 0] + (places - first)[:, None] * change
    found[:, 1] = np.maximum(np.maximum(before[:, 1], after[:, 1]), np.abs(change) / 3)
    found[~known] = np.nan
    return found


def find_cycle(first_day: int, means: Floats, others: bool) -> Cycle | None:
    """From the `means` (days, SLOTS, d) of consecutive days. None if there are too few."""
    known = ~np.isnan(means).all(axis=2)
    if np.count_nonzero(known.sum(axis=0) > 1) <= known.any(axis=0).sum() / 2:
        return None
    read = ~np.isnan(means).all(axis=(0, 1))
    means, index = means[..., read], np.where(read, read.cumsum() - 1, -1)
    week = _week(first_day, _bridged(means))
    other = _other_cycle(first_day, means.reshape(-1, means.shape[2]), week) if others else None
    found = other or week
    return found._replace(future=select(found.future, index), past=select(found.past, index))


def _bridged(means: Floats) -> Floats:
    """A slot that no day has a record in, as on an hourly stream, is like the one before."""
    flat, empty = means.reshape(-1, means.shape[2]), np.isfinite(means).sum(axis=(0, 2)) == 0
    places = np.arange(len(flat))
    source = np.maximum.accumulate(np.where(empty[places % SLOTS], 0, places))
    return flat[source].reshape(means.shape)


def _week(first_day: int, means: Floats) -> Cycle:
    """A day is foretold by the others of its kind: working days, or weekends."""
    days, d = len(means), means.shape[2]
    numbers = first_day + np.arange(days + 7)
    usual, error = np.empty((2, days + 7, SLOTS, d))
    weekend, overall = np.isin(numbers % 7, _WEEKEND), medians(means)
    for kind in (weekend, ~weekend):
        own = np.flatnonzero(kind[:days])
        usual[kind] = np.nan
        if len(own) > 1:
            usual[own], usual[days:][kind[days:]] = _median_of_others(means[own])
    # Until two days of its kind have been seen, a day may be like any hour of the others.
    unseen = np.isnan(usual)
    usual = np.where(unseen, overall, usual)
    left = means - usual[:days]
    typical = medians(np.abs(left).reshape(-1, d), 0.0)
    shift = _kept_twice(means, usual)
    error_by_week = medians(np.abs(means[7:] - means[:-7])) if days > 7 else np.nan
    noise = np.fmax(np.fmin(medians(np.abs(left)), error_by_week), typical)
    usual += np.where(np.abs(shift) > _OWN_WEEKDAY * noise, shift, 0)
    left = np.abs(np.where(unseen[:days], np.nan, means - usual[:days]))
    for kind in (weekend, ~weekend):
        error[kind] = quantile(left[kind[:days]], 0.75, 0.0) if kind[:days].any() else 0
    swing = np.fmax.reduce(overall, initial=-np.inf) - np.fmin.reduce(overall, initial=np.inf)
    table = np.stack([usual, np.where(unseen, swing, error)], axis=2)
    future = np.roll(table[days:], first_day + days, axis=0)
    differ = zeroed(np.ptp(future[:, :, 0], axis=0)).mean(axis=0) > swing / 10
    flat = future.reshape(-1, 2, d), first_day * DAY, table[:days].reshape(-1, 2, d)
    return Cycle(WEEK, *flat, bool(differ.any()))


def _median_of_others(values: Floats) -> tuple[Floats, Floats]:
    """For each of `values` the median of the rest, and the median of all if there are two."""
    ordered, count = ordered_rows(values), (~np.isnan(values)).sum(axis=0)

    def at(index: Ints) -> Floats:
        return pick(ordered, np.minimum(np.maximum(index, 0), len(values) - 1))

    whole = np.where(count > 1, (at((count - 1) // 2) + at(count // 2)) / 2, np.nan)
    middles = [
        np.where(values > at(k), at(k), at(k + 1)) for k in (count // 2 - 1, (count - 1) // 2)
    ]
    others: Floats = (middles[0] + middles[1]) / 2 + 0 * whole
    return np.where(np.isnan(values), whole, others), whole


def _kept_twice(means: Floats, usual: Floats) -> Floats:
    """For each day and the next seven, how far from `usual` most and two of its weekdays are."""
    days, weeks = len(means), -(-len(means) // 7)
    target = np.arange(days + 7)
    same = target[None] % 7 + 7 * np.arange(weeks)[:, None]
    padded = np.concatenate([means, np.full((1, *means.shape[1:]), np.nan)])
    votes = padded[np.where((same == target) | (same >= days), days, same)] - usual
    ordered, count = ordered_rows(votes), (~np.isnan(votes)).sum(axis=0)
    lower, upper = pick(ordered, np.maximum(count - 1, 0) // 2), pick(ordered, count // 2)
    shared = np.minimum(np.maximum(0, lower), upper)  # Of the middle two, the one nearer to 0.
    return np.where(count > 1, shared, 0)


def _other_cycle(first_day: int, series: Floats, week: Cycle) -> Cycle | None:
    """A period such as a batch's, at which `series` (slots, d) repeats better than by the week."""
    known = ~np.isnan(series)
    middle = medians(series, 0.0)
    size = np.nansum(np.abs(series - middle), axis=0) / np.maximum(known.sum(axis=0), 1) + 1e-300
    scaled = zeroed((series - middle) / size).clip(-4, 4)
    by_week = np.nansum(np.minimum(np.abs(series - week.past[:, 0]) / size, 4)) / max(
        known.sum(), 1
    )
    if by_week < _OTHER_CYCLE:
        return None
    scaled = (scaled - scaled.sum(axis=0) / np.maximum(known.sum(axis=0), 1)) * known
    n = len(scaled)
    # The columns' summed autocorrelation has their summed power, which is then taken finely.
    power = np.square(np.abs(np.fft.rfft(scaled.T, 2 * n))).sum(axis=0)
    covariances = np.fft.irfft(power)[:n]
    if not (covariances[3 : n // _CYCLES_KEPT + 2] > _REPEATS * covariances[0]).any():
        return None
    power = np.fft.rfft(covariances, 32 * n).real
    slowest, fastest = 32 * _CYCLES_KEPT, 32 * n // 3  # Six periods in all, or of three slots each.
    if fastest <= slowest:
        return None
    slots = 32 * n / (slowest + int(power[slowest:fastest].argmax()))
    if abs(DAY / SLOT / slots - round(DAY / SLOT / slots)) * n < SLOTS / 2:
        return None  # It divides the day, so the week's profile has it.
    places = np.arange(n + int(slots) + 2.0)
    last = np.flatnonzero(known.any(axis=1))[-1]
    turns = np.maximum(np.ceil((places - last) / slots), 1) + np.arange(_CYCLES_KEPT)[:, None]
    earlier = (places - turns * slots).ravel()
    votes = look_up(
        np.stack([series, series], axis=1), np.where(earlier < 0, np.nan, earlier + 0.5)
    )
    usual = medians(votes[:, 0].reshape(_CYCLES_KEPT, len(places), -1))
    left = np.abs(series - usual[:n])
    if not np.nansum(np.minimum(left / size, 4)) < _OTHER_CYCLE * by_week * np.isfinite(left).sum():
        return None
    table = np.stack([usual, 0 * usual + quantile(left, 0.5, 0.0)], axis=1)
    period, start, count = slots * SLOT, first_day * DAY, round(slots)
    phases = (np.arange(count) + 0.5) * period / count
    ahead = last + (phases - start - last * SLOT) % period / SLOT
    future = look_up(table, ahead)
    future[:, 1] = table[last, 1]
    return Cycle(period, future, start, table[:n], False)
