"""Reading a group's models from its state topics, for `export` and for a shadow."""

import tempfile
from collections.abc import Iterator
from typing import IO

from streamer.daemon import restore
from streamer.errors import StreamerError
from streamer.kafka import admin, plain, topics
from streamer.kafka.client import Place
from streamer.settings import Settings
from streamer.state import BadState
from streamer.state.saved import Learned, Origin, SavedModels, save


def export(settings: Settings, file: IO[bytes]) -> int:
    """Returns the number of streams. It joins no group, fences nobody and writes no topic."""
    if not (count := save(file, _learned(settings))):
        raise StreamerError(f"group {settings.kafka.group!r} has stored no models yet")
    return count


def shadow(live: Settings, name: str) -> tuple[Settings, SavedModels]:
    """The settings of a daemon that runs beside the live one, and the live models as they are."""
    file = tempfile.TemporaryFile()  # noqa: SIM115  (it is read for as long as the daemon runs)
    export(live, file)
    models = SavedModels(file, live.input.key, f"the state of group {live.kafka.group!r}")
    # Only the live settings can tell which of the topics that a pattern matches are no input.
    inputs = admin.ask(live.kafka, lambda client: topics.input_names(client, live.kafka))
    changes = {
        "kafka": live.kafka.shadow(name, inputs),
        "alertmanager": live.alertmanager.model_copy(update={"urls": ()}),
    }
    return live.model_copy(update=changes), models


def _learned(settings: Settings) -> Iterator[Learned]:
    kafka = settings.kafka
    topics.input_name(kafka)
    inputs = admin.ask(kafka, lambda client: topics.input_names(client, kafka))
    names = sorted({kafka.state_topic_of(topic) for topic in inputs})
    found = admin.ask(kafka, lambda client: topics.describe(client, names))
    if not found:
        raise StreamerError(
            f"no daemon has run with --group {kafka.group} on {kafka.topic}, "
            "or this client may not read its state topic"
        )
    places = [Place(name, n) for name, topic in found.items() for n in range(topic.partitions)]
    with plain.reading(kafka) as reader:
        for place in places:
            try:
                stored = restore.read_store(reader, place)[0].read()
                with restore.loading():
                    parts = restore.current_parts(stored, settings) if stored else {}
            except BadState as error:
                raise StreamerError(
                    f"cannot use the state in {place.topic}, partition {place.partition}: {error}"
                ) from error
            if stored:
                head = stored.head
                origin = Origin(head.topic, head.partition, head.topic_id, head.offset)
                yield Learned(origin, head.key, parts)
