"""Each column's mean in each half hour of the last four weeks."""

import math
from functools import lru_cache

import msgspec
import numpy as np

from streamer.model.arrays import DAY, Floats, Rows, index_of, medians, select, zeroed
from streamer.model.cycles import SLOT, SLOTS, Cycle, find_cycle

DAYS = 28
"""Four of each weekday, so that their median outvotes one fault."""
_SLOT_NUMBERS = np.arange(SLOTS)[:, None]
_NEAR_DAYS = 4
"""A record dated further than this from those around it has a wrong clock, and is left out."""


class Day(msgspec.Struct, frozen=True, eq=False):
    names: tuple[str, ...]
    centre: Floats
    """(d,) a value of that day, from which float32 loses nothing."""
    sums: Floats
    counts: Floats
    """(SLOTS, d) each: of the values less `centre`, as float32, and of the readings, as float16."""

    def select(self, names: tuple[str, ...]) -> "Day":
        if names == self.names:
            return self
        index = index_of(names, self.names)
        sums, counts = select(self.sums, index, 0), select(self.counts, index, 0)
        return Day(names, select(self.centre, index), sums, counts)

    @property
    def means(self) -> Floats:
        return np.asarray(self.centre + self.sums / np.where(self.counts > 0, self.counts, np.nan))


Calendar = dict[int, Day]
"""By local days since 1970."""


@lru_cache(maxsize=4096)
def with_differences(names: tuple[str, ...]) -> tuple[str, ...]:
    """The columns, and then their differences from the siblings."""
    return (*names, *(f"{name}\0difference" for name in names))


def observe(calendar: Calendar, names: tuple[str, ...], local: Floats, rows: Rows) -> None:
    """Take all rows, anomalous ones too: the other days outvote them."""
    values, differences = rows.values, rows.values - rows.siblings
    days, slots = np.divmod(local // SLOT, SLOTS)
    today = float(medians(days))
    if math.isnan(today):
        return
    begun = calendar.get(int(today))
    if not np.isnan(differences).all() or (begun and len(begun.names) > len(names)):
        names, values = with_differences(names), np.concatenate([values, differences], axis=1)
    for number in sorted({int(day) for day in days.tolist() if abs(day - today) <= _NEAR_DAYS}):
        own, inside = values[days == number], (slots[days == number] == _SLOT_NUMBERS) * 1.0
        day = calendar[number].select(names) if number in calendar else _blank(names)
        unknown = np.isnan(day.centre)
        centre = np.where(unknown, medians(own), day.centre) if unknown.any() else day.centre
        # A float16 counts no further than 2,048, and a mean needs no more.
        counts = day.counts.astype(np.float32)
        sums = day.sums + (counts < 1024) * (inside @ zeroed(own - centre)).clip(-1e36, 1e36)
        counts += (counts < 1024) * (inside @ (1.0 - np.isnan(own)))
        calendar[number] = Day(names, centre, sums.astype(np.float32), counts.astype(np.float16))
    if len(calendar) > DAYS + 1:
        for number in sorted(calendar, key=lambda day: (abs(day - today), day))[DAYS + 1 :]:
            del calendar[number]


def forget(calendar: Calendar, start: float, end: float) -> None:
    """Blank the half hours of a fault, between two local times."""
    for number, day in calendar.items():
        starts = number * DAY + SLOT * _SLOT_NUMBERS
        if (hit := (starts + SLOT > start) & (starts <= end)).any():
            calendar[number] = Day(day.names, day.centre, day.sums * ~hit, day.counts * ~hit)


def cycle_of(
    calendar: Calendar, names: tuple[str, ...], today: float, others: bool
) -> Cycle | None:
    """From the days up to the local time `today`."""
    numbers = [number for number in calendar if 0 <= today // DAY - number <= DAYS]
    if len(numbers) < 2:
        return None
    means = np.full((max(numbers) + 1 - min(numbers), SLOTS, len(names)), np.nan)
    for number in numbers:
        day = calendar[number]  # A key without siblings has only the first half of the names.
        day = day if day.names == names[: len(day.names)] else day.select(names)
        means[number - min(numbers), :, : len(day.names)] = day.means
    return find_cycle(min(numbers), means, others)


def _blank(names: tuple[str, ...]) -> Day:
    nothing = np.zeros((SLOTS, len(names)), np.float32)
    return Day(names, np.full(len(names), np.nan), nothing, nothing)
