"""The error that reaches a user as one line, without a traceback."""


class StreamerError(Exception):
    """A failure whose message names the cause and, where there is one, the way on."""
