"""The commands that work on files and topics themselves. Each imports its code when it runs."""

import gc
import io
import re
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamer.cli import options

if TYPE_CHECKING:
    from streamer.settings import Settings

_FILE = click.Path(path_type=Path, dir_okay=False, readable=False)


def _shadow_name(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if name is not None and not re.fullmatch(r"[A-Za-z0-9_-]{1,40}", name):
        raise click.BadParameter("expected up to 40 letters, digits, _ and -")
    return name


@click.command()
@options.kafka_flags
@options.input_flags
@options.setting("--http", "http.listen", "Where to serve metrics and health.", metavar="HOST:PORT")
@click.option(
    "--shadow",
    metavar="NAME",
    callback=_shadow_name,
    help="Try settings beside the live group: from its models, on other topics, paging nobody.",
)
@options.pass_settings
def run(shadow: str | None, settings: "Settings") -> None:
    """Watch a Kafka topic and publish its incidents.

    Start more replicas with the same --group to share the partitions.
    """
    from streamer.process import signals
    from streamer.process.server import Server

    signals.trace_fatal_signals()
    signals.exit_on_signals()
    http = settings.http
    if shadow and not options.is_given("http.listen"):
        # The settings' port is the live daemon's, and what is scraped there can page.
        http = http.model_copy(update={"listen": "127.0.0.1:0"})
    with closing(Server(http)) as server:
        from streamer.daemon import run  # It takes seconds, in which the probes must answer.

        run(settings, server, shadow)


@click.command(short_help="Find the incidents in CSV, Parquet or JSON Lines files.")
@click.argument("files", type=_FILE, nargs=-1, required=True, metavar="FILE...")
@click.option("--label", metavar="COLUMN", help="Measure against this column. It is never learned.")
@click.option("--scores", type=_FILE, metavar="OUT.csv", help="Write a score for each row.")
@click.option(
    "--expected", type=_FILE, metavar="OUT.csv", help="Write each reading with its expected range."
)
@click.option("--report", type=_FILE, metavar="OUT.html", help="Write a page of plots.")
@click.option("--save", type=_FILE, metavar="OUT", help="Write the models, for detector.models.")
@options.input_flags
@options.pass_settings
def replay(
    files: tuple[Path, ...],
    label: str | None,
    scores: Path | None,
    expected: Path | None,
    report: Path | None,
    save: Path | None,
    settings: "Settings",
) -> None:
    """Find the incidents in FILE, as the daemon would in the same records.

    FILE is CSV, Parquet or JSON, gzipped or not, or - for standard input. Several files are
    read in turn, as one. Events go to stdout as JSON Lines, and a summary to stderr.
    """
    # Collecting among the numerical libraries' objects, which live to the end, would take a
    # quarter of a short replay's time.
    gc.disable()
    with options.without("pandas", "rich"):  # scikit-learn imports both if it can
        from streamer.replay.outputs import refuse_overwrite, unwinding_on_signals
        from streamer.replay.run import replay

    gc.freeze()
    gc.set_threshold(50_000)  # rows are split into many short-lived lists
    gc.enable()

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # JSON is UTF-8 in every locale
    config = click.get_current_context().params["config"]
    inputs = [*files, config, settings.detector.history, settings.detector.faults]
    outputs = {"--scores": scores, "--expected": expected, "--report": report}
    refuse_overwrite([*inputs, settings.detector.models], outputs)
    refuse_overwrite(inputs, outputs | {"--save": save})  # It may renew the models.
    # pyarrow imports pandas if it can, only to see whether a list is one of its types.
    with unwinding_on_signals(), options.without("pandas"):
        summary = replay(files, settings, label, scores, report, expected, save)
    click.echo(summary.text(), err=True)


@click.command(short_help="Send the rows of a file to a topic.")
@click.argument("file", type=_FILE)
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
def produce(file: Path, rate: float | None, partitions: int, settings: "Settings") -> None:
    """Send each row of FILE to a topic, which is created if it is missing.

    FILE is CSV, Parquet or JSON Lines, gzipped or not, or - for standard input. Rows with the
    same --key go to one partition, and rows without a key to the first, so that each stream keeps
    its order.
    """
    from streamer.tools.produce import produce

    sent = produce(file, settings, rate, partitions)
    click.echo(f"Sent {sent:,} message{'s' * (sent != 1)} to {settings.kafka.topic}.", err=True)


@click.command(short_help="Try the settings on the topic, and say what would be learned.")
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
def check(sample: int, settings: "Settings") -> None:
    """Validate the settings, reach the brokers, sample the topic and say what would be learned.

    It reads the stored state and tries a transaction, but changes nothing. The exit code is 1 if
    `streamer run` with the same settings would fail to start, or could not do its job.
    """
    from streamer.tools.check import check

    check(settings, sample)


@click.command(short_help="Save a group's models to a file.")
@click.argument("file", type=_FILE)
@options.brokers
@options.topic
@options.group
@options.pass_settings
def export(file: Path, settings: "Settings") -> None:
    """Write all that the group has learned to FILE, from which `detector.models` starts keys.

    It reads the last checkpoints in the state topic, so it needs no daemon and disturbs none.
    """
    from streamer import wording
    from streamer.daemon.saved import export
    from streamer.replay.outputs import refuse_overwrite, unwinding_on_signals, writing

    config, detector = click.get_current_context().params["config"], settings.detector
    refuse_overwrite([config, detector.history, detector.faults], {"export": file})
    with unwinding_on_signals(), writing(file) as output:
        count = export(settings, output.buffer)
    click.echo(f"Saved {wording.count(count, 'stream')} to {file}.", err=True)


@click.command(short_help="Watch the daemon find faults in a fleet of pumps.")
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
def demo(brokers: str | None, rate: float, settings: "Settings") -> None:
    """Send the readings of simulated pumps through Kafka to the daemon, and show its alerts.

    The demo ends by itself. Of your settings it uses only kafka.security, with --brokers, where
    it makes topics of its own and deletes them afterwards.
    """
    from streamer.tools.demo.run import demo

    demo(brokers, settings.kafka.security, rate)
