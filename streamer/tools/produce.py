"""Sending the rows of a file to the input topic."""

from itertools import chain, islice
from pathlib import Path

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from streamer.decode import file_messages
from streamer.errors import StreamerError
from streamer.kafka import plain, topics
from streamer.settings import Settings
from streamer.tools.pace import paced


def produce(file: Path, settings: Settings, rate: float | None, partitions: int) -> int:
    """Return how many messages the brokers have acknowledged, which is all of them."""
    kafka = settings.kafka
    name = topics.input_name(kafka)
    messages = iter(file_messages(file, settings))
    first = list(islice(messages, 1))  # An unreadable file must not leave a new topic behind.
    if not first:
        raise StreamerError(f"{file} has no records")
    topics.ensure(kafka, topics.Topic(name, partitions, ("Write",)))
    with plain.sending(kafka, name) as sender, _progress() as progress:
        rows = progress.track(paced(chain(first, messages), rate), total=None)
        try:
            for key, value in rows:
                sender.send(key, value)
        except KeyboardInterrupt:
            sender.flush()
            raise StreamerError(f"interrupted after {sender.acknowledged:,} messages") from None
    return sender.acknowledged


def _progress() -> Progress:
    console = Console(stderr=True)
    return Progress(
        SpinnerColumn(),
        TextColumn("{task.completed:,.0f} messages"),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
