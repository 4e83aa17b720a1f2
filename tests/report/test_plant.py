"""The report on weeks of a plant, with drifts that overlap, a stopped sensor and a fault."""

import re
from datetime import datetime
from itertools import combinations, pairwise
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.browser import PHONE, axis, chromium, drawn, opened, texts
from tests.support.replay import interleave, read_csv, replay, sensor_rows, write_csv

ROWS = "#incidents tr[tabindex]"
STEP, DAY = 900, 96
"""Seconds in a row, and rows in a day."""
FEATURES = ("discharge_pressure", "vibration", "temperature", "current")
PUMPS = ["pump-1", "pump-2", "pump-3", "pump-4", "pump-10", "pump-11"]
FAULT = range(5 * DAY, 5 * DAY + 8)
STOPPED = range(10 * DAY, 11 * DAY)
WORDS_THAT_BREAK = """() => {
    const broken = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
        if (texts.currentNode.parentElement.closest("script, svg, select")) continue;
        for (const word of texts.currentNode.data.matchAll(/[a-z]+-\\d+|[a-z]+|\\d[\\d.,:-]+/gi)) {
            const range = new Range();
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            const lines = new Set([...range.getClientRects()].map((box) => box.top));
            if (lines.size > 1) broken.push(word[0]);
        }
    }
    return broken;
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def write_plant(path):
    """The first four pumps wear, each in another feature, and are never repaired."""
    pumps = {}
    for seed, pump in enumerate(PUMPS):
        faults = [FAULT] if pump == "pump-11" else []
        pumps[pump] = sensor_rows(26 * DAY, FEATURES, faults, seed, STEP)
    for index, (pump, feature) in enumerate(zip(PUMPS, FEATURES, strict=False)):
        start = 7 * DAY + 20 * index
        wear = np.interp(range(26 * DAY), [start, start + 7 * DAY], [0, 12])
        for row, more in zip(pumps[pump], wear.tolist(), strict=True):
            row[feature] = round(row[feature] + more, 4)
    for row in STOPPED:
        pumps["pump-10"][row]["vibration"] = None
    return write_csv(path, interleave(pumps))


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plant")
    report, scores = folder / "report.html", folder / "scores.csv"
    flags = ["--time", "time", "--key", "site", "--label", "fault", "--warmup", 256]
    flags += ["--set=features.vibration.unit=mm/s", "--report", report, "--scores", scores]
    result = replay(write_plant(folder / "plant.csv"), *flags)
    return SimpleNamespace(report=report, scores=read_csv(scores), **vars(result))


@pytest.fixture(scope="module")
def desktop(browser, plant):
    with opened(browser, plant.report) as page:
        yield page


@pytest.fixture
def page(desktop):
    """One tab serves all tests, since to open the page takes longer than most of them."""
    if desktop.input_value("#stream") != texts(desktop, "option")[0]:
        desktop.select_option("#stream", index=0)
    return drawn(desktop)


def choose(page, kind, pump):
    group = page.locator("#incidents tbody", has_text=kind)
    group.locator("tr[tabindex]", has=page.get_by_text(pump, exact=True)).first.click()
    return drawn(page)


def choose_stream(page, pump):
    [label] = [text for text in texts(page, "option") if text.split()[0] == pump]
    page.select_option("#stream", label=label)
    page.locator("#scope", has_text=pump).wait_for()
    return drawn(page)


def points(page, plot, name):
    """The row of the pump and the value of each point of a line; None where the line breaks."""
    script = "([id, name]) => document.getElementById(id).data.find((line) => line.name === name)"
    line, start = page.evaluate(script, [plot, name]), datetime(2025, 1, 1)
    return [
        None if y is None else ((datetime.fromisoformat(x) - start).total_seconds() / STEP, y)
        for x, y in zip(line["x"], line["y"], strict=True)
    ]


def zoom_in(page, plot, times):
    for _ in range(times):
        page.locator(f"#{plot}-zoom").get_by_label("Zoom in").click()
    return drawn(page)


def bars(page, color):
    """Where the timeline's bars of a colour are on the screen."""
    page.evaluate("scrollTo(0, 0)")
    found = page.locator(f'#timeline .barlayer path[style*="fill: {color}"]')
    return [bar.bounding_box() for bar in found.all()]


def point_at(page, box):
    """The text that appears with the pointer on a bar."""
    page.mouse.move(0, 0)
    page.locator("#timeline .hovertext").wait_for(state="detached")
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    return page.locator("#timeline .hovertext").text_content()


def test_a_stopped_sensor_has_its_own_unit_and_no_line_in_its_gap(page):
    choose(page, "Silence", "pump-10")
    assert "vibration (mm/s)" in texts(page, "#closeup .annotation-text")
    for name in ("observed", "expected", "band"):
        line = points(page, "closeup", name)
        steps = [(a[0], b[0]) for a, b in pairwise(line) if a and b]
        assert not [step for step in steps if max(step) >= STOPPED[0] and min(step) <= STOPPED[-1]]
        assert {STOPPED[0] - 1, STOPPED[-1] + 1} <= {point[0] for point in line if point}


