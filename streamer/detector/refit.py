"""A stream's next model and its drift, as a job that can run anywhere: its input never changes."""

from dataclasses import dataclass

import msgspec
import numpy as np

from streamer.detector import step as s
from streamer.detector.calendar import Calendar, cycle_of, with_differences
from streamer.detector.window import Sample, gather
from streamer.model import Fitted, Model, Rows, Spec, fit_model
from streamer.model.arrays import Floats, Mask, index_of, medians
from streamer.model.cycles import local_seconds
from streamer.model.drift import Drift, measure_drift

_LEAST_READINGS = 16
"""Of a feature in the window, before it is watched."""
_RECENT_SEGMENTS = 4
"""That are measured for drift: after a weekend, two of them are of working days."""


class Request(msgspec.Struct):
    """A refit that has been asked for, and whose result has not yet taken effect."""

    immediate: bool
    """Whether no record is scored before it. Otherwise it is due at the next review."""
    drift: bool = False
    """Whether it measures drift."""
    sudden: bool = False
    """Whether that is the drift of a departure that was adopted."""
    model: bool = True
    """False if the last model still fits, and only drift is wanted."""


@dataclass(frozen=True, slots=True)
class Refitted:
    fitted: Fitted | None
    drift: Drift | None


@dataclass(frozen=True, slots=True, eq=False)
class Refit:
    key: str | None
    """The stream that asks; None for the shared one."""
    request: Request
    window: list[Sample]
    approved: list[Sample]
    novel: list[Sample]
    reference: list[Sample]
    """For drift, which is measured on the last few of `window`."""
    calendar: Calendar
    spec: Spec
    fills: Floats
    """(d,) for rows from before a column was known; NaN where a gap stays a gap."""
    warmup: int
    previous: Model | None
    seed: int

    def run(self) -> Refitted:
        model, fitted, names = self.previous, None, tuple(one.name for one in self.spec.columns)
        fitting = self.request.model or not (model and {*model.names} <= {*names})
        window = filled(gather(self.window if fitting else self.window[-1:], names), self.fills)
        if model and not fitting:
            watched = index_of(model.names, names)
        elif not len(watched := np.flatnonzero(has_history(window, self.warmup))):
            raise ValueError("no feature has enough readings")
        columns = tuple(self.spec.columns[i] for i in watched)
        spec = msgspec.structs.replace(self.spec, columns=columns)
        names = tuple(one.name for one in columns)
        today = medians(local_seconds(window.times[-_LEAST_READINGS:], spec.timezone))
        days = self.calendar if spec.recipe.has("calendar") else {}
        cycle = cycle_of(
            days, with_differences(names), float(today) + 86400, spec.recipe.has("other_cycles")
        )
        cycle = cycle and cycle.with_kept_differences()
        if fitting:
            approved, novel = gather(self.approved, names), gather(self.novel, names)
            window = window.select(watched)
            fitted = fit_model(window, spec, cycle, model, approved, novel, self.seed)
            model = fitted.model
        if not (self.reference and model):
            return Refitted(fitted, None)
        sudden, periods = self.request.sudden, [one.rows(names) for one in self.reference]
        recent = [one.rows(names) for one in self.window[-1 if sudden else -_RECENT_SEGMENTS :]]
        return Refitted(fitted, measure_drift(periods, recent, spec, model, cycle, sudden))


def filled(rows: Rows, fills: Floats) -> Rows:
    np.copyto(rows.values, fills, where=np.isnan(rows.values))
    return rows


def has_history(window: Rows, warmup: int) -> Mask:
    """(d,) whether a column's readings cover most of a warm-up, or of a window that is shorter."""
    if len(window) < _LEAST_READINGS // 2:
        return np.zeros(window.values.shape[1], bool)
    known, positions = ~np.isnan(window.values), window.positions
    covered = positions[::-1][known[::-1].argmax(axis=0)] - positions[known.argmax(axis=0)]
    readings = known.sum(axis=0) >= min(_LEAST_READINGS, len(window) // 2)
    return np.asarray(readings & (covered >= 0.75 * min(warmup, int(np.ptp(positions)))))


def scorer_of(model: Model, names: tuple[str, ...], sequential: bool) -> s.Scorer | None:
    """For a stream with the columns `names`. None if it lacks one of the model's."""
    if ((places := index_of(model.names, names)) < 0).any():
        return None
    most = max((len(one.codes) for one in model.rarities), default=0)
    rarities = np.full((len(model.rarities), 2, most + 1), np.nan)
    for table, one in zip(rarities, model.rarities, strict=True):
        table[:, : len(one.codes)], table[1, len(one.codes)] = (one.codes, one.surprise), one.unseen
    return s.Scorer(
        places,
        rarities,
        model.expectation,
        model.phi,
        model.level,
        model.time or model.level,
        model.time is not None,
        model.persistence,
        model.calibration,
        sequential,
    )
