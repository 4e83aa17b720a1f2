"""From a fault to a page, and from the page to a verdict, with real programs all the way."""

import time
from pathlib import Path

import yaml

from tests.support.daemon import eventually
from tests.support.monitoring import alertmanager, prometheus
from tests.support.plant import HISTORY, Plant

ROOT = Path(__file__).parents[2]
FASTER = 5
"""The shipped route's times are divided by this."""


def shipped_route():
    route = yaml.safe_load((ROOT / "deploy/compose/alertmanager.yml").read_text())["route"]
    for branch in route["routes"]:
        for name in {"group_wait", "group_interval"} & branch.keys():
            branch[name] = f"{1000 * int(branch[name].removesuffix('s')) // FASTER}ms"
    return route


def test_fault_on_30_keys_is_one_notification_and_an_old_backlog_is_none(broker, tmp_path):
    homes = {f"pump-{number}": number % 2 for number in range(30)}
    plant = Plant(broker, homes)
    plant.run(HISTORY - 150)
    plant.run(10, shaking=["pump-7"])
    plant.run(130)
    with alertmanager(tmp_path, shipped_route()) as alerts:
        settings = {"alertmanager.urls": alerts.url, "alertmanager.max_age": "1h"}
        rules = [ROOT / "deploy/prometheus/rules.yml"]
        with (
            plant.daemon(**settings) as daemon,
            prometheus(tmp_path, daemon.url, rules, alerts.url) as api,
        ):
            assert ("pump-7", "opened") in [(e["key"], e["type"]) for e in plant.events()]
            eventually(lambda: api("query", query="streamer_info")["result"])
            eventually(lambda: api("alertmanagers")["activeAlertmanagers"])
            assert daemon.metric("streamer_alertmanager_withheld_alerts_total") >= 1
            assert alerts.firing() == []

            plant.run(10, shaking=homes)
            eventually(alerts.notified)
            time.sleep(45 / FASTER + 1)  # A second notification would have come by now.
            assert "StreamerIncidentsOpen" in [a["labels"]["alertname"] for a in alerts.firing()]

    (notification,) = alerts.notifications()
    by_key = {alert["labels"].get("key"): alert for alert in notification["alerts"]}
    assert by_key.keys() == {None, *homes}
    assert by_key[None]["labels"]["alertname"] == "StreamerManyIncidents"
