"""What a stream learns from, and when: warm-up, admission, departures and the refit schedule.

Every decision is taken at a review, whose position is fixed in advance. A new model takes effect
at the review after the one that asked for it, or else before the next record. So nothing depends on
batch sizes, or on how long a refit takes.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from streamer.model import Fitted, Model, Rows, Spec, fit_model, score_sample
from streamer.model.arrays import Floats, Mask, index_of, medians, select
from streamer.model.constants import TREND_REACH, TREND_WEIGHT
from streamer.model.drift import Drift, measure_drift
from streamer.settings.detection import WindowSettings
from streamer.stream import constants as c
from streamer.stream.window import Sample, Stretch, extend, gather, sample, store

Names = Sequence[str]


@dataclass(frozen=True, slots=True)
class Refitted:
    """A refit's result."""

    fitted: Fitted
    drift: Drift | None
    names: tuple[str, ...]
    """The columns of `drift`."""

    @property
    def iterations(self) -> int:
        return self.fitted.iterations


@dataclass(frozen=True, slots=True, eq=False)
class Refit:
    """A request for a stream's next model, to be run wherever the driver likes."""

    key: str | None
    """The stream that asks; None for the shared one."""
    window: list[Sample]
    approved: list[Sample]
    novel: list[Sample]
    reference: list[Sample]
    """For drift, which is measured on the last of `window`."""
    spec: Spec
    fills: Floats
    """(d,) for rows from before a column was known; NaN where a gap stays a gap."""
    warmup: int
    previous: Model | None
    seed: int

    def run(self) -> Refitted:
        """It reads nothing that the engine goes on to change."""
        names = [column.name for column in self.spec.columns]
        window = filled(gather(self.window, names), self.fills)
        watched = np.flatnonzero(has_history(window, self.warmup))
        if not len(watched):
            raise ValueError("no feature has enough readings")
        spec = msgspec.structs.replace(
            self.spec, columns=tuple(self.spec.columns[i] for i in watched)
        )
        kept = tuple(names[i] for i in watched)
        approved, novel = gather(self.approved, kept), gather(self.novel, kept)
        fitted = fit_model(window.select(watched), spec, self.previous, approved, novel, self.seed)
        drift = None
        if self.reference:
            periods = [one.rows(kept) for one in self.reference]
            ramps = fitted.model.slopes != 0
            drift = measure_drift(periods, self.window[-1].rows(kept), spec.columns, ramps)
        return Refitted(fitted, drift, kept)


def filled(rows: Rows, fills: Floats) -> Rows:
    return msgspec.structs.replace(rows, values=np.where(np.isnan(rows.values), fills, rows.values))


