"""One stream's scoring and learning: warm-up, admission, the window and the refit schedule.

Every decision is taken at a position fixed in advance, which makes it independent of batch sizes
and of how long a refit takes.
"""

from copy import copy
from dataclasses import dataclass

import msgspec
import numpy as np

from streamer.engine import window
from streamer.engine.admission import BLOCK, Admission, Scored
from streamer.engine.clock import Clock
from streamer.engine.departure import CALM, Departure
from streamer.engine.drift import Drift
from streamer.engine.prepare import Columns, Past
from streamer.engine.refit import Refit
from streamer.engine.window import Period
from streamer.model.arrays import Floats, Ints, Rows
from streamer.model.model import Model
from streamer.model.recipe import Spec
from streamer.model.scaling import Scaling
from streamer.model.timeview import Bounds, moving_average
from streamer.settings.detection import DetectionSettings

_LEAST_STRIDE, _MOST_STRIDE = 4 * BLOCK, 64 * BLOCK
"""Records between decisions, and so between a refit's request and its effect."""


@dataclass(frozen=True, slots=True)
class Context:
    """What all streams of an engine share."""

    settings: DetectionSettings
    columns: Columns
    spec: Spec


class Progress(msgspec.Struct):
    """The small, ever-changing part of a learner."""

    past: Past
    decide_at: int
    seen: int = 0
    warmup: list[tuple[Floats, Ints]] = []
    trend: Floats | None = None
    unease: float = 0.0
    admission: Admission = msgspec.field(default_factory=Admission)
    clock: Clock = msgspec.field(default_factory=Clock)
    segment: Period = msgspec.field(default_factory=lambda: Period(0))
    departure: Departure | None = None
    fault_confirmed: bool = False
    drift: list[float] = []
    refit_wanted: bool = False
    requested_at: int | None = None
    due_at: int = 0
    adopting: bool = False
    version: int = 0
    fitted_at: int = 0
    fitted_time: float | None = None


