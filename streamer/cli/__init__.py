"""The `streamer` command."""

from typing import Any

import click

from streamer.cli.commands import feedback, inspect, mute, reset, unmute
from streamer.cli.programs import check, demo, export, produce, replay, run
from streamer.errors import StreamerError


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in their own order, not the alphabet's

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except StreamerError as error:
            from streamer.logs import printable

            raise click.ClickException(printable(str(error))) from error


@click.group(
    "streamer",
    cls=_Group,
    commands=[run, replay, produce, check, export, inspect, feedback, mute, unmute, reset, demo],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="fend-streamer")
def main() -> None:
    """Find and explain novelties in Kafka streams, without labels or tuning."""
