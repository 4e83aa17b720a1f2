"""Keys beside their siblings, and the fleet as a stream."""

from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer.detector.siblings import Fleets
from streamer.events import Feedback
from streamer.records import Feature
from tests.support.engine import batch, day_of, during, noise
from tests.support.fleet import KEYS, LOAD, TIMES, Plant, readings, records


def with_loss(values, key=2, day=10, left=0.9):
    values[during(TIMES, day, 9, 3), key, 0] *= left
    return values


def test_a_loss_within_the_usual_range_is_found_by_the_siblings_alone():
    healthy = readings()
    sent = records(with_loss(healthy.copy()))
    (event,) = Plant().send(*sent).opened()
    first, tick = event.features[0], event.source.row // len(KEYS)
    assert (event.key, first.name, first.siblings) == ("k2", "f0", 7)
    assert first.expected == pytest.approx(healthy[tick, 2, 0], rel=0.02)
    assert not Plant(siblings=False).send(*sent).opened()


def test_keys_may_differ_in_size_skip_readings_report_at_their_own_second_and_come_and_go():
    random = np.random.default_rng(0)
    sent = random.random((len(TIMES), len(KEYS))) > 0.08
    sent[:600, 0] = sent[1100:, 7] = False
    values = with_loss(readings(np.linspace(0.5, 2, len(KEYS))), left=0.7)
    opened = (
        Plant(incidents={"silence": False})
        .send(*records(values, random.uniform(0, 50, 8), sent))
        .opened()
    )
    assert [(one.key, one.kind) for one in opened] == [("k2", "novelty")]


def test_faulty_siblings_and_a_wrong_clock_mislead_nobody():
    values = with_loss(with_loss(readings()), key=5)
    opened = Plant().send(*records(values, np.array([1e7, *[0] * 7]))).opened()
    assert sorted(one.key for one in opened if one.key != "k0") == ["k2", "k5"]


def test_a_key_that_is_late_or_has_a_wrong_clock_holds_up_no_other():
    values, times, keys = records(readings(), np.array([1e7, *[0] * 7]), np.arange(8) < 7)
    plant = Plant().send(values, times, keys, 7 * 200)
    assert {plant.fleets.state.held[n].time > TIMES[-1] for n in plant.fleets.state.held} <= {True}


def test_unrelated_keys_get_the_scores_that_they_would_alone():
    sent = records(noise(len(TIMES), 16).reshape(-1, 8, 2))
    together, alone = (Plant(siblings).send(*sent).scores for siblings in (True, False))
    np.testing.assert_array_equal(*([one[n] for n in sorted(one)] for one in (together, alone)))


@cache
def shared_cause():
    """All pressures fall for three hours, while one key loses flow. It comes again a day later."""
    values = with_loss(readings())
    values[during(TIMES, 10, 8, 5) | during(TIMES, 11, 14, 5), :, 1] -= 1
    return records(values)


def test_a_shared_cause_is_one_incident_and_a_keys_own_fault_another():
    fleet, own, again = Plant().send(*shared_cause()).opened()
    assert (fleet.key, fleet.keys, fleet.key_count) == ("@fleet", KEYS, 8)
    assert (fleet.features[0].name, fleet.features[0].expected) == ("f1", pytest.approx(4, 0.01))
    assert (own.key, own.features[0].name, again.recurrence) == ("k2", "f0", 1)


def test_a_key_that_a_shared_cause_moves_less_opens_no_incident_of_its_own():
    values = readings()
    values[during(TIMES, 10, 8, 5), :, 1] -= [1, 1, 1, 0.4, 1, 1, 1, 1]
    (fleet,) = Plant().send(*records(values)).opened()
    assert (fleet.key, fleet.keys) == ("@fleet", KEYS)


def test_a_fleets_incident_leaves_out_keys_that_did_not_move_are_muted_or_ask_for_more():
    values = readings()
    values[during(TIMES, 10, 8, 5), 1:, 1] -= 1
    plant = Plant(overrides={"k6": {"min_score": 1e9}})
    plant.engine.mute("k7", TIMES[1400], TIMES[-1])
    (event,) = plant.send(*records(values)).opened()
    assert event.keys == KEYS[1:6]


