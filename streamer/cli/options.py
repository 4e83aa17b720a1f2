"""Flags that several commands share. Each is a short way to give one setting.

@click.command("run")
@options.kafka_flags
@options.setting("--http", "http.listen", "Where to serve metrics.", metavar="HOST:PORT")
@options.pass_settings
def command(settings: "Settings") -> None: ...
"""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

_FLAGS = "streamer.flags"


def setting(flag: str, name: str, description: str, **attributes: Any) -> Decorator:
    """An option whose value goes to the setting `name`, not to the command's function."""

    def remember(ctx: click.Context, _: click.Parameter, value: object) -> None:
        if name == "input.time" and isinstance(value, tuple) and len(value) == 1:
            value = value[0]  # one field is a plain name, as it is in a settings file
        if value not in (None, ()):
            ctx.meta.setdefault(_FLAGS, {})[name] = value

    return click.option(
        flag, help=f"{description}  [{name}]", expose_value=False, callback=remember, **attributes
    )


def is_given(name: str) -> bool:
    """Whether the setting has come from its own flag."""
    return name in click.get_current_context().meta.get(_FLAGS, {})


def _together(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda f, add: add(f), reversed(decorators), command)


key = setting(
    "--key", "input.key", "A model for each value; repeatable.", metavar="FIELD", multiple=True
)
time = setting(
    "--time",
    "input.time",
    "The time's field; twice for a date and a clock.",
    metavar="FIELD",
    multiple=True,
)
ignore = setting(
    "--ignore", "input.ignore", "Leave this field out; repeatable.", metavar="FIELD", multiple=True
)
warmup = setting(
    "--warmup", "detector.warmup", "The first N records of a stream only train.", metavar="N"
)
input_flags = _together(key, time, ignore, warmup)

brokers = setting("--brokers", "kafka.brokers", "Comma-separated brokers.", metavar="HOST:PORT")
topic = setting("--topic", "kafka.topic", "The input topic.", metavar="NAME")
group = setting("--group", "kafka.group", "The consumer group.", metavar="NAME")
alerts_topic = setting("--alerts-topic", "kafka.alerts_topic", "Where events go.", metavar="NAME")
client = setting("--client", "kafka.client", "kafka-python or confluent.", metavar="NAME")
kafka_flags = _together(brokers, topic, group, alerts_topic, client)


@contextmanager
def without(*packages: str) -> Iterator[None]:
    """Keep libraries from importing these optional packages, unless they are imported already."""

    def refuse(name: str, *_: object, **__: object) -> None:
        if name in packages:
            raise ModuleNotFoundError(f"{name} is left out to save time", name=name)

    # A None in `sys.modules` would not do: Cython takes it for the module.
    sys.meta_path.insert(0, finder := SimpleNamespace(find_spec=refuse))
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def pass_settings(command: Command) -> Command:
    """Add -c, --preset and --set, start logging, and call `command` with `settings`."""

    @click.option(
        "-c", "--config", type=click.Path(path_type=Path), metavar="FILE", help="A TOML file."
    )
    @setting("--preset", "preset", "Start from the settings for a known producer.", metavar="NAME")
    @click.option(
        "--set",
        "assignments",
        multiple=True,
        metavar="SECTION.NAME=VALUE",
        help="Give any setting; repeatable.",
    )
    @functools.wraps(command)
    def with_settings(config: Path | None, assignments: tuple[str, ...], **arguments: Any) -> Any:
        with without("rich"):  # structlog would import it for tracebacks, which are kept plain
            from streamer import logs
        from streamer.settings.load import load_settings

        flags = click.get_current_context().meta.get(_FLAGS, {})
        settings = load_settings(config, assignments, flags)
        logs.configure(settings.log.level, settings.log.format)
        return command(settings=settings, **arguments)

    return with_settings
