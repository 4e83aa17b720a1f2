"""The commands to a running daemon."""

from typing import TYPE_CHECKING

import click

from streamer.cli import options

if TYPE_CHECKING:
    from streamer.events import Verdict
    from streamer.settings import Settings


def _seconds(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    from pydantic import TypeAdapter, ValidationError

    from streamer.settings.section import Duration

    try:
        return None if text is None else TypeAdapter(Duration).validate_python(text)
    except ValidationError:
        raise click.BadParameter("expected a duration such as 30s, 90m, 2h or 7d") from None


def _to_daemon(command: options.Command) -> options.Command:
    """The flags that all these commands share."""
    wait = click.option(
        "--wait",
        default="15s",
        show_default=True,
        callback=_seconds,
        metavar="DURATION",
        help="How long to wait for the daemon's answer.",
    )
    return options.brokers(options.topic(options.group(wait(options.pass_settings(command)))))


def _say(sentence: str) -> None:
    click.echo(sentence, err=True)


@click.command(short_help="Tell the daemon that an incident was real, or normal.")
@click.argument("incident")
@click.argument("verdict", type=click.Choice(["real", "normal"], case_sensitive=False))
@_to_daemon
def feedback(incident: str, verdict: "Verdict", wait: float, settings: "Settings") -> None:
    """Tell the daemon that INCIDENT, the `incident` field of an event, was real or normal.

    After its stream's next refit, records like those of a real incident score higher, and
    records like those of a normal one stay quiet. A later verdict replaces an earlier one.
    """
    from streamer.tools import commands

    _say(commands.judge(settings.kafka, incident, verdict, wait))
