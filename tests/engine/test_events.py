"""Incidents, and the events that tell of them."""

import json
from pathlib import Path

import msgspec
import numpy as np
import pytest
from jsonschema import Draft202012Validator

from streamer.detector.incidents import CALM_RECORDS
from streamer.events import Event, KafkaSource
from tests.support.engine import batch, engine, noise, run

DOCS = Path(__file__).parents[2] / "docs"
SCHEMA = json.loads((DOCS / "event.schema.json").read_text())


@pytest.fixture(scope="module")
def events():
    values = 50 + noise(1200)
    values[1000:1060, 2] += 10
    values[1020, 2] += 100
    return run(values, times=1.7e9 + np.arange(1200)).events


def test_an_incident_opens_worsens_and_recovers(events):
    assert [event.type for event in events] == [
        "opened",
        *["updated"] * (len(events) - 2),
        "resolved",
    ]
    assert len({event.incident for event in events}) == 1
    assert len({event.id for event in events}) == len(events)
    last = events[-1]
    assert last.reason == "recovered"
    late = events[0].source.row - 1000
    assert 0 <= late <= 3  # An average takes some records to pass its limit.
    assert 60 <= late + last.records <= 62
    assert last.source.row == 999 + late + last.records + CALM_RECORDS
    assert last.time == f"2023-11-14T22:31:{late + last.records - 13}.000Z"


def test_an_event_explains_the_peak(events):
    first = events[-1].features[0]
    assert first.name == "f2"
    assert (first.observed, first.expected) == pytest.approx((160, 50), abs=5)
    assert first.share > 0.9


def test_events_and_the_manual_follow_the_published_schema(events):
    validator = Draft202012Validator(SCHEMA)
    from_kafka = msgspec.structs.replace(events[0], source=KafkaSource("sensors", 0, 7), time=None)
    for event in [*events, from_kafka]:
        validator.validate(json.loads(msgspec.json.encode(event)))
    assert set(SCHEMA["properties"]) == set(Event.__struct_fields__)
    validator.validate(json.loads((DOCS / "events.md").read_text().split("```")[1][4:]))


def test_every_anomalous_record_can_be_told_of():
    values = noise(1000)
    values[[600, 601, 900], 1] = 20
    output = engine(explain_all=True).process(batch(values))
    rows = [anomaly.source.row for anomaly in output.anomalies]
    assert rows == np.flatnonzero(output.scores > 1).tolist()
    assert {600, 601, 900} <= set(rows)


def test_a_least_score_raises_the_bar():
    values = noise(1000)
    values[900:920, 0] += 7
    peak = run(values).events[-1].score
    assert not run(values, incidents={"min_score": peak + 0.1}).events


@pytest.mark.parametrize("step", [1, 60, 300])
@pytest.mark.parametrize("d", [1, 8])
def test_three_clear_records_open_one_incident_that_ends_an_hour_later_at_most(d, step):
    values = noise(3000, d)
    values[2500:2503, 0] += 12
    first, *_, last = run(values, times=1.7e9 + step * np.arange(3000)).events
    assert (first.incident, last.reason) == (last.incident, "recovered")
    assert 2500 <= first.source.row < 2503
    assert (last.source.row - 2505) * step <= 3600


@pytest.mark.parametrize("autocorrelation", [0, 0.98, 0.999])
def test_a_day_of_healthy_sensors_at_one_hertz_opens_at_most_one_incident(autocorrelation):
    values = noise(86_400, 8, autocorrelation)
    assert len(run(values, times=1.7e9 + np.arange(86_400)).of_type("opened")) <= 1


def test_a_fault_opens_an_incident_each_time_that_it_returns():
    values, starts = noise(16_000), range(3000, 16_000, 1900)
    for start in starts:
        values[start : start + 30, 1] += 15
    assert run(values, times=1.7e9 + 300 * np.arange(16_000)).opened_at == list(starts)


@pytest.mark.parametrize(("step", "within"), [(1, 160), (60, 100)])
@pytest.mark.parametrize("size", [10, 40])
def test_an_incident_ends_soon_after_a_long_fault(step, within, size):
    values = noise(7000)
    values[6000:6300, 1] += size
    events = run(values, times=step * np.arange(7000.0)).events
    [resolved] = [event for event in events if event.type == "resolved"]
    assert 6300 < resolved.source.row < 6300 + within


def test_habitual_bursts_open_no_incident():
    values, random = noise(9000), np.random.default_rng(0)
    for start in np.cumsum(random.integers(40, 160, 85)):
        values[start : start + 4, 1] += random.uniform(8, 14)
    assert not run(values, times=1.7e9 + 60 * np.arange(9000)).events


def test_a_fault_that_comes_and_goes_is_one_incident_whose_time_never_runs_back():
    values, times = noise(3000), 1.7e9 + 10.0 * np.arange(3000)
    values[2000:2400, 0] += np.linspace(12, 90, 400) * (np.arange(400) // 20 % 2)
    times[2200:] -= 3000
    events = run(values, times=times).events
    assert len({event.incident for event in events}) == 1
    assert [event.time for event in events] == sorted(event.time for event in events)


@pytest.mark.parametrize("dropout", [0.0, 1.0])
def test_a_reading_of_zero_leaves_no_longer_trace_than_any_other_far_one(dropout):
    values = 1000 + noise(3000, 2)
    values[2500:2503, 0] = dropout
    first, *_, last = run(values, times=1.7e9 + 300 * np.arange(3000)).events
    assert (last.incident, last.reason) == (first.incident, "recovered")
    assert last.records < 12
