"""The commands to a running daemon."""

import re
from datetime import datetime, timedelta
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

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


def _instant(text: str, timezone: str) -> float:
    """Seconds since the epoch. A time of day alone means the next time that the clock shows it."""
    zone = ZoneInfo(timezone)
    try:
        if re.fullmatch(r"\d\d?:\d\d", text):
            now, clock = datetime.now(zone), datetime.strptime(text, "%H:%M").time()
            past = clock < now.time().replace(second=0, microsecond=0)
            return datetime.combine(now.date() + timedelta(days=past), clock, zone).timestamp()
        given = datetime.fromisoformat(re.sub(r" ?UTC$", "Z", text))
        return given.replace(tzinfo=given.tzinfo or zone).timestamp()
    except (ValueError, OverflowError):
        raise click.BadParameter(
            "expected a time such as 22:00, '2027-01-15 08:00' or 2027-01-15T08:00+01:00",
            param_hint="--from",
        ) from None


@click.command(short_help="Show what a stream has learned, or list the streams.")
@click.argument("key", required=False, metavar="[KEY | INCIDENT]")
@click.option("--json", "as_json", is_flag=True, help="Write JSON, with streams as in /status.")
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    help="List the N worst streams.  [default: 30, or all with --json]",
)
@_to_daemon
def inspect(
    key: str | None, as_json: bool, limit: int | None, wait: float, settings: "Settings"
) -> None:
    """Show what the stream of KEY has learned, whichever replica has it.

    With an incident's id, plot its main feature, observed against expected.
    With neither, list the streams, worst first. Input that has no key has the key ''.
    """
    from streamer.tools import commands, inspection

    limit = limit or (None if as_json else inspection.LISTED)
    found = commands.inspect(settings.kafka, key, limit, wait)
    if as_json:
        click.echo(inspection.as_json(found))
    else:
        inspection.show(found, key)
    if found.unanswered and key is None:
        _say(f"This may not be all: {found.unanswered} of the partitions did not answer.")


@click.command(short_help="Tell the daemon that an incident was real, or normal.")
@click.argument("incident")
@click.argument("verdict", type=click.Choice(["real", "normal"], case_sensitive=False))
@_to_daemon
def feedback(incident: str, verdict: "Verdict", wait: float, settings: "Settings") -> None:
    """Tell the daemon that INCIDENT, the `incident` field of an event, was real or normal.

    `normal` resolves the incident, and later ones like it stay quiet. After `real`, records like
    its own score higher, and if it had been adopted as the new normal, that is taken back. A later
    verdict replaces an earlier one.
    """
    from streamer.tools import commands

    _say(commands.judge(settings.kafka, incident, verdict, wait))


@click.command(short_help="Keep keys quiet during planned work.")
@click.argument("pattern", metavar="KEY")
@click.option(
    "--for",
    "length",
    required=True,
    callback=_seconds,
    metavar="DURATION",
    help="How long, such as 90m, 2h or 7d.",
)
@click.option(
    "--from",
    "start",
    metavar="TIME",
    help="Such as 22:00 or '2027-01-15 08:00', in input.timezone.  [default: now]",
)
@_to_daemon
def mute(pattern: str, length: float, start: str | None, wait: float, settings: "Settings") -> None:
    """Let KEY open no incident and learn nothing for a time. In KEY, `*` matches any text.

    The time is that of the records. A fault that outlasts the mute opens an incident then.
    """
    from streamer.tools import commands

    begins = None if start is None else _instant(start.strip(), settings.input.timezone)
    _say(commands.mute(settings.kafka, pattern, begins, length, wait))


@click.command(short_help="End a mute, or call it off.")
@click.argument("pattern", metavar="KEY")
@_to_daemon
def unmute(pattern: str, wait: float, settings: "Settings") -> None:
    """End the mutes of KEY, written as it was for `streamer mute`."""
    from streamer.tools import commands

    _say(commands.unmute(settings.kafka, pattern, wait))


@click.command(short_help="Learn a repaired or replaced machine anew.")
@click.argument("key")
@click.option("--yes", is_flag=True, help="Do not ask before resetting the keys of a pattern.")
@_to_daemon
def reset(key: str, yes: bool, wait: float, settings: "Settings") -> None:
    """Forget what the stream of KEY has learned, and resolve its incidents.

    Its next records are a new warm-up. In KEY, `*` matches any text. A reset cannot be undone, so
    the keys of a pattern are listed first, and it asks.
    """
    from streamer import wording
    from streamer.logs import printable
    from streamer.tools import commands

    if "*" in key and (keys := commands.matching(settings.kafka, key, wait)) != [key]:
        click.echo("\n".join(map(printable, keys)))
        if not yes:
            click.confirm(f"Reset {wording.count(len(keys), 'key')}?", abort=True, err=True)
        _say(commands.reset_all(settings.kafka, key, wait))
        return
    _say(commands.reset(settings.kafka, key, wait))
