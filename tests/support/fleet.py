"""Eight keys that share a load, and an engine behind their fleet."""

import numpy as np

from streamer.detector.siblings import Fleets, Stored
from streamer.state import format3
from tests.support.engine import batch, clock, day_of, engine, noise

TIMES, KEYS = clock(12, minutes=10), [f"k{number}" for number in range(8)]
LOAD = 50 + 8 * noise(len(TIMES), 1, 0.95, seed=9)[:, 0]


def readings(sizes=1.0):
    """(times, keys, 2): a flow that follows the shared load, and a pressure that does not."""
    errors = noise(len(TIMES), 2 * len(KEYS)).reshape(-1, len(KEYS), 2)
    flow = LOAD[:, None] * sizes * (1 + 0.005 * errors[..., 0])
    return np.stack([flow, 4 + 0.02 * errors[..., 1]], axis=2)


def records(values, offsets=0.0, sent=True):
    times = TIMES[:, None] + offsets + np.zeros(len(KEYS))
    keys, sent = np.tile(KEYS, (len(TIMES), 1)), np.broadcast_to(sent, times.shape)
    order = np.argsort(
        np.where(np.abs(times - TIMES[:, None]) > 600, TIMES[:, None], times)[sent], kind="stable"
    )
    return values[sent][order], times[sent][order], keys[sent][order]


class Plant:
    features = None

    def __init__(self, siblings=True, **settings):
        self.settings, self.fleets, self.engine = (
            settings,
            Fleets(100 * siblings),
            engine(**settings),
        )
        self.events, self.scores, self.sent = [], {}, 0

    def send(self, values, times, keys, until=None):
        rows = slice(self.sent, until)
        sent = batch(values[rows], self.sent, times[rows], keys[rows], features=self.features)
        self._score(self.fleets.push(sent))
        self.sent = until
        if until is None:
            self._score(self.fleets.flush(np.inf))
        return self

    def restart(self):
        parts, self.engine = self.engine.dump(whole=True), engine(**self.settings)
        self.engine.load(parts)
        self.fleets.state = format3.decode({"": format3.encode(self.fleets.state)}, "", Stored)

    def opened(self, after=7):
        return [one for one in self.events if one.type == "opened" and day_of(one) > after]

    def _score(self, released):
        output = self.engine.process(released.batch)
        self.events += output.events
        self.scores |= dict(
            zip(released.batch.offsets.tolist(), output.scores.tolist(), strict=True)
        )
