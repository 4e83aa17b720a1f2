"""Mutes, resets, changed settings, and sensors that come and go."""

import numpy as np

from streamer.records import Feature
from tests.support.engine import MONDAY, Feed, engine, noise, run

MINUTES = MONDAY + 60.0 * np.arange(16_000)


def send(feed, values):
    start = len(feed.scores)
    return feed.send(values, times=MINUTES[start : start + len(values)])


def restarted(feed, features=None, **settings):
    parts, feed.engine, feed.features = feed.engine.dump(whole=True), engine(**settings), features
    feed.engine.load(parts)
    return feed


def test_a_muted_key_opens_nothing_and_learns_nothing():
    def after(work):
        feed = send(Feed(engine()), noise(1000))
        feed.engine.mute("*", MINUTES[1000], MINUTES[4000])
        return send(send(feed, work), noise(500, seed=2))

    calm, wild = after(noise(3000, seed=1)), after(50 * noise(3000, seed=1))
    assert not wild.events
    np.testing.assert_array_equal(calm.scores[4000:], wild.scores[4000:])


def test_a_fault_that_outlasts_a_recurring_mute_opens_an_incident_at_its_end():
    values = noise(1700)
    values[1440 + 130 :, 0] += 20
    mutes = {"service": {"days": ["tue"], "start": "02:00", "duration": "1h"}}
    assert run(values, times=MINUTES[:1700], mutes=mutes).opened_at == [1440 + 180]


def test_a_reset_key_resolves_its_incident_and_warms_up_anew():
    feed = send(send(Feed(engine()), noise(1000)), noise(50) + 20)
    assert [event.reason for event in feed.engine.reset("")] == ["new_normal"]
    send(feed, noise(1500, seed=1) + 20)
    assert np.isnan(feed.scores[1050:1562]).all()
    assert feed.opened_at == [1000]
    assert feed.engine.reset("unknown") is None


def test_a_new_least_deviation_keeps_the_window_and_the_incident():
    values = noise(1400, 2) * [0.01, 1]
    values[950:1000, 1] += 20
    values[1200:1250, 0] += 0.5
    feed = send(Feed(engine()), values[:980])
    send(restarted(feed, [Feature("f0", min_deviation=2), Feature("f1")]), values[980:])
    assert not np.isnan(feed.scores[512:]).any()
    assert len({event.incident for event in feed.events}) == 1
    assert feed.events[-1].reason == "recovered"


def test_a_feature_whose_meaning_has_changed_learns_again_alone():
    values = 100 + noise(3000, 2)
    values[1100:1120, 1] += 20
    values[2800:2820, 0] += 20
    feed = send(Feed(engine()), values[:1000])
    send(restarted(feed, [Feature("f0", log=True), Feature("f1")]), values[1000:])
    assert feed.opened_at == [1100, 2800]


def test_a_new_sensor_is_watched_once_it_has_a_history_and_a_retired_one_is_dropped():
    values = noise(15_000, 3)
    values[:1000, 2] = values[3000:, 0] = np.nan
    values[1100:1120, 1] += 20
    values[2500:2520, 2] += 20
    feed = send(Feed(engine()), values)
    assert [one.features[0].name for one in feed.opened("novelty")] == ["f1", "f2"]
    assert [one.name for one in feed.engine.inspect("").features] == ["f1", "f2"]
    assert feed.events[-1].reason == "idle"


def test_settings_for_a_pattern_hold_for_those_keys_alone():
    values = noise(2400, 2)
    values[2200:2240, 0] += 15
    overrides = {"test-*": {"min_deviation": {"f0": 30}}}
    feed = run(values, keys=["test-1", "pump"] * 1200, overrides=overrides)
    assert [event.key for event in feed.of_type("opened")] == ["pump"]


def test_a_new_key_gets_cautious_scores_from_its_peers_if_asked():
    values, keys = noise(3100), ["a", "b", "c"] * 1000 + ["new"] * 100
    values[-20:, 0] += 25
    assert not run(values, keys=keys).events
    assert [
        e.key for e in run(values, keys=keys, detector={"peers": "warmup"}).opened("novelty")
    ] == ["new"]
