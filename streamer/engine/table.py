"""The streams of one engine by id, each with its place in the stack of its width."""

from collections.abc import Iterator

import numpy as np

from streamer.engine.policy import Policy
from streamer.engine.stack import Live, Pool, Stack
from streamer.model.arrays import Records, index_of, select
from streamer.model.constants import TREND_REACH
from streamer.stream import signals
from streamer.stream.columns import Layout
from streamer.stream.constants import IMPLIED, REVIEW_ROWS
from streamer.stream.stream import Stream

HEAD = np.dtype(
    [
        ("seen", "i8"),  # Records so far, which is the position of the next.
        ("reviewed", "i8"),  # The position of the last review.
        ("review_at", "i8"),
        ("thinning", "i8"),  # Of this many records, one is kept for the review.
        ("carried", "i8"),  # Rows kept from before the last review.
        ("score", "f8"),  # Of the last record.
        ("time", "f8"),
        ("width", "i8"),
        ("slot", "i8"),
        ("layout", "i8"),  # Equal for streams with the same features.
        ("modes", "i8"),  # 0 while there is no model.
        ("attention", "?"),  # Whether the next record must be looked at, however ordinary.
        ("blocked", "?"),  # Whether it waits for a model.
        ("changed", "?"),  # Since the state was last stored.
        ("revised", "?"),  # The same, for what only reviews, incidents and commands change.
    ],
    align=True,
)


class Table:
    def __init__(self, policy: Policy) -> None:
        self.ids: dict[str | None, int] = {}
        self.streams: dict[int, Stream] = {}
        self.stacks: dict[int, Stack] = {}
        self.removed: set[str | None] = set()
        """Since the state was last stored."""
        self._heads, self._policy = Pool(HEAD), policy

    @property
    def heads(self) -> Records:
        return self._heads.items

    @property
    def one_population(self) -> bool:
        """Whether all keys are the shared stream's."""
        return self._policy.settings.detector.peers == "always"

    def __iter__(self) -> Iterator[Stream]:
        return iter(self.streams.values())

    def get(self, key: str | None) -> Stream | None:
        return self.streams.get(self.ids.get(key, -1))

    def add(self, stream: Stream, live: Live | None = None) -> None:
        stream.id = self.ids[stream.key] = self._heads.lend()
        self.streams[stream.id] = stream
        self.heads[stream.id] = np.zeros((), HEAD)
        head = self.heads[stream.id]
        head["score"] = head["time"] = np.nan
        head["thinning"] = 1
        self._seat(stream, live or Live.blank(len(stream.layout.names)))

    def remove(self, stream: Stream) -> None:
        stack, slot = self.place(stream)
        stack.remove(slot)
        del self.ids[stream.key], self.streams[stream.id]
        self.heads[stream.id] = np.zeros((), HEAD)
        self._heads.take_back(stream.id)
        self.removed.add(stream.key)

    def place(self, stream: Stream) -> tuple[Stack, int]:
        return self.stacks[len(stream.layout.names)], int(self.heads["slot"][stream.id])

    def seen(self, stream: Stream) -> int:
        return int(self.heads["seen"][stream.id])

    def kept(self, stream: Stream) -> Records:
        """The rows that wait for the stream's review. The last may be blank, with a NaN score."""
        head, (stack, slot) = self.heads[stream.id], self.place(stream)
        begun = -((head["reviewed"] - head["seen"]) // head["thinning"])
        return stack.kept[slot, : head["carried"] + begun]

    def interval(self, stream: Stream) -> int:
        """The records from one review to the next."""
        head = self.heads[stream.id]
        return int(head["review_at"] - head["reviewed"])

    def schedule(self, stream: Stream, carried: Records | None = None) -> None:
        """Begin the interval up to the next review, with the rows that are `carried` over."""
        head, (stack, slot) = self.heads[stream.id], self.place(stream)
        seen, settings = int(head["seen"]), self._policy.settings
        if stream.memory:
            records, thinning = stream.learner.next_review(seen, settings.window.span)
        else:
            left = settings.detector.warmup - sum(map(len, stream.learner.warmup))
            records, thinning = min(left, REVIEW_ROWS) if left > 0 else REVIEW_ROWS, 1
        carried = stack.kept[slot, :0] if carried is None else carried
        stack.keep(slot, carried)
        head["reviewed"], head["review_at"] = seen, seen + records
        head["thinning"], head["carried"] = thinning, len(carried)
        self.touch(stream)

    def take_extremes(self, stream: Stream) -> Records:
        """(1,) those since they were last taken. A gap that has not ended is not among them."""
        stack, slot = self.place(stream)
        state = stack.state[slot : slot + 1]
        extremes = state["extremes"].copy()
        state["extremes"] = signals.no_extremes(stack.d, 1)
        extremes["signals"][0, :, signals.ABSENT, state["history"]["absent"][0] > 0] = np.nan
        return extremes

    def set_limits(self, stream: Stream) -> None:
        learner, (stack, slot) = stream.learner, self.place(stream)
        assert stream.memory and learner.model
        model, seen = learner.model, self.seen(stream)
        index = index_of(stream.layout.names, model.columns)
        spreads = select(model.reach, index)
        spreads = np.where(spreads > 0, spreads / TREND_REACH, np.nan)
        implied = select(np.min([mode.noise for mode in model.modes], axis=0), index) < IMPLIED
        limits = stream.memory.limits(stream.columns, spreads, implied, seen, learner.step)
        if stream.key is None:  # Its records are not one key's, so their order means nothing.
            limits["scale"][:, signals.SEQUENTIAL] = 0
            limits["scale"][:, signals.PEERS] = 1
        elif not self._policy.rules(stream.key).silence:
            limits["scale"][:, signals.ABSENT] = 0
        stack.fixed["limits"][slot] = limits

    def live(self, stream: Stream) -> Live:
        stack, slot = self.place(stream)
        return stack.live(slot, len(self.kept(stream)))

    def touch(self, stream: Stream) -> None:
        """Note a change to a stream that no record has made by itself."""
        head = self.heads[stream.id]
        head["changed"] = head["revised"] = True
        head["blocked"] = bool(stream.learner.request and stream.learner.request.immediate)
        head["attention"] = any(cause != "drift" for cause, _ in stream.incidents)

    def reshape(self, stream: Stream, layout: Layout) -> None:
        """Give a stream other features. What it knows of a column stays while its name does."""
        index = index_of(layout.names, stream.layout.names)
        live, (stack, slot) = self.live(stream).select(index), self.place(stream)
        stack.remove(slot)
        if stream.memory:
            stream.memory.select(index)
        stream.layout = layout
        self._seat(stream, live)

    def set_model(self, stream: Stream) -> None:
        if model := stream.learner.model:
            stack, slot = self.place(stream)
            stack.set_model(slot, model, stream.columns)
            self.heads["modes"][stream.id] = len(model.modes)

    def set_week(self, stream: Stream) -> None:
        week = stream.calendar.week(stream.layout.names) if stream.calendar.past else None
        stack, slot = self.place(stream)
        stack.set_week(slot, week.record if week else None)
        stream.cycles = week.cycles if week else {}

    def _seat(self, stream: Stream, live: Live) -> None:
        layout, d = stream.layout, len(stream.layout.names)
        stream.columns = self._policy.columns(stream.key, layout)
        if d not in self.stacks:
            self.stacks[d] = Stack(d, self._policy.timezone)
        head = self.heads[stream.id]
        head["slot"] = self.stacks[d].add(live, layout.inputs, layout.columns)
        head["width"], head["layout"] = d, id(layout)
        self.set_model(stream)
        self.set_week(stream)
        self.touch(stream)
