"""`streamer check`."""

from typing import TYPE_CHECKING

import click

from streamer.cli import options

if TYPE_CHECKING:
    from streamer.settings import Settings


@click.command("check", short_help="Try the settings on the topic, and say what would be learned.")
@options.kafka_flags
@options.input_flags
@click.option(
    "--sample",
    type=click.IntRange(1, 100_000),
    default=2000,
    show_default=True,
    metavar="N",
    help="Messages to read from each partition.",
)
@options.pass_settings
def command(sample: int, settings: "Settings") -> None:
    """Validate the settings, reach the brokers, sample the topic and say what would be learned.

    It reads the stored state and tries a transaction, but changes nothing. The exit code is 1 if
    `streamer run` with the same settings would fail to start, or could not do its job.
    """
    from streamer.tools.check import check

    check(settings, sample)
