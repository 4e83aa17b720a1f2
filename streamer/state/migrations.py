"""From the parts of an earlier format to those of format 3.

Windows, calendars, incidents and verdicts are kept. Each key then asks for a model from its window,
and takes its first limits from the same rows.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import astuple

from streamer.detector.calendar import Day
from streamer.detector.columns import layout_of
from streamer.detector.explain import way
from streamer.detector.incidents import Case, Incident, rounded, source_at, timestamp
from streamer.detector.learner import REVIEW_ROWS, Departure, Learner
from streamer.detector.peers import Peers
from streamer.detector.refit import Request
from streamer.detector.stream import Stream
from streamer.detector.window import SEGMENTS, Sample, Stretch, gather
from streamer.events import Contribution, Event, FileSource, KafkaSource, Source, Tally, Verdict
from streamer.model.arrays import Floats, Ints, Rows, medians
from streamer.model.cycles import local_seconds
from streamer.records import Feature
from streamer.state import format1 as v1
from streamer.state import format2 as v2
from streamer.state.envelope import BadState
from streamer.state.format3 import converted, encode, part_name, write_stream

INPUT = "input/"
"""The start of the name of each part that is not the engine's. Its owner migrates it."""


def upgraded(
    parts: Mapping[str, bytes],
    stored_format: int,
    features: Sequence[Feature],
    origin: Source,
    zone: str,
) -> dict[str, bytes]:
    """`features` are the columns of format 1, and `origin` is the partition or file."""
    kept = {name: part for name, part in parts.items() if name.startswith(INPUT)}
    if stored_format > 2 or len(kept) == len(parts):
        return dict(parts)
    if stored_format == 2:
        keys = v2.decode(parts, "roster", v2.RosterV2).keys
        streams = [_from_format_2(parts, key) for key in keys]
        kept |= {"roster": parts["roster"], "mutes": encode(v2.decode(parts, "mutes", v2.MutesV2))}
    else:
        old = v1.read(parts).streams
        streams = [_StreamOfFormat1(key, one, features).stream(origin) for key, one in old.items()]
        kept |= {"roster": encode(_new_roster(streams)), "mutes": encode([])}
    for stream in streams:
        _complete(stream, zone)
        kept |= write_stream(stream)
    return kept | {"fleets": encode([])}


def _rows(values: Floats, trends: Floats, positions: Ints, times: Floats) -> Rows:
    """The old trend is an average of the values, which also stands in for the lag."""
    table = np.stack([values, trends, trends, values * np.nan], axis=1)
    return Rows(table, positions, times)


def _complete(stream: Stream, zone: str) -> None:
    """Work out what the earlier formats did not keep."""
    memory, layout, head = stream.memory, stream.layout, stream.live.heads[0]
    head["lag_weight"] = memory.learner.lag_weight
    memory.request = Request(immediate=True) if memory.learner.segments else memory.request
    window = gather(memory.learner.window, layout.names).values
    for case in memory.cases.by_id.values():
        if not (case.rows and len(window)):
            continue
        rows = Sample.of(case.rows, case.names).rows(layout.names)
        case.start, case.end = local_seconds(
            np.array([case.opened, rows.times.max()]), zone
        ).tolist()
        middle = medians(window)
        residuals, noise = rows.values - middle, 1.48 * medians(np.abs(window - middle))
        for j, column in enumerate(layout.columns):
            named, typical = (
                layout.features[layout.owners[j]].name == case.feature,
                float(medians(residuals[:, j])),
            )
            if column.category and named:
                case.leads += [f"{column.name} is {float(medians(rows.values[:, j]))}"]
                case.departures[case.leads[-1]] = 1.0
            elif (
                not column.category
                and (named or abs(typical) > 3 * noise[j])
                and typical == typical
            ):
                case.departures[way(column.name, typical)] = float(
                    np.nanmax(np.abs(residuals[:, j]))
                )
                case.leads += [way(column.name, typical)] * named
        case.leads = case.leads or list(case.departures)[:1]


