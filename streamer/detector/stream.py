"""All that belongs to one key, and how its records, models and features pass through that."""

import math
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np

from streamer.compiled import Box, boxed, specialised
from streamer.detector import step as s
from streamer.detector.calendar import Calendar
from streamer.detector.columns import Layout, layout_of
from streamer.detector.incidents import ACCEPTED, Cases, Cause, Incident, record_score
from streamer.detector.learner import BLOCK, REVIEW_ROWS, Learner
from streamer.detector.limits import Maxima
from streamer.detector.peers import Peers
from streamer.detector.refit import Refit, Refitted, Request, filled, scorer_of
from streamer.detector.window import gather
from streamer.events import Withheld
from streamer.model import Column, Fitted, Model, Recipe, Rows
from streamer.model.arrays import Floats, Ints, Records, index_of, select
from streamer.model.cycles import local_seconds

_KEPT_ROWS = BLOCK + REVIEW_ROWS
"""The last block of one review is kept for the next."""
_NO_SIBLINGS = np.zeros((0, 0, 0))
FIRST_ROW = np.zeros(1, np.intp)


def batch_arrays(
    values: Floats, siblings: Floats | None, times: Floats, zone: str
) -> s.BatchArrays:
    arrays = values, _NO_SIBLINGS if siblings is None else siblings, times
    # Numba would compile anew for an array that is read-only or strided.
    values, siblings, times = (
        one
        if one.flags.carray and one.dtype == np.float64
        else np.array(one, np.float64, order="C")
        for one in arrays
    )
    scores, strengths = np.full((2, len(times)), np.nan)
    return s.BatchArrays(values, siblings, times, local_seconds(times, zone), scores, strengths)


class Stepped(msgspec.Struct, gc=False):
    """Consecutive records of a stream, after their step."""

    rows: Ints
    first: int
    """The position of the first."""
    notes: Floats
    """(n, NOTES, d)."""
    results: Floats
    """(n, RESULTS)."""
    notable: bool
    """Whether one of them could open an incident or keep one open."""
    gaps: int


class _Bound(NamedTuple):
    """The arrays of a stream's last step, and the step that is compiled for them."""

    places: Ints
    state: Records
    scorer: Box[s.Scorer] | None
    live: Box[s.StreamArrays]
    step: Callable[..., tuple[int, bool]]


