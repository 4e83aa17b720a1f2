import gc
import weakref
from types import SimpleNamespace

import pytest

from streamer.daemon import garbage


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture
def collector():
    threshold = gc.get_threshold()
    yield garbage.Collector()
    gc.set_threshold(*threshold)
    gc.unfreeze()


@pytest.mark.parametrize(("cost", "interval"), [(0.0, 1.0), (0.05, 10.0)])
def test_a_lone_cycle_is_freed_by_the_clock_and_later_if_collecting_is_slow(
    collector, monkeypatch, cost, interval
):
    cpu = iter([0.0, cost] * 2)
    clock = SimpleNamespace(monotonic=lambda: 0.0, thread_time=lambda: next(cpu))
    monkeypatch.setattr(garbage, "time", clock)
    cycle = Cycle()
    watched = weakref.ref(cycle)
    collector.turn()  # the cycle survives into the oldest generation
    del cycle

    clock.monotonic = lambda: 0.9 * interval
    collector.turn()
    assert watched() is not None

    clock.monotonic = lambda: 1.1 * interval
    collector.turn()
    assert watched() is None