def _from_format_2(parts: Mapping[str, bytes], key: str | None) -> Stream:
    def piece(kind: str, schema: Any) -> Any:
        return v2.decode(parts, part_name(kind, key), schema)

    def sample(old: v2.SampleV2 | None) -> Any:
        return old and Sample.of(_rows(*old.unpack()), old.names).compress()

    def stretch(old: v2.StretchV2) -> Stretch:
        rows = (_rows(*old.rows.unpack()), old.rows.names) if old.rows else ()
        return Stretch(old.start, old.began, *rows)

    old: v2.StreamV2 = piece("learner", v2.StreamV2)
    stream = Stream(key, layout_of([Feature(*astuple(one)) for one in old.features]))
    memory, live, was, d = stream.memory, stream.live, old.learner, len(stream.layout.names)
    same = ("after_hot", "period_every", "sealed", "step", "age", "fitted_at", "fitted_age")
    memory.learner = Learner(
        warmup=[sample(piece(f"warmup-{n}", v2.SampleV2)) for n in range(was.warmup)],
        segments={start: sample(piece(f"segment-{start}", v2.SampleV2)) for start in was.segments},
        segment=stretch(was.segment),
        periods=[sample(piece(f"period-{n}", v2.SampleV2)) for n in range(len(was.periods))],
        ages=was.periods,
        **{name: getattr(was, name) for name in same},
    )
    if gone := was.departure:
        rest = gone.until, gone.severity, gone.reviews, gone.alerted, gone.records
        memory.learner.departure = Departure(stretch(gone.stretch), *rest)
    memory.version, memory.fitted_time = was.version, was.fitted_time
    memory.request = converted(was.request, Request) if was.request else None
    memory.new_columns, memory.silent, memory.texts = old.newcomers, old.silent, old.texts

    days = {number: piece(f"day-{number}", v2.DayV2) for number in old.calendar.past}
    for number, day in (days | old.calendar.open).items():
        middles = day.centre + day.unit * day.ranges.astype(np.float64).mean(axis=1)
        centre, counts = medians(middles), np.isfinite(middles).astype(np.float16)
        sums = np.nan_to_num(middles - centre).astype(np.float32)
        memory.calendar[number] = Day(day.names, centre, sums, counts)

    stored: v2.LiveV2 = piece("live", v2.LiveV2)
    for name in ("seen", "reviewed", "thinning", "carried", "score", "time"):
        live.heads[name] = getattr(stored, name)
    live.review_at, history = (
        stored.review_at,
        v2.records(stored.state, v2.state_layout(d), 1)["history"],
    )
    for name in ("last", "count", "count_time", "count_before_fall", "absent"):
        live.state[name] = history[name][0]
    kept = v2.records(stored.kept, v2.row_layout(d), live.count)
    live.table[: len(kept)] = _rows(
        kept["values"], kept["trend"], kept["position"], kept["time"]
    ).table
    live.kept[: len(kept)] = kept[["time", "position", "score", "strength"]]

    for one in old.incidents:
        changed = {
            "features": [Contribution(*astuple(f)) for f in one.features],
            "latest": _event(one.latest),
        }
        incident = converted(one, Incident, **changed, withheld=None if one.latest else "min_score")
        if one.cause == "silent sensor":
            incident.last, incident.grown_at = stored.seen - 1, int(history["absent"].max())
        memory.incidents.append(incident)
    for name in old.cases:
        case: v2.CaseV2 = piece(f"case-{name}", v2.CaseV2)
        rows = case.rows and _rows(*astuple(case.rows))
        samples = {"rows": rows, "judged": sample(case.judged), "before": sample(case.before)}
        memory.cases.by_id[name] = converted(case, Case, **samples)
    if key is None and "peers" in parts:
        peers = piece("peers", v2.PeersV2)
        n, shape = len(peers.keys), (2, len(peers.names))
        ranges = v2.records(peers.ranges, np.dtype(("<f8", shape)), 1 + 2 * n)
        places = {name: place for place, name in enumerate(peers.keys)}
        arrays = ranges[1 : 1 + n], ranges[1 + n :], ranges[0]
        memory.peers = Peers(
            peers.names, places, *arrays, peers.until_renewal, peers.age, peers.time
        )
    return stream


def _event(old: v2.EventV2 | None) -> Event | None:
    def source(one: v2.KafkaSourceV2 | v2.FileSourceV2) -> Source:
        return (KafkaSource if isinstance(one, v2.KafkaSourceV2) else FileSource)(*astuple(one))

    if old is None:
        return None
    changed = {
        "source": source(old.source),
        "example": old.example and source(old.example),
        "features": [Contribution(*astuple(one)) for one in old.features],
        "context": {name: [Tally(*astuple(t)) for t in top] for name, top in old.context.items()},
    }
    return converted(old, Event, **changed)


