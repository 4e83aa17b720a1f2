"""A batch's rows through their streams' steps, with a pause at each review."""

from collections.abc import Container, Generator
from typing import NamedTuple

import numpy as np

from streamer.detector import step as s
from streamer.detector.columns import Layout, layout_of
from streamer.detector.explain import BAND
from streamer.detector.peers import Peers
from streamer.detector.stream import Stream
from streamer.engine import novelty
from streamer.engine.ledger import Ledger
from streamer.engine.output import Cursor, Scored, Work
from streamer.engine.review import Reviews
from streamer.model.arrays import Ints
from streamer.records import Batch, Feature

MOST_FEATURES = 4096
"""Of one stream. A view of that many takes 130 MB."""
_MOST_TEXTS = 256
"""Of category values, kept to name the usual one."""
_PEER_CAUTION = 1.5
"""A key in its warm-up must pass its peers' limits by this factor, as it may simply differ."""


class _Places(NamedTuple):
    """Among a batch's features."""

    own: Ints
    """Of each column of a layout; -1 for none."""
    foreign: Ints
    """Of those that the layout lacks, and has room for."""
    categories: bool


class Feeder:
    def __init__(
        self, ledger: Ledger, reviews: Reviews, known: Container[str | None], explain_all: bool
    ) -> None:
        """`known` holds the keys that have a stream of their own."""
        self._known = known
        self._ledger, self._reviews, self._explain_all = ledger, reviews, explain_all
        self._features: tuple[Feature, ...] = ()
        self._places: dict[tuple[Layout, bool], _Places] = {}

    def feed(self, work: Work, shares: list[tuple[Stream, Ints]]) -> Generator[None, None, None]:
        """Give each stream its rows. Yields while all that have any left await a model."""
        waiting = [(stream, rows, 0) for stream, rows in shares]
        while waiting := [left for one in waiting if (left := self._go_on(work, *one))]:
            yield

    def places(self, stream: Stream, batch: Batch) -> _Places:
        if batch.features is not self._features:
            self._places = self._places if batch.features == self._features else {}
            self._features = batch.features
        layout, shared = stream.layout, stream.key is None
        if (found := self._places.get((layout, shared))) is None:
            places = {feature: place for place, feature in enumerate(batch.features)}
            own = [places.get(layout.features[owner], -1) for owner in layout.owners]
            names, full = (
                {one.name for one in layout.features},
                len(layout.features) >= MOST_FEATURES,
            )
            foreign = [
                place
                for place, one in enumerate(batch.features)
                # The counts of different keys give no rate.
                if not (shared and one.kind == "counter") and (one.name in names or not full)
            ]
            categories = any(one.category for one in layout.columns)
            found = _Places(
                np.array(own, np.intp), np.setdiff1d(foreign, own).astype(np.intp), categories
            )
            if len(self._places) > 1024:  # Keys whose fields keep changing leave layouts behind.
                self._places.clear()
            self._places[layout, shared] = found
        return found

    def _go_on(
        self, work: Work, stream: Stream, rows: Ints, done: int
    ) -> tuple[Stream, Ints, int] | None:
        """As far as it can. None once the rows are done, with all that is due after the last."""
        while True:
            request = stream.memory.request
            due = stream.seen >= stream.live.review_at or (request and request.immediate)
            if due and not self._reviews.catch_up(
                stream, Cursor(work, int(rows[max(done - 1, 0)]))
            ):
                return stream, rows, done
            if done == len(rows):
                return None
            part = rows[done : done + stream.live.review_at - stream.seen]
            places = self.places(stream, work.batch)
            if len(places.foreign):
                new = np.isfinite(work.batch.values[part[:, None], places.foreign]).sum(axis=1) > 0
                if new[0]:
                    self._add_features(stream, work.batch, int(part[0]), places.foreign)
                    continue
                part = part[: new.argmax()] if new.any() else part
            self._step(work, stream, part, places)
            done += len(part)

    def _add_features(self, stream: Stream, batch: Batch, row: int, foreign: Ints) -> None:
        """Those that have a reading in `row`. One whose settings have changed replaces itself."""
        features = {feature.name: feature for feature in stream.layout.features}
        for place in foreign[np.isfinite(batch.values[row, foreign])].tolist():
            new = batch.features[place]
            if new.name in features or len(features) < MOST_FEATURES:
                features[new.name] = new
        self._reviews.reshape(stream, layout_of(list(features.values())))

    def _step(self, work: Work, stream: Stream, rows: Ints, places: _Places) -> None:
        memory, shared = stream.memory, stream.key is None
        if shared:
            theirs = rows[~work.uses_shared_model[rows]]
            kept = work.arrays.scores[theirs], work.arrays.strengths[theirs]
        stepped = stream.step(work.boxed, rows, places.own)
        scored = Scored(stream, work, stepped, places.own)
        if work.levels:
            memory.members = list(dict.fromkeys(work.levels[rows[-1]].members))
        if places.categories:
            self._learn_texts(scored)
        if shared:
            self._among_peers(scored)
            work.arrays.scores[theirs], work.arrays.strengths[theirs] = kept
            work.filled += int(np.isnan(stepped.notes[work.uses_shared_model[rows], s.VALUE]).sum())
        else:
            work.filled += stepped.gaps
            if not stream.scorer:
                work.uses_shared_model[rows] = True
        if memory.incidents or (stream.scorer and (stepped.notable or shared or work.levels)):
            novelty.follow(self._ledger, scored)
        if memory.silent or stepped.notable:
            novelty.follow_sensors(self._ledger, scored)
        if self._explain_all:
            novelty.tell_anomalies(scored)
        if work.bands:
            self._fill_bands(scored)

    def _among_peers(self, scored: Scored) -> None:
        """Other keys' records only teach the shared stream. A key in warm-up gets some leeway."""
        stream, work, stepped = scored.stream, scored.work, scored.stepped
        rows, notes, results = stepped.rows, stepped.notes, stepped.results
        memory, keys = stream.memory, [work.key(row) for row in rows.tolist()]
        if self._ledger.policy.settings.detector.peers == "always":
            if memory.peers is None or memory.peers.names != stream.layout.names:
                memory.peers = Peers.of(stream.layout.names)
            ratios = np.abs(
                memory.peers.weigh(stream.columns, keys, notes[:, s.VALUE], work.batch.times[rows])
            )
            stream.revised, passed = True, ratios > notes[:, s.STRENGTH]
            np.copyto(notes[:, s.STRENGTH], ratios, where=passed)
            np.copyto(notes[:, s.EXPECTED], memory.peers.middle, where=passed & (ratios > 1))
            highest = (ratios * passed).max(axis=1, initial=0)
            results[:, s.HIGHEST :] = np.maximum(results[:, s.HIGHEST :], highest[:, None])
        results[[key in self._known for key in keys], s.HIGHEST] /= _PEER_CAUTION
        work.arrays.strengths[rows] = results[:, s.HIGHEST]
        results[~work.uses_shared_model[rows]] = 0

    def _learn_texts(self, scored: Scored) -> None:
        """To name a category's usual value, which is among the first to be seen."""
        stream, texts, known = scored.stream, scored.stream.memory.texts, scored.work.batch.texts
        watched = stream.memory.model.names if stream.memory.model else ()
        learning = [one.category and one.name not in watched for one in stream.columns]
        for code in scored.stepped.notes[:, s.VALUE, learning].ravel().tolist():
            if len(texts) < _MOST_TEXTS and code in known and code not in texts:
                texts[int(code)], stream.revised = known[code], True

    def _fill_bands(self, scored: Scored) -> None:
        layout, work, notes, rows = (
            scored.stream.layout,
            scored.work,
            scored.stepped.notes,
            scored.stepped.rows,
        )
        assert work.bands
        if scored.stream.key is None:
            notes, rows = notes[work.uses_shared_model[rows]], rows[work.uses_shared_model[rows]]
        first = ~layout.readings["cosine"]
        expected = np.where([one.category for one in layout.columns], np.nan, notes[:, s.EXPECTED])
        band = layout.in_units(expected + np.multiply.outer([0, -BAND, BAND], notes[:, s.SPREAD]))
        places = scored.places[first]
        for target, source in zip(work.bands, [notes[:, s.OBSERVED, first], *band], strict=True):
            target[rows[:, None], places[places >= 0]] = source[:, places >= 0]
