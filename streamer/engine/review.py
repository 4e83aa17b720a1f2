"""A stream's reviews: it admits rows, renews its limits, and asks for or takes up a model."""

import numpy as np

from streamer.compiled import boxed
from streamer.detector import calendar
from streamer.detector import step as s
from streamer.detector.columns import Layout, layout_of
from streamer.detector.incidents import ACCEPTED, Case, identifier
from streamer.detector.learner import BLOCK, REVIEW_ROWS, Learner
from streamer.detector.limits import SILENT_RECORDS
from streamer.detector.refit import Refit, Request, filled, has_history
from streamer.detector.stream import Stream, batch_arrays
from streamer.detector.window import Sample, gather, sample, thinned
from streamer.engine.ledger import Ledger
from streamer.engine.output import Cursor
from streamer.engine.policy import Policy
from streamer.engine.roster import SETTLED_AFTER
from streamer.events import Event, Verdict
from streamer.model import Rows, Spec
from streamer.model.cycles import local_seconds
from streamer.records import Batch

_CASES, _SHARED_CASES = 32, 1024
"""Incidents that are remembered, of a key and of the shared stream: enough for a monthly job."""
_UNDO_ROWS = 512
"""Of the window, kept with an incident that is adopted, so that a verdict can take that back."""
_FAULT_ROWS = 256
"""The most that a stream takes of `detector.faults`."""


