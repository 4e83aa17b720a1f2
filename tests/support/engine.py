"""The engine on arrays, and streams to feed it."""

from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
from scipy.signal import lfilter

from streamer.engine import Engine
from streamer.events import FileSource
from streamer.records import Batch, Feature
from streamer.settings.detection import DetectionSettings


def noise(n, d=4, autocorrelation=0.0, seed=0):
    """Gaussian rows of unit variance."""
    white = np.random.default_rng(seed).normal(size=(n + 200, d))
    return lfilter([np.sqrt(1 - autocorrelation**2)], [1, -autocorrelation], white, axis=0)[200:]


def batch(values, start=0, times=None, keys=None, texts=None, features=None):
    """With no `features`, the columns are called f0, f1 and so on."""
    n, d = np.shape(values)
    features = tuple(features or (Feature(f"f{i}") for i in range(d)))
    names, index = np.unique([""] * n if keys is None else keys, return_inverse=True)
    times = np.full(n, np.nan) if times is None else np.asarray(times, float)
    offsets = np.arange(start, start + n)
    columns = np.array(values, float), times, offsets, 0 * offsets, index
    return Batch(*columns, names.tolist(), texts or {}, features)


def engine(priors=None, explain_all=False, bands=False, timezone="UTC", **settings):
    origin = FileSource("rows", 0)
    return Engine(DetectionSettings(**settings), origin, priors, explain_all, bands, timezone)


@dataclass
class Feed:
    """An engine, and all that it has put out."""

    engine: Engine
    features: list | None = None
    scores: np.ndarray = field(default_factory=lambda: np.empty(0))
    events: list = field(default_factory=list)
    refits: list = field(default_factory=list)

    def send(self, values, **columns):
        output = self.engine.process(
            batch(values, len(self.scores), features=self.features, **columns)
        )
        self.refits += [len(self.scores) + row for row in output.refits]
        self.scores = np.append(self.scores, output.scores)
        self.events += output.events
        return self

    @property
    def flagged(self):
        return self.scores > 1

    def of_type(self, kind):
        return [event for event in self.events if event.type == kind]

    def opened(self, kind):
        return [event for event in self.of_type("opened") if event.kind == kind]

    @property
    def opened_at(self):
        return [event.source.row for event in self.of_type("opened")]


def run(values, features=None, times=None, keys=None, texts=None, **settings):
    feed = Feed(engine(**settings), features)
    return feed.send(values, times=times, keys=keys, texts=texts)


HOUR, DAY = 3600.0, 86400.0
MONDAY = 1_772_409_600.0
"""2 March 2026, in UTC."""


def clock(days, minutes=5):
    return MONDAY + np.arange(0, days * DAY, 60 * minutes)


def during(times, day, hour=0, hours=24):
    start = MONDAY + day * DAY + hour * HOUR
    return (times >= start) & (times < start + hours * HOUR)


def pump(load, seed=0):
    """Flow, pressure, current and vibration at each `load`, where 0 stands still."""
    load = load * (1 + 0.03 * noise(len(load), 1, 0.8, seed)[:, 0])
    exact = np.column_stack([80 * load, 1.5 + 4 * load**2, 6 + 25 * load, 1 + 1.5 * load])
    errors = noise(len(load), 4, seed=seed + 1000) * [0.7, 0.04, 0.25, 0.06]
    return (exact + errors) * (load > 0)[:, None]


def exchanger(running, seed=0):
    """Flow, inlet, outlet and casing. The outlet follows the inlet to 0.1, or with no flow to 2."""
    inlet = 50 + 5 * noise(len(running), 1, 0.9, seed)[:, 0]
    errors = noise(len(running), 4, 0, seed + 99)
    flow = running * (10 + errors[:, 0]) + 0.1 * errors[:, 2]
    outlet = 0.8 * inlet + np.where(running, 0.1, 2) * errors[:, 1]
    return np.column_stack([flow, inlet, outlet, 0.6 * inlet + 0.1 * errors[:, 3]])


def day_of(event):
    """Days since MONDAY."""
    return (datetime.fromisoformat(event.time).timestamp() - MONDAY) / DAY