class Live(msgspec.Struct):
    """What each record changes."""

    heads: Records
    """(1,) `HEAD`."""
    state: Records
    """(d,) `STATE`."""
    kept: Records
    table: Floats
    """The rows that wait for the next review: `KEPT`, and their `Rows.table`."""
    review_at: int = 0
    swept: int = 0
    """The position at which a shared or a fleet's stream was last checked for being idle."""

    @classmethod
    def blank(cls, d: int) -> "Live":
        heads, kept = np.zeros(1, s.HEAD), np.zeros(_KEPT_ROWS, s.KEPT)
        heads["score"] = heads["time"] = heads["highest_score"] = np.nan
        heads["thinning"], heads["score_limit"] = 1, np.inf
        return cls(heads, s.blank_state(d), kept, np.full((_KEPT_ROWS, 4, d), np.nan))

    @property
    def count(self) -> int:
        """Of the rows that wait. The last may be blank."""
        seen, reviewed, thinning, carried = self.heads.item()[:4]
        return int(carried - (reviewed - seen) // thinning)

    def boxed(self, places: Ints, layout: Layout) -> Box[s.StreamArrays]:
        arrays = self.heads, self.state, self.kept, self.table
        return boxed(s.StreamArrays(places, layout.readings, *arrays))

    def select(self, index: Ints) -> None:
        """Keep the columns at `index`, where -1 is a new one."""
        self.state = select(self.state, index, s.blank_state(1)[0])
        self.table = select(self.table, index)


class Memory(msgspec.Struct, kw_only=True):
    """What changes only at reviews, in incidents and with commands."""

    learner: Learner = msgspec.field(default_factory=Learner)
    model: Model | None = None
    version: int = 0
    """Counts the models from 1."""
    fitted_time: float | None = None
    request: Request | None = None
    settings_mark: str = ""
    """Stands for the settings with which the last refit was asked for."""
    maxima: Maxima | None = None
    """None until the first model."""
    calendar: Calendar = {}
    incidents: list[Incident] = []
    """The open ones."""
    cases: Cases = msgspec.field(default_factory=Cases)
    withheld: dict[Withheld, int] = {}
    """How many records that scored far above 1 have opened nothing, for each reason."""
    new_columns: dict[str, int] = {}
    """Columns that came after the first model, with their first positions, until a refit."""
    silent: list[str] = []
    """The columns that an open incident of a silent sensor waits for."""
    texts: dict[int, str] = {}
    """The text of each category code that was seen before its column was watched."""
    peers: Peers | None = None
    """In the shared stream, where `detector.peers` is `always`."""
    members: list[str] | None = None
    """The keys of a fleet, whose median this stream is."""
    nearing: dict[str, float] = {}
    """The ways in which that median's last record came near a limit, with no incident open."""
    drifts: dict[str, float] = {}
    """Likewise for its last measure of drift, with or without one."""
    drift_told: bool = False
    """Whether the fleet had a drift open after that measure."""


class Stream:
    """The shared stream, whose key is None, scores the keys that have no model of their own."""

    def __init__(self, key: str | None, layout: Layout | None = None) -> None:
        self.key, self.layout = key, layout or layout_of(())
        self.live, self.memory = Live.blank(len(self.layout.names)), Memory()
        # What follows is not stored.
        self.id = -1
        """Its place in the roster; -1 for a fleet's stream, which is not in it."""
        self.seen = 0
        self.columns: tuple[Column, ...] = self.layout.columns
        """Those of `layout`, with the key's overrides."""
        self.scorer: Box[s.Scorer] | None = None
        self._bound: _Bound | None = None
        self.awaited: Refit | None = None
        self.inbox: list[Refitted | None] = []
        """The result of `memory.request`, until it is due. None is a failure."""
        self.changed = self.revised = True
        """Whether `live` and `memory` differ from what is stored."""

    def incident(self, cause: Cause, key: str | None = None) -> Incident | None:
        """The open one of that key, or of the stream's own."""
        wanted = cause, (self.key or "") if key is None else key
        return next((one for one in self.memory.incidents if (one.cause, one.key) == wanted), None)

    def novelties(self) -> list[Incident]:
        """The open ones: at most one, but for the shared stream."""
        return [one for one in self.memory.incidents if one.cause == "novelty"]

    def step(
        self, source: Box[s.BatchArrays], rows: Ints, places: Ints, task: int = s.LEARN
    ) -> Stepped:
        """Score `rows`, up to the next review. `places` are those of the columns' features."""
        first, count, rows = self.seen, len(rows), np.ascontiguousarray(rows, np.intp)
        notes, results = np.empty((count, s.NOTES, len(places))), np.empty((count, s.RESULTS))
        own, state, scorer = self._bound, self.live.state, self.scorer
        if not (own and own.places is places and own.state is state and own.scorer is scorer):
            live = self.live.boxed(places, self.layout)
            step = specialised(s.step, source, live, scorer, FIRST_ROW, notes, results, task)
            own = self._bound = _Bound(places, state, scorer, live, step)
        gaps, notable = own.step(source, own.live, scorer, rows, notes, results, task)
        if task == s.LEARN:
            self.seen, self.changed = first + count, True
        return Stepped(rows, first, notes, results, notable, gaps)

    def peek(self, source: Box[s.BatchArrays], places: Ints) -> float:
        """The score of the first record of `source`, with nothing changed."""
        # NumPy copies bytes at once, and structured records field by field.
        heads, state = self.live.heads.view(np.uint8), self.live.state.view(np.uint8)
        before = heads.copy(), state.copy()
        [(score, strength, _)] = self.step(source, FIRST_ROW, places, s.PEEK).results.tolist()
        heads[:], state[:] = before
        if (incident := self.incident("novelty")) and incident.withheld in ACCEPTED:
            return float(score)
        return record_score(score, strength, incident.peak if incident else 0)

    def waiting(self) -> tuple[Rows, Records]:
        """The rows that wait for their review, and their `KEPT`."""
        kept = self.live.kept[: self.live.count].copy()
        return Rows(self.live.table[: len(kept)].copy(), kept["position"], kept["time"]), kept

    def schedule(self, records: int, thinning: int, carried: int) -> None:
        """Begin the interval up to the next review, with the last rows `carried` over."""
        live, head, count = self.live, self.live.heads[0], self.live.count
        carried = min(carried, count)
        live.kept[:carried], live.table[:carried] = (
            a[count - carried : count] for a in (live.kept, live.table)
        )
        live.kept[carried:], live.table[carried:] = 0, np.nan
        head["reviewed"], head["thinning"], head["carried"] = self.seen, thinning, carried
        head["lag_weight"], live.review_at = self.memory.learner.lag_weight, self.seen + records
        self.changed = self.revised = True

    def reshape(self, layout: Layout) -> None:
        """Take other features. What is known of a column stays while its name does."""
        index, memory = index_of(layout.names, self.layout.names), self.memory
        self.live.select(index)
        if memory.maxima:
            memory.maxima.select(index)
        self.layout, self.changed, self.revised = layout, True, True
        memory.silent = [name for name in memory.silent if name in layout.names]
        self.link()

    def link(self) -> None:
        """Derive what is not stored."""
        model, self.seen = self.memory.model, int(self.live.heads["seen"][0])
        scorer = scorer_of(model, self.layout.names, self.key is not None) if model else None
        self.scorer = boxed(scorer) if scorer else None

    def take_model(self, fitted: Fitted, recipe: Recipe, zone: str) -> None:
        memory, time = self.memory, float(self.live.heads["time"][0])
        memory.model, memory.version = fitted.model, memory.version + 1
        memory.fitted_time = None if math.isnan(time) else time
        memory.learner.took_model(self.seen)
        self.link()
        assert self.scorer
        if memory.maxima is None:
            self._score_window(fitted, zone)
        assert memory.maxima
        state, centres = self.live.state, self._centres()
        moves = np.nan_to_num(centres - state["centre"])
        memory.maxima.recentre(moves)
        state["highest"][:, :, s.LEVEL] -= np.array([moves, -moves]).T.clip(-1e36, 1e36)
        state["centre"] = centres
        if self.key is not None and recipe.has("baseline"):
            state["baseline"][index_of(fitted.model.names, self.layout.names)] = fitted.baselines.T

    def set_limits(self, recipe: Recipe, silence: bool) -> None:
        maxima, model = self.memory.maxima, self.memory.model
        assert maxima and model
        scales = select(
            model.expectation.columns["scale"], index_of(self.layout.names, model.names)
        )
        limits, of_score = maxima.limits(
            self.columns, scales, self.seen, self.memory.learner.step, recipe
        )
        if self.key is None or not silence:
            limits[:, :, s.GAP] = np.inf
        self.live.state["limits"], self.live.heads["score_limit"] = limits, of_score
        self.changed = True

    def _centres(self) -> Floats:
        assert self.memory.model
        index = index_of(self.layout.names, self.memory.model.names)
        return select(self.memory.model.expectation.columns["centre"], index)

    def _score_window(self, fitted: Fitted, zone: str) -> None:
        """Score the rows that the first model was fitted on, for the first maxima and averages."""
        assert self.scorer
        memory, learner, names = self.memory, self.memory.learner, self.layout.names
        rows = filled(gather(learner.window, names), self.layout.fills)
        notes = np.full((len(rows), s.NOTES, len(names)), np.nan)
        notes[~fitted.dirt, :4], notes[:, s.ABSENT] = rows.table[~fitted.dirt], 0
        trial, n = Live.blank(len(names)), len(rows)
        trial.heads["lag_weight"], trial.state["centre"] = learner.lag_weight, self._centres()
        length = max(min(REVIEW_ROWS, n // 5), -(-n // 24))
        maxima = memory.maxima = Maxima.begin(len(names), self.seen - n, length)
        source = boxed(batch_arrays(rows.values, None, rows.times, zone))
        results = np.empty((n, s.RESULTS))
        own = trial.boxed(np.arange(len(names)), self.layout)
        for start in range(0, n, length):
            part = slice(start, start + length)
            trial.heads["seen"] = rows.positions[start]
            s.step(source, own, self.scorer, np.arange(n)[part], notes[part], results, s.RESCORE)
            # The longest gap in each block, as a step would have noted it.
            read = np.where(np.isnan(rows.values[: part.stop]), -1, np.arange(n)[: part.stop, None])
            gaps = np.diff(np.maximum.accumulate(read, axis=0), axis=0, prepend=-1)[part] - 1
            trial.state["highest"][:, 0, s.GAP] = gaps.max(axis=0).clip(0)
            trial.heads["seen"] = self.seen - n + min(part.stop, n)
            maxima.take(trial.state, trial.heads[0], learner.step)
        maxima.length = max(length, REVIEW_ROWS)
        if not learner.segments:  # Or the rows are a stored window's, and not consecutive.
            for name in ("count", "count_time", "count_before_fall", "absent"):
                trial.state[name] = self.live.state[name]
            self.live.state, self.live.heads["recent"] = trial.state, trial.heads["recent"]
            rows = Rows(notes[:, :4], rows.positions, rows.times)
            learner.start_window(rows[~fitted.dirt], names, self.seen)
        learner.warmup = []
