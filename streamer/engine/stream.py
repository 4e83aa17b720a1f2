"""One key's stream: its learner, its incidents and the events that tell of them."""

from dataclasses import dataclass, field
from typing import Literal

import msgspec
import numpy as np

from streamer.engine.describe import contributions, identifier, rounded, source_at, timestamp
from streamer.engine.feedback import Casebook
from streamer.engine.incidents import Step, Tracker
from streamer.engine.learner import Learner
from streamer.engine.refit import Fitted, Refit
from streamer.engine.status import StreamStatus
from streamer.events import VERSION, Anomaly, Contribution, Event, Feedback, Source
from streamer.model.arrays import Floats, Ints, Rows
from streamer.records import Batch

_MOST_TEXTS = 256


@dataclass(slots=True)
class Work:
    """A batch in progress, and what has come of it so far, by row."""

    batch: Batch
    origin: Source
    explain_all: bool
    scores: Floats
    events: list[tuple[int, Event]] = field(default_factory=list)
    anomalies: list[tuple[int, Anomaly]] = field(default_factory=list)
    refits: list[int] = field(default_factory=list)

    def place(self, row: int) -> tuple[Source, int]:
        return source_at(self.origin, int(self.batch.offsets[row])), int(self.batch.items[row])

    def key(self, row: int) -> str:
        return self.batch.keys[self.batch.key_index[row]]


class Incident(msgspec.Struct):
    """The open incident, in a form that can be stored."""

    id: str
    key: str
    start: float
    type: Literal["opened", "updated", "resolved"]
    event_id: str = ""
    score: float = 0.0
    records: int = 0
    model: int = 0
    offset: int = 0
    time: float = 0.0
    features: list[Contribution] = []

    def event(
        self, origin: Source, reason: Literal["recovered", "new_normal", "idle"] | None = None
    ) -> Event:
        return Event(
            version=VERSION,
            id=self.event_id,
            incident=self.id,
            type=self.type,
            reason=reason,
            key=self.key,
            time=timestamp(self.time),
            score=rounded(self.score, 5),
            records=self.records,
            model=self.model,
            source=source_at(origin, self.offset),
            features=self.features,
        )


class Watch(msgspec.Struct):
    """The small, ever-changing part of a stream's incidents."""

    tracker: Tracker = msgspec.field(default_factory=Tracker)
    incident: Incident | None = None
    score: float | None = None
    texts: dict[int, str] = {}
    """Category values of the warm-up, to name the usual one."""
    epoch: int = 0
    """The partition's epoch in which the last record came."""
    heard_at: float = 0.0


class Stream:
    def __init__(
        self, learner: Learner, watch: Watch | None = None, casebook: Casebook | None = None
    ) -> None:
        self.learner = learner
        self.faults: list[Rows] = []
        self.submit = lambda refit: None
        self.watch = watch or Watch()
        self.casebook = casebook or Casebook()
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
                self._report(work, part, *scored)
            elif batch.texts:
                self.learn_texts(batch, part)
            if learner.decide():
                self.casebook.settle()
                self.request()
        return which

    def request(self) -> None:
        book = self.casebook
        self.awaited = self.learner.refit(
            [*book.normal.values()], [*self.faults, *book.real.values()]
        )
        self.submit(self.awaited)

    def preload(self, history: Batch, which: Ints) -> None:
        self.learner.take(history.values[which], history.times[which])
        self.learn_texts(history, which)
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

    def resolve_idle(self, origin: Source) -> list[Event]:
        if not (incident := self.watch.incident):
            return []
        self._apply(incident, self.watch.tracker.close(0))
        return [incident.event(origin, "idle")]

    def learn_texts(self, batch: Batch, which: Ints) -> None:
        texts = self.watch.texts
        for code in (
            batch.values[which][:, self.learner.context.columns.categories].ravel().tolist()
        ):
            if len(texts) < _MOST_TEXTS and code in batch.texts:
                texts[int(code)] = batch.texts[code]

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
        if adopted and (incident := self.watch.incident):
            self._move(incident, work, row)
            self._apply(incident, self.watch.tracker.close(0))
            work.events.append((row, incident.event(work.origin, "new_normal")))

    def _report(self, work: Work, which: Ints, rows: Rows, scores: Floats) -> None:
        watch = self.watch
        watch.score = float(scores[-1])
        if not watch.incident and scores.max() <= 1:
            return
        min_score = self.learner.context.settings.incidents.min_score
        since = 0
        for step in watch.tracker.scan(scores, int(rows.positions[0]), min_score):
            index, row = step.index_, int(which[step.index_])
            if watch.incident is None:
                name = identifier(*work.place(row))
                watch.incident = Incident(
                    name, work.key(row), float(work.batch.times[row]), "opened"
                )
                self.casebook.begin(name)
                since = index
            incident = watch.incident
            if step.type == "resolved":
                self._collect(incident, rows[since:index], scores[since:index])
            else:
                incident.features = self._explain(work, rows[index : index + 1])
            self._move(incident, work, row)
            self._apply(incident, step)
            reason: Literal["recovered"] | None = "recovered" if step.type == "resolved" else None
            work.events.append((row, incident.event(work.origin, reason)))
        if watch.incident:
            self._collect(watch.incident, rows[since:], scores[since:])
        if work.explain_all:
            for index in np.flatnonzero(scores > 1).tolist():
                row = int(which[index])
                source, item = work.place(row)
                anomaly = Anomaly(
                    version=VERSION,
                    id=identifier(source, item, "anomaly"),
                    key=work.key(row),
                    time=timestamp(work.batch.times[row]),
                    score=rounded(scores[index], 5),
                    model=self.learner.progress.version,
                    source=source,
                    features=self._explain(work, rows[index : index + 1]),
                )
                work.anomalies.append((row, anomaly))

    def _collect(self, incident: Incident, rows: Rows, scores: Floats) -> None:
        self.casebook.recent[incident.id].add(rows, np.flatnonzero(scores > 1))
        self.casebook.revision += 1

    def _explain(self, work: Work, row: Rows) -> list[Contribution]:
        assert self.learner.model
        columns = self.learner.context.columns
        own = {
            code: work.batch.texts.get(code, "")
            for code in row.values[0, columns.categories].tolist()
        }
        return contributions(self.learner.model, row, columns, {**self.watch.texts, **own})

    def _move(self, incident: Incident, work: Work, row: int) -> None:
        incident.offset, incident.time = int(work.batch.offsets[row]), float(work.batch.times[row])
        incident.model = self.learner.progress.version

    def _apply(self, incident: Incident, step: Step) -> None:
        incident.type, incident.score, incident.records = step.type, step.peak, step.records
        incident.event_id = identifier(incident.id, step.type, step.records)
        if step.type == "resolved":
            self.watch.incident = None
