import re
import subprocess
from pathlib import Path

import numpy as np
import prometheus_client
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from streamer.decode import REASONS, Decoder
from streamer.engine import Output
from streamer.events import Contribution
from streamer.export import Metrics
from streamer.export.collectors import Scores
from streamer.records import Messages
from streamer.settings import Settings
from tests.support.exported import event, status, warming_up
from tests.support.tools import require

REFERENCE = Path(__file__).parents[2] / "docs/metrics.md"


@pytest.fixture
def metrics():
    return Metrics(Settings(metrics={"streams": 3}))


def series(metrics, name):
    """The values of a metric as a scraper reads them, by their label values in name order."""
    text = prometheus_client.generate_latest(metrics.registry).decode()
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    wanted = [s for s in samples if s.name == f"streamer_{name}"]
    found = {" ".join(value for _, value in sorted(s.labels.items())): s.value for s in wanted}
    assert len(found) == len(wanted), "a series is repeated"
    return found


def test_every_record_is_counted_under_one_outcome(metrics):
    decoder = Decoder(Settings(input={"features": ["x"], "filter": {"kind": "flow"}}))
    values = [b'{"kind": "flow", "x": 1}'] * 3 + [b'{"kind": "dns"}'] * 2 + [b"{"]
    stamps = np.array([9, 1, 9, 9, 9, 9]) * 10**11
    decoded = decoder.decode(Messages(values, [None] * 6, np.arange(6), stamps))
    metrics.decoded(decoded)
    metrics.scored(Output(np.array([np.nan, 0.5, 2.0, np.nan]), [], [], 4, 2, 1, [], muted=1))
    outcomes = {"scored": 2, "warming_up": 1, "muted": 1, "filtered": 2, "dead_letter": 1}
    assert series(metrics, "records_total") == outcomes
    reasons = dict.fromkeys(REASONS, 0) | {decoded.rejected[0].reason: 1}
    assert series(metrics, "dead_letters_total") == reasons
    totals = [
        "score_sum",
        "filled_values_total",
        "shared_model_records_total",
        "evicted_keys_total",
        "out_of_order_records_total",
    ]
    assert [series(metrics, name)[""] for name in totals] == [2.5, 4, 2, 1, 1]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.lists(st.floats(0, 100) | st.sampled_from([0.5, 1.0, 16.0]), max_size=20)))
def test_histogram_of_batches_equals_the_librarys_of_single_scores(batches):
    ours = Scores()
    theirs = prometheus_client.Histogram("x", "", buckets=Scores.BOUNDS, registry=None)
    for batch in batches:
        ours.observe(np.array(batch))
        for score in batch:
            theirs.observe(score)

    def read(collector):
        (family,) = collector.collect()
        return {s.labels["le"]: s.value for s in family.samples if "le" in s.labels}

    assert read(ours) == read(theirs)


def test_events_count_as_incidents_opened_and_resolved(metrics):
    metrics.committed([event(), event("updated"), event("resolved", reason="idle")], 300)
    assert series(metrics, "incidents_opened_total") == {"": 1}
    assert series(metrics, "incidents_resolved_total") == {
        "recovered": 0,
        "new_normal": 0,
        "idle": 1,
    }
    assert series(metrics, "state_written_bytes_total") == {"": 300}


def test_thousands_of_streams_keep_to_the_bound_with_incidents_first(metrics):
    features = [Contribution(f"f{i}", 1.0, 0.0, 0.2) for i in range(5)]
    faulty = [status(key, event(features=features), records=600) for key in "ab"]
    metrics.streams({0: [status(f"k{i}", records=1000 + i) for i in range(5000)], 1: faulty})
    assert set(series(metrics, "stream_score")) == {"a 1", "b 1", "k4999 0"}
    assert len(series(metrics, "incident_feature_ratio")) == 2 * 3
    assert series(metrics, "streams") == {"warming_up": 0, "normal": 5000, "incident": 2}


