"""Whatever happens to keys, features, clocks and settings: see tests/support/disorder.py."""

import pytest

from tests.support.disorder import STATE_BYTES, Driver, Plant, Unit, play

FOUND_FAULTS = [14, 26, 40, 99, 145, 234, 277, 945, 1286]


@pytest.mark.parametrize("seed", [0, 1, 2, *FOUND_FAULTS])
def test_events_fit_the_schema_pair_up_and_depend_on_no_batch_size_or_restore(seed):
    play(seed)


@pytest.mark.parametrize("same_keys", [False, True])
def test_the_state_stops_growing_while_keys_fleets_and_incidents_come_and_go(same_keys):
    plant, sizes = Plant(0), []
    plant.stage, plant.step = "none", 900
    plant.given = {"detector.warmup": 16, "keys.limit": 12, "input.fleet": "site"}
    plant.drivers = [driver := Driver(plant.settings())]
    for turn in range(48):
        names = [f"u{0 if same_keys else turn}-{n}" for n in range(5)]
        plant.units = {name: Unit(f"site-{turn}") for name in names}
        plant.run(70)
        plant.fault_begins()
        parts = driver.pipeline.dump(whole=True).values()
        sizes.append((len(driver.engine.status()), sum(map(len, filter(None, parts)))))
    (streams, size), (last_streams, last_size) = max(sizes[:24]), max(sizes[24:])
    assert {event.type for event in driver.events} >= {"opened", "resolved"}
    assert last_streams <= streams and last_size < STATE_BYTES * streams, sizes
    assert same_keys or last_size < 1.25 * size, sizes  # A key that stays learns for weeks.
