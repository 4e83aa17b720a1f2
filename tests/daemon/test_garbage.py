import gc
import weakref
from types import SimpleNamespace

import pytest

from streamer.daemon import garbage

BACKLOG = 32 << 20
"""Bytes fetched between two turns."""


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture
def collector():
    threshold = gc.get_threshold()
    yield garbage.Collector()
    gc.set_threshold(*threshold)
    gc.unfreeze()


@pytest.mark.parametrize(
    ("cost", "fetched", "interval"), [(0.0, BACKLOG, 1.0), (0.05, BACKLOG, 10.0), (0.0, 0, 121.0)]
)
def test_a_lone_cycle_is_freed_by_the_clock_and_later_if_collecting_is_slow_or_input_is_scarce(
    collector, monkeypatch, cost, fetched, interval
):
    cpu = iter([0.0, cost] * 2)
    clock = SimpleNamespace(monotonic=lambda: 0.0, thread_time=lambda: next(cpu))
    monkeypatch.setattr(garbage, "time", clock)
    cycle = Cycle()
    watched = weakref.ref(cycle)
    collector.turn(BACKLOG)  # the cycle survives into the oldest generation
    del cycle

    clock.monotonic = lambda: 0.9 * interval
    collector.turn(fetched)
    assert watched() is not None

    clock.monotonic = lambda: 1.1 * interval
    collector.turn(fetched)
    assert watched() is None
