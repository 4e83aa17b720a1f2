"""Logs go to stderr: readable on a terminal, JSON Lines anywhere else."""

import json
import logging
import sys

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger


def printable(text: str) -> str:
    r"""Write control and invisible characters as JSON escapes, so a terminal only shows them.

    >>> print(printable("pump\n\x1b[2J süd"))
    pump\n\u001b[2J süd
    """
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def configure(level: str = "info", style: str = "auto") -> None:
    """Send this program's logs from `level` up, and its libraries' warnings, to stderr."""
    terminal = sys.stderr.isatty()
    render: list[Processor]
    if style == "json" or (style == "auto" and not terminal):
        render = [structlog.processors.JSONRenderer()]
    else:
        console = structlog.dev.ConsoleRenderer(
            colors=terminal, sort_keys=False, exception_formatter=structlog.dev.plain_traceback
        )
        render = [_escape, console]
    describe: list[Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    handler = _Stderr()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[structlog.stdlib.add_logger_name, *describe],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *render],
        )
    )
    threshold = logging.getLevelNamesMapping()[level.upper()]
    # A Kafka client's own debug lines hold its configuration and the requests that it sends.
    logging.basicConfig(handlers=[handler], level=max(threshold, logging.WARNING), force=True)
    logging.captureWarnings(True)
    own = logging.getLogger("streamer")
    own.setLevel(threshold)
    structlog.configure(
        processors=[*describe, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        wrapper_class=structlog.make_filtering_bound_logger(threshold),
        logger_factory=lambda *_: own,
    )


def _escape(_: WrappedLogger, __: str, entry: EventDict) -> EventDict:
    for name, value in entry.items():
        if name == "exception":
            entry[name] = "\n".join(map(printable, value.split("\n")))
        elif isinstance(value, str):
            entry[name] = printable(value)
    return entry


class _Stderr(logging.Handler):
    """Looks up `sys.stderr` for each line, since a progress bar replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(self.format(record) + "\n")
        except Exception:
            self.handleError(record)
