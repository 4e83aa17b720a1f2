"""An incident as the body of `POST /api/v2/alerts`.

Labels are an alert's identity. They hold only what every event of an incident repeats, so that
another process, which never saw it open, can keep it firing and resolve it.
"""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

import msgspec

from streamer.events import Contribution, Event, KafkaSource
from streamer.export.ledger import Alert


def encode(alerts: Iterable[Alert], labels: Mapping[str, str]) -> bytes:
    return msgspec.json.encode(
        [
            {
                "labels": _labels(alert.event, labels),
                "annotations": _annotations(alert.event),
                "startsAt": datetime.fromtimestamp(alert.starts, UTC),
                "endsAt": datetime.fromtimestamp(alert.ends, UTC),
            }
            for alert in alerts
        ]
    )


def _labels(event: Event, given: Mapping[str, str]) -> dict[str, str]:
    labels = {"alertname": "StreamerIncident", "severity": "warning", **given}
    labels |= {"incident": event.incident, "key": event.key}
    if isinstance(event.source, KafkaSource):
        labels |= {"topic": event.source.topic, "partition": str(event.source.partition)}
    return {name: value for name, value in labels.items() if value}


def _annotations(event: Event) -> dict[str, str]:
    stream = event.key or (event.source.topic if isinstance(event.source, KafkaSource) else "")
    cause = f": {event.features[0].name}" if event.features else ""
    annotations = {
        "summary": f"Incident on {stream}{cause}",
        "description": "; ".join(map(_explain, event.features)),
        "score": f"{event.score:.3g}",
        "records": str(event.records),
        "time": event.time,
        "reason": event.reason,
    }
    return {name: value for name, value in annotations.items() if value}


def _explain(feature: Contribution) -> str:
    """
    >>> _explain(Contribution("flow", 3.25, 32.0, 0.81))
    'flow is 3.25, expected 32 (81% of the score)'
    """
    expected = "" if feature.expected is None else f", expected {_show(feature.expected)}"
    share = f"{feature.share:.0%} of the score"
    return f"{feature.name} is {_show(feature.observed)}{expected} ({share})"


def _show(value: float | str) -> str:
    return repr(value) if isinstance(value, str) else f"{value:.6g}"
