"""What an operator can see of a stream."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np

from streamer.detector.incidents import rounded
from streamer.detector.stream import Stream
from streamer.detector.window import gather
from streamer.engine.policy import Policy
from streamer.engine.roster import Roster
from streamer.events import Event, Kind, Verdict, Withheld
from streamer.model.arrays import WEEK, index_of, select
from streamer.model.expectation import CALENDAR, SIBLINGS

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
    members: int | None = None
    """How many keys it is the median of, if it is a fleet's stream."""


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
    withheld: Withheld | None
    """Why nobody was told of it."""


class Inspection(msgspec.Struct, frozen=True):
    """What a stream has learned. Values are in the user's units, and times in seconds."""

    features: list[Range]
    modes: list[Mode]
    cycles: dict[str, str]
    """By feature: `day`, `week`, or such as `7-hour cycle`."""
    last_time: float | None
    incidents: list[PastIncident]
    """The newest first."""
    unscored: str | None
    withheld: dict[Withheld, int]
    """Records that scored far above 1 and opened no incident, by reason."""
    siblings: list[str]
    """The features whose expected values rest on the key's siblings."""
    inputs: list[str]


def statuses(streams: Sequence[Stream], roster: Roster, policy: Policy) -> list[StreamStatus]:
    keys, times = [one.key or "" for one in streams], [_last_time(one, roster) for one in streams]
    muted_last, muted_now = (
        policy.muted(keys, np.arange(len(keys)), np.array(moments, float)).tolist()
        for moments in (times, [roster.clock.now] * len(keys))
    )
    return list(map(_status, streams, times, muted_last, muted_now, [policy] * len(keys)))


def inspect(stream: Stream, key: str, roster: Roster, policy: Policy) -> Inspection:
    """`key` is the stream's own, or one that the shared stream has scored."""
    time = _last_time(stream, roster) if stream.key == key else math.nan
    memory, layout = stream.memory, stream.layout
    untold = {one.id: one.withheld for one in memory.incidents}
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
            untold.get(name, one.withheld),
        )
        for name, one in reversed(memory.cases.by_id.items())
        if one.key == key
    ]
    cyclic = related = list[str]()
    period = "day"
    if stream.scorer and memory.model:
        expectation = memory.model.expectation
        owners = layout.owners[index_of(memory.model.names, layout.names)]
        cyclic, related = (
            [layout.features[i].name for i in np.unique(owners[expectation.outer[:, part] > 0])]
            for part in (CALENDAR, SIBLINGS)
        )
        period = "week" if memory.model.weekly else period
        period = (
            period if expectation.period == WEEK else f"{expectation.period / 3600:.3g}-hour cycle"
        )
    return Inspection(
        _ranges(stream),
        _modes(stream),
        dict.fromkeys(cyclic, period),
        _known(time),
        cases,
        _unscored(stream, policy.is_muted(key, time), policy),
        dict(memory.withheld),
        related,
        [one.name for one in layout.features if one.role == "input"],
    )


def readings(stream: Stream) -> list[tuple[str, float, float]]:
    """Each watched number's last reading, and what was expected of it."""
    layout, state = stream.layout, stream.live.state
    unread = (state["absent"] > 0) | np.array([one.category for one in layout.columns])
    pairs = layout.in_units(np.where(unread, np.nan, [state["last"], state["expected"]])).tolist()
    every = zip((feature.name for feature in layout.features), *pairs, strict=True)
    return [one for one in every if math.isfinite(one[1] + one[2])]


def _last_time(stream: Stream, roster: Roster) -> float:
    return float(
        stream.live.heads["time"][0] if stream.id < 0 else roster.presence["time"][stream.id]
    )


def _status(
    stream: Stream, time: float, muted: bool, muted_now: bool, policy: Policy
) -> StreamStatus:
    memory, is_own = stream.memory, stream.key is not None
    told = [(one.latest, _known(one.start)) for one in memory.incidents if one.latest]
    muted = muted and is_own and not stream.incident("silent key")
    return StreamStatus(
        stream.key or "",
        stream.key is None,
        "incident" if told else "normal" if memory.learner.segments else "warming_up",
        stream.seen,
        policy.settings.detector.warmup,
        memory.version,
        stream.seen - memory.learner.fitted_at if memory.version else 0,
        memory.fitted_time,
        _known(float(stream.live.heads["score"][0])),
        memory.cases.count("real"),
        memory.cases.count("normal"),
        tuple(told),
        _known(time),
        muted or (muted_now and is_own),
        len(memory.model.shares) if memory.model else 0,
        _unscored(stream, muted, policy),
        None if memory.members is None else len(memory.members),
    )


def _unscored(stream: Stream, muted: bool, policy: Policy) -> str | None:
    learner, warmup = stream.memory.learner, policy.settings.detector.warmup
    if muted:
        return "it is muted"
    if learner.segments:
        return None
    if stream.seen and all(one.input for one in stream.layout.columns):
        return "its records have had no value to watch"
    if (records := sum(map(len, learner.warmup)) + stream.live.count) < warmup:
        return f"it is warming up: {records} of {warmup} records"
    return "its first model is not ready: no feature has enough readings, or the fit failed"


def _ranges(stream: Stream) -> list[Range]:
    layout, model = stream.layout, stream.memory.model
    if model is None:
        return [Range(feature.name) for feature in layout.features]
    values = gather(stream.memory.learner.window, layout.names).values
    watched = np.isin(layout.names, model.names) & np.isfinite(values).any(axis=0)
    values[:, ~watched] = 0
    in_units = layout.in_units(values)
    usual = {model.names[one.column]: int(one.usual) for one in model.rarities}
    ranges = []
    for owner, column in enumerate(np.flatnonzero(~layout.readings["cosine"]).tolist()):
        feature = layout.features[owner]
        if not watched[column]:
            ranges.append(Range(feature.name))
        elif feature.kind == "category":
            ranges.append(
                Range(feature.name, usual=stream.memory.texts.get(usual[layout.names[column]]))
            )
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
    layout, model = stream.layout, stream.memory.model
    if model is None:
        return []
    steady = ~np.array([column.category for column in layout.columns])
    index = index_of(layout.names, model.names)
    columns = model.expectation.columns
    steady &= select(columns["slope"], index) == 0
    modes = []
    for centre, share in sorted(
        zip(model.expectation.modes[:, 0], model.shares, strict=True), key=lambda pair: -pair[1]
    ):
        centre = select(columns["centre"] + columns["scale"] * centre, index)
        usual = layout.in_units(np.where(steady, centre, np.nan))
        pairs = zip(layout.features, usual.tolist(), strict=True)
        values = {feature.name: rounded(one, 7) for feature, one in pairs if not math.isnan(one)}
        modes.append(Mode(round(share, 3), values))
    return modes


def _known(value: float | None) -> float | None:
    return None if value is None or math.isnan(value) else value
