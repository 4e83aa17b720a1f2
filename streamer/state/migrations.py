"""From the parts of each stored format to those of the next."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import astuple

from streamer.events import KafkaSource, Source, Verdict
from streamer.model.arrays import Floats, Rows
from streamer.records import Feature
from streamer.state import format1 as v1
from streamer.state import format2 as v2
from streamer.state.envelope import BadState
from streamer.stream.columns import layout_of
from streamer.stream.constants import REVIEW_ROWS, SEGMENTS
from streamer.stream.incidents import rounded, timestamp
from streamer.stream.window import Sample


def from_format_1(
    parts: Mapping[str, bytes], features: Sequence[Feature], origin: Source
) -> dict[str, bytes]:
    """Windows, incidents and verdicts are kept. Each key asks for a model from its window.

    `features` are the columns of format 1, and `origin` is the partition or file.
    """
    streams = v1.read(parts).streams
    if not streams:
        return {}
    migrated: dict[str, object] = {"mutes": []}
    presence = np.zeros(len(streams), v2.PRESENCE)
    for own, (key, old) in zip(presence, streams.items(), strict=True):
        stream = _StreamOfFormat1(key, old, features)
        migrated |= {v2.part_name(kind, key): part for kind, part in stream.parts(origin).items()}
        # Its usual gaps are not known. As a new key it cannot be silent until they are.
        own["records"], own["shared"], own["step"] = 1, key is None, stream.step
        own["time"] = own["first"] = own["swept"] = stream.time
    clock = v2.ClockV2(0.0, math.nan, math.nan, records=0, least=len(streams), turned_away=0)
    migrated["roster"] = v2.RosterV2(clock, list(streams), presence.tobytes())
    return {name: v2.encode(part) for name, part in migrated.items()}


class _StreamOfFormat1:
    def __init__(self, key: str | None, old: v1.StreamV1, features: Sequence[Feature]) -> None:
        if old.progress.past.values.shape != (len(features),):
            raise BadState(f"it is damaged: the key {key!r} has other features than its head")
        self._key, self._old, self._progress, self._features = key, old, old.progress, features
        # The shared stream has no counters, since the counts of different keys give no rate.
        self._layout = layout_of([f for f in features if key is not None or f.kind != "counter"])
        self._order = [features.index(feature) for feature in self._layout.features]
        waiting = [scored.times.unpack() for scored in old.progress.admission.waiting]
        times = np.concatenate([np.empty(0), *waiting])
        times = times[np.isfinite(times)]
        self.time = float(times[-1]) if len(times) else math.nan
        self.step = max(float(np.median(np.diff(times))), 0.0) if len(times) > 1 else math.nan

    def parts(self, origin: Source) -> dict[str, object]:
        segments, cases, d = self._segments(), self._cases(), len(self._order)
        warmup = [self._warmup()] if self._progress.warmup and not segments else []
        stream = v2.StreamV2(
            features=[v2.FeatureV2(*astuple(feature)) for feature in self._layout.features],
            learner=self._learner(list(segments), len(warmup)),
            memory=None,
            limits=bytes(v2.limits_layout(d).itemsize),
            calendar=v2.CalendarV2(past=[], open={}, today=-1),
            incidents=[self._incident(one, origin) for one in [self._old.watch.incident] if one],
            cases=list(cases),
            newcomers={},
            silent=[],
            texts=self._old.watch.texts,
        )
        return {
            "live": self._live(),
            "learner": stream,
            **{f"warmup-{n}": rows for n, rows in enumerate(warmup)},
            **{f"segment-{start}": rows for start, rows in segments.items()},
            **{f"case-{name}": case for name, case in cases.items()},
        }

    def _live(self) -> v2.LiveV2:
        past, seen, score = self._progress.past, self._progress.seen, self._old.watch.score
        state = np.zeros((), v2.state_layout(len(self._order)))
        history, extremes = state["history"], state["extremes"]
        extremes["signals"] = extremes["score"] = history["count_before_fall"] = np.nan
        history["last"] = past.values.unpack()[self._order]
        history["repeats"] = past.repeats.unpack()[self._order]
        counts = np.full((2, len(self._features)), np.nan)
        counters = [feature.kind == "counter" for feature in self._features]
        counts[:, counters] = past.counts.unpack(), past.count_times.unpack()
        history["count"], history["count_time"] = counts[:, self._order]
        return v2.LiveV2(
            seen=seen,
            reviewed=seen,
            review_at=seen + REVIEW_ROWS,
            thinning=1,
            carried=0,
            score=math.nan if score is None else score,
            time=self.time,
            state=state.tobytes(),
            kept=b"",
        )

    def _learner(self, segments: list[int], warmup: int) -> v2.LearnerV2:
        progress, watch, departure = self._progress, self._old.watch, None
        if old := progress.departure:
            stretch, alerted = self._stretch(old.period), watch.incident is not None
            peak = watch.tracker.peak if alerted else 10**old.severity
            records = old.until + 1 - stretch.start
            departure = v2.DepartureV2(
                stretch, old.until, old.severity, old.runs, peak, 0.0, alerted, records
            )
        return v2.LearnerV2(
            model=False,
            version=progress.version,
            fitted_at=progress.fitted_at,
            fitted_time=progress.fitted_time,
            fitted_age=progress.clock.elapsed,
            warmup=warmup,
            segments=segments,
            segment=self._stretch(progress.segment),
            departure=departure,
            after_hot=progress.admission.after_hot,
            periods=[],
            period_every=1,
            sealed=0,
            step=self.step,
            age=progress.clock.elapsed,
            strain=0.0,
            unfitted_segments=0,
            refit_wanted=False,
            request=v2.RequestV2(immediate=True, drift=False) if segments else None,
            settings_mark="",
            learned_score=None,
        )

    def _incident(self, old: v1.IncidentV1, origin: Source) -> v2.IncidentV2:
        tracker, features = self._old.watch.tracker, old.features
        source: v2.KafkaSourceV2 | v2.FileSourceV2
        if isinstance(origin, KafkaSource):
            source = v2.KafkaSourceV2(origin.topic, origin.partition, old.offset)
        else:
            source = v2.FileSourceV2(origin.file, old.offset)
        latest = v2.EventV2(
            version=1,
            id=old.event_id,
            incident=old.id,
            type=old.type,
            kind="novelty",
            reason=None,
            key=old.key,
            time=timestamp(old.time),
            score=rounded(old.score, 5),
            records=old.records,
            model=old.model,
            source=source,
            features=[v2.ContributionV2(*astuple(feature)) for feature in features],
            context={},
            example=None,
        )
        return v2.IncidentV2(
            id=old.id,
            cause="novelty",
            key=old.key,
            start=old.start,
            first=tracker.recent[-1] + 1 - tracker.records,
            last=tracker.recent[-1],
            last_time=self.time,
            grown_at=0,
            peak=tracker.peak,
            records=tracker.records,
            features=latest.features,
            tallies={},
            example=None,
            latest=latest,
            time=old.time,
        )

    def _cases(self) -> dict[str, v2.CaseV2]:
        """Of an incident that is over, format 1 knows the rows and the verdict alone."""
        if (book := self._old.casebook) is None:
            return {}
        verdicts: dict[str, Verdict] = dict.fromkeys(book.real, "real")
        verdicts.update(dict.fromkeys(book.normal, "normal"), **book.verdicts)
        recent = {name: sample.rows for name, sample in book.recent.items()}
        cases, incident = {}, self._old.watch.incident
        for name, old in {**book.real, **book.normal, **recent}.items():
            rows, verdict = self._rows(old) if old else None, verdicts.get(name)
            first, last = map(int, rows.positions[[0, -1]]) if rows else (0, 0)
            told = incident if incident and incident.id == name else None
            cases[name] = v2.CaseV2(
                key=told.key if told else self._key or "",
                kind="novelty",
                opened=told.start if told else math.nan,
                resolved=None if told else math.nan,
                first=first,
                last=last,
                score=told.score if told else 1.0,
                feature=told.features[0].name if told and told.features else "",
                names=self._layout.names,
                rows=v2.RowsV2(*astuple(rows)) if rows else None,
                verdict=verdict,
                judged=self._sample(rows) if rows and verdict else None,
                before=None,
            )
        return cases

    def _segments(self) -> dict[int, v2.SampleV2]:
        """With the one that is being filled, so that the first model knows the latest rows."""
        segments, filling = dict(self._old.segments), self._progress.segment
        if filling.sample.rows:
            segments[filling.start] = filling.sample.rows
        starts = sorted(segments)[-SEGMENTS:]
        return {start: self._sample(self._rows(segments[start])) for start in starts}

    def _warmup(self) -> v2.SampleV2:
        arrays = zip(*self._progress.warmup, strict=True)
        values, repeats = (np.concatenate([one.unpack() for one in part]) for part in arrays)
        start = self._progress.seen - len(values)
        return self._sample(Rows.of(self._readings(values, repeats), start))

    def _stretch(self, period: v1.PeriodV1) -> v2.StretchV2:
        rows = self._sample(self._rows(period.sample.rows)) if period.sample.rows else None
        return v2.StretchV2(period.start, period.began, rows)

    def _rows(self, old: v1.RowsV1) -> Rows:
        values = self._readings(old.values.unpack(), old.repeats.unpack())
        trend = old.trend.unpack()[:, self._order] + 0 * values
        return Rows(values, trend, old.positions.unpack(), np.full(len(values), np.nan))

    def _readings(self, values: Floats, repeats: Floats) -> Floats:
        """Format 1 filled every gap. A column that neither changed nor repeated had no reading."""
        values, repeats = values[:, self._order], repeats[:, self._order]
        values = values.astype(np.float64, order="C")
        filled = (values == values[0]).all(axis=0) & ~repeats.any(axis=0) & (len(values) > 2)
        values[:, filled & np.isnan(self._layout.inputs["fill"])] = np.nan
        return values

    def _sample(self, rows: Rows) -> v2.SampleV2:
        return v2.SampleV2(*astuple(Sample.of(rows, self._layout.names)))
