"""From one stream's scores to the events that tell of its incidents."""

from typing import Literal

import msgspec
import numpy as np

from streamer.engine.describe import contributions, identifier, rounded, source_at, timestamp
from streamer.engine.feedback import Casebook
from streamer.engine.incidents import WORSE, Step, Tracker
from streamer.engine.learner import Learner
from streamer.engine.work import Work
from streamer.events import VERSION, Anomaly, Contribution, Event, Reason, Source
from streamer.model.arrays import Floats, Ints, Rows
from streamer.records import Batch

_MOST_TEXTS = 256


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

    def event(self, origin: Source, reason: Reason | None = None) -> Event:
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


class Reporter:
    def __init__(self, learner: Learner, watch: Watch, casebook: Casebook) -> None:
        self._learner, self._watch, self._casebook = learner, watch, casebook

    def report(self, work: Work, which: Ints, rows: Rows, scores: Floats) -> None:
        """Add to `work` all that follows from the scores of its rows `which`."""
        self._watch.score = float(scores[-1])
        if self._watch.incident or scores.max() > 1:
            self._track(work, which, rows, scores)
            if work.explain_all:
                for index in np.flatnonzero(scores > 1).tolist():
                    self._tell(work, int(which[index]), rows[index : index + 1], scores[index])

    def resolve_idle(self, origin: Source) -> list[Event]:
        if not (incident := self._watch.incident):
            return []
        self._apply(incident, self._watch.tracker.close(0))
        return [incident.event(origin, "idle")]

    def resolve_adopted(self, work: Work, row: int) -> None:
        if incident := self._watch.incident:
            self._move(incident, work, row)
            self._apply(incident, self._watch.tracker.close(0))
            work.events.append((row, incident.event(work.origin, "new_normal")))

    def learn_texts(self, batch: Batch, which: Ints) -> None:
        texts, categories = self._watch.texts, self._learner.context.columns.categories
        for code in batch.values[which][:, categories].ravel().tolist() if batch.texts else ():
            if len(texts) < _MOST_TEXTS and code in batch.texts:
                texts[int(code)] = batch.texts[code]

    def _track(self, work: Work, which: Ints, rows: Rows, scores: Floats) -> None:
        watch, min_score = self._watch, self._learner.context.settings.incidents.min_score
        since = 0
        for step in watch.tracker.scan(scores, int(rows.positions[0]), min_score):
            index, row = step.index_, int(which[step.index_])
            if watch.incident is None:
                name, start = identifier(*work.place(row)), float(work.batch.times[row])
                watch.incident, since = Incident(name, work.key(row), start, "opened"), index
                self._casebook.begin(name)
            incident, resolved = watch.incident, step.type == "resolved"
            if resolved:
                self._casebook.collect(incident.id, rows[since:index], scores[since:index])
            elif WORSE * scores[index] >= step.peak:  # A mild record does not explain the peak.
                incident.features = self._explain(work, rows[index : index + 1])
            self._move(incident, work, row)
            self._apply(incident, step)
            event = incident.event(work.origin, "recovered" if resolved else None)
            work.events.append((row, event))
        if watch.incident:
            self._casebook.collect(watch.incident.id, rows[since:], scores[since:])

    def _tell(self, work: Work, row: int, values: Rows, score: float) -> None:
        source, item = work.place(row)
        anomaly = Anomaly(
            version=VERSION,
            id=identifier(source, item, "anomaly"),
            key=work.key(row),
            time=timestamp(work.batch.times[row]),
            score=rounded(score, 5),
            model=self._learner.progress.version,
            source=source,
            features=self._explain(work, values),
        )
        work.anomalies.append((row, anomaly))

    def _explain(self, work: Work, row: Rows) -> list[Contribution]:
        model, columns = self._learner.model, self._learner.context.columns
        assert model
        texts: dict[float, str] = dict(self._watch.texts.items())
        for code in row.values[0, columns.categories].tolist():
            texts[code] = work.batch.texts.get(code, "")
        return contributions(model, row, columns, texts)

    def _move(self, incident: Incident, work: Work, row: int) -> None:
        incident.offset, incident.time = int(work.batch.offsets[row]), float(work.batch.times[row])
        incident.model = self._learner.progress.version

    def _apply(self, incident: Incident, step: Step) -> None:
        incident.type, incident.score, incident.records = step.type, step.peak, step.records
        incident.event_id = identifier(incident.id, step.type, step.records)
        if step.type == "resolved":
            self._watch.incident = None
