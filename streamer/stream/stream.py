"""All that belongs to one key, apart from the arrays that each of its records touches."""

from dataclasses import dataclass, field
from typing import Literal

from streamer.model import Column
from streamer.stream.calendar import Calendar
from streamer.stream.columns import Layout, layout_of
from streamer.stream.incidents import Cases, Cause, Incident
from streamer.stream.learner import Learner, Refit, Refitted
from streamer.stream.peers import Peers
from streamer.stream.signals import Memory


@dataclass(slots=True, eq=False)
class Stream:
    """A key's history, its learner and its incidents.

    The shared stream, whose key is None, scores its guests: the keys with no model of their own.
    """

    key: str | None
    layout: Layout = field(default_factory=lambda: layout_of(()))
    learner: Learner = field(default_factory=Learner)
    memory: Memory | None = None
    """None until the first model."""
    calendar: Calendar = field(default_factory=Calendar)
    incidents: dict[tuple[Cause, str], Incident] = field(default_factory=dict)
    """The open ones, by cause and key."""
    cases: Cases = field(default_factory=Cases)
    newcomers: dict[str, int] = field(default_factory=dict)
    """Columns that came after the first model, with their first positions, until a refit."""
    silent: set[str] = field(default_factory=set)
    """The columns that an open incident of a silent sensor waits for."""
    texts: dict[int, str] = field(default_factory=dict)
    """The text of each category code that was seen before its column was watched."""
    peers: Peers | None = None
    """In the shared stream, where `detector.peers` is `always`."""

    # What follows is not stored.
    id: int = -1
    """Its place in the engine's table."""
    columns: tuple[Column, ...] = ()
    """Those of `layout`, with the key's overrides."""
    cycles: dict[str, Literal["day", "week"]] = field(default_factory=dict)
    awaited: Refit | None = None
    inbox: list[Refitted | None] = field(default_factory=list)
    """The result of `learner.request`, until it is due. None is a failure."""

    def incident(self, cause: Cause) -> Incident | None:
        """The open one of the stream's own key."""
        return self.incidents.get((cause, self.key or ""))

    def novelties(self) -> list[Incident]:
        """The open ones: at most one, but for the shared stream."""
        return [one for one in self.incidents.values() if one.cause == "novelty"]
