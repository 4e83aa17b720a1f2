"""Slow wear, and what remains of a fault that has become the new normal."""

import numpy as np
import pytest

from tests.support.engine import DAY, MONDAY, clock, day_of, noise, pump, run

TIMES = clock(35, minutes=10)
DAYS = (TIMES - MONDAY) / DAY
LOADS = {
    "steady": np.full(len(TIMES), 0.6),
    "daily": 0.55 + 0.25 * np.sin(2 * np.pi * DAYS),
    "shifts": 0.7 * (DAYS % 1 < 0.6),
    "speeds": np.random.default_rng(0).choice([0.3, 0.6, 0.9], len(TIMES) // 30).repeat(30),
}


def worn(load, by=1.0):
    values = pump(load)
    values[:, 3] += by * (load > 0) * (DAYS - 16).clip(0) / 14
    return values


@pytest.mark.parametrize("duty", LOADS)
def test_wear_is_one_drift_that_is_updated_as_it_grows(duty):
    result = run(worn(LOADS[duty]), times=TIMES)
    first, *later = [event for event in result.events if event.kind == "drift"]
    assert 16 < day_of(first) < 24
    assert first.features[0].name == "f3"
    assert first.features[0].observed > first.features[0].expected
    assert {(one.incident, one.type) for one in later} == {(first.incident, "updated")}
    assert later[-1].score > 1.5 * first.score


def test_a_drift_of_all_features_stays_open_while_it_grows():
    values = noise(len(TIMES), 4) + 0.75 * (DAYS - 12).clip(0)[:, None]
    first, *later = [event for event in run(values, times=TIMES).events if event.kind == "drift"]
    assert {(one.incident, one.type) for one in later} == {(first.incident, "updated")}


@pytest.mark.parametrize("duty", LOADS)
def test_a_healthy_machine_does_not_drift(duty):
    assert not run(worn(LOADS[duty], by=0), times=TIMES).opened("drift")


def test_a_feature_that_has_always_wandered_does_not_drift():
    assert not run(noise(len(TIMES), 4, 0.99), times=TIMES).opened("drift")


def test_drift_can_be_turned_off_and_changes_no_score():
    on, off = (run(worn(LOADS["daily"]), times=TIMES, incidents={"drift": b}) for b in (1, 0))
    assert on.opened("drift")
    assert not off.opened("drift")
    np.testing.assert_array_equal(on.scores, off.scores)


def test_a_gross_fault_that_is_adopted_goes_on_as_a_drift_and_settles_in_a_week():
    values = noise(len(TIMES))
    values[DAYS >= 12, 1] += 40
    steps = [one for one in run(values, times=TIMES).events if one.type != "updated"]
    assert [(one.kind, one.reason) for one in steps] == [
        ("novelty", None),
        ("novelty", "new_normal"),
        ("drift", None),
        ("drift", "new_normal"),
    ]
    assert (steps[2].features[0].observed, steps[2].features[0].expected) == pytest.approx(
        (40, 0), abs=1
    )
    assert day_of(steps[2]) == day_of(steps[1]) == pytest.approx(day_of(steps[3]) - 7.5, abs=1)


def test_a_ramp_that_is_reset_makes_no_other_feature_drift():
    clogging = 20 + 0.9 * (DAYS % 24) + 0.15 * noise(len(TIMES), 1)[:, 0]
    result = run(np.column_stack([pump(LOADS["shifts"]), clogging]), times=TIMES)
    assert {event.features[0].name for event in result.opened("drift")} <= {"f4"}
    assert result.opened("novelty")[-1].features[0].name == "f4"


def test_a_slow_ramp_that_was_there_from_the_start_is_no_drift():
    times = clock(9, minutes=1)
    values = noise(len(times), 3)
    values[:, 0] += 6 * (times - times[0]) / 86400
    assert not run(values, times=times).opened("drift")