def test_more_incidents_than_the_bound_show_the_worst(metrics):
    metrics.streams({0: [status(str(score), event(score=score)) for score in (2, 9, 3, 8, 7)]})
    assert series(metrics, "incident_score") == {"9 0": 9, "8 0": 8, "7 0": 7}


def test_each_kind_has_its_own_counter_and_score(metrics):
    opened = [event(kind="drift", score=3.0), event(kind="silence", score=4.0), event()]
    metrics.committed(opened)
    metrics.streams({0: [status(one.kind, one) for one in opened]})
    counters = [series(metrics, f"{name}_opened_total") for name in ("drifts", "silences")]
    assert (series(metrics, "incidents_opened_total"), counters) == ({"": 3}, [{"": 1}] * 2)
    assert series(metrics, "incidents_open") == {"novelty": 1, "drift": 1, "silence": 1}
    scores = [series(metrics, f"{name}_score") for name in ("incident", "drift", "silence")]
    assert scores == [{"novelty 0": 2.5}, {"drift 0": 3}, {"silence 0": 4}]


def test_observed_and_expected_values_keep_to_their_bound_with_the_blamed_feature_first():
    metrics = Metrics(Settings(metrics={"streams": 2, "features": 2, "keys": "spare-*"}))
    readings = [("heat", 60.0, np.nan), ("power", 5.0, 5.5), ("flow", 3.25, 32.0)]
    streams = [status("busy", records=9000), status("spare-1"), status("faulty", event())]
    metrics.streams({0: streams}, lambda _, keys: dict.fromkeys(keys, readings))
    assert series(metrics, "feature_expected") == {"flow faulty 0": 32, "power spare-1 0": 5.5}
    assert series(metrics, "feature_observed") == {
        "flow faulty 0": 3.25,
        "heat faulty 0": 60,
        "heat spare-1 0": 60,
        "power spare-1 0": 5,
    }


def test_stream_that_is_warming_up_has_no_score(metrics):
    metrics.streams({0: [warming_up("new")]})
    assert series(metrics, "stream_score") == {}
    assert series(metrics, "streams")["warming_up"] == 1


def test_series_of_a_partition_leave_with_it(metrics):
    metrics.lag({0: 5, 1: 7})
    metrics.streams({0: [status("a")], 1: [status("b")]})
    metrics.lag({1: 8})
    metrics.streams({1: [status("b")]})
    assert series(metrics, "lag_messages") == {"1": 8}
    assert set(series(metrics, "stream_score")) == {"b 1"}


def test_odd_keys_stay_text_and_promtool_accepts_the_page(metrics):
    odd = 'a"} 1\nup{\\'
    metrics.streams({0: [status(odd, event()), status("(shared)"), status("", shared=True)]})
    assert set(series(metrics, "stream_score")) == {f"{odd} 0", "(shared) 0"}
    command = [require("promtool", "Debian's prometheus"), "check", "metrics"]
    page = prometheus_client.generate_latest(metrics.registry)
    checked = subprocess.run(command, input=page, capture_output=True)
    assert checked.returncode == 0, checked.stderr.decode()


def test_reference_lists_each_metric_with_its_type_and_labels(metrics):
    metrics.lag({0: 0})
    kinds = [event(kind=kind) for kind in ("novelty", "drift", "silence")]
    streams = [status(one.kind, one) for one in kinds]
    metrics.streams({0: streams}, lambda _, keys: dict.fromkeys(keys, (("flow", 1.0, 2.0),)))
    suffix = {"counter": "_total", "info": "_info"}
    exported = {
        family.name + suffix.get(family.type, ""): (
            family.type,
            {label for sample in family.samples for label in sample.labels} - {"le"},
        )
        for family in metrics.registry.collect()
        if not family.name.startswith("process_")
    }
    rows = re.findall(r"^\| `(streamer_\w+)` \| (\w+) \|(.*?)\|", REFERENCE.read_text(), re.M)
    listed = {name: (kind, set(re.findall(r"\w+", labels))) for name, kind, labels in rows}
    assert listed == exported
