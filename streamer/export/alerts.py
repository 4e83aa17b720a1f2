"""An incident as the body of `POST /api/v2/alerts`.

Labels are an alert's identity. They hold only what every event of an incident repeats, so that
another process, which never saw it open, can keep it firing and resolve it.
"""

import shlex
from collections.abc import Iterable
from datetime import UTC, datetime
from urllib.parse import quote

import msgspec

from streamer import wording
from streamer.events import Event, KafkaSource
from streamer.export.alert_queue import Alert
from streamer.settings import Settings
from streamer.settings.export import PLACEHOLDER

NAMES = {"novelty": "StreamerIncident", "drift": "StreamerDrift", "silence": "StreamerSilence"}
_LISTED_KEYS = 30
"""Of a fleet's incident. So many fit a chat message, however long they are."""
_LEAD_IN = 3600.0
"""Seconds before an incident at which the dashboard's range begins, to show what was normal."""


def encode(alerts: Iterable[Alert], settings: Settings, source_links: bool = True) -> bytes:
    return msgspec.json.encode([_alert(alert, settings, source_links) for alert in alerts])


def _alert(alert: Alert, settings: Settings, source_link: bool) -> dict[str, object]:
    labels = _labels(alert.event, settings)
    link = _link(alert, labels, settings.alertmanager.dashboard_url)
    return {
        "labels": labels,
        "annotations": _annotations(alert.event, link, settings),
        "startsAt": datetime.fromtimestamp(alert.announced or alert.starts, UTC),
        "endsAt": datetime.fromtimestamp(alert.ends, UTC),
    } | ({"generatorURL": link} if link and source_link else {})


def _labels(event: Event, settings: Settings) -> dict[str, str]:
    labels = {"alertname": NAMES[event.kind], "severity": "warning"}
    if event.kind != "novelty":  # It tells the kinds apart where `alertname` has been replaced.
        labels["kind"] = event.kind
    labels |= settings.alertmanager.labels
    labels |= {"group": settings.kafka.group, "incident": event.incident, "key": event.key}
    if isinstance(event.source, KafkaSource):
        labels |= {"topic": event.source.topic, "partition": str(event.source.partition)}
    return {name: value for name, value in labels.items() if value}


def _link(alert: Alert, labels: dict[str, str], template: str | None) -> str:
    values = labels | {"from": str(round(1000 * (alert.starts - _LEAD_IN)))}
    return PLACEHOLDER.sub(lambda name: quote(values.get(name[1], ""), safe=""), template or "")


def _annotations(event: Event, link: str, settings: Settings) -> dict[str, str]:
    unit = wording.units_of(settings)
    where = ["--brokers", settings.kafka.brokers, "--group", settings.kafka.group]
    inspect = [*where, "--", event.key] if event.key.startswith("-") else [event.key, *where]
    annotations = {
        "summary": wording.summary(event, unit),
        "description": wording.description(event, unit),
        "context": wording.context(event),
        "keys": ", ".join(map(wording.shorten, event.keys[:_LISTED_KEYS])),
        "recurrence": str(event.recurrence or ""),
        "dashboard": link,
        "inspect": shlex.join(["streamer", "inspect", *inspect]) if event.key.isprintable() else "",
        "feedback": shlex.join(["streamer", "feedback", event.incident, "real", *where]),
        "score": f"{event.score:.3g}",
        "records": str(event.records),
        "time": event.time,
        "reason": event.reason,
    }
    return {name: value for name, value in annotations.items() if value}
