"""When each key was last heard, and so which keys have fallen silent or idle.

Time here is the partition's own. It runs only as fast as the keys that are heard let it. So a
lagging consumer, an outage, and one key's backlog or wrong clock make no other key silent.
"""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from streamer.clock import witnessed
from streamer.model.arrays import DAY, MINUTE, WEEK, Floats, Ints, Mask, Records, medians
from streamer.settings.detection import DetectionSettings

SETTLED_AFTER = WEEK
"""A drift that has not grown, or a silence that has lasted, for this long is how things now are."""
SILENT_GAPS, SILENT_STEPS, LEAST_SILENCE = 2.0, 12, MINUTE
"""A key is silent after twice its longest usual gap, 12 usual steps, and at least a minute."""
GAP_HALF_LIFE = 56 * DAY
"""Long enough that a key's weekends stay usual, while one outage fades within months."""
MOVES_WITHIN = 15 * MINUTE
"""For producers to notice added partitions. Kafka's clients look every five minutes."""
_LONGEST_WAIT = 13 * WEEK
"""For a key, however slow it seems. One wrong time can make its step years long."""
_GONE_AFTER = 4 * WEEK
"""A key that is unheard for this long has gone, whatever the other keys' clocks say."""
_LEAST_RECORDS, _ENOUGH_RECORDS, _MOST_RECORDS = 16, 256, 4096
"""Between two sweeps there are two records for each key, within the first two bounds..."""
_SWEEP_SECONDS = 10.0
"""...and then this much time, unless the third bound comes first."""
_UNTIMED_IDLE = 1 << 17
"""Records that stand for `keys.idle_after`, where there are no times."""

HEARD, SILENT, COVERED, GONE = range(4)
"""A key is silent with an incident of its own, or with none, until it is given up."""
PRESENCE = np.dtype(
    [
        ("records", "i8"),  # Up to the last sweep.
        ("count", "i8"),  # Since then.
        ("time", "f8"),  # Of the last record.
        ("first", "f8"),  # That time at the first sweep that heard the key...
        ("swept", "f8"),  # ...and at the last.
        ("heard", "f8"),  # `PartitionTime.elapsed` at the last.
        ("step", "f8"),  # Seconds between records.
        ("gaps", "f8", (2,)),  # The two longest, in seconds.
        ("silence", "i1"),
        ("idle", "?"),
        ("shared", "?"),
    ],
    align=True,
)


class PartitionTime(msgspec.Struct):
    elapsed: float = 0.0
    """Seconds that have passed in the partition."""
    now: float = math.nan
    """The median time of the keys that the last sweep heard."""
    mark: float = math.nan
    """The time of the record that ended the last sweep."""
    records: int = 0
    """Since then."""
    least: int = _LEAST_RECORDS
    turned_away: int = 0
    """Records since then whose key found no room."""


class Sweep(NamedTuple):
    """The ids of the streams that something is due for."""

    silent: Ints
    falling: Ints
    """Those halfway to being silent."""
    gone: Ints
    idle: Ints
    evicted: Ints
    periodic: bool
    """Whether it is time to look after the streams that belong to no one key."""


