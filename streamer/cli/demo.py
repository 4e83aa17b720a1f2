"""`streamer demo`."""

from typing import TYPE_CHECKING

import click

from streamer.cli import options

if TYPE_CHECKING:
    from streamer.settings import Settings


@click.command("demo", short_help="Watch the daemon find faults in real sensor data.")
@click.option(
    "--brokers", metavar="HOST:PORT", help="Use this Kafka in place of the embedded broker."
)
@click.option(
    "--rate",
    type=click.FloatRange(min=1),
    default=250,
    show_default=True,
    metavar="N",
    help="Records a second.",
)
@options.pass_settings
def command(brokers: str | None, rate: float, settings: "Settings") -> None:
    """Send readings of a space shuttle's sensors through Kafka to the daemon, and show incidents.

    The demo ends by itself. Of your settings it uses only kafka.security, with --brokers, where
    it makes topics of its own and deletes them afterwards.
    """
    from streamer.tools.demo.run import demo

    demo(brokers, settings.kafka.security, rate)
