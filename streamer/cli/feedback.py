"""`streamer feedback`."""

from typing import TYPE_CHECKING

import click

from streamer.cli import options

if TYPE_CHECKING:
    from streamer.events import Verdict
    from streamer.settings import Settings


@click.command("feedback", short_help="Tell the daemon that an incident was real, or normal.")
@click.argument("incident")
@click.argument("verdict", type=click.Choice(["real", "normal"], case_sensitive=False))
@options.brokers
@options.group
@options.pass_settings
def command(incident: str, verdict: "Verdict", settings: "Settings") -> None:
    """Tell the daemon that INCIDENT, the `incident` field of an event, was real or normal.

    After its stream's next refit, records like those of a real incident score higher, and
    records like those of a normal one stay quiet. A later verdict replaces an earlier one.
    """
    from streamer.tools.feedback import send_feedback

    sent = send_feedback(settings.kafka, incident, verdict)
    click.echo(
        f"Sent '{sent.verdict}' for incident {sent.incident} to {settings.kafka.feedback_topic}. "
        "The daemon's /status counts it once the incident's stream has it.",
        err=True,
    )