class Roster:
    def __init__(self, settings: DetectionSettings) -> None:
        self.clock = PartitionTime()
        self.presence: Records = np.zeros(0, PRESENCE)
        """By stream id."""
        self.moves_until = -math.inf
        """On `clock.elapsed`. A key that was last heard by then has moved to another partition.
        NaN until the next sweep sets it."""
        self._free: list[int] = []
        self.inherited: dict[int, Records] = {}
        """By stream id, a saved line. It counts from the stream's first record here."""
        self._keys, self._warmup = settings.keys, settings.detector.warmup

    def enter(self, shared: bool) -> int:
        """Make room for a stream, and return its id."""
        if not self._free:
            used = len(self.presence)
            self.presence = np.append(self.presence, np.zeros(used // 2 + 1, PRESENCE))
            self._free = list(range(len(self.presence) - 1, used - 1, -1))
        self.leave(self._free.pop())
        self.presence["shared"][self._free[-1]] = shared
        return self._free.pop()

    def leave(self, stream: int) -> None:
        self.presence[stream] = np.zeros((), PRESENCE)
        for name in ("time", "first", "swept", "step"):
            self.presence[name][stream] = np.nan
        self.inherited.pop(stream, None)
        self._free.append(stream)

    def restart_wait(self, streams: Ints | int) -> None:
        """Start the wait for these streams anew."""
        self.presence["heard"][streams] = self.clock.elapsed
        self.presence["silence"][streams] = HEARD

    def quiet_for(self, stream: int) -> float:
        return float(self.clock.elapsed - self.presence["heard"][stream])

    def usual_gap(self, stream: int) -> float:
        own = self.presence[stream]
        return float(np.fmax(own["gaps"][1], own["step"]))

    def listen(
        self, streams: Ints, times: Floats, uses_shared_model: Mask
    ) -> tuple[int, Sweep | None]:
        """Hear records until a sweep finds something to do. Returns how many, and that sweep."""
        start, clock = 0, self.clock
        while start < len(streams):
            earliest = start + max(clock.least - clock.records, 1) - 1
            latest = start + _MOST_RECORDS - clock.records - 1
            stop = _first_later(times, earliest, latest, clock.mark) + 1
            heard, when = streams[start:stop], times[start:stop]
            for stream in self.inherited.keys() & heard.tolist() if self.inherited else ():
                saved = self.inherited.pop(stream)[0]
                for name in ("records", "first", "step", "gaps"):
                    self.presence[name][stream] = saved[name]
                self.presence["records"][stream] += saved["count"]
                self.restart_wait(stream)
            np.add.at(self.presence["count"], heard, 1)
            known = ~np.isnan(when)
            self.presence["time"][heard[known]] = when[known]
            clock.records += len(heard)
            clock.turned_away += int(np.count_nonzero(uses_shared_model[start:stop]))
            if stop > len(streams):
                break
            start, clock.mark = stop, float(times[stop - 1])
            if sweep := self._sweep():
                return stop, sweep
        return len(streams), None

    def _sweep(self) -> Sweep | None:
        clock, presence = self.clock, self.presence
        heard = np.flatnonzero(presence["count"])
        before = clock.elapsed
        self._advance(heard)
        self._learn_gaps(heard, before)
        if math.isnan(self.moves_until):
            self.moves_until = clock.elapsed + MOVES_WITHIN
        elif before < self.moves_until:
            self.moves_until = max(self.moves_until, clock.elapsed)
        known, wanted = presence["records"] > 0, clock.turned_away
        count = int(np.count_nonzero(known))
        clock.records, clock.turned_away = 0, 0
        clock.least = min(max(2 * count, _LEAST_RECORDS), _ENOUGH_RECORDS)
        clock.least = clock.least if count > 1 else _MOST_RECORDS // 4
        period = 4 * self._keys.idle_after
        periodic = clock.elapsed // period > before // period
        found = self._judge(known, wanted) if count > len(heard) else None
        if periodic and not found:
            found = Sweep(heard[:0], heard[:0], heard[:0], heard[:0], heard[:0], True)
        return found and found._replace(periodic=periodic)

    def _advance(self, heard: Ints) -> None:
        """By as much as the keys' clocks have moved, and no more than their records account for."""
        clock, own = self.clock, self.presence
        now = -float(medians(-own["time"][heard]))
        if math.isnan(now):
            clock.elapsed += self._keys.idle_after * clock.records / _UNTIMED_IDLE
            return
        most = float(medians(own["count"][heard] * own["step"][heard]))
        most = self._keys.idle_after / 4 if math.isnan(most) else most
        clock.elapsed += 0 if math.isnan(clock.now) else min(max(now - clock.now, 0), most)
        clock.now = now

    def _learn_gaps(self, heard: Ints, before: float) -> None:
        own = self.presence.take(heard)
        if (own["silence"] == SILENT).any():  # Those that it covered now answer for themselves.
            self.restart_wait(np.flatnonzero(self.presence["silence"] == COVERED))
        moved = own["time"] - own["swept"]
        step, seen = own["step"], np.where(moved > 0, moved / own["count"], own["step"])
        own["step"] = np.where(np.isnan(step), seen, step + (np.minimum(seen, 4 * step) - step) / 4)
        gap = np.fmax(np.minimum(before - own["heard"], moved), 0)
        gaps = own["gaps"] * np.exp2((own["heard"] - self.clock.elapsed) / GAP_HALF_LIFE)[:, None]
        own["gaps"][:, 1] = np.maximum(gaps[:, 1], np.minimum(gaps[:, 0], gap))
        own["gaps"][:, 0] = np.maximum(gaps[:, 0], gap)
        own["first"] = np.where(np.isnan(own["first"]), own["time"], own["first"])
        own["records"] += own["count"]
        own["swept"], own["heard"] = own["time"], self.clock.elapsed
        own["count"], own["silence"], own["idle"] = 0, HEARD, False
        self.presence[heard] = own

    def _judge(self, known: Mask, wanted: int) -> Sweep | None:
        own, keys = self.presence, self._keys
        quiet = self.clock.elapsed - own["heard"]
        mature = own["records"] >= self._warmup
        limit = np.fmax(SILENT_GAPS * own["gaps"][:, 1], SILENT_STEPS * own["step"])
        limit = np.where(mature, limit.clip(LEAST_SILENCE, _LONGEST_WAIT), keys.idle_after)
        overdue = known & ~own["shared"] & (quiet > np.minimum(limit, keys.idle_after))
        if not overdue.any():
            return None
        # It must be overdue by the others' clocks too, or they are only catching up.
        # The word of a single key ends an incident, but opens none.
        absence, at_most = (np.fmin(quiet, one) for one in self._behind(known & ~overdue, known))
        at_most = np.where(quiet > _GONE_AFTER, quiet, at_most)
        waiting = (
            known & mature & ~own["shared"] & (own["silence"] == HEARD) & ~np.isnan(own["time"])
        )
        idle = overdue & (at_most > np.maximum(limit, keys.idle_after))
        evicted = overdue & (absence > (keys.forget_after or math.inf))
        moved = (own["silence"] == HEARD) & ~(own["heard"] > self.moves_until)
        evicted |= overdue & moved & (at_most > limit)
        waiting &= ~moved
        if wanted:
            # Those with no model go first, then the longest unheard. Streams that tie go together.
            rank = own["heard"] + mature * (self.clock.elapsed + 1)
            for last in np.sort(rank[idle])[:wanted][-1:]:
                evicted |= idle & (rank <= last)
        found = Sweep(
            np.flatnonzero(waiting & (absence > limit)),
            np.flatnonzero(waiting & (absence > limit / 2) & (absence <= limit)),
            np.flatnonzero(overdue & (own["silence"] != GONE) & (at_most > limit + SETTLED_AFTER)),
            np.flatnonzero(idle & ~own["idle"]),
            np.flatnonzero(evicted),
            False,
        )
        own["idle"] |= idle
        return (
            found
            if len(found.silent) + len(found.gone) + len(found.idle) + len(found.evicted)
            else None
        )

    def _behind(self, alive: Mask, known: Mask) -> tuple[Floats, Floats]:
        """For each stream, the seconds by which it is behind two others, and behind a lone one.

        In a partition of two keys, the other counts as two. NaN where there are no times.
        """
        own = self.presence
        times = np.concatenate([own["time"][alive], own["time"][alive & own["shared"]]])
        if not len(times := times[~np.isnan(times)]):
            return (np.full(len(own), np.nan),) * 2
        behind = witnessed(times.tolist()) - own["time"]
        if len(times) > 1:  # A last time that is so far ahead was wrong, and says nothing.
            return (np.where(behind < -SETTLED_AFTER, np.nan, behind),) * 2
        together = np.nanmin(own["first"][alive]) <= own["time"] + self._keys.idle_after
        behind = np.where(together, behind, -np.inf)
        pair = np.count_nonzero(known & (own["silence"] == HEARD)) <= 2
        return behind if pair else np.full(len(own), -np.inf), behind


def _first_later(times: Floats, earliest: int, latest: int, mark: float) -> int:
    """The first index from `earliest` on whose time is far enough from `mark`, or else `latest`."""
    if earliest >= len(times) or abs(times[earliest] - mark) >= _SWEEP_SECONDS:
        return earliest
    part = times[earliest:latest]
    far = ~np.isnan(part) if math.isnan(mark) else np.abs(part - mark) >= _SWEEP_SECONDS
    return earliest + int(far.argmax()) if far.any() else latest
