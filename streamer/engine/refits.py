"""Asking for a stream's next model, and carrying the stream over to it."""

from collections.abc import Sequence

import numpy as np

from streamer.engine.policy import Policy
from streamer.engine.stack import Scored, blank_state
from streamer.engine.table import Table
from streamer.model import Model, Spec, score_sample
from streamer.model.arrays import Floats, Mask, Rows, index_of, medians, select
from streamer.records import Batch, Priors
from streamer.stream import signals as s
from streamer.stream.columns import Layout, Prepared, count_runs, layout_of
from streamer.stream.constants import BLOCK, FAULT_ROWS, HISTORY_ROWS
from streamer.stream.incidents import identifier
from streamer.stream.learner import Refit, Refitted, Request, filled
from streamer.stream.stream import Stream
from streamer.stream.window import Sample, gather, sample

_RECENT_ROWS = 5
"""Their median starts an average anew, so that one spike does not."""


class Refits:
    def __init__(self, table: Table, policy: Policy, priors: Priors) -> None:
        self._table, self._policy, self._priors = table, policy, priors
        self.asked: list[Refit] = []
        """Those that the driver has not yet taken."""

    def history(self, key: str | None) -> tuple[Layout, Rows]:
        layout, rows = _prior_rows(self._priors.history, key)
        return layout, Rows.of(rows.values[-HISTORY_ROWS:], 0, rows.times[-HISTORY_ROWS:])

    def ask(self, stream: Stream, request: Request) -> None:
        """A request that is under way is dropped."""
        learner = stream.learner
        learner.request, learner.refit_wanted = request, False
        learner.settings_mark = self._mark(stream)
        stream.cases.settle()
        self._post(stream)

    def resume(self, stream: Stream) -> None:
        """For a restored stream: ask again for what it awaited, or for what new settings need."""
        if stream.learner.segments and stream.learner.settings_mark != self._mark(stream):
            self.ask(stream, Request(immediate=True))
        elif stream.learner.request:
            self._post(stream)

    def reshape(self, stream: Stream, layout: Layout) -> None:
        """Give a stream other features. It stays watched in those that it keeps."""
        before, learner = stream.layout.names, stream.learner
        self._table.reshape(stream, layout)
        stream.silent &= set(layout.names)
        if learner.model is None:
            if learner.request:
                self._post(stream)
            return
        new = {name: self._table.seen(stream) for name in layout.names if name not in before}
        stream.newcomers = {n: at for n, at in stream.newcomers.items() if n in layout.names} | new
        watched = set(learner.model.columns) & set(layout.names)
        if not watched:
            self._start_over(stream)
        elif len(watched) < len(learner.model.columns) or learner.settings_mark != self._mark(
            stream
        ):
            self.ask(stream, Request(immediate=True))

    def install(self, stream: Stream) -> Refitted | None:
        """Take up the result in the stream's inbox. After a failure, the last model stays."""
        table, learner, result = self._table, stream.learner, stream.inbox.pop()
        old, request, learner.request = learner.model, learner.request, None
        assert request
        table.touch(stream)
        if result is None:
            return None
        time = float(table.heads["time"][stream.id])
        learner.take_model(result.fitted.model, table.seen(stream), time)
        table.set_model(stream)
        if old and stream.memory:
            self._carry_over(stream, old, result.fitted.model, request.immediate)
        else:
            self._prime(stream, result.fitted.model, result.fitted.dirt)
            table.schedule(stream)
        if request.immediate:
            table.set_limits(stream)
        return result

    def _mark(self, stream: Stream) -> str:
        least = [(one.name, one.min_deviation) for one in stream.columns if one.min_deviation]
        rate = self._policy.rules(stream.key).false_alarm_rate
        return identifier(rate, self._policy.settings.detector.n_components, least)

    def _post(self, stream: Stream) -> None:
        learner, policy, cases = stream.learner, self._policy, stream.cases
        assert learner.request
        window = [learner.segments[start] for start in sorted(learner.segments)] or learner.warmup
        known = {name for one in window for name in one.names}
        used = [i for i, name in enumerate(stream.layout.names) if name in known]
        rules, detector = policy.rules(stream.key), policy.settings.detector
        columns = tuple(stream.columns[i] for i in used)
        own = stream.key is not None
        stream.inbox = []
        stream.awaited = Refit(
            stream.key,
            list(window),
            cases.rows("normal"),
            [*self._faults(stream.key), *cases.rows("real")],
            learner.reference() if learner.request.drift and rules.drift and own else [],
            Spec(columns, rules.false_alarm_rate, detector.n_components, policy.recipe, own),
            stream.layout.fills[used],
            detector.warmup,
            learner.model,
            seed=learner.version,
        )
        self.asked.append(stream.awaited)
        self._table.touch(stream)

    def _faults(self, key: str | None) -> list[Sample]:
        """Known faults come without their past, so each is taken for a state that has lasted."""
        layout, rows = _prior_rows(self._priors.faults, key)
        rows = sample(Rows(rows.values, rows.values, rows.positions, rows.times), FAULT_ROWS)
        return [Sample.of(rows, layout.names)] if len(rows) else []

    def _start_over(self, stream: Stream) -> None:
        """No feature is left of those that were learned. Incidents and verdicts stay."""
        old = stream.learner
        stream.learner = type(old)(version=old.version, step=old.step, age=old.age)
        stream.memory, stream.awaited, stream.inbox, stream.newcomers = None, None, [], {}
        self._table.heads["modes"][stream.id] = 0
        self._table.schedule(stream)

    def _carry_over(self, stream: Stream, old: Model, new: Model, immediate: bool) -> None:
        assert stream.memory
        names, learner, (stack, slot) = (
            stream.layout.names,
            stream.learner,
            self._table.place(stream),
        )
        was, now = (select(np.sign(one.slopes), index_of(names, one.columns)) for one in (old, new))
        fresh = (was != now) & ~np.isnan(now)
        head, last = self._table.heads[stream.id], stack.state["history"]["last"][slot]
        reach = None
        if immediate or learner.learned_score is not None:
            reach = select(old.reach, index_of(names, old.columns))
            last = medians(np.vstack([self._table.kept(stream)["values"][-_RECENT_ROWS:], last]))
        stack.rebase(slot, last, float(head["time"]), int(head["seen"]) - 1, fresh, reach)
        if (changed := fresh & ~np.isnan(was)).any():  # It has become a ramp, or ceased to be one.
            for extremes in (stream.memory.blocks, stack.state["extremes"][slot : slot + 1]):
                extremes["signals"][:, :, s.LEVEL : s.JUMP, changed] = np.nan
            stack.fixed["limits"]["scale"][slot, :, s.LEVEL : s.JUMP, changed] = 0
        if learner.learned_score is not None:
            stream.memory.forget_scores(learner.learned_score)
            learner.learned_score = None

    def _prime(self, stream: Stream, model: Model, dirt: Mask) -> None:
        """Score the rows that the first model was fitted on, for a first memory of extremes."""
        learner, names, seen = stream.learner, stream.layout.names, self._table.seen(stream)
        samples = [learner.segments[start] for start in sorted(learner.segments)] or learner.warmup
        rows = filled(gather(samples, names), stream.layout.fills)
        scored, clean = self._rehearse(stream, rows, dirt), ~dirt
        signals, scores, habits = scored.signals[0], scored.scores[0], []
        if learner.segments:  # A stored window, whose rows are not consecutive.
            signals[:, s.SEQUENTIAL] = np.nan
            scores = score_sample(model, gather(samples, model.columns))
            for approved in stream.cases.rows("normal"):  # As it would come and go again.
                episode = Rows.join([rows[-BLOCK:], approved.rows(names), rows[-BLOCK:]])
                again = self._rehearse(stream, episode, np.zeros(len(episode), bool))
                habits.append(s.extremes_of(again.signals, again.scores))
            stack, slot = self._table.place(stream)
            last, time = stack.state["history"]["last"][slot], self._table.heads["time"][stream.id]
            stack.rebase(slot, last, float(time), seen - 1, np.ones(len(names), bool))
            learner.warmup = []
        else:
            rows = Rows(rows.values, scored.trend[0], rows.positions, rows.times)
            learner.start_window(rows[clean], names, seen)
        stream.memory = s.Memory.of(signals[clean], scores[clean], rows.positions[clean])
        for habit in habits:
            stream.memory.approve(habit)

    def _rehearse(self, stream: Stream, rows: Rows, dirt: Mask) -> Scored:
        """Score past rows from a blank state, which leaves the stream's averages as they end."""
        (stack, slot), d = self._table.place(stream), len(stream.layout.names)
        history = stack.state["history"][slot].copy()
        stack.state[slot] = blank_state(d)
        values = np.where(dirt[:, None], np.nan, rows.values)
        start = medians(values[~dirt][:_RECENT_ROWS])
        stack.rebase(slot, start, rows.times[0], rows.positions[0], np.ones(d, bool))
        slots = np.array([slot])
        state = stack.state.take(slots)
        runs = count_runs(state["history"], rows.values[None], np.isnan(rows.values[None]))
        prepared = Prepared(values[None], values[None], np.isnan(values[None]), *runs)
        times, positions = rows.times[None], rows.positions[None]
        scored = stack.score(slots, stack.fixed.take(slots), state, prepared, times, positions)
        state["history"] = history
        stack.store(slots, state)
        return scored


def _prior_rows(batch: Batch | None, key: str | None) -> tuple[Layout, Rows]:
    """The rows of `key`, or else those with no key, and the features that they have."""
    keys: Sequence[str] = batch.keys if batch else ()
    if batch is None or not (chosen := [name for name in (key, "") if name in keys]):
        return layout_of(()), Rows.of(np.empty((0, 0)))
    own = batch.key_index == keys.index(chosen[0])
    values: Floats = batch.values[own]
    read = np.flatnonzero(np.isfinite(values).any(axis=0))
    layout = layout_of([batch.features[place] for place in read.tolist()])
    source = [batch.features.index(layout.features[owner]) for owner in layout.owners]
    times = batch.times[own]
    return layout, Rows.of(layout.prepare_alone(values[:, source], times), 0, times)
