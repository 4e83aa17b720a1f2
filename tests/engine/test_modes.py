"""Machines that stop or change speed, features that ramp, and warm-ups that hold faults."""

import numpy as np
import pytest
from scipy.signal import lfilter

from streamer.events import Feedback
from streamer.model.shape import find_modes
from streamer.records import Feature
from tests.support.engine import clock, day_of, during, exchanger, noise, pump, run

SEEDS = pytest.mark.parametrize("seed", range(3))


def speeds(count, choices, seed):
    return np.random.default_rng(seed).choice(choices, count // 40 + 1).repeat(40)[:count]


@SEEDS
@pytest.mark.parametrize("choices", [[0, 0.8], [0.3, 0.6, 0.9]])
def test_a_leak_is_found_at_one_speed_and_a_change_of_speed_is_no_incident(choices, seed):
    times = clock(16)
    load, leak = speeds(len(times), choices, seed), during(times, 15, 9, 2)
    load[during(times, 15, 4, 12)] = choices[-1]
    values = pump(load, seed)
    usual = values[leak, 1].mean()
    values[leak, 1] *= 0.82
    result = run(values, times=times)
    (event,) = [one for one in result.of_type("opened") if day_of(one) > 7]
    assert leak[event.source.row]
    assert event.features[0].name == "f1"
    assert event.features[0].expected == pytest.approx(usual, rel=0.08)
    assert len(result.engine.inspect("").modes) == len(choices)


@SEEDS
def test_a_fault_is_found_while_running_though_it_would_be_usual_at_rest(seed):
    times = clock(16)
    running, fault = speeds(len(times), [0, 1, 1], seed) > 0, during(times, 15, 9, 2)
    values = exchanger(running | during(times, 15, 4, 12), seed)
    values[fault, 2] += 1.5
    (event,) = [one for one in run(values, times=times).of_type("opened") if day_of(one) > 7]
    assert fault[event.source.row]
    assert event.features[0].name == "f2"
    assert event.features[0].expected == pytest.approx(values[event.source.row, 2] - 1.5, abs=0.4)


@pytest.mark.parametrize("d", [1, 4, 30])
def test_noise_flags_and_steps_of_a_quantised_sensor_make_no_modes(d):
    values = noise(3000, d + 2, 0.9)
    values[:, 0], values[:, 1] = values[:, 0] > 0, values[:, 1].round()
    assert len(run(values).engine.inspect("").modes) == 1


def test_a_seldom_used_speed_opens_incidents_until_one_is_marked_normal():
    times = clock(20)
    load, judged = np.full(len(times), 0.4), 11 * 288
    for day in (6, 9.2, 12.5, 15.7, 18.1):
        load[during(times, day, 0, 5)] = 0.9
    values = pump(load)
    feed = run(values[:judged], times=times[:judged])
    feed.engine.feedback(Feedback(feed.events[-1].incident, "normal"))
    feed.send(values[judged:], times=times[judged:])
    assert [int(day_of(one)) for one in feed.of_type("opened")] == [6, 9]


@SEEDS
@pytest.mark.parametrize(("dirt", "rows"), [(32767, 5), (-9999, 30), (9, 25)])
def test_dirt_in_the_warm_up_hides_no_later_fault(dirt, rows, seed):
    values = noise(2000, 3, seed=seed)
    values[100 : 100 + rows, 1] += dirt
    values[1500:1520, 1] += 9
    assert run(values, times=60.0 * np.arange(2000)).opened_at == [pytest.approx(1502, abs=2)]


def test_zeros_among_logarithms_hide_no_burst():
    values = np.exp(noise(3000, 2) / 2 + 8).round()
    values[::17, 0] = 0
    values[2500:2520, 0] *= 150
    result = run(values, [Feature("bytes", log=True), Feature("packets", log=True)])
    assert result.opened_at == [pytest.approx(2503, abs=3)]


@SEEDS
def test_a_steady_ramp_is_normal_and_a_break_in_it_is_not(seed):
    times = clock(12)
    values = noise(len(times), 3, seed=seed)
    values[:, 0] += 0.3 * np.arange(len(times))
    values[3000:3020, 0] -= 40
    (event,) = run(values, times=times).of_type("opened")
    assert event.source.row == 3000
    assert event.features[0].expected == pytest.approx(900, abs=3)


def test_a_small_step_on_a_large_value_is_seen_and_told_exactly():
    values = 3e8 + 0.002 * noise(1500, 2)
    values[1400:, 0] += 0.1
    (event,) = run(values).of_type("opened")
    assert event.features[0].observed == pytest.approx(values[1400, 0], abs=1e-5)
    assert event.features[0].expected == pytest.approx(3e8, abs=0.01)


@SEEDS
def test_an_angle_has_no_edge_at_north(seed):
    values = noise(4000, 2, seed=seed) * [6, 1]
    values[3500:3520, 0] += 80
    values[:, 0] %= 360
    result = run(values, [Feature("wind", "angle"), Feature("speed")], 60.0 * np.arange(4000))
    assert result.opened_at == [3500]


@pytest.mark.parametrize("factor", [0, 1.5, 2, 5])
@pytest.mark.parametrize(("start", "feature"), [(850, 0), (850, 2), (950, 0), (950, 1)])
def test_one_faulty_feature_does_not_draw_its_record_into_another_mode(start, feature, factor):
    healthy = pump(np.tile(np.repeat([0.4, 0.8], 100), 5))
    values = healthy.copy()
    values[start : start + 20, feature] *= factor
    (event,) = [one for one in run(values).opened("novelty") if one.source.row >= start]
    assert event.features[0].name == f"f{feature}"
    assert event.features[0].expected == pytest.approx(healthy[event.source.row, feature], rel=0.1)


def warming_pump(times, seed):
    """Three speeds, and a temperature that takes an hour to follow."""
    load = np.random.default_rng(seed).choice([0.3, 0.6, 0.9], len(times) // 400 + 1)
    load = load.repeat(400)[: len(times)]
    heat = 20 + lfilter([0.04], [1, -0.96], 30 * load) + 0.3 * noise(len(times), 1, seed=seed)[:, 0]
    return np.column_stack([pump(load, seed), heat]), np.flatnonzero(np.diff(load)) + 1


@SEEDS
def test_a_temperature_that_lags_a_change_of_speed_is_no_incident(seed):
    times = clock(14, minutes=1)
    values, _ = warming_pump(times, seed)
    assert [one for one in run(values, times=times).opened("novelty") if day_of(one) > 7] == []


def test_a_fault_is_found_while_a_temperature_lags_and_so_is_one_that_never_follows():
    times = clock(12, minutes=1)
    values, changes = warming_pump(times, 0)
    first, second = changes[-7], changes[-5]
    values[first + 5 : first + 15, 3] += 1.5
    values[second : second + 400, 4] = values[second - 1, 4] + 0.3 * noise(400, 1)[:, 0]
    opened = run(values[: second + 400], times=times[: second + 400]).opened("novelty")
    shaking, stuck = [one for one in opened if day_of(one) > 7]
    assert shaking.features[0].name == "f3"
    assert first + 5 <= shaking.source.row < first + 15
    assert stuck.features[0].name == "f4"
    assert second < stuck.source.row <= second + 125


def dryer(times, seed):
    """A fan changes speed at once. The power, and four temperatures, take minutes to follow."""
    load = np.random.default_rng(seed).choice([0.3, 0.6, 0.9], len(times) // 300 + 1)
    load = load.repeat(300)[: len(times)]
    heat = lfilter([0.15], [1, -0.85], load - load[0]) + load[0]
    exact = np.column_stack([load, 1.2 * heat - 0.2 * load, *[heat] * 4])
    return exact + 0.008 * noise(len(times), 6, seed=seed), load


@SEEDS
def test_a_change_of_speed_that_most_features_follow_late_is_seldom_an_incident(seed):
    times = clock(14, minutes=1)
    values, load = dryer(times, seed)
    assert np.count_nonzero(np.diff(load[len(load) // 2 :])) > 15
    assert sum(day_of(one) > 7 for one in run(values, times=times).of_type("opened")) <= 1


def test_features_that_stay_in_different_modes_open_an_incident_within_ten_minutes():
    times = clock(10, minutes=1)
    values, load = dryer(times, 0)
    start = 13_000
    values[start : start + 60, :2] += (0.9 if load[start] < 0.9 else 0.3) - load[start]
    (event,) = [one for one in run(values, times=times).of_type("opened") if day_of(one) > 7]
    assert start <= event.source.row <= start + 10


def test_a_short_mode_that_creeps_with_the_season_is_still_learned():
    times = clock(36, minutes=2)
    nightly = times % 86400 // 7200 == 1
    values = pump(np.where(nightly, 0.9, 0.3))
    outdoors = 0.3 * noise(len(times), 1, seed=5)[:, 0] - (times - times[0]) / 86400 / 5
    result = run(np.column_stack([values, outdoors + 12 * nightly]), times=times)
    assert min(mode.share for mode in result.engine.inspect("").modes) == pytest.approx(1 / 12, 0.4)


def test_a_rare_speed_with_the_clearest_gap_does_not_keep_the_others_in_one_mode():
    levels = np.repeat([0, 1, 2.3], [1970, 1970, 60])
    values = np.column_stack([levels[:, None] + 0.03 * noise(4000, 2), noise(4000, 2, seed=1)])
    assert [len(rows) for rows in find_modes(values)][:2] == [1970, 1970]


@SEEDS
def test_a_small_lasting_break_of_a_relation_opens_an_incident(seed):
    times = clock(10, minutes=1)
    values = pump(0.55 + 0.25 * np.sin(2 * np.pi * times / 86400), seed)
    fault = during(times, 9, 12, 2)
    values[fault, 2] += 2
    (event,) = [one for one in run(values, times=times).opened("novelty") if day_of(one) > 7]
    assert fault[event.source.row]
    assert event.features[0].name == "f2"
