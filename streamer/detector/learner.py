"""What a stream learns from, and when: warm-up, admission, departures and the refit schedule.

Every decision is taken at a review, whose position is fixed in advance. A new model takes effect
at the review after the one that asked for it, or else before the next record. So nothing depends on
batch sizes, or on how long a refit takes.
"""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from streamer.detector.window import SEGMENT_ROWS, SEGMENTS, Sample, Stretch, store, thinned
from streamer.model import Rows
from streamer.model.arrays import DAY, HOUR, MINUTE, Floats, Mask, medians
from streamer.settings.detection import WindowSettings

Names = Sequence[str]

BLOCK = 16
"""Rows that are admitted or held back together, since the edges of a fault look normal."""
REVIEW_ROWS = 64
"""Rows kept from one review to the next: enough to spread a review's cost thinly."""
_MOST_THINNING = 16
"""A fast stream keeps one row in up to this many, as its window could hold no more of them."""
_LONGEST_REVIEW = HOUR / 2
"""Thinning never puts reviews further apart than this."""
_SLOW_STEP = 10 * MINUTE
"""A stream with this long between records is reviewed at every block, or it would wait for days."""
_SEGMENT_RECORDS = 1024
"""A segment ends after this many records and its share of `window.span`, or else after a day."""
_ELEVATED_SHARE, _MOST_SURPLUS = 0.1, 16.0
"""A refit comes early once the elevated rows over this share add up to so many. 5% are usual."""
_STALE_SEGMENTS, _STALE_AGE = 4, 3.5 * DAY
"""A model that still fits is kept for this many segments, or for this long."""
_DRIFT_AGE, _NEAR_DRIFT = 3 * DAY, 0.4
"""Drift is measured again after this long: the sooner, the nearer its last score was to that."""
_GROWTH = 1.15
"""It is also replaced once the stream has had this many times the records."""
_ADOPT_AFTER = 12 * HOUR
"""A slow stream adopts a departure after this long; up to three times as late if it is far out,
and so more likely a fault."""
_ADOPT_RECORDS = 1280
"""A fast stream does so after this many records, if they fill a segment."""
_LAG = 25 * MINUTE
"""The time constant of the lags: about how long a machine takes to warm up."""
_PERIODS, _PERIOD_ROWS = 16, 64
"""Samples of single segments, spread over a stream's life. The older half is drift's reference."""


class Departure(msgspec.Struct):
    """A run of held-back rows."""

    stretch: Stretch
    until: int = 0
    """The position of its last record."""
    severity: float = 0.0
    """The mean log10 of its reviews' median scores, each taken as at least 1."""
    reviews: int = 0
    alerted: bool = False
    """Whether it was part of an incident."""
    records: int = 0
    """Those in its held-back blocks: fewer than it spans, if it comes and goes."""
    going_on: bool = True
    """Whether the very last block was part of it."""


