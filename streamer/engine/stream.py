"""One key's stream: its learner, its incidents, its feedback and the refit that it waits for."""

from collections.abc import Callable

from streamer.engine.describe import timestamp
from streamer.engine.feedback import Casebook
from streamer.engine.learner import Learner
from streamer.engine.refit import Refit
from streamer.engine.reporter import Reporter, Watch
from streamer.engine.status import StreamStatus
from streamer.engine.work import Work
from streamer.events import Feedback, Source
from streamer.model.arrays import Floats, Ints, Rows
from streamer.model.fit import Fitted
from streamer.records import Batch


class Stream:
    submit: Callable[[Refit], None]
    """Set by the engine, as are the known `faults`."""
    faults: list[Rows]

    def __init__(
        self, learner: Learner, watch: Watch | None = None, casebook: Casebook | None = None
    ) -> None:
        self.learner = learner
        self.watch = watch or Watch()
        self.casebook = casebook or Casebook()
        self.reporter = Reporter(learner, self.watch, self.casebook)
        self.awaited: Refit | None = None
        self.inbox: list[Fitted | None] = []

    def feed(self, work: Work, which: Ints) -> Ints:
        """Take rows `which` of the batch. Returns those left over because a model is late."""
        learner, batch = self.learner, work.batch
        while len(which):
            if learner.room == 0:
                if not self.inbox:
                    break
                self._install(work, int(which[0]))
            part, which = which[: learner.room], which[learner.room :]
            if scored := learner.take(batch.values[part], batch.times[part]):
                work.scores[part] = scored[1]
                self.reporter.report(work, part, *scored)
            else:
                self.reporter.learn_texts(batch, part)
            if learner.decide():
                self.casebook.settle()
                self.request()
        return which

    def peek(self, batch: Batch) -> Floats:
        learner = self.learner
        if learner.room == 0 and self.inbox and (due := self.inbox[0]):
            return learner.peek(batch.values, batch.times, due.model)
        return learner.peek(batch.values, batch.times, learner.model)

    def request(self) -> None:
        book = self.casebook
        self.awaited = self.learner.refit(
            [*book.normal.values()], [*self.faults, *book.real.values()]
        )
        self.submit(self.awaited)

    def preload(self, history: Batch, which: Ints) -> None:
        self.learner.take(history.values[which], history.times[which])
        self.reporter.learn_texts(history, which)
        if self.learner.decide():
            self.request()

    def judge(self, feedback: Feedback) -> bool:
        if not self.casebook.judge(feedback.incident, feedback.verdict):
            return False
        now, incident = self.learner.progress, self.watch.incident
        now.refit_wanted = True
        if incident and incident.id == feedback.incident:
            now.fault_confirmed = feedback.verdict == "real"
        return True

    def status(self, origin: Source) -> StreamStatus:
        now, incident = self.learner.progress, self.watch.incident
        return StreamStatus(
            key=self.learner.key or "",
            shared=self.learner.key is None,
            state="incident" if incident else "normal" if now.version else "warming_up",
            records=now.seen,
            warmup=self.learner.context.settings.detector.warmup,
            model=now.version,
            model_age_records=now.seen - now.fitted_at if now.version else 0,
            model_time=now.fitted_time,
            score=self.watch.score,
            feedback_real=self.casebook.count("real"),
            feedback_normal=self.casebook.count("normal"),
            incident=incident.event(origin) if incident else None,
            incident_start=incident.start if incident and timestamp(incident.start) else None,
        )

    def _install(self, work: Work, row: int) -> None:
        fitted = self.inbox.pop()
        adopted = self.learner.install(fitted.model if fitted else None)
        if fitted:
            work.refits.append(row)
        if adopted:
            self.reporter.resolve_adopted(work, row)
