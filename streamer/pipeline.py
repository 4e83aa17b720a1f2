"""The way of one partition's or file's records through the stage and the engine.

`run` and `replay` both use this class, so that the same records give the same events in each.
"""

import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from streamer.decode import Decoded, Decoder, Notice
from streamer.decode.features import is_read
from streamer.detector.siblings import Fleets, Released, Stored
from streamer.engine import Engine, Output, Refit, Refitted
from streamer.events import Source
from streamer.model.arrays import Floats
from streamer.records import Batch, Priors
from streamer.settings import Settings
from streamer.stages import Staged, stage_for
from streamer.state import format3
from streamer.state.migrations import INPUT
from streamer.state.saved import DECODER, SIBLINGS, Seeds


class Processed(NamedTuple):
    """A batch as the engine got it, and what the engine made of it."""

    batch: Batch
    output: Output
    labels: Floats | None


@dataclass(frozen=True, slots=True)
class Result:
    """All that came of one push or flush."""

    decoded: Decoded
    """The records before the stage. After a flush it is empty."""
    late: int
    """Records that the stage dropped because their vector had already been scored."""
    notices: list[Notice]
    """The decoder's and the stage's."""
    scored: list[Processed] = field(default_factory=list)


class Pipeline:
    """Takes one batch at a time: `push` it, then call `advance` until it gives the result.

    A caller that can wait for refits calls `process` and `finish` instead.
    """

    def __init__(
        self,
        settings: Settings,
        origin: Source,
        priors: Priors | None = None,
        *,
        decoder: Decoder | None = None,
        explain_all: bool = False,
        bands: bool = False,
        seeds: Seeds | None = None,
        refits: Callable[[Engine, bool], None] = lambda engine, _: engine.fit_in_place(),
    ) -> None:
        """The state of `decoder`, if one is given, is dumped and loaded with the rest.

        `process` and `finish` leave the refits to `refits`, and tell it whether one is awaited.
        """
        self._refits = refits
        zone = settings.input.timezone
        self.engine = Engine(settings, origin, priors, explain_all, bands, zone, seeds=seeds)
        self._settings, self._decoder, self._seeds = settings, decoder, seeds
        name, self._stage = stage_for(settings)
        self._stage_prefix = f"{INPUT}{name}/"
        apart = not settings.detector.siblings or settings.detector.peers == "always"
        self._fleets = Fleets(settings.keys.limit if settings.input.key and not apart else 0, seeds)
        self._obsolete: list[str] = []
        self._waiting: deque[Released] = deque()
        self._result: Result | None = None

    @property
    def busy(self) -> bool:
        """Whether a push or flush has not yet given its result."""
        return self._result is not None

    @property
    def can_dump(self) -> bool:
        """False while a batch is half done, or the decoder holds its first messages."""
        return not (self.busy or (self._decoder and self._decoder.held))

    @property
    def oldest_offset(self) -> int | None:
        """The lowest offset that a vector still in the stage can have; None if there is none."""
        offsets = self._stage.oldest_offset, self._fleets.oldest_offset
        return min((offset for offset in offsets if offset is not None), default=None)

    def push(self, decoded: Decoded) -> None:
        """Begin a batch."""
        assert not self.busy
        self._begin(decoded, self._stage.push(decoded))

    def flush(self, quiet: float) -> bool:
        """Begin the vectors whose wait is over after `quiet` seconds without a record.

        False if there are none, and then nothing has changed. Otherwise the state must be
        stored with the result, since reading the input again would not repeat the flush.
        """
        assert not self.busy
        staged, before = self._stage.flush(quiet), self._result
        self._begin(Decoded(), staged, quiet)
        if not (staged.vectors or self._waiting):
            self._result = before
        return self.busy

    def advance(self) -> Result | None:
        """Go on with what was begun. None if a model is due that has not been delivered."""
        assert self._result
        while self._waiting:
            batch, labels = self._waiting[0].batch, self._waiting[0].labels
            if not self.engine.busy:
                self.engine.push(batch)
            if (output := self.engine.advance()) is None:
                return None
            self._result.scored.append(Processed(batch, output, labels))
            self._waiting.popleft()
        result, self._result = self._result, None
        return result

    def take_refits(self) -> list[Refit]:
        """The fits that the engine has asked for since the last call."""
        return self.engine.take_refits()

    def deliver(self, refit: Refit, fitted: Refitted | None) -> None:
        """Hand in a refit's result, or None if it failed."""
        self.engine.deliver(refit, fitted)

    def process(self, decoded: Decoded) -> Result:
        """A whole batch, with the refits that it must wait for."""
        self.push(decoded)
        return self._complete()

    def finish(self) -> Result:
        """At the end of a file, score all that still waits in the stage."""
        self._begin(Decoded(), self._stage.flush(math.inf), math.inf)
        return self._complete()

    def dump(self, whole: bool = False) -> dict[str, bytes | None]:
        """The parts that have changed since the last dump, or all; None for a deleted one."""
        assert self.can_dump
        parts: dict[str, bytes | None] = dict.fromkeys(self._obsolete)
        self._obsolete = []
        staged = self._stage.dump(whole)
        parts |= {self._stage_prefix + name: part for name, part in staged.items()}
        if self._decoder:
            parts[DECODER] = self._decoder.dump()
        parts[SIBLINGS] = format3.encode(self._fleets.state)
        return parts | self.engine.dump(whole)

    def load(self, parts: Mapping[str, bytes]) -> None:
        """Go on from stored parts. Those of a stage that is no longer set are deleted.

        With none, the features and mutes are those of the saved models.
        """
        if self._seeds and not parts:
            for mute in self._seeds.mutes():
                self.engine.mute(*mute)
            if self._decoder and (saved := self._seeds.decoder()):
                self._decoder.load(saved)
        engine_parts, stage_parts = {}, {}
        for name, part in parts.items():
            if name == SIBLINGS:
                self._fleets.state = format3.decode(parts, name, Stored)
                for held in self._fleets.state.held.values():
                    ignored = [not is_read(self._settings, one.name) for one in held.features]
                    held.values = np.where(ignored, np.nan, held.values)
            elif not name.startswith(INPUT):
                engine_parts[name] = part
            elif name.startswith(self._stage_prefix):
                stage_parts[name.removeprefix(self._stage_prefix)] = part
            elif name == DECODER and self._decoder:
                self._decoder.load(part)
            else:
                self._obsolete.append(name)
        self._stage.load(stage_parts)
        self.engine.load(engine_parts, partial(is_read, self._settings))

    def _begin(self, decoded: Decoded, staged: Staged, quiet: float = 0) -> None:
        released = [self._fleets.push(one.batch, one.labels) for one in staged.vectors]
        released += [self._fleets.flush(quiet)] if quiet else []
        self._waiting.extend(one for one in released if one.batch)
        self._result = Result(decoded, staged.late, decoded.notices + staged.notices)

    def _complete(self) -> Result:
        while True:
            result = self.advance()
            self._refits(self.engine, result is None)
            if result:
                return result
