"""The daemon's engine behind River's two methods."""

import math
import warnings
from collections.abc import Hashable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal

import numpy as np
from river.base import AnomalyDetector

from streamer.engine import Engine
from streamer.engine.output import Work
from streamer.events import Event, FileSource
from streamer.model.cycles import DATED
from streamer.records import Batch, Feature
from streamer.settings.detection import DetectionSettings, DetectorSettings, WindowSettings
from streamer.state.envelope import FORMAT
from streamer.state.migrations import upgraded

_DETECTOR, _WINDOW = DetectorSettings(), WindowSettings()
_ORIGIN = FileSource("", 0)

Values = dict[Hashable, float]


class StreamDetector(AnomalyDetector):
    """The whole detector, one record at a time: window, refits, calibration and incidents.

    It has no score until it has learned `warmup` records: `score_one` gives NaN until then. After
    that, higher is stranger and above 1 is anomalous. Teach it every record, in order: it keeps
    faults out of its window by itself. Features are numbers, bound by name.

    Parameters
    ----------
    features
        The names to read. By default, all that have a value during the warm-up.
    time
        The name of a field that holds a `datetime` or epoch seconds, and is no feature.
    fill
        Stands in for a value that is absent, None or not finite. By default it is a gap.
    warmup
        The first records, which only train.
    false_alarm_rate
        The share of normal records that should score above 1, on a stationary stream.
    span
        With `time`, the least time that the window covers, in seconds or as text such as "24h".
    adapt_after
        Records after which a lasting departure becomes the new normal, "auto" or "never".

    Attributes
    ----------
    events
        The incident events that the last `learn_one` raised.

    Examples
    --------
    >>> detector = StreamDetector()
    >>> detector.score_one({"flow": 10, "pressure": 2})
    nan
    >>> for flow, pressure in np.random.default_rng(0).normal([10, 2], 0.1, size=(600, 2)):
    ...     detector.learn_one({"flow": flow, "pressure": pressure})
    >>> detector.score_one({"flow": 10, "pressure": 2}) < 1
    True
    >>> detector.score_one({"flow": 10, "pressure": 5}) > 1
    True
    >>> detector.learn_one({"flow": 10, "pressure": 5})
    >>> [(event.type, event.features[0].name) for event in detector.events]
    [('opened', 'pressure')]
    """

    def __init__(
        self,
        features: Sequence[Hashable] | None = None,
        time: Hashable | None = None,
        fill: float | None = None,
        warmup: int = _DETECTOR.warmup,
        false_alarm_rate: float = _DETECTOR.false_alarm_rate,
        span: float | str = _WINDOW.span,
        adapt_after: int | Literal["auto", "never"] = _WINDOW.adapt_after,
    ) -> None:
        if features is not None and (isinstance(features, str) or not len(features)):
            raise ValueError(f"features must be a list of one or more names, got {features!r}")
        self.features = features
        self.time = time
        self.fill = fill
        self.warmup = warmup
        self.false_alarm_rate = false_alarm_rate
        self.span = span
        self.adapt_after = adapt_after
        self.events: list[Event] = []
        self._settings = self._read_parameters()
        self._names: dict[Hashable, None] = dict.fromkeys(() if features is None else features)
        self._early: list[tuple[Values, float]] = []
        self._engine: Engine | None = None
        self._position = 0
        self._warned = False

    def score_one(self, x: Mapping[Any, Any]) -> float:
        """The score that the daemon would give `x` as its next record. Nothing changes.

        NaN during the warm-up, and for a record with none of the features. The first record of a
        scheduled job may score higher here, as only `learn_one` recognises the job.
        """
        if self._engine is None:
            self._read(x)  # A value that is no number is an error even now.
            return math.nan
        return self._engine.peek(self._work) if self._load(x) else math.nan

    def learn_one(self, x: Mapping[Any, Any]) -> None:
        """Take `x` as the next record, unless it has none of the features."""
        self.events = []
        if self._engine is None:
            self._warm_up(*self._read(x))
            return
        self._warn_of_new_names(x)
        if self._load(x):
            self._work.batch.offsets[0], self._position = self._position, self._position + 1
            self._engine.take(self._work)
            self.events = self._work.take_events()

    def _warm_up(self, values: Values, when: float) -> None:
        self._early += [(values, when)] * bool(values)
        if len(self._early) >= self.warmup:
            records, self._early = self._early, []
            seen = {name for earlier, _ in records for name in earlier}
            self._names = self._names or dict.fromkeys(sorted(seen, key=repr))
            self.events = self._new_engine().process(self._batch(records)).events
            self._position += len(records)

    def _new_engine(self) -> Engine:
        self._engine = Engine(self._settings, _ORIGIN)
        self._work = Work(self._batch([({}, math.nan)]), _ORIGIN, "UTC")
        return self._engine

    def _load(self, x: Mapping[Any, Any]) -> bool:
        """Put `x` into the batch of one that every call uses. False if it has no reading."""
        values, when = self._read(x)
        arrays = self._work.arrays
        arrays.values[0] = [values.get(name, math.nan) for name in self._names]
        arrays.times[0], arrays.local[0] = when, when if 0 <= when < DATED else math.nan
        return bool(values)

    def __getstate__(self) -> dict[str, Any]:
        """The engine goes as the parts that the daemon would store."""
        parts = self._engine.dump(whole=True) if self._engine else {}
        stored = {name: part for name, part in parts.items() if part is not None}
        state = vars(self) | dict.fromkeys(("_engine", "_settings", "_work"))
        return state | {"_format": FORMAT, "_stored": stored}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        stored_format, parts = vars(self).pop("_format", 1), vars(self).pop("_stored")
        if stored_format > FORMAT:
            raise ValueError(f"the pickle has format {stored_format}, from a newer streamer")
        self._settings = self._read_parameters()
        parts = upgraded(parts, stored_format, self._features(), _ORIGIN, "UTC")
        if parts:
            (engine := self._new_engine()).load(parts)
            engine.fit_in_place()

    def _read_parameters(self) -> DetectionSettings:
        detector = {"warmup": self.warmup, "false_alarm_rate": self.false_alarm_rate}
        window = {"span": self.span, "adapt_after": self.adapt_after}
        return DetectionSettings.model_validate({"detector": detector, "window": window})

    def _features(self) -> tuple[Feature, ...]:
        return tuple(Feature(str(name), fill=self.fill) for name in self._names)

    def _read(self, x: Mapping[Any, Any]) -> tuple[Values, float]:
        """The record's finite feature values, and its time."""
        names = self._names or [name for name in x if name != self.time]
        finite = {
            name: number
            for name in names
            if math.isfinite(number := v if type(v := x.get(name)) is float else _number(name, v))
        }
        when = None if self.time is None else x.get(self.time)
        if isinstance(when, datetime) and when == when:  # pandas' NaT is a datetime
            when = when.replace(tzinfo=when.tzinfo or UTC).timestamp()
        elif isinstance(when, datetime):
            when = None
        return finite, _number(self.time, when)

    def _batch(self, records: Sequence[tuple[Values, float]]) -> Batch:
        rows = [[values.get(name, math.nan) for name in self._names] for values, _ in records]
        times = np.array([when for _, when in records])
        zeros = np.zeros(len(records), np.int64)
        offsets = self._position + np.arange(len(rows))
        return Batch(np.array(rows), times, offsets, zeros, zeros, features=self._features())

    def _warn_of_new_names(self, x: Mapping[Any, Any]) -> None:
        if self._warned or self._engine is None or self.features is not None:
            return
        if new := [name for name in x if name not in self._names and name != self.time]:
            self._warned = True
            message = f"Features with no value in the warm-up are ignored, such as {new[0]!r}"
            warnings.warn(message, stacklevel=3)


def _number(name: Hashable, value: Any) -> float:
    try:
        return math.nan if value is None else float(value)
    except (TypeError, ValueError):
        raise ValueError(
            f"{name!r} is {value!r}, not a number: encode it, or leave it out with `features`"
        ) from None
