"""A fleet whose keys each send 8 readings a second, and the state that it has after a while."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from scipy.signal import lfilter

from benchmarks.quality.detector import batch
from streamer.engine import Engine
from streamer.events import KafkaSource
from streamer.records import Batch
from streamer.settings.detection import DetectionSettings
from streamer.state import Checkpoint, Head, format2, format3

FEATURES = [f"f{number}" for number in range(8)]
NOW = 1_780_000_000
"""The event time at which the measurement begins."""
AUTOCORRELATION = 0.9
DEVIATION = 0.06
"""Readings lie about 0.5, and so between 0 and 1, as HalfSpaceTrees needs."""
AGES = {"young": (600, 3600), "mature": (90_000, 110_000)}
"""The least and most seconds that keys have run for. A window is full after a day."""
_MIXING = np.eye(8) + 0.3 * np.random.default_rng(0).normal(size=(8, 8))
_MIXING *= DEVIATION / np.linalg.norm(_MIXING, axis=0)
_MESSAGE = (
    b'{"unit":"unit-%d","time":%d,' + ",".join(f'"{f}":%.4f' for f in FEATURES).encode() + b"}"
)


def readings(random: np.random.Generator, seconds: int, keys: int) -> np.ndarray:
    """(seconds, keys, 8), smooth in time and correlated with each other."""
    noise = random.standard_normal((seconds, keys, len(FEATURES)), np.float32)
    smooth = lfilter([np.sqrt(1 - AUTOCORRELATION**2)], [1, -AUTOCORRELATION], noise, axis=0)
    return 0.5 + smooth @ _MIXING


def key_name(number: int) -> str:
    return f"unit-{number}"


def message(key: int, second: int, row: list[float]) -> bytes:
    return _MESSAGE % (key, NOW + second, *row)


def one_second(values: np.ndarray, second: int, first: int, stop: int) -> Batch:
    """The records of the keys from `first` to `stop`, out of all keys' `values`."""
    rows = values[first:stop]
    times, names = np.full(len(rows), float(NOW + second)), map(key_name, range(first, stop))
    return batch(
        FEATURES, rows, times, second * len(values) + first, np.arange(len(rows)), [*names]
    )


def checkpoint(topic: str, partition: int, partitions: int, parts: dict) -> Checkpoint:
    """At the start of a topic, for the group of the same name."""
    offsets = dict.fromkeys(("offset", "feedback_offset"), 0)
    unknown = dict.fromkeys(("topic_id", "feedback_topic_id", "version", "settings"), "")
    place = {"group": topic, "topic": topic, "partition": partition, "partitions": partitions}
    return Checkpoint(Head(key=("unit",), **place, **offsets, **unknown), parts)


@dataclass(frozen=True)
class Veterans:
    """A few keys of different ages, which the engine has really learned.

    Learning 10,000 keys for a day each would take hours, so a fleet's keys are copies of these.
    """

    parts: list[dict[str, bytes]]
    """Of each key, by kind."""
    common: dict[str, bytes]
    """The partition's own parts."""
    last: np.ndarray
    """(keys, 8) each one's last readings."""

    @classmethod
    def learn(cls, ages: tuple[int, int], count: int) -> "Veterans":
        history = readings(np.random.default_rng(1), ages[1], count)
        born = ages[1] - np.linspace(*ages, count).astype(int)
        keys = list(map(key_name, range(count)))
        engine = Engine(DetectionSettings(), KafkaSource("", 0, 0))
        for start in range(0, ages[1], 512):
            alive = np.arange(start, min(start + 512, ages[1]))[:, None] >= born
            second, key = np.nonzero(alive)
            times = (NOW - ages[1] + start + second).astype(float)
            engine.process(batch(FEATURES, history[start + second, key], times, 0, key, keys))
        engine.resolve_idle()  # An incident's id is its own, so none may be copied.
        parts, common = [{} for _ in keys], {}
        for name, content in engine.dump().items():
            kind, _, key = name.partition("/")
            if content is not None:
                (parts[keys.index(key)] if key else common)[kind] = content
        return cls(parts, common, history[-1])

    def state(self, numbers: range) -> dict[str, bytes]:
        """The engine's parts for a partition of these keys."""
        roster = format3.decode(self.common, "roster", format2.RosterV2)
        places = [roster.keys.index(key_name(number % len(self.parts))) for number in numbers]
        presence = np.frombuffer(roster.presence, format2.PRESENCE)[places].tobytes()
        roster = replace(roster, keys=list(map(key_name, numbers)), presence=presence)
        return (
            self.common
            | {"roster": format3.encode(roster)}
            | {
                f"{kind}/{key_name(number)}": content
                for number in numbers
                for kind, content in self.parts[number % len(self.parts)].items()
            }
        )

    def engine(self, keys: int) -> Engine:
        engine = Engine(DetectionSettings(), KafkaSource("", 0, 0))
        engine.load(self.state(range(keys)))
        for refit in engine.take_refits():
            engine.deliver(refit, refit.run())
        return engine

    def seconds(self, keys: int, shared: float = 0.0):
        """(keys, 8) for each second. A copy begins where its veteran was, then goes its own way,
        but for the `shared` part of its variance."""
        random = np.random.default_rng(2)
        now = self.last[np.arange(keys) % len(self.parts)] - 0.5
        while True:
            own, common = random.normal(size=now.shape), random.normal(size=len(FEATURES))
            noise = (np.sqrt(1 - shared) * own + np.sqrt(shared) * common) @ _MIXING
            now = AUTOCORRELATION * now + np.sqrt(1 - AUTOCORRELATION**2) * noise
            yield 0.5 + now
