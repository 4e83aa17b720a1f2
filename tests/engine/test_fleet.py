"""Keys beside their siblings, and the fleet as a stream."""

from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer.detector.siblings import Fleets, Stored
from streamer.events import Feedback
from streamer.state import format3
from tests.support.engine import batch, clock, day_of, during, engine, noise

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
    def __init__(self, siblings=True, **settings):
        self.settings, self.fleets, self.engine = (
            settings,
            Fleets(100 * siblings),
            engine(**settings),
        )
        self.events, self.scores, self.sent = [], {}, 0

    def send(self, values, times, keys, until=None):
        rows = slice(self.sent, until)
        self._score(self.fleets.push(batch(values[rows], self.sent, times[rows], keys[rows])))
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


def related(extra, seed=0):
    """Each key's load differs a little. Three features follow it, and the last gets `extra`."""
    flow = LOAD[:, None] + 0.6 * noise(len(TIMES), len(KEYS), 0.85, seed)
    errors = noise(len(TIMES), 3 * len(KEYS), seed=seed + 50).reshape(-1, len(KEYS), 3)
    values = flow[..., None] + 0.15 * errors
    values[..., 2] += extra
    return values


RISING = np.interp(TIMES, TIMES[0] + 86400 * np.array([10.3, 10.5, 10.6, 10.61]), [0, 5, 5, 0])


@pytest.mark.parametrize("seed", range(3))
def test_keys_that_see_a_gradual_cause_before_their_fleet_does_wait_for_it(seed):
    plant = Plant().send(*records(related(RISING[:, None], seed)))
    (fleet,) = plant.opened(after=10)
    assert (fleet.key, fleet.features[0].name, plant.events[-1].keys) == ("@fleet", "f2", KEYS)
    assert day_of(fleet) < 10.4


def drifts(values):
    opened = Plant().send(*records(values)).opened()
    return sorted((one.key, one.features[0].name) for one in opened if one.kind == "drift")


@pytest.mark.parametrize("in_a_relation", [False, True])
def test_a_shared_cause_that_lasts_is_one_drift_and_a_keys_own_another(in_a_relation):
    lasting = during(TIMES, 7, 8, 999)
    values = related(8 * lasting[:, None]) if in_a_relation else readings()
    values[lasting, :, 1] -= not in_a_relation
    shared = "f2" if in_a_relation else "f1"
    assert drifts(values) == [("@fleet", shared)]
    values[lasting, 2, 1] -= 10
    assert drifts(values) == [("@fleet", shared), ("k2", "f1")]


def test_slow_wear_of_all_keys_is_one_drift():
    values = readings()
    values[..., 1] -= np.interp(TIMES, TIMES[[6 * 144, -1]], [0, 0.2])[:, None]
    assert drifts(values) == [("@fleet", "f1")]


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


def test_nor_do_they_while_keys_wait_for_their_fleet_or_drift_with_it():
    sent, plant = records(related((RISING + 8 * during(TIMES, 7, 8, 30))[:, None])), Plant()
    for stop in [*range(8 * 1120, 8 * 1300, 51), *range(8 * 1485, 8 * 1500, 5)]:
        plant.send(*sent, stop).restart()
    assert plant.send(*sent).events == Plant().send(*sent).events


@cache
def undisturbed():
    return Plant().send(*shared_cause())


def test_what_siblings_do_not_do_is_no_habit_even_from_the_warm_up_on():
    values, starts = readings(), np.arange(12) + np.random.default_rng(0).uniform(0, 0.8, 12)
    for start in starts:
        values[during(TIMES, start, 0, 2), 2, 0] = 0
    opened = Plant().send(*records(values)).opened(after=4)
    assert [(one.key, int(day_of(one))) for one in opened] == [("k2", day) for day in range(4, 12)]


def test_a_job_is_on_schedule_though_only_its_siblings_show_it_and_so_later():
    """Two jumps raise their limit, so later runs pass none until they have long been apart."""
    values = readings()
    for day, hour in ((3, 1), (4, 1), (5, 1.3), (6, 1.3)):
        values[during(TIMES, day, hour, 3), 2, 0] += 40
    assert [int(day_of(one)) for one in Plant().send(*records(values)).opened(after=4)] == [4, 5]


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
