"""`streamer run`."""

from typing import TYPE_CHECKING

import click

from streamer.cli import options

if TYPE_CHECKING:
    from streamer.settings import Settings


@click.command("run")
@options.kafka_flags
@options.input_flags
@options.setting("--http", "http.listen", "Where to serve metrics and health.", metavar="HOST:PORT")
@options.pass_settings
def command(settings: "Settings") -> None:
    """Watch a Kafka topic and publish its incidents.

    Start more replicas with the same --group to share the partitions.
    """
    from streamer.daemon import run

    run(settings)
