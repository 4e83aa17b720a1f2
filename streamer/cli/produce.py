"""`streamer produce`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamer.cli import options

if TYPE_CHECKING:
    from streamer.settings import Settings


@click.command("produce", short_help="Send the rows of a file to a topic.")
@click.argument("file", type=click.Path(path_type=Path, dir_okay=False, readable=False))
@options.brokers
@options.topic
@click.option(
    "--rate",
    type=click.FloatRange(min=0.001),
    metavar="N",
    help="Messages a second. By default, as fast as the brokers take them.",
)
@click.option(
    "--partitions",
    type=click.IntRange(1, 10_000),
    default=1,
    show_default=True,
    metavar="N",
    help="Partitions of the topic, if it has to be created.",
)
@options.setting("--key", "input.key", "Use this field as the message key.", metavar="FIELD")
@options.pass_settings
def command(file: Path, rate: float | None, partitions: int, settings: "Settings") -> None:
    """Send each row of FILE to a topic, which is created if it is missing.

    FILE is CSV, Parquet or JSON Lines, gzipped or not, or - for standard input. Rows with the
    same --key go to one partition, and rows without a key to the first, so that each stream keeps
    its order.
    """
    from streamer.tools.produce import produce

    sent = produce(file, settings, rate, partitions)
    click.echo(f"Sent {sent:,} message{'s' * (sent != 1)} to {settings.kafka.topic}.", err=True)