def _new_roster(streams: list[Stream]) -> v2.RosterV2:
    """The keys' usual gaps are not known. As new keys they cannot be silent until they are."""
    presence = np.zeros(len(streams), v2.PRESENCE)
    for own, stream in zip(presence, streams, strict=True):
        own["records"], own["shared"] = 1, stream.key is None
        own["time"] = own["first"] = own["swept"] = stream.live.heads["time"][0]
        own["step"] = stream.memory.learner.step
    clock = v2.ClockV2(0.0, math.nan, math.nan, records=0, least=len(streams), turned_away=0)
    return v2.RosterV2(clock, [stream.key for stream in streams], presence.tobytes())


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

    def stream(self, origin: Source) -> Stream:
        stream, progress, watch = Stream(self._key, self._layout), self._progress, self._old.watch
        memory, live, past = stream.memory, stream.live, progress.past
        memory.learner, memory.texts = self._learner(), watch.texts
        memory.version, memory.fitted_time = progress.version, progress.fitted_time
        memory.incidents = [self._incident(one, origin) for one in [watch.incident] if one]
        memory.cases.by_id = self._cases()
        counts = np.full((2, len(self._features)), np.nan)
        counters = [feature.kind == "counter" for feature in self._features]
        counts[:, counters] = past.counts.unpack(), past.count_times.unpack()
        live.state["count"], live.state["count_time"] = counts[:, self._order]
        live.state["last"] = past.values.unpack()[self._order]
        live.heads["seen"] = live.heads["reviewed"] = progress.seen
        live.heads["score"] = math.nan if watch.score is None else watch.score
        live.heads["time"], live.review_at = (
            self.time,
            progress.seen + REVIEW_ROWS * bool(progress.version),
        )
        return stream

    def _learner(self) -> Learner:
        progress, segments, departure = self._progress, self._segments(), None
        if old := progress.departure:
            stretch, alerted = self._stretch(old.period), self._old.watch.incident is not None
            records = old.until + 1 - stretch.start
            departure = Departure(stretch, old.until, old.severity, old.runs, alerted, records)
        return Learner(
            warmup=[self._warmup()] if progress.warmup and not segments else [],
            segments=segments,
            segment=self._stretch(progress.segment),
            departure=departure,
            after_hot=progress.admission.after_hot,
            step=self.step,
            age=progress.clock.elapsed,
            fitted_at=progress.fitted_at,
            fitted_age=progress.clock.elapsed,
        )

    def _incident(self, old: v1.IncidentV1, origin: Source) -> Incident:
        tracker = self._old.watch.tracker
        latest = Event(
            version=1,
            id=old.event_id,
            incident=old.id,
            type=old.type,
            key=old.key,
            time=timestamp(old.time),
            score=rounded(old.score, 5),
            records=old.records,
            model=old.model,
            source=source_at(origin, old.offset),
            features=[Contribution(*astuple(feature)) for feature in old.features],
        )
        return Incident(
            id=old.id,
            cause="novelty",
            key=old.key,
            start=old.start,
            first=tracker.recent[-1] + 1 - tracker.records,
            last=tracker.recent[-1],
            last_time=self.time,
            peak=tracker.peak,
            records=tracker.records,
            features=latest.features,
            latest=latest,
            time=old.time,
        )

    def _cases(self) -> dict[str, Case]:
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
            cases[name] = Case(
                key=told.key if told else self._key or "",
                kind="novelty",
                opened=told.start if told else math.nan,
                resolved=None if told else math.nan,
                first=first,
                last=last,
                score=told.score if told else 1.0,
                feature=told.features[0].name if told and told.features else "",
                names=self._layout.names,
                rows=rows,
                verdict=verdict,
                judged=self._sample(rows) if rows and verdict else None,
            )
        return cases

    def _segments(self) -> dict[int, Sample]:
        """With the one that is being filled, so that the first model knows the latest rows."""
        segments, filling = dict(self._old.segments), self._progress.segment
        if filling.sample.rows:
            segments[filling.start] = filling.sample.rows
        starts = sorted(segments)[-SEGMENTS:]
        return {start: self._sample(self._rows(segments[start])) for start in starts}

    def _warmup(self) -> Sample:
        arrays = zip(*self._progress.warmup, strict=True)
        values, repeats = (np.concatenate([one.unpack() for one in part]) for part in arrays)
        start = self._progress.seen - len(values)
        return self._sample(Rows.of(self._readings(values, repeats), start))

    def _stretch(self, period: v1.PeriodV1) -> Stretch:
        if not period.sample.rows:
            return Stretch(period.start, period.began)
        rows = self._sample(self._rows(period.sample.rows))
        return Stretch(period.start, period.began, rows.rows(rows.names), rows.names)

    def _rows(self, old: v1.RowsV1) -> Rows:
        values = self._readings(old.values.unpack(), old.repeats.unpack())
        trend = old.trend.unpack()[:, self._order] + 0 * values
        return _rows(values, trend, old.positions.unpack(), np.full(len(values), np.nan))

    def _readings(self, values: Floats, repeats: Floats) -> Floats:
        """Format 1 filled every gap. A column that neither changed nor repeated had no reading."""
        values, repeats = values[:, self._order], repeats[:, self._order]
        values = values.astype(np.float64, order="C")
        filled = (values == values[0]).all(axis=0) & ~repeats.any(axis=0) & (len(values) > 2)
        values[:, filled & np.isnan(self._layout.readings["fill"])] = np.nan
        return values

    def _sample(self, rows: Rows) -> Sample:
        return Sample.of(rows, self._layout.names)
