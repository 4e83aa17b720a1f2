"""What an operator can see of a stream."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np

from streamer.engine.explain import expected_band
from streamer.engine.policy import Policy
from streamer.engine.roster import Roster
from streamer.engine.table import Table
from streamer.events import Event, Kind, Verdict
from streamer.model.arrays import index_of, select
from streamer.stream.incidents import rounded
from streamer.stream.stream import Stream
from streamer.stream.window import gather

_USUAL_RANGE = (0.005, 0.5, 0.995)
"""The quantiles of the window that are shown as a feature's low, usual and high value."""


@dataclass(frozen=True, slots=True)
class StreamStatus:
    key: str
    shared: bool
    """True for the stream that scores the keys with no model of their own."""
    state: Literal["warming_up", "normal", "incident"]
    records: int
    warmup: int
    model: int
    """Counts the stream's models from 1; 0 while there is none."""
    model_age_records: int
    model_time: float | None
    """Event time at which the model took effect, in seconds since the epoch."""
    score: float | None
    feedback_real: int
    feedback_normal: int
    incidents: tuple[tuple[Event, float | None], ...] = ()
    """The latest event and the start of each incident that has been told of and is open."""
    last_time: float | None = None
    muted: bool = False
    """At its last record, or at the time that the other keys have reached."""
    modes: int = 1
    unscored: str | None = None
    """Why its records get no score."""


class Range(msgspec.Struct, frozen=True):
    """A category has only a usual value, and a feature that is not yet watched has none."""

    name: str
    low: float | None = None
    usual: float | str | None = None
    high: float | None = None


class Mode(msgspec.Struct, frozen=True):
    share: float
    usual: dict[str, float]


class PastIncident(msgspec.Struct, frozen=True):
    id: str
    kind: Kind
    opened: float | None
    resolved: float | None
    score: float
    verdict: Verdict | None
    open: bool
    feature: str
    """The one that it named first."""
    adopted: bool
    """Whether it became the new normal, which the verdict `real` would take back."""


class Inspection(msgspec.Struct, frozen=True):
    """What a stream has learned. Values are in the user's units, and times in seconds."""

    features: list[Range]
    modes: list[Mode]
    cycles: dict[str, Literal["day", "week"]]
    last_time: float | None
    incidents: list[PastIncident]
    """The newest first."""
    unscored: str | None


