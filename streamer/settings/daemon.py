"""Settings of `streamer run`: how often it commits, and what it does about unusable state."""

from typing import Annotated, Literal

from pydantic import Field

from streamer.settings.section import Duration, Section


class DaemonSettings(Section):
    """Commits, checkpoints and recovery."""

    batch_delay: Annotated[Duration, Field(le=5)] = 0.3
    """The longest that a trickle of messages waits to be scored as one batch, up to 5s."""
    commit_interval: Duration = 5.0
    """Time between offset commits while there is nothing to publish. Events commit at once."""
    checkpoint_interval: Duration = 30.0
    """Time between checkpoints of a partition's state."""
    checkpoint_max_interval: Duration = 900.0
    """The longest that a checkpoint is put off until the input since is twice its size."""
    on_bad_state: Literal["stop", "discard"] = "stop"
    """What to do with stored state that is damaged, newer, or learned with another `input.key`."""
    on_lost_input: Literal["stop", "skip"] = "stop"
    """What to do when retention has deleted input that the stored state has not seen."""
