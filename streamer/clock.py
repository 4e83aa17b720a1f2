"""A partition's watermark: the event time that its keys have reached.

Any key's clock may be wrong, and any key may send a backlog. So a time is confirmed only once a
second key has reached it. While one key reports alone, the watermark follows it provisionally.
"""

import math
from collections.abc import Iterable

import msgspec
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

RECENT_KEYS = 5
"""Keys whose last times are compared: those that reported last. Two wrong ones are a minority."""
FAR_RECORDS = 16
"""Records in a row, all far from the clock, that show the time to have jumped."""
LONGEST_TIMEOUT = 7200.0
"""Seconds by which a log may write a record late. Zeek waits an hour for an idle SSH session."""
TIMED_OUT_RECORDS = 256
"""Takes the place of `FAR_RECORDS` for a jump back by no more than that."""
LOOKAHEAD = 30
"""Later records that `believed` compares a time with."""


def witnessed(times: Iterable[float]) -> float:
    """The latest time that two keys have reached, or the only key's."""
    return sorted(times)[-2:][0]


class Clock(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """The watermark of records that come one at a time, in seconds. It is stored as it is.

    >>> clock = Clock()
    >>> for key, time in [("a", 0), ("b", 1), ("ahead", 600), ("a", 20), ("b", 21)]:
    ...     _ = clock.update(key, time, far=900, alone_after=60)
    >>> clock.now
    21
    """

    now: float = -math.inf
    confirmed: float = -math.inf
    """`now` as it was when two keys last agreed. It differs while `now` is provisional."""
    far_records: int = 0
    """Records in a row at which most recent keys were far from `now`."""
    moves: int = 0
    """Of `now` since it last jumped. A jump takes no more far records than that, plus one."""
    alone_since: float = -math.inf
    """The earliest time of the last key since any other key reported."""
    last_times: dict[str, float] = {}
    """Of the `RECENT_KEYS`, with the most recent last."""

    def update(self, key: str, time: float, far: float, alone_after: float) -> bool:
        """Take a record's time. True if `now` has jumped, as most recent keys are `far` from it.

        A key whose time runs on for `alone_after` with no other between counts as the only one.
        """
        now, last_times = self.now, self.last_times
        if now != self.confirmed and key not in last_times:  # a second key ends a provisional time
            if abs(time - self.confirmed) <= far:
                now = self.now = self.confirmed
            elif self.confirmed == -math.inf and now - far <= time < now:
                now = self.now = self.confirmed = time
        if now >= time >= now - far and time <= self.confirmed:
            self.far_records = 0
            return False

        if key != next(reversed(last_times), None):
            self.alone_since = time
            last_times.pop(key, None)
        elif min(time, last_times[key]) - self.alone_since >= alone_after:
            last_times.clear()
        elif time < self.alone_since:
            self.alone_since = time
        last_times[key] = time
        if len(last_times) > RECENT_KEYS:
            del last_times[next(iter(last_times))]

        near = sorted(last_times.values())
        if now - near[0] > far or near[-1] - now > far:
            near = [one for one in near if abs(one - now) <= far]
        count = len(near)
        if count and (reached := near[-2 if count > 1 else 0]) > now:
            self.now = reached
            self.moves += 1
        if count > 1:
            self.confirmed = self.now
        if 2 * count >= len(last_times):
            self.far_records = 0
            return False
        self.far_records += 1
        return self._jump(far)

    def _jump(self, far: float) -> bool:
        """Move to the median of the recent keys, if enough records in a row have been far."""
        times = sorted(self.last_times.values())
        median = times[(len(times) - 1) // 2]
        agreed = sum(abs(one - median) <= far for one in times) > 1
        timed_out = 0 < self.now - median <= far + LONGEST_TIMEOUT
        first_agreement = agreed and self.confirmed == -math.inf
        needed = TIMED_OUT_RECORDS if timed_out and not first_agreement else FAR_RECORDS
        if self.far_records < min(needed, self.moves + 1):
            return False
        self.now, self.moves, self.far_records = median, self.far_records, 0
        if agreed:
            self.confirmed = median
        return True


def believed(times: NDArray[np.float64], keys: NDArray[np.int64]) -> NDArray[np.bool_]:
    """For records that wait together: which times are not ahead of what follows them.

    A time is wrong if most of the next records are earlier, or if two of the next keys are. The
    second finds a long burst from one wrong clock. NaN is never believed, and contradicts nothing.
    """
    following = _following(times, LOOKAHEAD)
    ahead = 2 * (following < times[:, None]).sum(axis=1) > np.isfinite(following).sum(axis=1)

    starts = np.diff(keys, prepend=-1) != 0
    run = starts.cumsum() - 1
    last_of_run = np.fmax.reduceat(times, np.flatnonzero(starts)) if len(times) else times
    next_times = _following(last_of_run, RECENT_KEYS)[run]
    next_keys = _following(keys[starts].astype(np.float64), RECENT_KEYS)[run]
    others = (next_keys != keys[:, None]) & np.isfinite(next_times)
    earlier = np.where(others & (next_times < times[:, None]), next_keys, math.nan)
    two_keys = np.fmin.reduce(earlier, axis=1) < np.fmax.reduce(earlier, axis=1)
    ahead |= two_keys & (2 * np.isfinite(earlier).sum(axis=1) > others.sum(axis=1))
    return np.asarray(~ahead & ~np.isnan(times))


def _following(values: NDArray[np.float64], count: int) -> NDArray[np.float64]:
    """(n, count): the values after each one, and NaN past the end."""
    padded = np.concatenate([values, np.full(count + 1, math.nan)])
    return sliding_window_view(padded[1:], count)[: len(values)]
