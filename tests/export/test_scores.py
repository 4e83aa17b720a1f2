import numpy as np
import pytest

from tests.support.plant import HISTORY, SETTINGS, Plant


@pytest.mark.parametrize("expected", [False, True])
def test_every_record_has_one_score_even_across_a_kill(broker, expected):
    plant = Plant(broker, {"pump-1": 0, "pump-2": 0})
    topic = f"{plant.topic}.scores"
    settings = {"scores_topic": topic, "scores_expected": expected, "instance_id": "only"}
    for minutes, shaking in ((HISTORY, []), (10, ["pump-2"])):
        plant.run(minutes, shaking)
        with plant.daemon(**{f"kafka.{name}": value for name, value in settings.items()}):
            plant.events()

    scores, records = broker.read_json(topic), broker.read_json(plant.topic)
    assert [score["source"]["offset"] for score in scores] == list(range(len(records)))
    assert [score["key"] for score in scores] == [record["pump"] for record in records]
    assert scores[0]["score"] is None
    assert scores[-1]["score"] > 1
    assert ("features" in scores[-1]) == expected
    if expected:
        last = scores[-1]["features"]["vibration"]
        assert last["observed"] == pytest.approx(records[-1]["vibration"], rel=1e-5)
        assert last["low"] < last["expected"] < last["high"] < last["observed"]
        scored = scores[2 * SETTINGS["detector.warmup"] + 200 : 2 * HISTORY]
        heat = [score["features"]["heat"]["expected"] for score in scored]
        assert np.mean(heat) == pytest.approx(60, abs=0.3)
