import pytest

from streamer.tools import pace


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(pace, "time", Clock())
    return pace.time


def test_time_spent_on_each_item_does_not_slow_the_rate(clock):
    times = []
    for _ in pace.paced(range(5), 4):
        times.append(clock.now)
        clock.sleep(0.125)
    assert times == [0, 0.25, 0.5, 0.75, 1]


def test_a_long_stall_is_not_made_up_for_in_one_burst(clock):
    for item in pace.paced(range(42), 4):
        if item == 0:
            clock.sleep(60)
    assert clock.now == 69
