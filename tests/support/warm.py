"""Importing this module compiles the detector's loops, or loads them from Numba's cache.

`make test` does so before its workers start, or each of them would compile the same code. So does
the server that forks daemons, since a daemon that is killed early would never fill the cache.
"""

import itertools

import numpy as np
from threadpoolctl import threadpool_limits

from streamer.decode import Decoder
from streamer.events import KafkaSource
from streamer.pipeline import Pipeline
from streamer.records import Messages
from streamer.settings.load import load_settings
from tests.support import workload

_MESSAGES = 2400
"""Enough for each of a fleet's keys to reach its first incident."""


def _score(siblings):
    settings = load_settings(None, [f"{k}={v}" for k, v in workload.SETTINGS.items()], {}, {})
    source = workload.messages(0, siblings=siblings)
    keys, values = zip(*itertools.islice(source, _MESSAGES), strict=True)
    messages = Messages(values, keys, np.arange(_MESSAGES), np.arange(_MESSAGES))
    Pipeline(settings, KafkaSource("warm", 0, 0)).process(Decoder(settings).decode(messages))


with threadpool_limits(1):  # A thread pool does not survive a fork.
    _score(siblings=False)
    _score(siblings=True)
