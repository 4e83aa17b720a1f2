"""When a partition commits, and when it stores its state as well."""

from streamer.settings.daemon import DaemonSettings

_INPUT_PER_STATE = 2
"""Bytes of input to be read for each byte of checkpoint. The next checkpoint's size is only known
from the last one's, so with 1 a state that grows would exceed the input."""


class Schedule:
    """Times are seconds on any steady clock."""

    def __init__(self, settings: DaemonSettings, now: float, stored: int, committed: int) -> None:
        self._settings = settings
        self._committed, self._committed_at = committed, now
        self._stored, self._stored_at = stored, now
        self._input_bytes = self._state_bytes = 0

    def read(self, size: int) -> None:
        """`size` is the bytes of the messages' keys and values."""
        self._input_bytes += size

    def offset_is_due(self, now: float, position: int) -> bool:
        """It is due for all partitions at the same moments, so that they share a transaction."""
        interval = self._settings.commit_interval
        return self.offset_is_behind(position) and now // interval > self._committed_at // interval

    def state_is_due(self, now: float, position: int) -> bool:
        """A checkpoint saves re-reading input, so it waits until that outweighs the last one."""
        waited = now - self._stored_at
        if not self.state_is_behind(position) or waited < self._settings.checkpoint_interval:
            return False
        worth_it = self._input_bytes >= _INPUT_PER_STATE * self._state_bytes
        return worth_it or waited >= self._settings.checkpoint_max_interval

    def offset_is_behind(self, position: int) -> bool:
        return position > self._committed

    def state_is_behind(self, position: int) -> bool:
        return position > self._stored

    def commit_began(self, now: float, position: int, with_state: bool) -> None:
        self._committed, self._committed_at = position, now
        if with_state:
            self._stored, self._stored_at, self._input_bytes = position, now, 0

    def commit_ended(self, state_bytes: int) -> None:
        self._state_bytes = state_bytes or self._state_bytes
