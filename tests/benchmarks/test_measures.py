"""The benchmarks' own arithmetic, on cases whose answers are known."""

import numpy as np
import pytest

from benchmarks.quality import long, plant
from benchmarks.quality.detector import Incident, Run
from benchmarks.quality.streams import Series

LABELS = (np.arange(10_000) >= 2000) & (np.arange(10_000) < 2100)
SERIES = Series("nab", "", ["x"], np.zeros((10_000, 1)), 60.0 * np.arange(10_000), LABELS, 1000)


def run_with(*incidents):
    return Run(np.zeros(len(SERIES)), np.zeros(len(SERIES), bool), list(incidents))


@pytest.mark.parametrize(
    ("rows", "score"),
    [
        ([], 0),
        ([2000], 100),
        ([2000, 2050], 100),
        ([700, 2000], 100),  # within the probationary period
        ([1500, 2000, 9000], 89),
        ([2050], 50 + 50 * (2 / (1 + np.exp(-2.5)) - 1) / (2 / (1 + np.exp(-5)) - 1)),
        ([2000, 2198], 100 + 5.5 * (2 / (1 + np.exp(5)) - 1)),
    ],
)
def test_the_nab_score_follows_its_definition(rows, score):
    run = run_with(*(Incident(row, row) for row in rows))
    assert long.nab([SERIES], [run]) == pytest.approx(score)


def test_event_f1_and_firing_count_novelties_alone():
    run = run_with(Incident(2090, 2188), Incident(5000, 5088), Incident(7000, 9000, "drift"))
    f1, firing, _ = long.headline([SERIES], [run])
    assert (f1, firing) == pytest.approx((2 / 3, 2 * 89 / 8900))


def test_the_plant_is_judged_by_when_incidents_open():
    units = plant.simulate(minutes=60)
    timely = [[Incident(u.start + 60, u.end)] if u.fault else [] for u in units]
    outcome = plant.judge(units, timely)
    assert (outcome.found, outcome.for_faults, outcome.false, outcome.f1) == (18, 18, [], 1)

    too_early = [[Incident(u.start - plant.DAY, u.end)] if u.fault else [] for u in units]
    outcome = plant.judge(units, too_early)
    assert (outcome.found, len(outcome.false)) == (0, 18)


@pytest.mark.parametrize("minutes", [15, 5])
def test_each_fault_changes_its_unit_and_only_from_its_start(monkeypatch, minutes):
    faulty = plant.simulate(1, minutes)
    renamed = {kind: [f._replace(name="none") for f in own] for kind, own in plant.FAULTS.items()}
    monkeypatch.setattr(plant, "FAULTS", renamed)
    for unit, twin in zip(faulty, plant.simulate(1, minutes), strict=True):
        ours, theirs = unit.series, twin.series
        if unit.fault and "warm-up" not in unit.fault.name:
            before = np.searchsorted(ours.times, unit.start)
            assert np.array_equal(ours.values[:before], theirs.values[:before])
        assert np.array_equal(ours.values, theirs.values) == (unit.fault is None)
