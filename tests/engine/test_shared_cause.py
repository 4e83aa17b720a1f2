"""A shared cause that comes gradually or lasts is told once, and never not at all."""

import io

import numpy as np
import pytest

from streamer.engine import Engine
from streamer.events import FileSource
from streamer.settings.detection import DetectionSettings
from streamer.state.saved import Learned, Origin, SavedModels, Seeds, save
from tests.support.engine import clock, day_of, during, noise
from tests.support.fleet import KEYS, LOAD, TIMES, Plant, readings, records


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


@pytest.mark.parametrize("seed", [0, 2, 3])
def test_a_key_is_near_its_siblings_if_it_is_within_their_usual_scatter(seed):
    values = related(10 * during(TIMES, 10, 8, 5)[:, None], seed)
    values += 1.4 * noise(len(TIMES), len(KEYS), 0.85, seed)[..., None]
    assert [one.key for one in Plant().send(*records(values)).opened(10)] == ["@fleet"]


def drifts(values, **settings):
    opened = Plant(**settings).send(*records(values)).opened()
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


def worn(size, keys=slice(None)):
    values = readings()
    values[:, keys, 1] -= np.interp(TIMES, TIMES[[6 * 144, 10 * 144]], [0, size])[:, None]
    return values


def test_slow_wear_of_all_keys_is_one_drift():
    assert drifts(worn(0.15)) == [("@fleet", "f1")]


def test_a_fleets_passing_novelty_hides_no_drift_of_a_key():
    values = worn(0.15, [2])
    values[during(TIMES, 8, 20, 9) | during(TIMES, 9, 20, 9), :, 1] -= 1
    assert drifts(values) == [("k2", "f1")]


def test_keys_tell_of_a_shared_drift_if_their_fleet_does_not_measure_it():
    values = related(8 * during(TIMES, 7, 8, 999)[:, None])
    told = drifts(values, incidents={"drift": False}, overrides={"k*": {"drift": True}})
    assert told == [(key, "f2") for key in KEYS]


def test_keys_tell_of_a_shared_drift_after_a_week_below_the_fleets_limit():
    times = clock(20, minutes=10)
    flow = 50 + 8 * noise(len(times), 1, 0.95, 9) + 0.6 * noise(len(times), len(KEYS), 0.85)
    values = flow.reshape(-1, 1) + 0.15 * noise(flow.size, 3, seed=50)
    times, keys = times.repeat(len(KEYS)), np.tile(KEYS, len(times))
    values[:, 2] += np.interp(times, TIMES[[6 * 144, -1]], [0, 2.5])
    told = [one for one in Plant().send(values, times, keys).opened() if one.kind == "drift"]
    assert sorted(one.key for one in told) == KEYS
    assert min(map(day_of, told)) > 16


def test_a_fleet_from_saved_models_explains_its_keys_drifts_from_the_first_batch_on():
    sent, file = records(worn(0.1)), io.BytesIO()
    before = Plant().send(*sent, 8 * 1532)
    save(file, [Learned(Origin(), (), before.engine.dump(whole=True))])
    plant, seeds = Plant(), Seeds(SavedModels(file, ()))
    plant.fleets, plant.sent = before.fleets, before.sent
    plant.engine = Engine(DetectionSettings(), FileSource("rows", 0), seeds=seeds)
    assert {one.key for one in plant.send(*sent).opened() if one.kind == "drift"} <= {"@fleet"}
    cases = plant.engine.inspect("k4").incidents
    assert ("drift", "fleet") in [(one.kind, one.withheld) for one in cases]


def test_batch_sizes_and_restarts_change_nothing_while_keys_wait_for_their_fleet_or_drift_with_it():
    sent, plant = records(related((RISING + 8 * during(TIMES, 7, 8, 30))[:, None])), Plant()
    for stop in [*range(8 * 1120, 8 * 1300, 51), *range(8 * 1485, 8 * 1500, 5)]:
        plant.send(*sent, stop).restart()
    assert plant.send(*sent).events == Plant().send(*sent).events
