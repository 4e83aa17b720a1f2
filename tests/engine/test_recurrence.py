"""Faults that return, jobs that keep a schedule, and why a high score opens nothing."""

import numpy as np
import pytest

from streamer.detector.incidents import Case, Cases
from streamer.events import Feedback
from streamer.records import Feature, Priors
from tests.support.engine import (
    DAY,
    HOUR,
    MONDAY,
    Feed,
    batch,
    clock,
    day_of,
    during,
    engine,
    noise,
    run,
)


def with_bursts(times, days, hours=1.0, size=40):
    values = 100 + noise(len(times), 1)
    for day in days:
        values[during(times, day, 0, hours)] += size
    return values


def opened_days(feed):
    return [pytest.approx(day_of(event), abs=0.03) for event in feed.opened("novelty")]


def reasons(feed):
    return set(feed.engine.inspect("").withheld)


def test_a_fault_at_odd_hours_opens_each_time_and_counts_its_recurrences():
    times, days = clock(38, minutes=5), [15.2, 19.7, 23.1, 27.9, 31.4, 36.6]
    feed = run(with_bursts(times, days), times=times)
    assert opened_days(feed) == days
    assert [event.recurrence for event in feed.opened("novelty")] == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(("period", "length"), [(1, 24), (7, 43)])
def test_a_new_job_opens_twice_and_is_then_known(period, length):
    times = clock(length, minutes=10)
    days = np.arange(20.3, length, period)
    feed = run(with_bursts(times, days), times=times)
    assert opened_days(feed) == days[:2].tolist()


@pytest.mark.parametrize("dates", [(30, 60, 91, 121), (29, 59, 90, 120)], ids=["1st", "last"])
def test_a_monthly_job_is_withheld_from_its_third_run_but_not_on_another_day(dates):
    times, days = clock(135, minutes=30), [*(day + 0.125 for day in dates), 130.125]
    feed = run(with_bursts(times, days, hours=3), times=times)
    assert opened_days(feed) == [*days[:2], days[-1]]
    assert reasons(feed) == {"schedule"}


def test_a_frequent_incident_pushes_no_rare_one_out_of_memory():
    cases = Cases()
    for n, way in enumerate(["monthly", *["daily"] * 40, "weekly"]):
        times = {"opened": 0.0, "resolved": 1.0, "first": n, "last": n}
        cases.by_id[str(n)] = Case(
            key="", kind="novelty", score=2, feature="", leads=[way], **times
        )
        cases.prune(32)
    assert [*map(int, cases.by_id)] == [0, *range(11, 42)]


def test_a_job_that_runs_far_longer_or_harder_opens_again():
    times = clock(24, minutes=10)
    for late in (with_bursts(times, [22.3], hours=4), with_bursts(times, [22.3], size=200)):
        values = np.maximum(with_bursts(times, [20.3, 21.3]), late)
        assert int(day_of(run(values, times=times).opened("novelty")[-1])) == 22


def test_a_normal_verdict_resolves_at_once_and_withholds_the_next_with_its_reason():
    times = clock(20)
    values, judged = with_bursts(times, [15, 18.4], hours=2), 15 * 288 + 12
    feed = run(values[:judged], times=times[:judged])
    [resolved] = feed.engine.feedback(Feedback(feed.events[0].incident, "normal"))
    assert (resolved.type, resolved.reason) == ("resolved", "new_normal")
    assert len(feed.send(values[judged:], times=times[judged:]).opened("novelty")) == 1


def test_every_high_score_outside_an_incident_has_a_reason():
    values, random = noise(9000, 2), np.random.default_rng(0)
    values[random.integers(9000, size=30), 1] += random.uniform(10, 60, 30)
    detector = engine(incidents={"min_score": 100})
    output = detector.process(batch(values, times=clock(32)[:9000]))
    rows, why = zip(*output.withheld, strict=True)
    assert not output.events or min(event.score for event in output.events) > 100
    assert set(np.flatnonzero((output.scores > 20) & (output.scores < 100))) <= set(rows)
    assert set(why) <= {"ordinary", "young", "min_score"}
    assert sum(detector.inspect("").withheld.values()) == len(rows)


def test_an_incidents_score_is_the_highest_of_its_records_and_its_values_are_the_bands():
    times = clock(12)
    values = with_bursts(times, [10.3], size=15)
    output = engine(bands=True).process(batch(values, times=times))
    first, last = output.events[0], output.events[-1]
    assert last.score == pytest.approx(
        output.scores[first.source.row : last.source.row].max(), 1e-4
    )
    assert first.features[0].expected == pytest.approx(
        output.bands.expected[first.source.row, 0], 1e-5
    )


@pytest.mark.parametrize("days", [0.3, 2, 5])
def test_a_lasting_fault_is_always_in_an_incident_and_its_repair_opens_none(days):
    times = clock(22)
    values, fault = noise(len(times), 3), during(times, 12, 0, 24 * days)
    values[fault] += 20
    events = run(values, times=times).events
    assert max(day_of(one) for one in events if one.type == "opened") < 12 + days
    assert min(day_of(one) for one in events if one.reason == "recovered") >= 12 + days
    assert len({one.incident for one in events}) == sum(one.type == "resolved" for one in events)


