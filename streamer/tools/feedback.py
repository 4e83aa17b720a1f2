"""Sending an operator's verdict to the replicas of a group."""

import re

import msgspec

from streamer.errors import StreamerError
from streamer.events import Feedback, Verdict
from streamer.kafka import admin, plain, topics
from streamer.settings.kafka import KafkaSettings

_INCIDENT = re.compile(r"[0-9a-f]{20}")


def send_feedback(settings: KafkaSettings, incident: str, verdict: Verdict) -> Feedback:
    feedback = Feedback(incident.strip(" \r\n\"',").lower(), verdict)
    if not _INCIDENT.fullmatch(feedback.incident):
        raise StreamerError(
            f"{incident!r} is no incident id: give the 20 characters of an event's `incident`"
        )
    topic = settings.feedback_topic
    try:
        admin.ask(settings, lambda client: topics.existing(client, settings, topic, "Write"))
    except topics.NoSuchTopic as error:
        raise StreamerError(f"no daemon has run with --group {settings.group}: {error}") from None
    with plain.sending(settings, topic) as sender:
        sender.send(None, msgspec.json.encode(feedback))
    return feedback
