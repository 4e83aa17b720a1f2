"""After a crash: making the engine's open incidents agree with what was published.

The input between the checkpoint and the committed offset is read again with the settings that the
checkpoint names. That repeats what was published, unless the version has changed, a refit had
failed or input has been deleted. So the result is compared with the published incidents.
"""

import hashlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from pydantic import ValidationError

from streamer.engine import StreamStatus
from streamer.events import Event, KafkaSource, Source
from streamer.settings import Settings
from streamer.settings.detection import DetectionSettings

_SCORING = {"input", "features", *DetectionSettings.model_fields}
"""The sections that decide scores and events."""


def scoring_settings(settings: Settings) -> str:
    """As a head stores them. The registry's address and password stay out."""
    return settings.model_dump_json(
        include=_SCORING, exclude={"input": {"registry"}}, exclude_unset=True
    )


def with_scoring_settings(settings: Settings, stored: str) -> Settings | None:
    """`settings` with the stored sections in place of its own; None if they cannot be used."""
    try:
        sections = msgspec.json.decode(stored, type=dict[str, dict[str, object] | list[object]])
        if isinstance(section := sections.setdefault("input", {}), dict):
            section["registry"] = settings.input.registry
        kept = {name: value for name, value in settings if name not in _SCORING}
        return Settings.model_validate(kept | sections)
    except (msgspec.DecodeError, ValidationError):
        return None


def open_incidents(streams: Iterable[StreamStatus]) -> dict[str, Event]:
    """The latest event of each, by the incident's id."""
    return {event.incident: event for stream in streams for event, _ in stream.incidents}


class Repairs(NamedTuple):
    events: list[Event]
    """To be published."""
    renamed: dict[str, str]
    """For an incident that is open in the engine, the id under which it must go on."""


def reconcile(
    published: Mapping[str, Event], found: Mapping[str, Event], source: KafkaSource
) -> Repairs:
    """Compare the incidents that were `published` as open with those `found` open in the engine.

    One that is only found takes the id of a published one of its key and kind. With none, it is
    opened under a new id, since its own may be that of an incident which has been resolved.
    One that is only published is resolved. `source` is the last message that was read.
    """
    unmatched: dict[tuple[str, str], list[Event]] = {}
    for incident, event in published.items():
        if incident not in found:
            unmatched.setdefault((event.key, event.kind), []).append(event)
    opened, renamed = [], {}
    for incident, event in found.items():
        if incident in published:
            continue
        if alike := unmatched.get((event.key, event.kind)):
            renamed[incident] = alike.pop(0).incident
        else:
            new = renamed[incident] = _identifier(incident, source)
            opened.append(
                replace(event, id=_identifier(new, "opened"), incident=new, type="opened")
            )
    resolved = [
        replace(
            event,
            id=_identifier(event.incident, "resolved"),
            type="resolved",
            reason="recovered",
            source=source if _partition(event.source) == _partition(source) else event.source,
        )
        for events in unmatched.values()
        for event in events
    ]
    return Repairs(resolved + opened, renamed)


def _partition(source: Source) -> object:
    """An alert's labels name it, so an incident must end in the one where it began."""
    return isinstance(source, KafkaSource) and (source.topic, source.partition)


def _identifier(*parts: object) -> str:
    """Twenty hexadecimal digits, like the engine's, and the same for the same parts."""
    return hashlib.blake2b(msgspec.json.encode(["recovery", *parts]), digest_size=10).hexdigest()