class Inspector:
    def __init__(self, table: Table, roster: Roster, policy: Policy) -> None:
        self._table, self._roster, self._policy = table, roster, policy

    def statuses(self) -> list[StreamStatus]:
        streams = list(self._table)
        ids, keys = [one.id for one in streams], [one.key or "" for one in streams]
        heads, times = self._table.heads, self._roster.presence["time"][ids]
        muted_last, muted_now = (
            self._policy.muted(keys, np.arange(len(keys)), moments)
            for moments in (times, np.full(len(keys), self._roster.clock.now))
        )
        columns = heads["seen"][ids], heads["score"][ids], times, muted_last, muted_now
        return list(map(self._status, streams, *(column.tolist() for column in columns)))

    def inspect(self, stream: Stream, key: str) -> Inspection:
        """`key` is the stream's own, or one of its guests."""
        time = float(self._roster.presence["time"][stream.id]) if stream.key == key else math.nan
        least, layout = self._policy.rules(key).min_score, stream.layout
        cases = [
            PastIncident(
                name,
                one.kind,
                _known(one.opened),
                _known(one.resolved),
                rounded(one.score, 5),
                one.verdict,
                one.resolved is None,
                one.feature,
                one.before is not None,
            )
            for name, one in reversed(stream.cases.by_id.items())
            if one.key == key and (one.kind != "novelty" or one.score > least)
        ]
        owners = dict(zip(layout.names, layout.owners.tolist(), strict=True))
        cycles = {layout.features[owners[name]].name: one for name, one in stream.cycles.items()}
        unscored = self._unscored(stream, self._policy.is_muted(key, time))
        return Inspection(_ranges(stream), _modes(stream), cycles, _known(time), cases, unscored)

    def readings(self, streams: Sequence[Stream]) -> dict[str, list[tuple[str, float, float]]]:
        """Each watched number's last reading, and what the others and the hour imply for it."""
        found, streams = {}, [one for one in streams if one.memory]
        for layout in {one.layout for one in streams}:
            alike = [one for one in streams if one.layout is layout]
            heads = self._table.heads.take([one.id for one in alike])
            stack = self._table.stacks[len(layout.names)]
            scored = stack.rescore(heads["slot"], heads["time"], heads["seen"] - 1)
            pairs = np.concatenate([scored.prepared.values, expected_band(scored)[0]], axis=1)
            names = [feature.name for feature in layout.features]
            for stream, pair in zip(alike, layout.in_units(pairs).tolist(), strict=True):
                every = zip(names, *pair, strict=True)
                found[stream.key or ""] = [one for one in every if math.isfinite(one[1] + one[2])]
        return found

    def _status(
        self, stream: Stream, seen: int, score: float, time: float, muted: bool, muted_now: bool
    ) -> StreamStatus:
        learner, is_own = stream.learner, stream.key is not None
        told = [(one.latest, _known(one.start)) for one in stream.incidents.values() if one.latest]
        muted = muted and is_own and not stream.incident("silent key")
        return StreamStatus(
            stream.key or "",
            stream.key is None,
            "incident" if told else "normal" if learner.segments else "warming_up",
            seen,
            self._policy.settings.detector.warmup,
            learner.version,
            seen - learner.fitted_at if learner.version else 0,
            learner.fitted_time,
            _known(score),
            stream.cases.count("real"),
            stream.cases.count("normal"),
            tuple(told),
            _known(time),
            muted or (muted_now and is_own),
            len(learner.model.modes) if learner.model else 0,
            self._unscored(stream, muted),
        )

    def _unscored(self, stream: Stream, muted: bool) -> str | None:
        if muted:
            return "it is muted"
        if stream.learner.segments:
            return None
        if not stream.layout.names and self._table.seen(stream):
            return "its records have had no value to watch"
        warmup, kept = self._policy.settings.detector.warmup, len(self._table.kept(stream))
        if (records := sum(map(len, stream.learner.warmup)) + kept) < warmup:
            return f"it is warming up: {records} of {warmup} records"
        return "its first model is not ready: no feature has enough readings, or the fit failed"


def _ranges(stream: Stream) -> list[Range]:
    layout, model = stream.layout, stream.learner.model
    if model is None:
        return [Range(feature.name) for feature in layout.features]
    values = gather(list(stream.learner.segments.values()), layout.names).values
    watched = np.isin(layout.names, model.columns) & np.isfinite(values).any(axis=0)
    values[:, ~watched] = 0
    in_units = layout.in_units(values)
    usual = {model.columns[one.column]: int(one.usual) for one in model.rarities}
    ranges = []
    for owner, column in enumerate(np.flatnonzero(~layout.inputs["cosine"]).tolist()):
        feature = layout.features[owner]
        if not watched[column]:
            ranges.append(Range(feature.name))
        elif feature.kind == "category":
            ranges.append(Range(feature.name, usual=stream.texts.get(usual[layout.names[column]])))
        else:
            own = in_units[:, owner]
            if feature.kind == "angle":  # Measured from the far side of its mean, then turned back.
                far = layout.in_units(np.nanmean(values, axis=0))[owner] - 180
                low, middle, high = (np.nanquantile((own - far) % 360, _USUAL_RANGE) + far) % 360
            else:
                low, middle, high = np.nanquantile(own, _USUAL_RANGE)
            ranges.append(
                Range(feature.name, rounded(low, 7), rounded(middle, 7), rounded(high, 7))
            )
    return ranges


def _modes(stream: Stream) -> list[Mode]:
    layout, model = stream.layout, stream.learner.model
    if model is None:
        return []
    steady = ~np.array([column.category for column in layout.columns])
    index = index_of(layout.names, model.columns)
    steady &= select(model.slopes, index) == 0
    modes = []
    for view, share in zip(model.modes, model.shares, strict=True):
        usual = layout.in_units(np.where(steady, select(view.scaling.centre, index), np.nan))
        pairs = zip(layout.features, usual.tolist(), strict=True)
        values = {feature.name: rounded(one, 7) for feature, one in pairs if not math.isnan(one)}
        modes.append(Mode(round(share, 3), values))
    return modes


def _known(value: float | None) -> float | None:
    return None if value is None or math.isnan(value) else value