def has_history(window: Rows, warmup: int) -> Mask:
    """(d,) whether a column's readings cover most of a warm-up, or of a window that is shorter."""
    if len(window) < c.LEAST_READINGS // 2:
        return np.zeros(window.values.shape[1], bool)
    known = ~np.isnan(window.values)
    first, last = (
        window.positions[known.argmax(axis=0)],
        window.positions[::-1][known[::-1].argmax(0)],
    )
    enough = 0.75 * min(warmup, int(np.ptp(window.positions)))
    readings = known.sum(axis=0) >= min(c.LEAST_READINGS, len(window) // 2)
    return np.asarray(readings & (last - first >= enough))


class Departure(msgspec.Struct):
    """A run of held-back rows."""

    stretch: Stretch
    until: int = 0
    """The position of its last record."""
    severity: float = 0.0
    """The mean log10 of its reviews' median scores, each taken as at least 1."""
    reviews: int = 0
    peak: float = 0.0
    seconds: float = 0.0
    """The time that its elevated rows stand for."""
    alerted: bool = False
    records: int = 0
    """Those in its held-back blocks: fewer than it spans, if it comes and goes."""


class Request(msgspec.Struct):
    """A refit that has been asked for, and whose model has not yet taken effect."""

    immediate: bool
    """Whether no record is scored before it. Otherwise it is due at the next review."""
    drift: bool = False
    """Whether it measures drift."""


class Learner(msgspec.Struct, kw_only=True):
    model: Model | None = None
    version: int = 0
    """Counts the models from 1."""
    fitted_at: int = 0
    fitted_time: float | None = None
    fitted_age: float = 0.0

    warmup: list[Sample] = []
    """Every record so far, until the first model."""
    segments: dict[int, Sample] = {}
    """By the position of their first records."""
    segment: Stretch = msgspec.field(default_factory=lambda: Stretch(0, 0.0))
    departure: Departure | None = None
    after_hot: bool = False
    """Whether the last block that was reviewed had mostly elevated rows."""

    periods: list[tuple[float, Sample]] = []
    """For drift: samples of single segments, each with the stream's age then."""
    period_every: int = 1
    sealed: int = 0
    """Segments so far."""

    step: float = math.nan
    """Seconds between records, lately; NaN without times."""
    age: float = 0.0
    """Seconds that the stream has run. Its gaps and odd timestamps do not count."""
    strain: float = 0.0
    unfitted_segments: int = 0
    refit_wanted: bool = False
    request: Request | None = None
    settings_mark: str = ""
    """Stands for the settings with which the last refit was asked for."""
    learned_score: float | None = None
    """The peak score of the rows that it has been given as normal, though they were held back."""

    def keep_time(self, rows: Rows, records: int) -> None:
        """Let `records` pass, at the pace of `rows`."""
        if half := len(rows) // 2:
            seconds = rows.times[half : 2 * half] - rows.times[:half]
            step = float(
                medians(seconds / (rows.positions[half : 2 * half] - rows.positions[:half]))
            )
            self.step = step if step >= 0 else self.step
        self.age += 0 if math.isnan(self.step) else records * self.step

    def next_review(self, seen: int, span: float) -> tuple[int, int]:
        """The records until the next review, and of how many of them one is kept."""
        if self.step >= c.SLOW_STEP:
            return c.BLOCK, 1
        most = min(seen / 4, c.SEGMENT_RECORDS) / c.SEGMENT_ROWS
        if not math.isnan(self.step):
            step = max(self.step, 1e-9)
            segment = min(seen / 2, max(c.SEGMENT_RECORDS, span / c.SEGMENTS / step))
            most = min(segment / c.SEGMENT_ROWS, c.LONGEST_REVIEW / step / c.REVIEW_ROWS)
        thinning = 1 << int(math.log2(min(max(most, 1), c.MOST_THINNING)))
        return c.REVIEW_ROWS * thinning, thinning

    def start_window(self, rows: Rows, names: Names, seen: int) -> None:
        """Begin the window with the clean rows of the warm-up."""
        count = min(-(-len(rows) // c.SEGMENT_ROWS), c.SEGMENTS)
        for part in np.array_split(np.arange(len(rows)), count):
            segment = Sample.of(sample(rows[part], c.SEGMENT_ROWS), names)
            start = int(rows.positions[part[0]])
            store(self.segments, start, segment)
            self._keep_period(segment, self.age * start / seen)
        self.warmup, self.segment = [], Stretch(seen, self.age)

    def admit(
        self, rows: Rows, scores: Floats, alerted: Mask, names: Names, hold_back: bool
    ) -> None:
        """Review all blocks but the last, which only tells whether the one before it is an edge.

        An anomalous row is held back. So is a departure: each block in which most rows are elevated
        or part of an incident, with the block on either side.
        """
        assert self.model
        elevated = scores > self.model.calibration.elevated
        odd = (elevated | alerted).reshape(-1, c.BLOCK).sum(axis=1)
        hot = np.append(self.after_hot, odd > c.BLOCK // 2)
        if len(hot) < 3:
            return
        self.after_hot = bool(hot[-2])
        rows, scores, alerted = rows[: -c.BLOCK], scores[: -c.BLOCK], alerted[: -c.BLOCK]
        elevated = elevated[: -c.BLOCK]
        departing = (hot[:-2] | hot[1:-1] | hot[2:]).repeat(c.BLOCK) & hold_back
        admitted = ~departing & ((scores <= 1) | (not hold_back))
        self.segment.add(rows[admitted], names)
        surplus = np.count_nonzero(elevated & admitted) - c.STRAIN_SHARE * admitted.sum()
        self.strain = max(self.strain + float(surplus), 0)
        self.refit_wanted |= self.strain > c.MOST_STRAIN
        if departing.any():
            spacing = float(np.ptp(rows.positions)) / (len(rows) - 1)
            seconds = np.count_nonzero(elevated & departing) * spacing * self.step
            held = np.nan_to_num(scores[departing])
            self._depart(rows[departing], held, names, seconds, bool(alerted.any()), all(hot[2:]))
            assert self.departure
            self.departure.records += round(np.count_nonzero(departing) * spacing)

    def end_departure(self, seen: int, names: Names, real: bool, earlier: Iterable[Sample]) -> bool:
        """With no incident open: drop a departure that is over, or learn it as a way of running.

        It is one if it raised no incident; or if it lasted, moved most features, and is like one of
        the `earlier` incidents, as a machine's seldom used speed is. True if it is learned.
        """
        if departure := self.departure:
            calm = seen - c.BLOCK - 1 - departure.until
            over = calm >= c.DEPARTURE_CALM or calm * self.step >= c.ADOPT_AFTER / 4
            habit = not departure.alerted and departure.seconds >= c.HABIT
            if over and departure.seconds >= c.MODE_HABIT and not habit:
                habit = self.resembles(earlier, broadly=True)
            if habit and not real and (over or departure.seconds >= c.ADOPT_AFTER / 2):
                self._learn_habit(departure, names)
                return True
            if over:
                self.departure = None
        return False

    def has_lasted(self, seen: int, settings: WindowSettings) -> bool:
        """Whether a departure has gone on for so long that it is the new normal."""
        if self.departure is None or settings.adapt_after == "never":
            return False
        stretch, caution = self.departure.stretch, min(1 + self.departure.severity, 3)
        records = seen - stretch.start
        if settings.adapt_after != "auto":
            return records >= settings.adapt_after
        if self.age - stretch.began >= c.ADOPT_AFTER * caution and records >= c.LEAST_ADOPTED:
            return True
        # Separate faults that keep one incident open are slow to add up to a new normal.
        records = max(self.departure.records, records // c.INTERMITTENT)
        return records >= c.SEGMENT_RECORDS * caution and self._is_full(stretch, seen, settings)

    def resembles(self, faults: Iterable[Sample], broadly: bool = False) -> bool:
        """Whether the departure left the normal as one of `faults` did.

        `broadly` asks too that most features have moved.
        """
        model, rows = self.model, self.departure and self.departure.stretch.rows
        if not (model and rows):
            return False
        scalings = [view.scaling for view in model.modes]
        here = medians(rows.rows(model.columns).values)
        scaling = min(scalings, key=lambda one: np.nansum(np.square(one.apply(here))))
        if broadly and np.sum(np.abs(scaling.apply(here)) > c.MOVED) <= max(len(here) / 2, 2):
            return False
        for fault in faults:
            there = scaling.apply(medians(fault.rows(model.columns).values))
            lengths = [math.sqrt(np.nansum(np.square(v))) for v in (scaling.apply(here), there)]
            if np.nansum(scaling.apply(here) * there) > 0.8 * lengths[0] * lengths[1]:
                return True
        return False

    def adopt(self, seen: int, names: Names) -> None:
        """The departure joins the ring, so the old regime stays normal until it slides out."""
        assert self.departure
        store(self.segments, self.segment.start, self.segment.rows)
        rows = self._as_normal(self.departure, names)
        store(self.segments, seen - 1, Sample.of(rows, names) if rows else None)
        self.learned_score = self.departure.peak
        self.departure, self.segment = None, Stretch(seen, self.age)

    def unlearn(self, since: int, before: Sample, seen: int) -> None:
        """Forget all from the position `since` on. `before` is a sample of the window as it was."""
        self.segments = {at: one for at, one in self.segments.items() if one.positions[-1] < since}
        self.periods = [(age, one) for age, one in self.periods if one.positions[-1] < since]
        if sum(map(len, self.segments.values())) < len(before):
            self.segments = {int(before.positions[0]): before}
        self.departure, self.segment = None, Stretch(seen, self.age)

    def update_window(self, seen: int, settings: WindowSettings, drifting: bool) -> Request | None:
        """Seal the open segment if it is due, and say if a refit is."""
        stretch = self.segment
        full = seen - stretch.start >= c.LEAST_SEGMENT_RECORDS and (
            self._is_full(stretch, seen, settings)
            or self.age - stretch.began >= max(c.DAY, settings.span / c.SEGMENTS)
        )
        if not (full or self.refit_wanted):
            return None
        store(self.segments, stretch.start, stretch.rows)
        if full:
            self.segment = Stretch(seen, self.age)
        if full and stretch.rows:
            self.unfitted_segments += 1
            if not drifting:
                self._keep_period(stretch.rows, self.age)
        if self.refit_wanted or (stretch.rows and self._is_stale(seen)):
            return Request(immediate=False, drift=full and stretch.rows is not None)
        return None

    def reference(self) -> list[Sample]:
        """The older half of the periods, once that covers a day, or a whole window without times.

        A departure that has just been adopted is held against all that there is.
        """
        if self.request and self.request.immediate:
            return [one for _, one in self.periods]
        older = self.periods[: max(c.LEAST_PERIODS, len(self.periods) // 2)]
        if len(older) < c.LEAST_PERIODS:
            return []
        covered = self.periods[min(len(older), len(self.periods) - 1)][0] - older[0][0]
        ready = self.sealed >= c.SEGMENTS if math.isnan(self.step) else covered >= c.DAY
        return [one for _, one in older] if ready else []

    def renew_reference(self) -> None:
        """Take the newest segment for what the stream is like."""
        newest = self.segments[max(self.segments)]
        self.periods, self.period_every = [], 1
        self._keep_period(newest, self.age)

    def seconds(self, records: int) -> float:
        """How long so many records take."""
        return records * (c.UNTIMED_STEP if math.isnan(self.step) else self.step)

    def take_model(self, model: Model, seen: int, time: float) -> None:
        self.model, self.version, self.fitted_at = model, self.version + 1, seen
        self.fitted_time, self.fitted_age = None if math.isnan(time) else time, self.age
        self.strain, self.unfitted_segments = 0.0, 0

    def _is_full(self, stretch: Stretch, seen: int, settings: WindowSettings) -> bool:
        """As long as a segment is: while the stream is young, as long as all before it."""
        records = seen - stretch.start
        lasted = math.isnan(self.step) or self.age - stretch.began >= settings.span / c.SEGMENTS
        return records >= stretch.start or (lasted and records >= c.SEGMENT_RECORDS)

    def _is_stale(self, seen: int) -> bool:
        """Keys that started together get different terms, which spreads their refits."""
        assert self.model
        term = c.STALE_SEGMENTS - 1 + int(self.model.calibration.threshold * 1e6) % 3
        young = len(self.segments) < c.SEGMENTS or seen >= 2 * self.fitted_at
        return (
            young or self.unfitted_segments >= term or self.age - self.fitted_age >= c.STALE_AFTER
        )

    def _keep_period(self, segment: Sample, age: float) -> None:
        self.sealed += 1
        if self.sealed % self.period_every == 0:
            if len(self.periods) >= c.PERIODS:
                self.periods, self.period_every = self.periods[::2], 2 * self.period_every
            if rows := extend(None, segment.rows(segment.names), segment.names, c.PERIOD_ROWS):
                self.periods.append((age, rows.compress()))

    def _depart(
        self, rows: Rows, scores: Floats, names: Names, seconds: float, alerted: bool, lasting: bool
    ) -> None:
        """Rows that are `lasting` are no edge: with quite other scores, they begin anew."""
        severity, departure = _severity(scores), self.departure
        change = abs(severity - departure.severity) if departure and lasting else 0
        if departure is None or change > math.log10(c.OTHER_DEPARTURE):
            began = self.age - np.nan_to_num(self.step) * (np.ptp(rows.positions) + c.BLOCK)
            departure = self.departure = Departure(Stretch(int(rows.positions[0]), float(began)))
        departure.stretch.add(rows, names)
        departure.until, departure.reviews = int(rows.positions[-1]), departure.reviews + 1
        departure.severity += (severity - departure.severity) / departure.reviews
        departure.peak = max(departure.peak, float(scores.max()))
        departure.seconds += float(np.nan_to_num(seconds))
        departure.alerted |= alerted

    def _learn_habit(self, departure: Departure, names: Names) -> None:
        if rows := self._as_normal(departure, names):
            self.segment.add(rows, names)
        if departure.severity > 0:
            self.refit_wanted, self.learned_score = True, departure.peak
        self.departure = None

    def _as_normal(self, departure: Departure, names: Names) -> Rows | None:
        """Its rows, less those that stand out even from it, with the trend that they would have
        had if it had been normal: the real one was clipped near the old level."""
        if not (self.model and departure.stretch.rows):
            return None
        model, kept = self.model, departure.stretch.rows
        scores = score_sample(model, kept.rows(model.columns))
        rows = kept.rows(names)[scores <= max(2 * float(np.median(scores)), c.MILD_SCORE)]
        index = index_of(names, model.columns)
        phi, level = select(model.phi, index, 0), medians(rows.values)
        follows = phi * TREND_WEIGHT / (1 - (1 - TREND_WEIGHT) * phi)
        clipped = (
            np.abs(medians(rows.values - rows.trend)) > select(model.reach, index) / TREND_REACH
        )
        trend = np.where(clipped, level + follows * (rows.values - level), rows.trend)
        return Rows(rows.values, trend, rows.positions, rows.times)


def _severity(scores: Floats) -> float:
    return math.log10(max(np.sort(scores)[len(scores) // 2], 1))
