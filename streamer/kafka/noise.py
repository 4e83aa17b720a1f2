"""Limits on the client libraries' log lines, which could outnumber the daemon's own."""

import logging

from kafka import errors

_REPEAT_AFTER = 10.0
_WARN_WHEN_HEALTHY = ("kafka.net.selector", "kafka.cluster")
"""Of a blocked event loop while a batch is scored, and of no node while a client connects."""


class RateLimit(logging.Filter):
    """While a broker is away, either client logs the same failure dozens of times a second."""

    def __init__(self) -> None:
        super().__init__()
        self._next_at: dict[tuple[str, object], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name.partition(".")[0] not in ("kafka", "librdkafka"):
            return True
        if any(map(_is_from_closing, record.args or ())):
            return False
        # librdkafka's lines all come from one place, and have their kind as the first argument.
        told = record.name == "librdkafka" and isinstance(record.args, tuple) and record.args[:1]
        kind = record.name, told or record.lineno
        if due := record.created >= self._next_at.get(kind, 0.0):
            self._next_at[kind] = record.created + _REPEAT_AFTER
        if record.exc_info:  # The library has dealt with it, and a traceback looks like a crash.
            record.msg, record.args = f"{record.getMessage()}: {record.exc_info[1]!r}", ()
            record.exc_info = None
        return due


def _is_from_closing(error: object) -> bool:
    """A client that is closed fails what it has begun with these, and logs that as an error."""
    return isinstance(error, errors.Cancelled | errors.KafkaConnectionError) and not error.args


def limit_client_logs() -> None:
    """Call once logging is set up."""
    for name in _WARN_WHEN_HEALTHY:
        logging.getLogger(name).setLevel(logging.ERROR)
    for handler in logging.getLogger().handlers:
        handler.addFilter(RateLimit())
