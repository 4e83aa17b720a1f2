"""`streamer demo`."""

from typing import TYPE_CHECKING

import click

from streamer.cli import options

if TYPE_CHECKING:
    from streamer.settings import Settings


@click.command("demo", short_help="Watch the daemon find faults in a fleet of pumps.")
@click.option(
    "--brokers", metavar="HOST:PORT", help="Use this Kafka in place of the embedded broker."
)
@click.option(
    "--rate",
    type=click.FloatRange(min=1),
    default=1000,
    show_default=True,
    metavar="N",
    help="Records a second.",
)
@options.pass_settings
def command(brokers: str | None, rate: float, settings: "Settings") -> None:
    """Send the readings of simulated pumps through Kafka to the daemon, and show its alerts.

    The demo ends by itself. Of your settings it uses only kafka.security, with --brokers, where
    it makes topics of its own and deletes them afterwards.
    """
    from streamer.tools.demo.run import demo

    demo(brokers, settings.kafka.security, rate)
