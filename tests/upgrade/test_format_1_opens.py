"""What the last release stored opens whole, and goes on as that release would have."""

import pickle
from functools import cache

import msgspec
import numpy as np
import pytest

from streamer.decode import Decoder
from streamer.events import Feedback, KafkaSource
from streamer.pipeline import Pipeline
from streamer.records import Messages
from streamer.settings.load import load_settings
from streamer.state import Store
from streamer.state.migrations import upgraded
from tests.upgrade.fixtures import FOLDER, unpacked

SEQUEL, STORED = unpacked("topic-sequel"), Store(unpacked("topic")).read()
KEYS = np.array([row[SEQUEL["fields"].index("unit")] for row in SEQUEL["rows"]])
ORIGIN = KafkaSource("units", 0, 0)


def restored(parts=None):
    settings = load_settings(None, SEQUEL["settings"], {}, {})
    decoder = Decoder(settings, STORED.features)
    pipeline = Pipeline(settings, ORIGIN, decoder=decoder)
    pipeline.load(parts or upgraded(STORED.parts, 1, STORED.features, ORIGIN, "UTC"))
    return decoder, pipeline


def go_on(decoder, pipeline):
    records = [dict(zip(SEQUEL["fields"], row, strict=True)) for row in SEQUEL["rows"]]
    values, offsets = list(map(msgspec.json.encode, records)), np.arange(len(records))
    messages = Messages(
        values, [None] * len(values), STORED.head.offset + offsets, -1 + 0 * offsets
    )
    scored = pipeline.process(decoder.decode(messages)).scored + pipeline.finish().scored
    events = msgspec.to_builtins([event for one in scored for event in one.output.events])
    order = np.argsort(np.concatenate([one.batch.offsets for one in scored]))
    return np.concatenate([one.output.scores for one in scored])[order], events


@cache
def sequel():
    return go_on(*restored())


def of_type(events, kind):
    return {event["key"]: event for event in events if event["type"] == kind}


def test_each_key_keeps_its_records_verdicts_and_open_incident():
    statuses = {(one.key, one.shared): one for one in restored()[1].engine.status()}
    assert len(statuses) == len(SEQUEL["status"])
    for old in SEQUEL["status"]:
        new = statuses[old["key"], old["shared"]]
        for field in ("records", "feedback_real", "feedback_normal"):
            assert getattr(new, field) == old[field]
        assert new.state == old["state"] or old["key"] == "first-fit"
        events = msgspec.to_builtins([event for event, _ in new.incidents])
        assert events == ([old["incident"] | {"kind": "novelty"}] if old["incident"] else [])


def test_no_key_warms_up_again():
    assert (np.isnan(sequel()[0]) == np.isnan(SEQUEL["scores"])).all()


def assert_flags_agree(scores, old):
    """The model is fitted anew, so the two may differ after a fault, and near the threshold."""
    faulty = old > 3
    healthy = np.convolve(faulty, np.ones(8))[: len(old)] == 0
    assert (scores[faulty] > 1).all()
    assert np.count_nonzero(scores[healthy & (old < 0.8)] > 1) <= 0.01 * len(old)
    assert np.mean((scores > 1) == (old > 1)) > 0.97


@pytest.mark.parametrize("key", sorted(set(KEYS)))
def test_the_same_records_are_anomalous(key):
    assert_flags_agree(sequel()[0][key == KEYS], np.array(SEQUEL["scores"])[key == KEYS])


def test_the_same_faults_open_incidents_and_the_one_marked_normal_does_not():
    def openings(events):
        opened = [event for event in events if event["type"] == "opened"]
        return [(one["key"], one["source"], one["features"][0]["name"]) for one in opened]

    assert openings(sequel()[1]) == openings(SEQUEL["events"])


def test_an_open_incident_resolves_under_its_id_and_a_real_fault_stays_open():
    resolved, earlier = (
        of_type(sequel()[1], "resolved"),
        of_type(SEQUEL["earlier_events"], "opened"),
    )
    assert resolved["faulty"]["incident"] == earlier["faulty"]["incident"]
    assert resolved["faulty"]["reason"] == "recovered"
    assert "confirmed" not in resolved


def test_an_earlier_incident_can_still_be_given_a_verdict():
    engine = restored()[1].engine
    for event in of_type(SEQUEL["earlier_events"], "opened").values():
        assert engine.feedback(Feedback(event["incident"], "real")) is not None


def test_migrated_state_can_be_stored_before_any_record():
    pipeline = restored()[1]
    parts = upgraded(STORED.parts, 1, STORED.features, ORIGIN, "UTC") | pipeline.dump()
    scores, events = go_on(*restored({name: part for name, part in parts.items() if part}))
    assert np.array_equal(scores, sequel()[0], equal_nan=True)
    assert events == sequel()[1]


def run_pickle(name):
    detector, old = (
        pickle.loads((FOLDER / f"{name}.pickle").read_bytes()),
        unpacked("pickle-sequel"),
    )
    last_events, scores, events = detector.events, [], []
    for record in old[name]["rows"]:
        scores.append(detector.score_one(record))
        detector.learn_one(record)
        events += detector.events
    return old[name], last_events, np.array(scores), events


@pytest.mark.parametrize("name", ["incident", "warmup"])
def test_a_pickle_goes_on_with_no_second_warm_up(name):
    old, _, scores, _ = run_pickle(name)
    assert (np.isnan(scores) == np.isnan(old["scores"])).all()
    assert_flags_agree(scores, np.array(old["scores"]))


def test_a_pickle_s_incident_resolves_under_its_id():
    _, [opened], _, events = run_pickle("incident")
    assert {event.incident for event in events} == {opened.incident}
    assert (events[-1].type, events[-1].reason) == ("resolved", "recovered")


def test_a_pickle_in_its_warm_up_finds_the_next_fault():
    old, _, _, events = run_pickle("warmup")
    told = [event for event in events if event.reason != "recovered"]  # It now recovers sooner.
    assert [(event.type, event.source.row) for event in told] == [
        (event["type"], event["source"]["row"]) for event in old["events"]
    ]
    assert events[0].features[0].name == "heat"
