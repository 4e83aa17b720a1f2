"""A stream's reviews: it admits rows, renews its limits, and asks for or takes up a model."""

import math

import numpy as np

from streamer.engine.ledger import Ledger
from streamer.engine.output import Place
from streamer.engine.policy import Policy
from streamer.engine.refits import Refits
from streamer.engine.table import Table
from streamer.events import Verdict
from streamer.model.arrays import Records, Rows
from streamer.stream import constants as c
from streamer.stream import signals as s
from streamer.stream.calendar import local_slots
from streamer.stream.columns import layout_of
from streamer.stream.incidents import Case
from streamer.stream.learner import Request, filled, has_history
from streamer.stream.stream import Stream
from streamer.stream.window import Sample, extend, gather


class Reviews:
    def __init__(self, table: Table, policy: Policy, ledger: Ledger, refits: Refits) -> None:
        self._table, self._policy, self._ledger, self._refits = table, policy, ledger, refits
        self._settings = policy.settings

    def catch_up(self, stream: Stream, place: Place) -> bool:
        """Do all that is due before the stream's next record. False while that awaits a model."""
        while True:
            head, request = self._table.heads[stream.id], stream.learner.request
            due = head["seen"] >= head["review_at"]
            if request and (due or request.immediate):
                if not stream.inbox:
                    return False
                if measured := self._refits.install(stream):
                    place.work.refits.append(place.row)
                    if measured.drift:
                        self._ledger.follow_drift(stream, measured.drift, measured.names, place)
            elif due:
                self._review(stream, place)
            else:
                return True

    def begin(self, stream: Stream) -> None:
        """A new stream's warm-up starts with the history that is known of it."""
        layout, rows = self._refits.history(stream.key)
        if len(rows):
            self._table.reshape(stream, layout)
            head = self._table.heads[stream.id]
            head["seen"] = head["reviewed"] = len(rows)
            for start in range(0, len(rows), c.REVIEW_ROWS):
                part = rows[start : start + c.REVIEW_ROWS]
                stream.learner.keep_time(part, len(part))
                self._keep_calendar(stream, part, np.zeros(len(part)))
            self._warm_up(stream, rows)
        self._table.schedule(stream)

    def judge(self, stream: Stream, case: Case, verdict: Verdict) -> None:
        """Act on an operator's verdict, before the stream's next record."""
        if case.verdict == verdict:
            return
        if case.verdict == "normal" and stream.memory:
            stream.memory.approved = s.no_extremes(len(stream.layout.names), 1)
        case.verdict = verdict
        self._table.touch(stream)
        if case.kind == "novelty" and stream.memory:
            if stream.key is not None:
                (self._condemn if verdict == "real" else self._approve)(stream, case)
            self._refits.ask(stream, Request(immediate=True))

    def _review(self, stream: Stream, place: Place) -> None:
        table, head = self._table, self._table.heads[stream.id]
        kept, carried = table.kept(stream).copy(), int(head["carried"])
        rows = Rows(kept["values"], kept["trend"], kept["position"], kept["time"])
        stream.learner.keep_time(rows[carried:], int(head["seen"] - head["reviewed"]))
        if stream.memory is None:
            self._keep_calendar(stream, rows, kept["strength"])
            self._warm_up(stream, rows)
            table.schedule(stream)
            self._retire_features(stream, place)
            return
        names, hold_back = stream.layout.names, self._policy.recipe.hold_back
        stream.learner.admit(rows, kept["score"], kept["alerted"], names, hold_back)
        real = self._is_real(stream, int(head["reviewed"]))
        if not real:
            self._keep_calendar(stream, rows[carried:], self._job_strength(stream, kept[carried:]))
        request = self._learn(stream, real, place)
        stream.cases.prune(c.GUEST_INCIDENTS if stream.key is None else c.RECENT_INCIDENTS)
        table.schedule(stream, kept[-c.BLOCK :])
        self._retire_features(stream, place)
        if request and not stream.learner.request:
            self._refits.ask(stream, request)

    def _warm_up(self, stream: Stream, rows: Rows) -> None:
        learner, layout, warmup = stream.learner, stream.layout, self._settings.detector.warmup
        if len(rows):
            learner.warmup.append(Sample.of(rows, layout.names))
        if sum(map(len, learner.warmup)) < warmup:
            return
        while sum(map(len, learner.warmup[1:])) > 2 * warmup:
            del learner.warmup[0]
        window = filled(gather(learner.warmup, layout.names), layout.fills)
        if has_history(window, warmup).any():
            self._refits.ask(stream, Request(immediate=True))

    def _learn(self, stream: Stream, real: bool, place: Place) -> Request | None:
        """Adopt a departure that has lasted; or else let window and limits follow the stream."""
        learner, seen, settings = stream.learner, self._table.seen(stream), self._settings.window
        drift = stream.incident("drift")
        if drift and stream.cases.by_id[drift.id].verdict == "normal":
            learner.renew_reference()
            self._ledger.resolve(stream, drift, "new_normal", place)
        elif drift and stream.cases.taken_back(drift.first):  # A novelty now speaks for it.
            self._ledger.resolve(stream, drift, "recovered", place)
        calm = stream.key is None or not stream.novelties()
        if calm and (departure := learner.departure):
            earlier = stream.cases.unjudged_before(departure.stretch.start)
            learned = learner.end_departure(seen, stream.layout.names, real, earlier)
            if learned and departure.alerted and stream.memory:
                extremes = stream.memory.between(departure.stretch.start, departure.until)
                stream.memory.make_habit(s.at_level(extremes), seen, learner.step)
        if not real and learner.has_lasted(seen, settings):
            for incident in stream.novelties():
                window = gather(list(learner.segments.values()), stream.layout.names)
                before = extend(None, window, stream.layout.names, c.UNDO_ROWS)
                stream.cases.by_id[incident.id].before = None if stream.key is None else before
            self._ledger.resolve_each(stream, stream.novelties(), "new_normal", place)
            self._adopt(stream)
            return Request(immediate=True, drift=True)
        if calm or learner.departure is None:
            extremes = self._table.take_extremes(stream)
            if stream.memory and (stream.key is None or not real):
                stream.memory.add(extremes, seen, learner.step)
            self._table.set_limits(stream)
        for name, since in list(stream.newcomers.items()):
            if seen - since >= self._settings.detector.warmup + c.BLOCK:
                learner.refit_wanted = True
                del stream.newcomers[name]
        return learner.update_window(seen, settings, drifting=drift is not None)

    def _adopt(self, stream: Stream) -> None:
        assert stream.memory
        learner, seen = stream.learner, self._table.seen(stream)
        learner.adopt(seen, stream.layout.names)
        extremes = self._table.take_extremes(stream)
        stream.memory.add(extremes, seen, learner.step)
        habit = s.lasting(s.unclipped(extremes, self._table.live(stream).limits))
        stream.memory.make_habit(habit, seen, learner.step)

    def _is_real(self, stream: Stream, since: int) -> bool:
        """Whether the stream is in a fault that was marked real, or in one like it."""
        faults = stream.cases.rows("real")
        if stream.key is not None and stream.cases.real_since(since):
            return True
        return bool(faults) and stream.learner.resembles(faults)

    def _approve(self, stream: Stream, case: Case) -> None:
        assert stream.memory
        learner, seen = stream.learner, self._table.seen(stream)
        extremes = stream.memory.between(case.first, case.last + self._table.interval(stream))
        if case.resolved is None or case.last >= self._table.heads["reviewed"][stream.id]:
            s.widen(extremes, self._table.take_extremes(stream))
            if learner.departure:
                learner.adopt(seen, stream.layout.names)
        stream.memory.approve(s.unclipped(extremes, self._table.live(stream).limits))
        learner.learned_score = None

    def _condemn(self, stream: Stream, case: Case) -> None:
        """Undo what the stream has learned from a fault: its extremes, its hours, its adoption."""
        assert stream.memory
        seen, interval = self._table.seen(stream), self._table.interval(stream)
        until, last = case.resolved, case.last + interval
        if case.before:
            stream.learner.unlearn(case.first - interval, case.before, seen)
            self._table.take_extremes(stream)
            until, last, case.before = None, seen, None
        if case.resolved is not None:
            stream.memory.forget(case.first, last)
        until = float(self._table.heads["time"][stream.id]) if until is None else until
        stream.calendar.forget(*local_slots(np.array([case.opened, until]), self._policy.timezone))
        self._table.set_week(stream)

    def _job_strength(self, stream: Stream, kept: Records) -> Records:
        """Nothing for the rows of an incident that has lasted too long to be a job."""
        incident = stream.incident("novelty")
        if incident is None or math.isnan(stream.learner.step):
            return kept["strength"]
        lasted = (kept["position"] - incident.first) * stream.learner.step
        return np.where(lasted > c.LONGEST_JOB, 0, kept["strength"])

    def _keep_calendar(self, stream: Stream, rows: Rows, strength: Records) -> None:
        if stream.key is None or not (self._policy.recipe.calendar and len(rows)):
            return
        slots = local_slots(rows.times, self._policy.timezone)
        values = np.where([one.category for one in stream.columns], np.nan, rows.values)
        if stream.calendar.observe(stream.layout.names, slots, values, strength):
            self._table.set_week(stream)

    def _retire_features(self, stream: Stream, place: Place) -> None:
        """Drop those that have had no reading for a week, or that went before they were watched."""
        layout, learner, (stack, slot) = stream.layout, stream.learner, self._table.place(stream)
        absent, warmup = stack.state["history"]["absent"][slot], self._settings.detector.warmup
        if absent.max(initial=0) < c.SILENT_RECORDS:
            return
        watched = np.isin(layout.names, learner.model.columns if learner.model else ())
        gone = np.where(watched, learner.seconds(1) * absent > c.SETTLED_AFTER, absent > 2 * warmup)
        if not gone.any() or (watched.any() and not (watched & ~gone).any()):
            return
        owners = set(layout.owners[gone].tolist())
        features = [one for owner, one in enumerate(layout.features) if owner not in owners]
        self._refits.reshape(stream, layout_of(features))
        if (incident := stream.incident("silent sensor")) and not stream.silent:
            self._ledger.resolve(stream, incident, "idle", place)
