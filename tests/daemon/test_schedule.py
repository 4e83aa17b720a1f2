import itertools

from streamer.daemon.schedule import Schedule
from streamer.settings.daemon import DaemonSettings


def gaps_between_checkpoints(input_per_second, state_bytes):
    schedule, times = Schedule(DaemonSettings(), now=0, stored=0, committed=0), [0]
    for second in range(1, 2000):
        schedule.read(input_per_second)
        if schedule.state_is_due(second, position=second):
            schedule.commit_began(second, second, with_state=True)
            schedule.commit_ended(state_bytes)
            times.append(second)
    return [b - a for a, b in itertools.pairwise(times)]


def test_small_state_is_stored_at_the_interval():
    assert set(gaps_between_checkpoints(10_000, state_bytes=50_000)) == {30}


def test_large_state_waits_until_the_input_is_twice_its_size():
    assert set(gaps_between_checkpoints(10_000, state_bytes=2_000_000)[1:]) == {400}


def test_huge_state_waits_no_longer_than_the_maximum():
    assert gaps_between_checkpoints(10_000, state_bytes=10**9) == [30, 900, 900]


def test_a_partition_that_has_not_moved_commits_nothing():
    schedule = Schedule(DaemonSettings(), now=0, stored=7, committed=7)
    assert not schedule.state_is_due(10_000, 7)
    assert not schedule.offset_is_due(10_000, 7)
    assert [schedule.offset_is_due(now, 8) for now in (4, 5)] == [False, True]
