"""Keys that are scored by a model of their peers."""

import numpy as np
import pytest

from tests.support.network import HOUR, START
from tests.support.replay import replay, write_csv

OLD, JOINS = [f"old-{n}" for n in range(8)], 150


def fleet(path, step, fault):
    """Two machines join late. The one called `faulty` runs hot in the polls of `fault`."""
    rng, rows = np.random.default_rng(0), []
    for poll in range(JOINS + 60):
        for unit in [*OLD, "healthy", "faulty"] if poll >= JOINS else OLD:
            heat = rng.normal(60, 0.5) + 15 * (unit == "faulty" and poll - JOINS in fault)
            readings = {"heat": round(heat, 2), "bar": round(rng.normal(2, 0.05), 3)}
            rows.append({"unit": unit, "ts": START + step * poll} | readings)
    return write_csv(path / "fleet.csv", rows), "--key", "unit", "--time", "ts"


@pytest.mark.parametrize("step", [60, HOUR / 4, HOUR])
@pytest.mark.parametrize("peers", ["warmup", "always"])
def test_a_new_machines_fault_is_one_incident_at_any_step(tmp_path, step, peers):
    arguments = fleet(tmp_path, step, fault=range(3, 13))
    events = replay(*arguments, "--set", f"detector.peers={peers}").events
    steps = [(event["key"], event["type"]) for event in events if event["type"] != "updated"]
    assert steps == [("faulty", "opened"), ("faulty", "resolved")]
    assert (events[-1]["records"], events[-1]["features"][0]["name"]) == (10, "heat")


def test_peers_are_asked_only_on_request(tmp_path):
    assert replay(*fleet(tmp_path, 60, fault=range(3, 13))).events == []
