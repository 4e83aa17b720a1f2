"""Events and statuses, as the daemon hands them to what it exports."""

from datetime import UTC, datetime

from streamer.engine import StreamStatus
from streamer.events import Contribution, Event, KafkaSource


def event(type="opened", incident="a", **fields):
    usual = {
        "version": 1,
        "id": f"{incident}-{type}",
        "reason": "recovered" if type == "resolved" else None,
        "key": "pump",
        "time": datetime.now(UTC).isoformat(),
        "score": 2.5,
        "records": 4,
        "model": 1,
        "source": KafkaSource("pumps", 0, 700),
        "features": [Contribution("flow", 3.25, 32.0, 0.8)],
    }
    return Event(type=type, incident=incident, **usual | fields)


def status(key="pump", incident=None, incident_start=None, **fields):
    usual = {
        "shared": False,
        "state": "incident" if incident else "normal",
        "records": 1000,
        "warmup": 512,
        "model": 1,
        "model_age_records": 488,
        "model_time": None,
        "score": 0.5,
        "feedback_real": 0,
        "feedback_normal": 0,
    }
    incidents = ((incident, incident_start),) if incident else ()
    return StreamStatus(key=key, incidents=incidents, **usual | fields)


def warming_up(key):
    return status(key, state="warming_up", records=9, model=0, model_age_records=0, score=None)