class Reviews:
    def __init__(self, policy: Policy, ledger: Ledger, faults: Batch | None) -> None:
        self._policy, self._ledger, self._faults = policy, ledger, faults
        self._settings = policy.settings
        self.asked: list[Refit] = []
        """The refits that the driver has not yet taken."""

    def catch_up(self, stream: Stream, place: Cursor) -> bool:
        """Do all that is due before the stream's next record. False while that awaits a model."""
        while True:
            request, due = stream.memory.request, stream.seen >= stream.live.review_at
            if request and (due or request.immediate):
                if not stream.inbox:
                    return False
                self.install(stream, place)
            elif due:
                self._review(stream, place)
            else:
                return True

    def schedule(self, stream: Stream, carried: int = 0) -> None:
        learner = stream.memory.learner
        if stream.memory.maxima:
            stream.schedule(*learner.next_review(stream.seen, self._settings.window.span), carried)
        else:
            left = self._settings.detector.warmup - sum(map(len, learner.warmup))
            stream.schedule(min(left, REVIEW_ROWS) if left > 0 else REVIEW_ROWS, 1, 0)

    # Refits

    def ask(self, stream: Stream, request: Request) -> None:
        """A request that is under way is dropped."""
        memory = stream.memory
        memory.request, memory.learner.refit_wanted = request, False
        memory.settings_mark = self._mark(stream)
        memory.cases.settle()
        self._post(stream)

    def resume(self, stream: Stream) -> None:
        """Ask again for what a stream awaited, or for what its new settings or features need."""
        memory, stream.columns = stream.memory, self._policy.columns(stream.key, stream.layout)
        stale = stream.scorer is None or memory.settings_mark != self._mark(stream)
        if memory.learner.segments and stale:
            self.ask(stream, Request(immediate=True))
        elif memory.request:
            self._post(stream)

    def install(self, stream: Stream, place: Cursor | None) -> None:
        """Take up the result in the stream's inbox. After a failure, the last model stays."""
        memory, result, request = stream.memory, stream.inbox.pop(), stream.memory.request
        memory.request, stream.revised, first = None, True, memory.maxima is None
        if result is None:
            return
        if result.fitted:
            stream.take_model(result.fitted, self._policy.recipe, self._policy.timezone)
            self._set_limits(stream)
            if first:
                self.schedule(stream)
            if place:
                place.work.refits.append(place.row)
        if place and result.drift and memory.model:
            self._ledger.follow_drift(stream, result.drift, memory.model.names, place)
            if request and (drift := stream.incident("drift")):
                drift.sudden |= request.sudden

    def reshape(self, stream: Stream, layout: Layout) -> None:
        """Give a stream other features. It stays watched in those that it keeps."""
        before, memory = stream.layout.names, stream.memory
        stream.reshape(layout)
        if memory.model:
            new = {name: stream.seen for name in layout.names if name not in before}
            memory.new_columns = {
                n: at for n, at in memory.new_columns.items() if n in layout.names
            } | new
        if memory.model and not {*memory.model.names} & {*layout.names}:
            # No feature is left of those that were learned. Incidents and verdicts stay.
            memory.learner = Learner(step=memory.learner.step, age=memory.learner.age)
            memory.model = memory.maxima = memory.request = stream.awaited = None
            stream.inbox, memory.new_columns = [], {}
            self.schedule(stream)
        stream.columns = self._policy.columns(stream.key, layout)
        # A refit that is under way stays if a restore would ask for it with the same columns.
        changed = {*before} ^ {*layout.names}
        same = not any(changed.intersection(one.names) for one in memory.learner.window)
        under_way = memory.request and (stream.awaited or stream.inbox)
        if not (
            under_way and stream.scorer and same and memory.settings_mark == self._mark(stream)
        ):
            self.resume(stream)

    def _mark(self, stream: Stream) -> str:
        special = [one for one in stream.columns if one.min_deviation or one.direction or one.input]
        rate = self._policy.rules(stream.key).false_alarm_rate
        return identifier(rate, self._settings.detector.n_components, special)

    def _post(self, stream: Stream) -> None:
        memory, learner, policy = stream.memory, stream.memory.learner, self._policy
        assert memory.request
        known = {name for one in learner.window for name in one.names}
        used = [i for i, name in enumerate(stream.layout.names) if name in known]
        rules, detector, own = (
            policy.rules(stream.key),
            self._settings.detector,
            stream.key is not None,
        )
        reference = []
        if memory.request.drift and rules.drift and own:
            # A departure that has just been adopted is held against all that there is.
            reference = learner.reference()
            reference = list(learner.periods) if memory.request.sudden else reference
        columns = tuple(stream.columns[i] for i in used)
        stream.inbox, stream.revised = [], True
        stream.awaited = Refit(
            stream.key,
            memory.request,
            list(learner.window),
            memory.cases.rows("normal"),
            [*self._known_faults(stream.key), *memory.cases.rows("real")],
            reference,
            dict(memory.calendar),
            Spec(
                columns,
                rules.false_alarm_rate,
                detector.n_components,
                policy.recipe,
                own,
                policy.timezone,
                learner.lag_weight,
            ),
            stream.layout.fills[used],
            detector.warmup,
            memory.model,
            seed=memory.version,
        )
        self.asked.append(stream.awaited)

    def _known_faults(self, key: str | None) -> list[Sample]:
        """They come without their past, so each is taken for a state that has lasted."""
        batch = self._faults
        if batch is None or not len(rows := batch.rows_serving(key)):
            return []
        stream = Stream(key, layout_of(batch.features))
        places = np.array(
            [batch.features.index(stream.layout.features[i]) for i in stream.layout.owners]
        )
        source = boxed(batch_arrays(batch.values, None, batch.times, "UTC"))
        notes = stream.step(source, rows, places, s.PEEK).notes
        notes[:, s.TREND] = notes[:, s.VALUE]
        faults = sample(Rows(notes[:, :4], np.arange(len(rows)), batch.times[rows]), _FAULT_ROWS)
        return [Sample.of(faults, stream.layout.names)]

    # Reviews

    def _review(self, stream: Stream, place: Cursor) -> None:
        memory, learner, names = stream.memory, stream.memory.learner, stream.layout.names
        (rows, kept), head = stream.waiting(), stream.live.heads[0]
        new, reviewed = rows[int(head["carried"]) :], int(head["reviewed"])
        learner.keep_time(new, stream.seen - reviewed)
        recent = memory.cases.novelties_since(reviewed - BLOCK * int(head["thinning"]))
        real = stream.key is not None and any(map(memory.cases.is_real, recent))
        if stream.key is not None and len(new) and not real:
            calendar.observe(
                memory.calendar, names, local_seconds(new.times, self._policy.timezone), new
            )
        request = None
        if memory.model and memory.maxima and stream.scorer:
            alerted = np.zeros(len(rows), bool)
            for name, case in memory.cases.by_id.items():
                if any(case is one for one in recent) and not self._is_accepted(stream, name):
                    alerted |= (rows.positions >= case.first) & (rows.positions <= case.last)
            scores, alerted = kept["score"], alerted & (kept["hold"] > 1)
            elevated = scores > s.calibrated(
                memory.model.calibration.elevated, memory.model.calibration
            )
            if not self._policy.recipe.has("hold_back"):
                scores, elevated, alerted = 0 * scores, elevated & False, alerted & False
            # A new incident is a new departure, which waits its own time to be adopted.
            incident, before = stream.incident("novelty"), 3 * BLOCK * int(head["thinning"])
            if (
                incident
                and learner.departure
                and learner.departure.stretch.start < incident.first - before
            ):
                learner.departure = None
            learner.admit(rows, scores, elevated, alerted, names)
            request = self._learn(stream, real, place)
            memory.cases.prune(_SHARED_CASES if stream.key is None else _CASES)
        elif learner.segments:
            request = Request(immediate=True)
        else:
            request = self._warm_up(stream, new)
        self.schedule(stream, BLOCK if stream.scorer else 0)
        self._retire_features(stream, place)
        if request and not memory.request and learner is memory.learner:
            self.ask(stream, request)

    def _is_accepted(self, stream: Stream, name: str) -> bool:
        """Whether a novelty is a job or was marked normal, so that its rows may be learned."""
        case = stream.memory.cases.by_id[name]
        reason = next((one.withheld for one in stream.novelties() if one.id == name), case.withheld)
        return case.verdict == "normal" or reason in ACCEPTED

    def _warm_up(self, stream: Stream, rows: Rows) -> Request | None:
        learner, layout, warmup = (
            stream.memory.learner,
            stream.layout,
            self._settings.detector.warmup,
        )
        if len(rows):
            learner.warmup.append(Sample.of(rows, layout.names))
        if sum(map(len, learner.warmup)) < warmup:
            return None
        while sum(map(len, learner.warmup[1:])) > 2 * warmup:
            del learner.warmup[0]
        window = filled(gather(learner.warmup, layout.names), layout.fills)
        judged = has_history(window, warmup) & ~np.array(
            [one.input for one in layout.columns], bool
        )
        return Request(immediate=True) if judged.any() else None

    def _learn(self, stream: Stream, real: bool, place: Cursor) -> Request | None:
        """Adopt a departure that has lasted; or else let window and limits follow the stream."""
        memory, learner, seen = stream.memory, stream.memory.learner, stream.seen
        assert memory.maxima
        odd = stream.incident("odd one out")
        settled = odd and learner.seconds(seen - odd.first) >= SETTLED_AFTER
        if odd and settled and memory.cases.by_id[odd.id].verdict != "real":
            self._ledger.resolve(stream, odd, "new_normal", place)
        if not real and (stream.key is None or not stream.novelties()):
            learner.end_departure(seen, stream.layout.names)
        if not real and learner.has_lasted(seen, self._settings.window, bool(stream.novelties())):
            # What is left of a novelty that has recovered is no fault that goes on. Nor is what a
            # stream of a day or two does for the first time.
            assert learner.departure
            sudden = bool(stream.novelties()) or (
                not learner.departure.alerted and bool(learner.reference())
            )
            for incident in stream.novelties() if stream.key is not None else ():
                window = gather(learner.window, stream.layout.names)
                memory.cases.by_id[incident.id].before = thinned(
                    window, stream.layout.names, _UNDO_ROWS
                )
            self._ledger.resolve_each(stream, stream.novelties(), "new_normal", place)
            place.work.note_fleet(stream, place.row)
            self._adopt(stream)
            return Request(immediate=True, drift=True, sudden=sudden)
        if real:
            stream.live.state["highest"][:, :, : s.GAP] = stream.live.heads["highest_score"] = (
                np.nan
            )
        # An incident counts in one block, however long it lasts, and moves no limit meanwhile.
        calm = stream.key is None or not stream.novelties()
        if calm and memory.maxima.take(stream.live.state, stream.live.heads[0], learner.step):
            self._set_limits(stream)
        for name, since in list(memory.new_columns.items()):
            if seen - since >= self._settings.detector.warmup + BLOCK:
                learner.refit_wanted = True
                del memory.new_columns[name]
        drift = stream.incident("drift")
        sealed = learner.seal(seen, self._settings.window, drift is not None)
        watched = stream.key is not None and self._policy.rules(stream.key).drift
        measured = sealed and watched and learner.measures_drift(drift is not None)
        if not (learner.refit_wanted or measured):
            return None
        return Request(False, measured, drift is not None and drift.sudden, learner.refit_wanted)

    def _adopt(self, stream: Stream) -> None:
        stream.memory.learner.adopt(stream.seen)
        state = stream.live.state
        for name in ("trend", "fast", "slow", "range", "run", "apart"):
            state[name] = 0
        state["roughness"] = np.minimum(state["roughness"], state["usual_roughness"])
        if stream.memory.maxima:
            stream.memory.maxima.accept_stillness(state)
            self._set_limits(stream)
        state["lag"], stream.live.heads["recent"] = np.nan, 0

    def _set_limits(self, stream: Stream) -> None:
        silence = self._policy.rules(stream.key).silence and stream.memory.members is None
        stream.set_limits(self._policy.recipe, silence)

    def _retire_features(self, stream: Stream, place: Cursor) -> None:
        """Drop those that have had no reading for a week, or that went before they were watched."""
        layout, memory, absent = stream.layout, stream.memory, stream.live.state["absent"]
        if absent.max(initial=0) < SILENT_RECORDS:
            return
        watched = np.isin(layout.names, memory.model.names if memory.model else ())
        settled = memory.learner.seconds(1) * absent > SETTLED_AFTER
        gone = np.where(watched, settled, absent > 2 * self._settings.detector.warmup)
        if gone.any() and not (watched.any() and gone[watched].all()):
            self.drop(stream, {layout.features[i].name for i in layout.owners[gone]}, place)

    def drop(self, stream: Stream, features: set[str], place: Cursor | None) -> None:
        self.reshape(
            stream, layout_of([f for f in stream.layout.features if f.name not in features])
        )
        if (incident := stream.incident("silent sensor")) and not stream.memory.silent:
            self._ledger.resolve(stream, incident, "idle", place)

    # Verdicts

    def judge(self, stream: Stream, name: str, verdict: Verdict) -> list[Event]:
        """Act on an operator's verdict. `normal` resolves its incident."""
        memory, events = stream.memory, []
        if (case := memory.cases.by_id[name]).verdict == verdict:
            return []
        case.verdict, stream.revised = verdict, True
        incident = next((one for one in memory.incidents if one.id == name), None)
        if verdict == "real" and case.kind == "novelty" and stream.key is not None:
            events = self._unlearn(stream, case)
        elif verdict == "normal" and incident and incident.kind != "silence":
            if incident.cause == "drift" and memory.learner.segments:
                memory.learner.renew_reference()
            elif (
                incident.cause == "novelty" and stream.key is not None and memory.learner.departure
            ):
                self._adopt(stream)
            memory.cases.settle()
            events = self._ledger.resolve(stream, incident, "new_normal", None)
        if case.kind == "novelty" and memory.learner.segments:
            self.ask(stream, Request(immediate=True))
        return events

    def _unlearn(self, stream: Stream, case: Case) -> list[Event]:
        """Undo what the stream has learned from a fault: its maxima, its hours, its adoption."""
        memory, events, last, end = stream.memory, [], case.last, case.end
        if case.before:
            interval = stream.live.review_at - int(stream.live.heads["reviewed"][0])
            memory.learner.unlearn(case.first - interval, case.before, stream.seen)
            last, end, case.before = stream.seen, np.inf, None
            if (drift := stream.incident("drift")) and drift.first >= case.last:
                events = self._ledger.resolve(stream, drift, "recovered", None)
        if memory.maxima:
            memory.maxima.forget(case.first, last)
        calendar.forget(memory.calendar, case.start, end)
        return events