def test_a_verdict_on_the_fleets_incident_serves_all_its_keys():
    plant = Plant().send(*shared_cause(), 8 * 11 * 144)
    plant.engine.feedback(Feedback(plant.opened()[0].incident, "normal"))
    assert not plant.send(*shared_cause()).opened(after=11)


@settings(max_examples=3)
@given(st.lists(st.integers(8 * 1470, 8 * 1540), max_size=6, unique=True).map(sorted))
def test_batch_sizes_and_restarts_change_nothing(cuts):
    plant, whole = Plant(), undisturbed()
    for _, stop in pairwise([0, *cuts]):
        plant.send(*shared_cause(), stop).restart()
    plant.send(*shared_cause())
    assert plant.events == whole.events
    assert list(plant.scores) == list(whole.scores)
    np.testing.assert_array_equal(list(plant.scores.values()), list(whole.scores.values()))


@cache
def undisturbed():
    return Plant().send(*shared_cause())


def test_what_siblings_do_not_do_is_no_habit_even_from_the_warm_up_on():
    values, starts = readings(), np.arange(12) + np.random.default_rng(0).uniform(0, 0.8, 12)
    for start in starts:
        values[during(TIMES, start, 0, 2), 2, 0] = 0
    opened = Plant().send(*records(values)).opened(after=4)
    assert [(one.key, int(day_of(one))) for one in opened] == [("k2", day) for day in range(4, 12)]


@pytest.mark.parametrize(("direction", "size"), [("up", 40), ("down", -40)])
def test_a_job_is_on_schedule_though_only_its_siblings_show_it_and_so_later(direction, size):
    """Two jumps raise their limit, so later runs pass none until they have long been apart."""
    values = readings()
    for day, hour in ((3, 1), (4, 1), (5, 1.3), (6, 1.3)):
        values[during(TIMES, day, hour, 3), 2, 0] += size
    plant = Plant()
    plant.features = [Feature("f0", direction=direction), Feature("f1")]
    assert [int(day_of(one)) for one in plant.send(*records(values)).opened(after=4)] == [4, 5]


def test_the_odd_one_out_is_told_of_once_with_its_siblings_value():
    values = readings()
    values[:, 3, 1] *= 2
    opened, resolved = Plant().send(*records(values)).events
    first = opened.features[0]
    assert (opened.key, opened.kind, resolved.reason) == ("k3", "drift", "new_normal")
    assert (first.name, first.observed, first.expected) == (
        "f1",
        *(pytest.approx(v, 0.01) for v in (8, 4)),
    )


def test_a_fleets_incident_ends_when_its_keys_have_gone():
    values, sent = readings(), np.ones((len(TIMES), len(KEYS)), bool)
    values[during(TIMES, 9, 20, 4), :, 1] -= 1
    sent[TIMES[1440] <= TIMES, 3:] = False
    events = Plant().send(*records(values, sent=sent)).events
    assert [one.reason for one in events if one.key == "@fleet"][-1] == "idle"


def test_a_fleet_that_has_stopped_makes_room_for_a_new_one():
    fleets, times = Fleets(8), np.repeat(TIMES[:200], 8)
    keys = [f"{'old' if row < 400 else 'new'}-{row % 8}" for row in range(len(times))]
    values = np.column_stack([np.repeat(LOAD[:200], 8), np.full(len(times), np.nan)])
    values[400:] = values[400:, ::-1]  # Another feature, and so another fleet.
    fleets.push(batch(values, 0, times, keys))
    assert sorted(fleets.state.members) == [f"new-{number}" for number in range(8)]


def test_a_setting_changed_on_one_key_is_adopted_once():
    """Its siblings' setting never moves, and so explains nothing."""
    values = readings()
    values[:, :, 1] = 7.0
    values[during(TIMES, 5, 9, 999), 0, 1] = 7.3
    opened = Plant().send(*records(values)).opened(after=4)
    assert [(one.key, int(day_of(one))) for one in opened if one.kind == "novelty"] == [("k0", 5)]


def test_healthy_keys_are_not_blamed_for_a_minority_that_is_out():
    values = readings()
    for day in range(4, 12):
        values[during(TIMES, day, 3 + day, 3), :2, 0] = 0
    assert {one.key for one in Plant().send(*records(values)).opened()} == {"k0", "k1"}
