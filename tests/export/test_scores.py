import numpy as np
import pytest

from tests.support.plant import HISTORY, Plant


def test_every_record_has_one_score_even_across_a_kill(broker):
    plant = Plant(broker, {"pump-1": 0, "pump-2": 0})
    topic = f"{plant.topic}.scores"
    settings = {"kafka.scores_topic": topic, "kafka.instance_id": "only"}
    for minutes, shaking, expected in ((HISTORY - 50, [], False), (50, ["pump-2"], True)):
        plant.run(minutes, shaking)
        with plant.daemon(**settings, **{"kafka.scores_expected": expected}):
            plant.events()

    scores, records = broker.read_json(topic), broker.read_json(plant.topic)
    assert [score["source"]["offset"] for score in scores] == list(range(len(records)))
    assert [score["key"] for score in scores] == [record["pump"] for record in records]
    assert scores[0]["score"] is None
    assert scores[-1]["score"] > 1
    assert ["features" in score for score in scores[-101:]] == [False] + [True] * 100
    last = scores[-1]["features"]["vibration"]
    assert last["observed"] == pytest.approx(records[-1]["vibration"], rel=1e-5)
    assert last["low"] < last["expected"] < last["high"] < last["observed"]
    heat = [score["features"]["heat"]["expected"] for score in scores[-100:]]
    assert np.mean(heat) == pytest.approx(60, abs=0.3)
