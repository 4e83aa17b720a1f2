"""Each command against two real replicas, through a kill -9 and a rebalance."""

import json
import signal
from contextlib import ExitStack

import pytest

from tests.support.daemon import eventually
from tests.support.plant import HISTORY, Plant

HOMES = {"east-1": 0, "east-2": 0, "west-1": 1, "west-2": 1}


@pytest.fixture
def plant(broker):
    plant = Plant(broker, HOMES)
    plant.run(HISTORY)
    return plant


@pytest.fixture
def replica(plant):
    with ExitStack() as running:
        yield lambda **options: running.enter_context(plant.daemon(**options))


def share(*replicas):
    """Wait until each has one partition. Returns the side of the plant that the last one has."""
    eventually(lambda: all(len(one.status()["partitions"]) == 1 for one in replicas))
    return ("east", "west")[replicas[-1].status()["partitions"][0]]


def told(plant, type):
    return sorted(event["key"] for event in plant.events() if event["type"] == type)


def test_a_reset_that_is_killed_in_its_commit_takes_effect_once(plant, replica):
    plant.run(10, shaking=HOMES)
    first = replica()
    assert told(plant, "opened") == sorted(HOMES)
    doomed = replica(faults={"kill": "events"})
    pump = f"{share(first, doomed)}-1"

    assert "is reset" in plant.succeeds("reset", pump)
    assert doomed.wait() == -signal.SIGKILL
    plant.run(7, shaking=HOMES)
    assert told(plant, "resolved") == [pump]

    second = replica()
    share(first, second)
    first.kill()
    stream = plant.inspect(pump)
    assert (stream["state"], stream["records"]) == ("warming_up", 7)
    assert stream["unscored"]
    listed = json.loads(plant.succeeds("inspect", "--json"))["streams"]
    assert [one["state"] for one in listed] == ["incident"] * 3 + ["warming_up"]
    assert told(plant, "resolved") == [pump]
    assert second.logs("reset applied") == []


def test_mutes_and_verdicts_outlive_a_kill_and_follow_their_keys(plant, replica):
    plant.run(10, shaking=["east-1", "west-1"])
    first, second = replica(), replica()
    share(first, second)
    incidents = {event["key"]: event["incident"] for event in plant.events()}
    verdicts = {"east-1": "real", "west-1": "normal"}
    for pump, verdict in verdicts.items():
        plant.succeeds("feedback", incidents[pump], verdict)
    assert "matches 2 keys" in plant.succeeds("mute", "*-2", "--for=1h", "--from", plant.clock())

    first.kill()
    plant.succeeds("mute", "east-2", "--for=3h", "--from", plant.clock())
    plant.run(55, shaking=["east-2", "west-2"])
    assert told(plant, "opened") == ["east-1", "west-1"]

    third = replica()
    share(second, third)
    plant.run(15, shaking=["east-2", "west-2"])
    assert told(plant, "opened") == ["east-1", "west-1", "west-2"]
    assert plant.inspect("east-2")["muted"]
    plant.succeeds("unmute", "east-2")

    second.kill()
    plant.run(10, shaking=["east-2", "west-2"])
    assert told(plant, "opened") == sorted(HOMES)
    for pump, verdict in verdicts.items():
        (incident,) = plant.inspect(pump)["learned"]["incidents"]
        assert (incident["id"], incident["verdict"]) == (incidents[pump], verdict)
    logged = [line for one in (first, second, third) for line in one.logs("feedback applied")]
    assert sorted(line["verdict"] for line in logged) == ["normal", "real"]