class Learner(msgspec.Struct, kw_only=True):
    warmup: list[Sample] = []
    """Every record so far, until the first model."""
    segments: dict[int, Sample] = {}
    """The window, by the position of each segment's first record."""
    segment: Stretch = msgspec.field(default_factory=lambda: Stretch(0, 0.0))
    departure: Departure | None = None
    after_hot: bool = False
    """Whether the last block that was reviewed had mostly elevated rows."""

    periods: list[Sample] = []
    ages: list[float] = []
    """For drift: samples of single segments, and the stream's age at each."""
    period_every: int = 1
    sealed: int = 0
    """Segments so far."""

    step: float = math.nan
    """Seconds between records, lately; NaN without times."""
    age: float = 0.0
    """Seconds that the stream has run. Its gaps and odd timestamps do not count."""
    fitted_at: int = 0
    fitted_age: float = 0.0
    """The position and age at which the model took effect."""
    measured_age: float = 0.0
    drift_score: float = 0.0
    """The age at which drift was last measured, and its highest score then."""
    surplus: float = 0.0
    """Of elevated rows among those admitted since the model took effect."""
    unfitted_segments: int = 0
    refit_wanted: bool = False

    @property
    def window(self) -> list[Sample]:
        return [self.segments[start] for start in sorted(self.segments)] or self.warmup

    @property
    def lag_weight(self) -> float:
        return -math.expm1(-max(self.seconds(1), 1e-3) / _LAG)

    def seconds(self, records: float) -> float:
        """How long so many records take. Without times, each is taken for a minute."""
        return records * (MINUTE if math.isnan(self.step) else self.step)

    def keep_time(self, rows: Rows, records: int) -> None:
        """Let `records` pass, at the pace of `rows`."""
        if half := len(rows) // 2:
            seconds = rows.times[half : 2 * half] - rows.times[:half]
            apart = rows.positions[half : 2 * half] - rows.positions[:half]
            step = float(medians(seconds / apart))
            self.step = step if step >= 0 else self.step
        self.age += 0 if math.isnan(self.step) else records * self.step

    def next_review(self, seen: int, span: float) -> tuple[int, int]:
        """The records until the next review, and of how many of them one is kept."""
        if self.step >= _SLOW_STEP:
            return BLOCK, 1
        most = min(seen / 4, _SEGMENT_RECORDS) / 256
        if not math.isnan(self.step):
            step = max(self.step, 1e-9)
            segment = min(seen / 2, max(_SEGMENT_RECORDS, span / SEGMENTS / step))
            most = min(segment / 256, _LONGEST_REVIEW / step / REVIEW_ROWS)
        thinning = 1 << int(math.log2(min(max(most, 1), _MOST_THINNING)))
        return REVIEW_ROWS * thinning, thinning

    def start_window(self, rows: Rows, names: Names, seen: int) -> None:
        """Begin the window with the clean rows of the warm-up."""
        count = min(-(-len(rows) // SEGMENT_ROWS), SEGMENTS)
        for part in np.array_split(np.arange(len(rows)), count):
            segment = thinned(rows[part], names, SEGMENT_ROWS)
            start = int(rows.positions[part[0]])
            store(self.segments, start, segment)
            self._keep_period(segment, self.age * start / seen)
        self.warmup, self.segment = [], Stretch(seen, self.age)

    def admit(
        self, rows: Rows, scores: Floats, elevated: Mask, alerted: Mask, names: Names
    ) -> None:
        """Review all blocks but the last, which only tells whether the one before it is an edge.

        An anomalous row is held back. So is a departure: each block in which most rows are elevated
        or part of an incident, with the block on either side.
        """
        odd = (elevated | alerted).reshape(-1, BLOCK).sum(axis=1)
        hot = np.append(self.after_hot, odd > BLOCK // 2)
        if len(hot) < 3:
            return
        self.after_hot = bool(hot[-2])
        rows, scores, elevated = rows[:-BLOCK], scores[:-BLOCK], elevated[:-BLOCK]
        departing = (hot[:-2] | hot[1:-1] | hot[2:]).repeat(BLOCK)
        admitted = ~departing & ~np.isnan(scores)
        taken = rows[admitted]
        taken.trends[((scores > 1) | alerted[:-BLOCK])[admitted]] = np.nan
        self.segment.add(taken, names)
        more = np.count_nonzero(elevated & admitted) - _ELEVATED_SHARE * admitted.sum()
        self.surplus = max(self.surplus + float(more), 0.0)
        self.refit_wanted |= self.surplus > _MOST_SURPLUS
        if departing.any():
            departure = self._depart(rows[departing], scores[departing], names, all(hot[2:]))
            departure.alerted |= bool(alerted[:-BLOCK][departing].any())
            departure.records += round(departing.sum() * np.ptp(rows.positions) / (len(rows) - 1))
        if self.departure:
            self.departure.going_on = bool(hot[-1])

    def end_departure(self, seen: int, names: Names) -> None:
        """With no incident open, drop a departure that is over. Learn one that opened none."""
        if departure := self.departure:
            calm = seen - BLOCK - 1 - departure.until
            over = calm >= REVIEW_ROWS or calm * self.step >= _ADOPT_AFTER / 4
            lasted = departure.records * self.step
            if not departure.alerted and lasted >= (HOUR if over else _ADOPT_AFTER / 2):
                self.segment.add(departure.stretch.select(names), names)
                self.refit_wanted |= departure.severity > 0
                self.departure = None
            elif over:
                self.departure = None

    def has_lasted(self, seen: int, settings: WindowSettings, in_incident: bool) -> bool:
        """Whether a departure still goes on, and has for so long that it is the new normal."""
        if self.departure is None or settings.adapt_after == "never":
            return False
        if not (in_incident or self.departure.going_on):
            return False
        stretch, caution = self.departure.stretch, min(1 + self.departure.severity, 3)
        records = seen - stretch.start
        if settings.adapt_after != "auto":
            return records >= settings.adapt_after
        if self.age - stretch.began >= _ADOPT_AFTER * caution and records >= BLOCK:
            return True
        # Separate faults that keep one incident open are slow to add up to a new normal.
        records = max(self.departure.records, records // 4)
        return records >= _ADOPT_RECORDS * caution and self._is_full(stretch, seen, settings)

    def adopt(self, seen: int) -> None:
        """The departure joins the ring, so the old regime stays normal until it slides out."""
        assert self.departure
        store(self.segments, self.segment.start, self.segment.packed())
        store(self.segments, seen - 1, self.departure.stretch.packed())
        self.departure, self.segment = None, Stretch(seen, self.age)

    def unlearn(self, since: int, before: Sample, seen: int) -> None:
        """Forget all from the position `since` on. `before` is a sample of the window as it was."""
        self.segments = {at: one for at, one in self.segments.items() if one.positions[-1] < since}
        self.periods = [one for one in self.periods if one.positions[-1] < since]
        self.ages = self.ages[: len(self.periods)]
        if sum(map(len, self.segments.values())) < len(before):
            self.segments = {int(before.positions[0]): before}
        self.departure, self.segment = None, Stretch(seen, self.age)

    def seal(self, seen: int, settings: WindowSettings, drifting: bool) -> bool:
        """Put the open segment into the window if it is full, which is returned, or is wanted."""
        stretch = self.segment
        full = seen - stretch.start >= SEGMENT_ROWS and (
            self._is_full(stretch, seen, settings)
            or self.age - stretch.began >= max(DAY, settings.span / SEGMENTS)
        )
        rows = stretch.packed() if full or self.refit_wanted else None
        store(self.segments, stretch.start, rows)
        if full:
            self.segment = Stretch(seen, self.age)
        if not (full and rows):
            return False
        self.unfitted_segments += 1
        if not drifting:
            self._keep_period(rows, self.age)
        young = seen >= _GROWTH * self.fitted_at
        old = self.unfitted_segments >= _STALE_SEGMENTS or self.age - self.fitted_age >= _STALE_AGE
        self.refit_wanted |= young or old
        return True

    def measures_drift(self, drifting: bool) -> bool:
        """Whether to, now that a segment is sealed: with each refit, and between distant ones."""
        wait = _DRIFT_AGE * (0.5 if drifting else 1 - self.drift_score / _NEAR_DRIFT)
        due = self.refit_wanted or self.age - self.measured_age >= wait
        self.measured_age = self.age if due else self.measured_age
        return due and (drifting or bool(self.reference()))

    def reference(self) -> list[Sample]:
        """The older half of the periods, once that covers two days, or a window without times."""
        older = self.periods[: max(_PERIODS // 4, len(self.periods) // 2)]
        if len(older) == len(self.periods):
            return []
        covered = self.ages[len(older)] - self.ages[0]
        ready = self.sealed >= SEGMENTS if math.isnan(self.step) else covered >= 2 * DAY
        return older if ready else []

    def renew_reference(self) -> None:
        """Take the newest segment for what the stream is like."""
        self.periods, self.ages, self.period_every = [], [], 1
        self._keep_period(self.segments[max(self.segments)], self.age)

    def took_model(self, seen: int) -> None:
        self.fitted_at, self.fitted_age = seen, self.age
        self.surplus, self.unfitted_segments = 0.0, 0

    def _is_full(self, stretch: Stretch, seen: int, settings: WindowSettings) -> bool:
        """As long as a segment is: while the stream is young, as long as all before it."""
        records = seen - stretch.start
        lasted = math.isnan(self.step) or self.age - stretch.began >= settings.span / SEGMENTS
        return records >= stretch.start or (lasted and records >= _SEGMENT_RECORDS)

    def _keep_period(self, segment: Sample, age: float) -> None:
        self.sealed += 1
        if self.sealed % self.period_every == 0:
            if len(self.periods) >= _PERIODS:
                self.periods, self.ages = self.periods[::2], self.ages[::2]
                self.period_every *= 2
            rows = thinned(segment.rows(segment.names), segment.names, _PERIOD_ROWS)
            self.periods.append(rows.compress())
            self.ages.append(age)

    def _depart(self, rows: Rows, scores: Floats, names: Names, lasting: bool) -> Departure:
        """Rows that are `lasting` are no edge: with four times the scores, they begin anew."""
        severity, departure = math.log10(max(float(medians(scores, 1.0)), 1)), self.departure
        change = abs(severity - departure.severity) if departure and lasting else 0
        if departure is None or change > math.log10(4):
            began = self.age - (self.step if self.step > 0 else 0) * (
                np.ptp(rows.positions) + BLOCK
            )
            departure = self.departure = Departure(Stretch(int(rows.positions[0]), float(began)))
        rows.trends[scores > 2 * 10**severity] = np.nan  # They stand out even from it.
        departure.stretch.add(rows, names)
        departure.until, departure.reviews = int(rows.positions[-1]), departure.reviews + 1
        departure.severity += (severity - departure.severity) / departure.reviews
        return departure