def test_history_is_learned_as_records_are():
    times = clock(42, minutes=10)
    values, known = with_bursts(times, np.arange(6.1, 42, 7), hours=1.5), 28 * 144
    history = batch(values[:known], times=times[:known])
    feed = Feed(engine(Priors(history=history))).send(values[known:], times=times[known:])
    assert not feed.events
    np.testing.assert_array_equal(feed.scores, run(values, times=times).scores[known:])


def test_an_input_explains_is_never_blamed_and_may_leave_its_range():
    times = clock(24, minutes=10)
    weather = 3 * noise(len(times), 1, 0.99)[:, 0] - 20 * during(times, 16, 0, 30)
    heat = (
        40 + 0.7 * weather + 0.3 * noise(len(times), 1, seed=1)[:, 0] + 5 * during(times, 22, 9, 3)
    )
    features = [Feature("weather", role="input"), Feature("heat")]
    feed = run(np.column_stack([weather, heat]), features, times)
    assert opened_days(feed) == [22.375]
    assert {one.name for event in feed.events for one in event.features} == {"heat"}


@pytest.mark.parametrize("seed", range(4))
def test_an_input_that_changes_for_the_first_time_opens_nothing_and_hides_no_later_fault(seed):
    times = clock(26, minutes=10)
    errors, speed = noise(len(times), 2, seed=seed), noise(len(times), 1, 0.97, seed + 9)[:, 0]
    setpoint = 7 + 0.5 * during(times, 20, 9, 999)
    heat = 40 + 4 * speed + 0.3 * errors[:, 1] + 5 * during(times, 25, 9, 3)
    values = np.column_stack([setpoint, speed, setpoint + 0.03 * errors[:, 0], heat])
    features = [Feature("set", role="input"), Feature("speed", role="input")]
    feed = run(values, [*features, Feature("pressure"), Feature("heat")], times)
    assert opened_days(feed) == [25.375]


def test_a_fault_is_found_while_an_input_is_somewhat_beyond_its_range():
    times = clock(24, minutes=10)
    rise = np.interp(times, MONDAY + DAY * np.array([22.2, 22.4]), [0, 1])
    weather = np.tanh(noise(len(times), 1, 0.97)[:, 0]) * (1 - rise) + 2.5 * rise
    heat = 40 + weather + 0.3 * noise(len(times), 1, seed=1)[:, 0] + 4 * during(times, 22, 12, 3)
    features = [Feature("weather", role="input"), Feature("heat")]
    assert opened_days(run(np.column_stack([weather, heat]), features, times)) == [22.5]


def test_the_spread_follows_the_level():
    times = clock(20)
    level = 550 - 450 * np.cos(2 * np.pi * times / DAY)
    values = (
        level * np.exp(noise(len(times), 1)[:, 0] / 12) * np.where(during(times, 18, 0, 2), 0.2, 1)
    )
    feed = run(values[:, None], times=times)
    assert [day for day in map(day_of, feed.opened("novelty")) if day > 7] == [
        pytest.approx(18, abs=0.03)
    ]


def test_a_cycle_of_five_hours_is_learned():
    times = clock(16, minutes=2)
    turn, phase = np.divmod((times - MONDAY) / HOUR, 5)
    values = np.where(turn == 70, 35, 60) * np.interp(phase, [0, 1, 3, 4, 5], [0, 1, 1, 0, 0])
    feed = run(values[:, None] + 0.4 * noise(len(times), 1), times=times)
    assert [int(day) for day in map(day_of, feed.opened("novelty")) if day > 7] == [14]
    assert feed.engine.inspect("").cycles == {"f0": "5-hour cycle"}


def test_a_count_that_stays_at_a_usual_low_is_found_by_its_run():
    times = clock(12, minutes=1)
    counts = np.random.default_rng(0).negative_binomial(2, 0.2, len(times))
    feed = run((counts * ~during(times, 11, 9, 4))[:, None], times=times)
    assert [int(24 * (day_of(one) - 11) - 9) for one in feed.opened("novelty")[-1:]] in ([0], [1])


def test_wandering_features_that_all_stay_above_their_range_open_an_incident():
    times = clock(24)
    values = np.tanh(noise(len(times), 1, 0.98)) + 0.02 * noise(len(times), 6, seed=1)
    rise = np.interp(times, MONDAY + DAY * np.array([22, 22.25]), [0, 1])[:, None]
    values = values * (1 - rise) + rise * (1.7 + 0.02 * noise(len(times), 6, seed=2))
    assert 22 in [int(day_of(one)) for one in run(values, times=times).opened("novelty")]


def test_inputs_may_multiply():
    times = clock(20, minutes=10)
    speed, weather = noise(len(times), 2, 0.97).T.clip(-2, 2)
    speed[-100:], weather[-100:] = -2, 2  # Each has been seen, but not with the other.
    power = (5 + speed) * (1 + 0.05 * weather) + 0.02 * noise(len(times), 1, seed=1)[:, 0]
    features = [Feature("speed", role="input"), Feature("weather", role="input"), Feature("power")]
    values = np.column_stack([speed, weather, power])
    output = engine(bands=True).process(batch(values, times=times, features=features))
    np.testing.assert_allclose(output.bands.expected[-90:, 2], 3.3, atol=0.05)