def test_a_finished_drift_s_values_are_dated_by_the_event_that_first_gave_them(page, plant):
    events = [e for e in plant.events if (e["key"], e["kind"]) == ("pump-2", "drift")]
    assert events[-1]["type"] == "resolved"
    choose(page, "Drift", "pump-2")
    observed = float(texts(page, "#features td")[1])
    row = re.search(r"Values as of .*?row ([\d,]+)", *texts(page, "#incident-note"))[1]
    gave = [e for e in events if e["features"][0]["observed"] == pytest.approx(observed, abs=1e-3)]
    assert int(row.replace(",", "")) == gave[0]["source"]["row"]
    assert observed > 56


def test_drifts_that_overlap_have_a_bar_each_which_a_click_chooses(page):
    boxes, titles = bars(page, "rgb(123, 79, 181)"), set()
    for one, other in combinations(boxes, 2):
        assert abs(one["y"] - other["y"]) > one["height"] >= 8
    for box in boxes:
        page.evaluate("scrollTo(0, 0)")
        point_at(page, box)
        page.mouse.down()
        page.mouse.up()
        titles.add(texts(drawn(page), "#incident-title")[0].split(" ", 2)[2])
        page.wait_for_timeout(350)  # or Plotly takes the next click for a double one
    assert titles == {f"(drift) on {pump}" for pump in PUMPS[:4]}


def test_a_labelled_stretch_gives_its_key_and_times(page):
    text = point_at(page, max(bars(page, "rgb(42, 138, 98)"), key=lambda box: box["x"]))
    assert re.search("found on pump-11.*2025-01-06 00:00:00.*2025-01-06 01:45:00", text)


def test_zooming_in_shows_each_record_and_zooming_out_keeps_the_peak(page, plant):
    scores = [float(line["score"] or "nan") for line in plant.scores if line["key"] == "pump-11"]
    whole = list(filter(None, points(choose_stream(page, "pump-11"), "timeline", "score")))
    assert len(whole) < 0.7 * np.isfinite(scores).sum()
    assert max(whole, key=lambda point: point[1])[0] == np.nanargmax(scores)
    assert "highest of" in texts(page, "#timeline-note")[0]

    height = page.locator("#timeline-section").bounding_box()["height"]
    close = dict(points(zoom_in(page, "timeline", 5), "timeline", "score"))
    assert page.locator("#timeline-section").bounding_box()["height"] == height
    for row in range(FAULT[0] - 20, FAULT[0] + 20):
        drawn_at = scores[row] if scores[row] < 1 else 1 + np.log10(scores[row])
        assert close[row] == pytest.approx(drawn_at, abs=1e-3)
    assert "highest of" not in texts(page, "#timeline-note")[0]
    page.locator("#timeline-zoom").get_by_label("Reset").click()
    assert list(filter(None, points(drawn(page), "timeline", "score"))) == whole

    choose(choose_stream(page, "pump-1"), "Drift", "pump-1")
    for times, is_each in ((0, False), (4, True)):
        line = points(zoom_in(page, "closeup", times), "closeup", "observed")
        assert (set(np.diff([point[0] for point in line if point])) == {1}) == is_each


def test_on_a_phone_no_word_breaks_and_a_turn_keeps_the_incident_and_the_zoom(browser, plant):
    def state():
        drawn(page)
        chosen = texts(page, "#incident-title, tr[aria-current=true]")
        return chosen, axis(page, "timeline"), axis(page, "closeup")

    with opened(browser, plant.report, PHONE) as page:
        page.locator("summary").tap()
        first = state()
        assert choose(page, "Drift", "pump-1").evaluate(WORDS_THAT_BREAK) == []
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        whole = state()
        for plot in ("timeline", "closeup"):
            zoom_in(page, plot, 2)
        before = state()
        assert before[0] != first[0] and before[1] != whole[1] and before[2] != whole[2]
        try:
            page.set_viewport_size({"width": 700, "height": 390})
            assert state() == before
        finally:
            page.set_viewport_size(PHONE["viewport"])
        assert state() == before
        page.locator("#timeline-zoom").get_by_label("Reset").tap()
        assert state()[1] == whole[1]


def test_streams_are_in_order_and_a_run_of_arrow_keys_is_one_step_back(page):
    assert [text.split()[0] for text in texts(page, "option")[1:]] == PUMPS
    page.get_by_role("button", name="Key").click()
    drifts = page.locator("#incidents tbody", has_text="Drift").locator("td:nth-child(3)")
    assert drifts.all_text_contents() == PUMPS[:4]

    choose_stream(page, "pump-1").focus("#stream")
    for pump in PUMPS[1:4]:
        page.keyboard.press("ArrowDown")
        page.locator("#scope", has_text=pump).wait_for()
    page.go_back()
    assert texts(drawn(page), "#scope") == ["Stream pump-1"]
    page.keyboard.press("ArrowDown")
    drawn(page).go_back()
    assert texts(drawn(page), "#scope") == ["Stream pump-1"]
