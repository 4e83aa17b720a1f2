"""The pivot: a key's single readings, joined into vectors by their times.

Each key's readings wait a little and are put in order of time. A vector then takes readings until
there is a pause, a sensor comes round again, or a step has passed. No fixed grid is used, since
jitter would scatter the readings of one poll over both sides of a grid line.

A sensor without a reading in a vector is NaN there. Nothing is carried forward.

The structs are stored as they are, as arrays, so a change to their fields is a change of format.
Format 2 lacks the last field of each, which then takes its default.
"""

import math
import statistics
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache, partial
from heapq import heapify, heappop, heappush
from itertools import pairwise, product, repeat
from typing import NamedTuple

import msgspec
import numpy as np

from streamer.clock import FAR_RECORDS, Clock
from streamer.decode import Decoded, Notice
from streamer.decode.batches import keys_and_fleets
from streamer.decode.features import is_read, marked, unmarked
from streamer.decode.results import SENSOR
from streamer.decode.values import quoted, to_code
from streamer.records import Batch, Tallies
from streamer.settings import Settings
from streamer.settings.input import MAX_FEATURES
from streamer.stages.base import CONTEXT_VALUES, OnceEach, Stage, Staged, Vectors, split_at_changes

PAUSE = 0.6
"""Steps without a reading that end a vector. Over a half, so that only one gap of a cycle can."""
LEAST_WAIT = 0.25
"""Steps that a reading waits even if none has come out of order."""
WAIT_MARGIN = 1.5
"""A reading also waits this multiple of the disorder so far, since the next may be worse."""
FAR = 64
"""Steps. No learned wait is longer, and a time that is further off may be a wrong one."""
DISORDER_HALF_LIFE = 512
"""Steps. The wait shrinks again, since it delays alerts."""
IDLE = 4
"""Steps of the other keys' time after which a quiet key's waiting readings are passed on."""
FORGOTTEN = 1024
"""Steps of the other keys' time after which a quiet key's state is deleted, to free its memory."""
UNKNOWN_STEP = 900.0
"""Seconds that count as a step in those two, for a key in which no sensor has come twice."""
LEAST_QUIET = 10.0
"""Seconds. A shorter pause of the whole input is only a producer that sends in batches."""
PERIOD_TIMES = 8
"""A sensor's period is the median gap between this many of its latest times."""
FEW_TIMES = 4
"""Under this many times, or gaps between them, one wrong time can mislead."""
MOST_KEYS, MOST_PENDING = 250_000, 65_536
"""Keys of a partition, and waiting readings of a key. Beyond these the oldest go on early."""
BATCH_CELLS = 2**20
"""Bounds a batch's matrix, which is mostly empty where keys have different sensors."""
_PART = "series"


class Reading(NamedTuple):
    """A record. Readings sort by time, and then by their place in the input."""

    time: float
    offset: int
    item: int
    sensor: str
    """In a record with several values, the first one's name."""
    values: dict[str, float | str]
    label: float
    context: Tallies | None
    fleet: str = ""