class Learner:
    def __init__(self, key: str | None, context: Context, progress: Progress | None = None) -> None:
        self.key = key
        self.context = context
        self.progress = progress or Progress(
            Past.empty(context.columns), context.settings.detector.warmup
        )
        self.segments: dict[int, Rows] = {}
        self.model: Model | None = None
        self._drift = Drift(self.progress.drift)

    @property
    def room(self) -> int:
        """Records that can be taken before the next decision; 0 while a model is due."""
        now = self.progress
        until = now.decide_at if now.requested_at is None else min(now.decide_at, now.due_at)
        return until - now.seen

    def take(self, raw: Floats, times: Floats) -> tuple[Rows, Floats] | None:
        """Score up to `room` records. None while warming up."""
        now, model = self.progress, self.model
        columns = self.context.columns
        if self.key is None and columns.counters:  # Different keys' counts have no common rate.
            raw = raw.copy()
            raw[:, columns.counters] = np.nan
        values, repeats = now.past.prepare(raw, times, columns)
        start, now.seen = now.seen, now.seen + len(values)
        if model is None or now.trend is None:
            now.warmup.append((values, repeats))
            return None
        trend, now.trend = moving_average(model.bounds.clip(values), now.trend)
        rows = Rows(values, trend, repeats, np.arange(start, now.seen))
        scores, now.unease = model.score(rows, now.unease)
        now.admission.add(Scored(rows, scores, scores > model.calibration.elevated, times))
        return rows, scores

    def peek(self, raw: Floats, times: Floats, model: Model | None) -> Floats:
        """The scores that `model` would give the next records, with nothing changed."""
        now = msgspec.structs.replace(self.progress, past=copy(self.progress.past))
        now.warmup, now.admission, now.drift = [], Admission(), []
        twin = Learner(self.key, self.context, now)
        twin.model = model
        scored = twin.take(raw, times)
        return scored[1] if scored else np.full(len(raw), np.nan)

    def decide(self) -> bool:
        """Act if a decision is due. True if a refit has been requested."""
        now = self.progress
        if now.seen < now.decide_at:
            return False
        stride = min(max(now.segment.start // 64 // BLOCK * BLOCK, _LEAST_STRIDE), _MOST_STRIDE)
        if now.clock.reading is None:
            stride = _LEAST_STRIDE
        if self.model is None:
            self._end_warmup()
            now.decide_at = now.seen + _LEAST_STRIDE
            return self._request(0)
        self._review()
        now.decide_at = now.seen + stride
        if now.requested_at is not None:
            return False
        return self._update_window(self.model) and self._request(stride)

    def refit(self, approved: list[Rows], novel: list[Rows]) -> Refit:
        segments = [self.segments[start] for start in sorted(self.segments)]
        return Refit(
            self.key,
            segments,
            approved,
            novel,
            self.context.spec,
            self.model,
            self.progress.requested_at or 0,
        )

    def install(self, model: Model | None) -> bool:
        """Take the due model, or None for a failed refit. True if it holds a new normal."""
        now = self.progress
        adopted, now.adopting, now.requested_at = now.adopting, False, None
        if model is None:
            if self.model is None:
                now.decide_at = now.seen + self.context.settings.detector.warmup
            return False
        self.model = model
        now.version, now.fitted_at, now.fitted_time = now.version + 1, now.seen, now.clock.latest
        self._drift.reset()
        return adopted

    def _request(self, delay: int) -> bool:
        now = self.progress
        now.requested_at, now.due_at, now.refit_wanted = now.seen, now.seen + delay, False
        return True

    def _end_warmup(self) -> None:
        now, spec = self.progress, self.context.spec
        values, repeats = (np.concatenate(part) for part in zip(*now.warmup, strict=True))
        known = ~np.isnan(values)
        first = np.nan_to_num(values[known.argmax(axis=0), np.arange(values.shape[1])])
        values = np.where(known, values, first)
        now.warmup, now.past.values = [], values[-1].copy()
        bounds = Bounds.around(Scaling.fit(values), spec.categories)
        clipped = bounds.clip(values)
        trend, now.trend = moving_average(
            clipped, np.median(clipped[:5], axis=0).astype(np.float64)
        )
        rows = Rows(values, trend, repeats, np.arange(now.seen - len(values), now.seen))
        count = min(-(-len(rows) // window.SEGMENT_ROWS), window.SEGMENTS)
        for part in np.array_split(np.arange(len(rows)), count):
            period = Period(int(rows.positions[part[0]]))
            period.sample.add(rows, part)
            window.store(self.segments, period)
        now.segment = Period(now.seen)

    def _review(self) -> None:
        now, recipe = self.progress, self.context.spec.recipe
        scored, departing = now.admission.review()
        now.clock.tick(scored.times, self.context.settings.window.span / window.SEGMENTS)
        departing &= recipe.hold_back
        admitted = np.flatnonzero(~departing & ((scored.scores <= 1) | (not recipe.hold_back)))
        now.segment.sample.add(scored.rows, admitted)
        if len(admitted) >= BLOCK and self._drift.detects(float(scored.scores[admitted].mean())):
            now.refit_wanted = True
        if departing.any():
            held = np.flatnonzero(departing)
            scores, positions = scored.scores[held], scored.rows.positions[held]
            if now.departure is None or now.departure.has_subsided(scores):
                now.departure = Departure(Period(int(positions[0]), now.clock.elapsed))
            now.departure.period.sample.add(scored.rows, held)
            now.departure.extend(scores, int(positions[-1]))
        if not now.departure or scored.rows.positions[-1] - now.departure.until >= CALM:
            now.departure, now.fault_confirmed = None, False

    def _update_window(self, model: Model) -> bool:
        """Adopt, seal or refresh a segment as is due. True if that calls for a refit."""
        now, settings = self.progress, self.context.settings.window
        if now.departure and self._has_become_normal(now.departure):
            window.store(self.segments, now.segment)
            window.store(self.segments, now.departure.adopted(model, now.seen - 1))
            now.departure, now.adopting = None, True
            now.segment = Period(now.seen, now.clock.elapsed)
            return True
        least = window.YOUNG_SEGMENT_RECORDS
        sealed = now.segment.complete(now.seen, now.clock.reading, settings.span, least)
        if not (sealed or now.refit_wanted):
            return False
        window.store(self.segments, now.segment)
        changed = now.refit_wanted or now.segment.sample.rows is not None
        if sealed:
            now.segment = Period(now.seen, now.clock.elapsed)
        return changed

    def _has_become_normal(self, departure: Departure) -> bool:
        now, settings = self.progress, self.context.settings.window
        if settings.adapt_after == "never" or now.fault_confirmed:
            return False
        if settings.adapt_after == "auto":
            clock = now.clock.reading
            return departure.period.complete(now.seen, clock, settings.span, departure.patience)
        return now.seen - departure.period.start >= settings.adapt_after
