"""The data behind the page."""

import base64
import json
import re
import zlib
from itertools import accumulate

import pytest

from streamer.report import builder, incidents
from tests.support.replay import interleave, read_csv, replay, sensor_rows, write_csv

LABELLED = ("--time", "time", "--label", "fault")


@pytest.fixture
def report(tmp_path):
    return tmp_path / "report.html"


def data_of(report):
    packed = re.search(r'id="data">(.*?)</script>', report.read_text("utf-8"))[1]
    return json.loads(zlib.decompress(base64.b64decode(packed)))


def opened(result):
    return [event for event in result.events if event["type"] == "opened"]


@pytest.mark.parametrize("limit", [1, 2])
def test_each_threshold_shows_the_incidents_of_a_replay_at_it(tmp_path, report, limit):
    streams = {key: sensor_rows(1200, faults=(), seed=i, step=60) for i, key in enumerate("abc")}
    for rows in streams.values():
        for size, start in enumerate(range(300, 1200, 130)):
            for row in rows[start : start + 8]:
                row["heat"] += 3 * 1.6**size
    path = write_csv(tmp_path / "in.csv", interleave(streams))
    flags = (*LABELLED, "--key", "site", "--warmup", 256, "--set", f"keys.limit={limit}")
    replay(path, *flags, "--set", "incidents.min_score=1.01", "--report", report)
    shown = dict(data_of(report)["thresholds"])
    for threshold in (1, 3, 10):
        again = replay(path, *flags, "--set", f"incidents.min_score={threshold}")
        assert shown[threshold] == len(opened(again))
    assert shown[1] > shown[10]


@pytest.mark.parametrize("setting", ["keys.limit=1", "detector.peers=always"])
def test_keys_that_share_a_model_are_shown_and_judged_apart(tmp_path, report, setting):
    streams = {key: sensor_rows(700, faults=(), seed=i) for i, key in enumerate("abc")}
    streams["b"] = sensor_rows(700, faults=[range(600, 640)], seed=9)
    for row in streams["c"][600:640]:
        row["fault"] = 1
    path = write_csv(tmp_path / "in.csv", interleave(streams))
    replay(path, *LABELLED, "--key", "site", "--set", setting, "--report", report)
    data = data_of(report)
    found = {data["names"][one["stream"]]: one["found"] for one in data["stretches"]}
    assert found == {"b": True, "c": False}
    worst = max(data["incidents"], key=lambda one: one["peak"])
    assert {row % 3 for row in accumulate(worst["trace"]["rowSteps"])} == {1}


def test_a_long_replay_is_thinned_without_losing_its_peaks(tmp_path, report, monkeypatch):
    monkeypatch.setattr(builder, "OVERVIEW_POINTS", 30)
    monkeypatch.setattr(incidents, "KEPT", 2)
    monkeypatch.setattr("streamer.decode.files.read._CHUNK_ROWS", 130)
    rows = sensor_rows(faults=(), step=60)
    for start, size in ((600, 20), (750, 2000), (900, 40), (1100, 200)):
        for row in rows[start : start + 5]:
            row["heat"] += size
    scores = tmp_path / "scores.csv"
    path = write_csv(tmp_path / "in.csv", rows)
    result = replay(path, *LABELLED, "--report", report, "--scores", scores)
    data, values = data_of(report), [float(line["score"] or "-inf") for line in read_csv(scores)]
    peaks = [max(values[start : start + 40]) for start in range(480, 1200, 40)]
    assert data["streams"][0]["peak"][:12] == [None] * 12
    assert data["streams"][0]["peak"][12:] == pytest.approx(peaks, rel=5e-4)
    assert data["streams"][0]["counts"]["novelty"] == len(opened(result)) >= 4
    assert [one["rows"][0] // 150 * 150 for one in data["incidents"]] == [750, 1050]
    assert max(data["incidents"][0]["trace"]["features"][0]["observed"]) == pytest.approx(
        2050, abs=5
    )


def test_an_incident_is_explained_by_its_spike_and_not_by_its_long_tail(tmp_path, report):
    rows = sensor_rows(800, faults=[range(601, 640)])
    rows[600]["heat"] += 10_000
    rows[600]["flow"] -= 10_000
    replay(write_csv(tmp_path / "in.csv", rows), *LABELLED, "--report", report)
    [shown] = [one for one in data_of(report)["incidents"] if one["rows"][0] == 600]
    assert shown["records"] >= 40
    assert shown["explainedRow"] == 600
    assert {feature["name"] for feature in shown["features"][:2]} == {"flow", "heat"}


def test_an_incident_that_outlasts_the_file_counts_all_its_records(tmp_path, report):
    path = write_csv(tmp_path / "in.csv", sensor_rows(650, faults=[range(600, 650)]))
    replay(path, *LABELLED, "--report", report)
    last = data_of(report)["incidents"][-1]
    assert (last["open"], last["records"]) == (True, 50)


@pytest.mark.parametrize(("year", "dated"), [("2025", True), ("2099", False)])
def test_a_stray_timestamp_makes_the_axis_count_rows(tmp_path, report, year, dated):
    rows = sensor_rows(600, faults=())
    rows[550]["time"] = rows[550]["time"].replace("2025", year)
    replay(write_csv(tmp_path / "in.csv", rows), *LABELLED, "--report", report)
    assert (data_of(report)["streams"][0]["timeSteps"] is not None) == dated


def test_the_page_holds_no_setting_of_a_connection(tmp_path, report):
    path = write_csv(tmp_path / "in.csv", sensor_rows(50, faults=()))
    secrets = ["--set=input.registry.password=hunter2", "--set=kafka.brokers=hunter2:9092"]
    replay(path, *secrets, "--report", report)
    assert ["detector.warmup", "512"] in data_of(report)["settings"]
    assert "hunter2" not in report.read_text("utf-8") + json.dumps(data_of(report))
