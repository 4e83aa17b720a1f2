"""Detection on the simulated factory, so that it cannot regress unseen."""

from benchmarks.quality import plant


def test_the_factorys_faults_are_found_with_few_false_incidents():
    units = plant.simulate(seed=3, minutes=15)
    outcome = plant.judge(units, plant.run(units))
    assert outcome.found >= 15
    assert len(outcome.false) <= 12
    assert outcome.while_learning <= 20
    assert outcome.false_seconds < 0.01 * outcome.healthy_seconds