class Vector(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """The readings that have been joined so far."""

    start: float
    time: float
    """Of its first and of its last reading."""
    place: tuple[int, int]
    """The offset and item of the first."""
    label: float = math.nan
    values: dict[str, float | str] = {}
    times: dict[str, float] = {}
    """Of each sensor's last reading."""
    context: dict[str, dict[str, int]] = {}
    fleet: str = ""
    """Of the first reading."""


class Series(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """One key's readings on their way into vectors."""

    key: str
    step: float = 0.0
    """Seconds; 0 until it is known."""
    period: float = 0.0
    """Of the fastest sensor. It is the step, unless that is set."""
    clock: float = -math.inf
    """The highest time so far."""
    closed_until: float = -math.inf
    """A reading from before this time is late."""
    seen_at: float = 0.0
    due: float = 0.0
    """On `Pivot._elapsed`: when the last reading came, and when to see whether the key is idle."""
    readings: int = 0
    estimate_at: int = 2
    """The count of readings at which the step is next estimated."""
    history: dict[str, list[float]] = {}
    """Each sensor's latest times."""
    pending: list[Reading] = []
    """A heap."""
    outlier: Reading | None = None
    """A reading far from the clock. The next one shows whether the time has really moved."""
    vector: Vector | None = None
    far_records: int = 0
    """Readings in a row that were far behind the clock."""

    @property
    def waiting(self) -> bool:
        return bool(self.pending or self.vector or self.outlier)

    def is_disorder(self, reading: Reading) -> bool:
        """Whether its sensor's own pace explains its lag. One wrong time can make `step` huge."""
        lag, own = self.clock - reading.time, self.history.get(reading.sensor, ())
        return lag < UNKNOWN_STEP or (len(own) > 1 and lag <= FAR * abs(reading.time - own[-1]))

    def clock_is_doubtful(self, far: float) -> bool:
        """Whether it rests on a poll or two, so that a run of earlier readings outweighs it."""
        near = (sum(time >= self.clock - far for time in times) for times in self.history.values())
        return max(near, default=0) < FEW_TIMES

    def estimate_step(self) -> list[tuple[float, str]]:
        """Take the period of the fastest sensor that still reports as the step.

        Returns the periods that are well known, in order, each with its sensor.
        """
        periods, kept = [], {}
        for sensor, times in self.history.items():
            times = times[-PERIOD_TIMES:]
            gaps = [later - earlier for earlier, later in pairwise(sorted(set(times)))]
            period, away = statistics.median(gaps) if gaps else 0.0, self.clock - times[-1]
            if gaps:
                stopped, few = away > PERIOD_TIMES * period, len(gaps) < FEW_TIMES
                periods.append((2 * stopped + few, period, sensor))
            if not self.step or away <= FAR * max(period, self.step):
                kept[sensor] = times
        # Sensors with few gaps count only if there are no others, and stopped ones after those.
        self.step = self.period = min(periods)[1] if periods else self.period
        self.history = dict(list(kept.items())[-MAX_FEATURES:])
        interval = PERIOD_TIMES * max(len(self.history), 2 * PERIOD_TIMES)
        self.estimate_at = self.readings + min(self.readings // 2 + 1, interval)
        return sorted((period, sensor) for doubt, period, sensor in periods if not doubt)


class _Stored(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    elapsed: float
    disorder: float
    series: list[Series]
    clock: Clock = msgspec.field(default_factory=Clock)


class Pivot(Stage):
    """Keys keep their own time, so one with a wrong clock or a backlog makes no other late."""

    def __init__(self, settings: Settings) -> None:
        self._given, self._with_fleets = settings.input.pivot, bool(settings.input.fleet)
        self._feature = lru_cache(4 * MAX_FEATURES)(partial(unmarked, settings))
        self._is_read = partial(is_read, settings)
        self._series: dict[str, Series] = {}
        self._timers: list[tuple[float, str]] = []
        self._clock = Clock()
        self._elapsed = 0.0
        """Seconds by which that clock has moved forward."""
        self._disorder = 0.0
        """Seconds by which readings have lately been behind their key's clock."""
        self._changed = False
        self._columns: dict[str, int] = {}
        self._done: list[tuple[str, Vector]] = []
        self._late = 0
        self._notices = OnceEach()
        self._labelled = False

    def push(self, decoded: Decoded) -> Staged:
        if not (batch := decoded.batch):
            return Staged()
        self._changed, self._labelled = True, decoded.labels is not None
        keys = map(batch.keys.__getitem__, batch.key_index.tolist())
        for key, reading in zip(keys, self._readings(decoded, batch), strict=True):
            self._take(self._series.get(key) or self._new_series(key), reading)
            while self._timers[0][0] < self._elapsed:
                self._check_idle(heappop(self._timers)[1])
        return self._staged()

    def flush(self, quiet: float) -> Staged:
        if quiet >= LEAST_QUIET:
            waiting = [series for series in self._series.values() if series.waiting]
            for series in sorted(waiting, key=lambda series: (series.clock, series.key)):
                if quiet >= self._wait(series) + 2 * series.step:
                    self._finish(series)
                    self._changed = True
            self._interleave()
        return self._staged()

    @property
    def oldest_offset(self) -> int | None:
        offsets = []
        for series in self._series.values():
            offsets += [one.offset for one in (*series.pending, series.outlier) if one]
            offsets += series.vector.place[:1] if series.vector else ()
        return min(offsets, default=None)

    def dump(self, whole: bool = False) -> dict[str, bytes | None]:
        if not (self._changed or whole):
            return {}
        self._changed = False
        stored = _Stored(self._elapsed, self._disorder, list(self._series.values()), self._clock)
        return {_PART: msgspec.msgpack.encode(stored)}

    def load(self, parts: Mapping[str, bytes]) -> None:
        if _PART not in parts:
            return
        stored = msgspec.msgpack.decode(parts[_PART], type=_Stored)
        self._elapsed, self._disorder, self._clock = stored.elapsed, stored.disorder, stored.clock
        self._series = {one.key: one for one in stored.series}
        self._timers = [(series.due, key) for key, series in self._series.items()]
        heapify(self._timers)
        is_wanted = cache(lambda name: self._is_read(self._feature(name).name))
        for series in stored.series:
            series.step = self._given.step or series.step
            # What is now ignored must not reach the engine again.
            for one in filter(None, (*series.pending, series.outlier, series.vector)):
                for name in [name for name in one.values if not is_wanted(name)]:
                    del one.values[name]

    def _readings(self, decoded: Decoded, batch: Batch) -> Iterator[Reading]:
        values: list[dict[str, float | str]]
        if self._given.name:
            column = decoded.texts[SENSOR]
            sensors, names = column.tolist(), column.words
            pairs = zip(sensors, batch.values[:, 0].tolist(), strict=True)
            values = [{sensor: value} for sensor, value in pairs]
        else:
            names = [marked(one.name, one.kind == "counter") for one in batch.features]
            values = [{} for _ in range(len(batch))]
            for place in sorted(range(len(names)), key=names.__getitem__):
                rows = np.flatnonzero(~np.isnan(batch.values[:, place]))
                numbers = batch.values[rows, place].tolist()
                for row, value in zip(rows.tolist(), numbers, strict=True):
                    values[row][names[place]] = value
            sensors = [next(iter(one)) for one in values]
        if categories := {name for name in names if self._feature(name).kind == "category"}:
            for one in values:
                one.update({name: batch.texts[float(one[name])] for name in categories & set(one)})
        labels = repeat(math.nan) if decoded.labels is None else decoded.labels.tolist()
        places = batch.times.tolist(), batch.offsets.tolist(), batch.items.tolist()
        context = batch.context or repeat(None)
        fleets = (batch.fleets[index] if batch.fleets else "" for index in batch.key_index.tolist())
        return map(Reading, *places, sensors, values, labels, context, fleets)

    def _new_series(self, key: str) -> Series:
        if len(self._series) >= MOST_KEYS:
            self._finish(self._series.pop(heappop(self._timers)[1]))
        step = self._given.step or 0.0
        series = self._series[key] = Series(key, step, seen_at=self._elapsed)
        self._set_timer(series, self._elapsed + IDLE * step)
        return series

    def _take(self, series: Series, reading: Reading) -> None:
        time, far = reading.time, FAR * series.step + (self._given.wait or 0)
        margin = far if series.step else far + UNKNOWN_STEP
        behind = time < series.clock - margin
        series.far_records = series.far_records + 1 if behind else 0
        if behind and series.far_records % FAR_RECORDS == 0 and series.clock_is_doubtful(far):
            self._set_back(series, series.clock - margin)
        if series.step and abs(time - series.clock) > far and series.history:
            # A sensor that is far behind the others, but goes forward itself, is merely late.
            own = series.history.get(reading.sensor)
            if time > series.clock or (own and time < own[-1] - far):
                if series.outlier is None:
                    series.outlier, series.seen_at = reading, self._elapsed
                    return
                self._drain(series)
                if abs(time - series.clock) > far:
                    self._restart(series)
        elif series.outlier:
            self._drop(series, series.outlier)
            series.outlier = None
        self._accept(series, reading)

    def _accept(self, series: Series, reading: Reading) -> None:
        time, step = reading.time, series.step
        if (lag := series.clock - time) < 0:
            self._advance(series, time)
            series.clock = time
        elif self._disorder < lag <= FAR * step and series.is_disorder(reading):
            # One straggler must not set the wait by itself.
            self._disorder = min(lag, 2 * self._disorder + step)
        series.seen_at = self._elapsed
        if time < series.closed_until:
            self._drop(series, reading)
            return
        series.history.setdefault(reading.sensor, []).append(time)
        series.readings += 1
        if series.readings >= series.estimate_at:
            periods = series.estimate_step()
            series.step = self._given.step or series.step
            if not self._given.step and "advice" not in self._notices.kinds:
                self._advise_step(series, periods)
        heappush(series.pending, reading)
        if lag < 0 or len(series.pending) > MOST_PENDING:
            self._release(series, series.clock - self._wait(series))

    def _advance(self, series: Series, time: float) -> None:
        """Tell the partition's clock of a key's new time. A leap counts as two steps."""
        if step := series.step:
            before = self._clock.now
            self._clock.update(series.key, time, FAR * step, alone_after=2 * step)
            if (gain := min(self._clock.now - before, 2 * step)) > 0:
                self._elapsed += gain
                self._disorder *= 0.5 ** (gain / (DISORDER_HALF_LIFE * step))

    def _wait(self, series: Series) -> float:
        learned = LEAST_WAIT * series.step + WAIT_MARGIN * self._disorder
        return self._given.wait or min(learned, FAR * series.step)

    def _release(self, series: Series, until: float) -> None:
        """Join the readings from before a time, and end a vector that no later one could join."""
        pending, pause = series.pending, PAUSE * series.step
        while pending and (pending[0].time < until or len(pending) > MOST_PENDING):
            self._join(series, heappop(pending))
        if series.vector and pause and series.vector.time + pause < until:
            self._close(series, series.vector, math.inf)

    def _join(self, series: Series, reading: Reading) -> None:
        time, offset, item, sensor, values, label, context, fleet = reading
        vector, step = series.vector, series.step
        # A step of several polls ends a little early, so that jitter does not cut the next in two.
        span = step - series.period / 4 if 1.5 * series.period < step else step
        if vector and (
            time - vector.times.get(sensor, time) > PAUSE * step
            or (step and (time - vector.time > PAUSE * step or time >= vector.start + span))
        ):
            self._close(series, vector, time)
            vector = None
        if vector is None:
            vector = series.vector = Vector(time, time, (offset, item), fleet=fleet)
        if len(vector.values) >= MAX_FEATURES and sensor not in vector.values:
            what = f"key {quoted(series.key)} has over {MAX_FEATURES} sensors"
            self._notices.add(Notice("left_out", f"{what}: list the wanted in input.features"))
            return
        if time >= vector.times.get(sensor, time):
            vector.times[sensor] = time
            vector.values.update(values)
        if time > vector.time:
            vector.time = time
        if label == label and not label <= vector.label:
            vector.label = label
        if context:
            _tally(vector.context, context)

    def _close(self, series: Series, vector: Vector, next_time: float) -> None:
        series.closed_until = min(vector.time + series.step / 2, next_time)
        series.vector = None
        self._done.append((series.key, vector))

    def _drain(self, series: Series) -> None:
        """Pass on all that waits. An outlier is accepted, as no reading has contradicted it."""
        self._release(series, math.inf)
        if series.vector:
            self._close(series, series.vector, math.inf)
        if outlier := series.outlier:
            series.outlier = None
            self._restart(series)
            self._accept(series, outlier)

    def _restart(self, series: Series) -> None:
        """Let the key's time go on from wherever its next reading is."""
        self._drain(series)
        series.clock = series.closed_until = -math.inf
        series.history, series.far_records = {}, 0

    def _set_back(self, series: Series, wrong_from: float) -> None:
        """Drop the waiting readings that made the key's clock wrong, and go on from the others."""
        pending, series.pending = sorted(series.pending), []
        self._restart(series)
        for reading in pending:
            (self._accept if reading.time < wrong_from else self._drop)(series, reading)

    def _check_idle(self, key: str) -> None:
        series = self._series[key]
        step, away = series.step or UNKNOWN_STEP, self._elapsed - series.seen_at
        if away > self._wait(series) + IDLE * step:
            self._finish(series)
            if away > FORGOTTEN * step:
                del self._series[key]
                return
        self._set_timer(series, self._elapsed + 2 * (series.step or UNKNOWN_STEP / FAR))

    def _finish(self, series: Series) -> None:
        while series.waiting:
            self._drain(series)

    def _interleave(self) -> None:
        """Put flushed vectors in order of time, or each key would seem to outlive the others.

        A key whose clock is off takes its turns as if it were right.
        """
        flushed = [self._series[key] for key in dict(self._done)]
        now = statistics.median_low([one.clock for one in flushed] or [0.0])
        errors = {one.key: one.clock - now for one in flushed if abs(one.clock - now) > one.step}
        self._done.sort(key=lambda pair: pair[1].time - errors.get(pair[0], 0.0))

    def _set_timer(self, series: Series, due: float) -> None:
        series.due = due
        heappush(self._timers, (due, series.key))

    def _advise_step(self, series: Series, periods: list[tuple[float, str]]) -> None:
        """Slow sensors that take turns beside a fast one are never in the same vector."""
        for (period, one), (longer, other) in pairwise(periods):
            if period > 2 * series.step and math.isclose(period, longer, rel_tol=0.1):
                pairs = product(series.history.get(one, ()), series.history.get(other, ()))
                if min((abs(a - b) for a, b in pairs), default=0) > PAUSE * series.step:
                    step = float(f"{longer:.3g}")
                    message = (
                        f"{quoted(one)} and {quoted(other)} are never read at the same time, so "
                        "each is watched without the other: to join them, and keep only the last "
                        f"readings of faster sensors, add --set input.pivot.step={step:g}s"
                    )
                    self._notices.add(Notice("advice", message))
                    return

    def _drop(self, series: Series, reading: Reading) -> None:
        self._late += 1
        if "late" not in self._notices.kinds:
            message = (
                f"{quoted(reading.sensor)} at position {reading.offset} is "
                f"{abs(series.clock - reading.time):.6g} s from its key's other readings, and is "
                "dropped as late: if many are, sort the input by time or set input.pivot.wait"
            )
            self._notices.add(Notice("late", message))

    def _staged(self) -> Staged:
        vectors, start = [], 0
        for row, (_, vector) in enumerate(self._done):
            new = [name for name in vector.values if name not in self._columns]
            width = len(self._columns) + len(new)
            if (new and width > MAX_FEATURES) or width * (row - start) > BATCH_CELLS:
                vectors += self._vectors(self._done[start:row]) if row > start else []
                self._columns, start, new = {}, row, list(vector.values)
            for name in sorted(new):
                self._columns[name] = len(self._columns)
        vectors += self._vectors(self._done[start:]) if self._done else []
        staged = Staged(vectors, self._late, self._notices.take())
        self._done, self._late = [], 0
        return staged

    def _vectors(self, done: list[tuple[str, Vector]]) -> list[Vectors]:
        pairs = [(key, vector.fleet) for key, vector in done]
        key_index, keys, fleets = keys_and_fleets(pairs, self._with_fleets)
        vectors = [vector for _, vector in done]
        cells = [value for vector in vectors for value in vector.values.values()]
        codes = {cell: to_code(cell) for cell in cells if isinstance(cell, str)}
        numbers = [codes[c] if isinstance(c, str) else c for c in cells] if codes else cells
        rows = np.repeat(np.arange(len(done)), [len(vector.values) for vector in vectors])
        values = np.full((len(done), len(self._columns)), np.nan)
        values[rows, [self._columns[name] for one in vectors for name in one.values]] = numbers
        offsets, items = np.array([vector.place for vector in vectors], np.int64).T
        context = [vector.context for vector in vectors]
        batch = Batch(
            values,
            np.array([vector.time for vector in vectors]),
            offsets,
            items,
            key_index,
            keys,
            {code: text for text, code in codes.items()},
            tuple(map(self._feature, self._columns)),
            context if any(context) else None,
            fleets,
        )
        labels = np.array([one.label for one in vectors]) if self._labelled else None
        return split_at_changes(batch, labels)


def _tally(counts: dict[str, dict[str, int]], more: Tallies) -> None:
    for name, values in more.items():
        own = counts.setdefault(name, {})
        for value, count in values.items():
            if value in own or len(own) < CONTEXT_VALUES:
                own[value] = own.get(value, 0) + count
