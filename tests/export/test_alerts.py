import json
import shlex
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.errors import StreamerError
from streamer.events import Contribution, Tally
from streamer.export.alert_queue import Alert
from streamer.export.alerts import encode
from streamer.settings import Settings
from streamer.settings.load import load_settings
from streamer.wording import told_apart
from tests.support.exported import event

T = 1_800_000_000
SETTINGS = Settings(
    features={"fl*": {"unit": "l/s"}},
    kafka={"brokers": "kafka.invalid:9092", "group": "plant"},
    alertmanager={"dashboard_url": "https://grafana.invalid/d/s?var-key={key}&from={from}"},
)


def alert(**fields):
    return json.loads(encode([Alert(event(**fields), T, T + 60)], SETTINGS))[0]


@pytest.mark.parametrize(
    ("kind", "feature", "sentence"),
    [
        ("novelty", ("flow", 3.2512, 32.0), "flow is 3.25 l/s, below the expected 32 l/s"),
        ("novelty", ("lat", 52.52031, 52.52), "lat is 52.5203, above the expected 52.52"),
        ("novelty", ("proto", "icmp", "tcp"), "proto is 'icmp', where 'tcp' is usual"),
        ("novelty", ("proto", "icmp", None), "proto is 'icmp'"),
        ("drift", ("flow", 28.0, 32.0), "flow has drifted to 28 l/s, from 32 l/s"),
        (
            "silence",
            ("flow", 9000.0, 300.0),
            "no reading of flow has arrived for 2.5 hours, "
            "where the longest usual gap is 5 minutes",
        ),
    ],
)
def test_summary_is_one_sentence_with_the_unit(kind, feature, sentence):
    sent = alert(kind=kind, features=[Contribution(*feature, 1.0)])
    assert sent["annotations"]["summary"] == f"pump: {sentence}."


def test_a_silence_of_many_keys_says_how_many():
    sent = alert(kind="silence", features=[Contribution("records", 960.0, 60.0, 1.0)], records=30)
    assert sent["annotations"]["summary"].endswith("60 seconds; 29 other keys stopped too.")


def test_each_kind_has_its_own_name():
    names = [alert(kind=kind)["labels"]["alertname"] for kind in ("novelty", "drift", "silence")]
    assert names == ["StreamerIncident", "StreamerDrift", "StreamerSilence"]


@given(st.floats(-1e12, 1e12), st.floats(-1e12, 1e12))
def test_two_different_numbers_read_in_their_order(first, second):
    shown = [float(text.replace(",", "")) for text in told_apart(first, second)]
    assert (shown[0] < shown[1], shown[0] > shown[1]) == (first < second, first > second)


@pytest.mark.parametrize("key", ["pump 1", "a&from=0#{group}", "$(date); 'x'", "--json", "süd/1"])
def test_key_stays_text_in_the_link_and_the_commands(key):
    sent = alert(key=key)
    link, inspect = sent["annotations"]["dashboard"], shlex.split(sent["annotations"]["inspect"])
    assert parse_qs(urlsplit(link).query) == {"var-key": [key], "from": [str(1000 * (T - 3600))]}
    assert sent["generatorURL"] == link
    assert inspect[-2:] == ["--", key] if key == "--json" else inspect[2] == key
    assert sent["annotations"]["feedback"] == (
        "streamer feedback a real --brokers kafka.invalid:9092 --group plant"
    )


def test_context_is_text_of_bounded_size():
    usual = {"target": [Tally("10.0.0.5", 4812), Tally("a\nb", 1)], "port": [Tally("22", 9)]}
    assert alert(context=usual)["annotations"]["context"] == (
        "target: 10.0.0.5 (4,812), a\\nb (1)\nport: 22 (9)"
    )
    huge = {f"{n}" + "f" * 999: [Tally("\x1b" * 999, 10**9)] * 50 for n in range(50)}
    assert len(alert(context=huge)["annotations"]["context"]) < 3000


@pytest.mark.parametrize("url", ["grafana/d", "https://g.invalid/{pump}", "https://u:hunter2@g/"])
def test_bad_dashboard_template_is_refused(url):
    with pytest.raises(StreamerError, match=r"alertmanager\.dashboard_url") as refusal:
        load_settings(None, [], {"alertmanager.dashboard_url": url}, {})
    assert "hunter2" not in str(refusal.value)
