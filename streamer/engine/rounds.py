"""A batch's rows cut into rectangles, so that many streams are scored in each call of NumPy."""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from streamer.engine import explain, novelty
from streamer.engine.ledger import Ledger
from streamer.engine.output import Place, Work
from streamer.engine.refits import Refits
from streamer.engine.review import Reviews
from streamer.engine.stack import Scored, Stack
from streamer.engine.table import Table
from streamer.model.arrays import Floats, Ints, Mask, Records, select
from streamer.records import Batch, Feature
from streamer.stream import constants as c
from streamer.stream import signals as s
from streamer.stream.columns import Layout, Prepared, layout_of, prepare
from streamer.stream.peers import Peers
from streamer.stream.stream import Stream
from streamer.stream.window import scramble

_RECTANGLE_VALUES, _RECTANGLE_ROWS = 1 << 15, 1024
"""The most in one rectangle, so that its arrays stay in the processor's cache."""


class _Sources(NamedTuple):
    """Where a layout's columns are in a batch."""

    layout: Layout
    columns: Ints
    """(d,) -1 for one that the batch lacks."""
    foreign: Ints
    """The batch's columns that the layout could take, and lacks."""


class Rounds:
    def __init__(
        self, table: Table, ledger: Ledger, refits: Refits, reviews: Reviews, explain_all: bool
    ) -> None:
        self._table, self._ledger, self._refits, self._reviews = table, ledger, refits, reviews
        self._explain_all = explain_all
        self._features: tuple[Feature, ...] = ()
        self._sources: dict[tuple[int, bool], _Sources] = {}

    def feed(self, work: Work, rows: Ints, ids: Ints) -> Generator[None]:
        """Give each of `rows` to the stream in `ids`. Yields while every stream awaits a model."""
        if not len(rows):
            return
        table, order = self._table, np.argsort(ids, kind="stable")
        rows, ids = rows[order], ids[order]
        starts = np.flatnonzero(np.concatenate([[True], ids[1:] != ids[:-1]]))
        ids, cursors, ends = ids[starts], starts.copy(), np.append(starts[1:], len(rows))
        while len(ids):
            heads = table.heads.take(ids)
            waiting = heads["blocked"] | (heads["seen"] >= heads["review_at"])
            if waiting.any():
                for i in np.flatnonzero(waiting).tolist():
                    place = Place(work, int(rows[max(cursors[i] - 1, starts[i])]))
                    waiting[i] = not self._reviews.catch_up(table.streams[ids[i]], place)
                heads = table.heads.take(ids)
            room = np.minimum(ends - cursors, heads["review_at"] - heads["seen"]) * ~waiting
            kinds = heads["width"] * 3 + np.minimum(heads["modes"], 2)
            for kind in sorted(set(kinds[room > 0].tolist())):
                # Those with at least half as much to do as the busiest go together.
                own = room * (kinds == kind)
                most = min(_RECTANGLE_VALUES // max(kind // 3, 1), _RECTANGLE_ROWS)
                t = min(int(own[own > own.max() // 2].min()), most)
                chosen = np.flatnonzero(own >= t)
                for start in range(0, len(chosen), most // t):
                    part = chosen[start : start + most // t]
                    lines = rows[cursors[part, None] + np.arange(t)]
                    cursors[part] += self._take(work, ids[part], heads.take(part), lines)
            if waiting.any() and not room.any():
                yield
            heads = table.heads.take(ids)
            left = (cursors < ends) | heads["blocked"] | (heads["seen"] >= heads["review_at"])
            ids, starts, cursors, ends = ids[left], starts[left], cursors[left], ends[left]

    def peek(self, stream: Stream, batch: Batch) -> float:
        """The score of a batch's first record, with nothing changed."""
        stack, slot = self._table.place(stream)
        slots, times = np.array([slot]), batch.times[None, :1]
        fixed, state = stack.fixed.take(slots), stack.state.take(slots)
        columns = self._sources_of(stream, batch).columns
        raw = np.append(batch.values[0], np.nan)[columns][None, None]
        prepared = prepare(fixed["inputs"], state["history"], raw, times)
        positions = np.array([[self._table.seen(stream)]])
        scored = stack.score(slots, fixed, state, prepared, times, positions)
        return float(novelty.weigh(fixed["limits"][0], scored, 0).scores[0])

    def _take(self, work: Work, ids: Ints, heads: Records, rows: Ints) -> Ints:
        """Score `rows` (k, t), each line up to its first new feature. Returns how many of each."""
        batch, streams, taken = work.batch, self._table.streams, np.full(len(ids), rows.shape[1])
        first, index = _groups(heads["layout"])
        sources = [self._sources_of(streams[one], batch) for one in ids[first].tolist()]
        for number, source in enumerate(sources):
            if len(source.foreign):
                lines = np.flatnonzero(index == number)
                new = np.isfinite(batch.values[rows[lines, :, None], source.foreign]).sum(2) > 0
                taken[lines] = np.where(new.any(axis=1), new.argmax(axis=1), taken[lines])
        columns = np.array([source.columns for source in sources])[index]
        if (whole := taken == rows.shape[1]).all():
            self._score(work, ids, heads, rows, columns)
            return taken
        for line in np.flatnonzero(taken == 0).tolist():
            self._add_features(streams[ids[line]], batch, int(rows[line, 0]))
        for count in np.unique(taken[(taken > 0) | whole]).tolist():
            lines = np.flatnonzero(taken == count)
            self._score(work, ids[lines], heads.take(lines), rows[lines, :count], columns[lines])
        return taken

    def _sources_of(self, stream: Stream, batch: Batch) -> _Sources:
        if batch.features is not self._features:
            self._sources = self._sources if batch.features == self._features else {}
            self._features = batch.features
        layout, shared = stream.layout, stream.key is None
        if (found := self._sources.get((id(layout), shared))) is None:
            places = {feature: place for place, feature in enumerate(batch.features)}
            columns = [places.get(layout.features[owner], -1) for owner in layout.owners]
            names, full = (
                {one.name for one in layout.features},
                len(layout.features) >= c.MOST_FEATURES,
            )
            foreign = [
                place
                for place, one in enumerate(batch.features)
                # The counts of different keys give no rate.
                if not (shared and one.kind == "counter") and (one.name in names or not full)
            ]
            foreign_places = np.setdiff1d(foreign, columns).astype(np.intp)
            found = _Sources(layout, np.array(columns, np.intp), foreign_places)
            self._sources[id(layout), shared] = found
        return found

    def _add_features(self, stream: Stream, batch: Batch, row: int) -> None:
        """Those that have a reading in `row`. One whose settings have changed replaces itself."""
        features = {feature.name: feature for feature in stream.layout.features}
        for place in self._sources_of(stream, batch).foreign.tolist():
            new = batch.features[place]
            room = new.name in features or len(features) < c.MOST_FEATURES
            if room and not np.isnan(batch.values[row, place]):
                features[new.name] = new
        self._refits.reshape(stream, layout_of(list(features.values())))

    def _score(self, work: Work, ids: Ints, heads: Records, rows: Ints, columns: Ints) -> None:
        table, batch, slots = self._table, work.batch, heads["slot"]
        stack, times = table.stacks[int(heads["width"][0])], batch.times[rows]
        positions = heads["seen"][:, None] + np.arange(rows.shape[1])
        raw = _columns_of(batch.values.take(rows, axis=0), columns)
        fixed, state = stack.fixed.take(slots), stack.state.take(slots)
        prepared = prepare(fixed["inputs"], state["history"], raw, times)
        shared = table.streams[ids[0]].key is None
        mine = work.guests[rows] if shared else np.ones(rows.shape, bool)
        work.filled += int(np.count_nonzero(np.isnan(raw[mine] if shared else raw)))
        if fixed["category"].any():
            self._learn_texts(batch, ids, fixed, raw)
        scored, standing = None, None
        if shared and table.one_population:
            standing = _among_peers(table.streams[ids[0]], batch, rows[0], prepared.values[0])
        if heads["modes"][0]:
            scored = stack.score(slots, fixed, state, prepared, times, positions)
            if standing is not None:
                scored.signals[0, :, s.PEERS] = standing
            self._follow(work, ids, heads, rows, positions, scored, state)
            table.heads["score"][ids] = work.scores[rows[:, -1]]
        elif not shared:
            work.guests[rows] = True
        _keep(stack, heads, prepared, scored, times, positions)
        stack.store(slots, state)
        table.heads["seen"][ids], table.heads["changed"][ids] = positions[:, -1] + 1, True
        table.heads["time"][ids] = times[:, -1]
        if work.bands:
            self._fill_bands(work, ids, rows, columns, mine, prepared, scored)

    def _follow(
        self,
        work: Work,
        ids: Ints,
        heads: Records,
        rows: Ints,
        positions: Ints,
        scored: Scored,
        state: Records,
    ) -> None:
        """Note the scores and extremes, and look closely at the few streams that need it."""
        table, limits = self._table, scored.fixed["limits"]
        extremes = s.extremes_of(scored.signals, scored.scores)
        notable = s.passes_limits(limits, extremes)
        if self._explain_all:
            notable |= extremes["score"] > 1
        if len(lines := np.flatnonzero(heads["attention"] & ~notable)):
            notable[lines] = s.may_hold(limits[lines], extremes[lines])
            for line in lines[~notable[lines]].tolist():
                times = work.batch.times[rows[line]]
                notable[line] = _may_recover(table.streams[ids[line]], positions[line], times)
        shared = table.streams[ids[0]].key is None
        mine = work.guests[rows] if shared else slice(None)
        work.scores[rows[mine]] = scored.scores[mine]
        for line in np.flatnonzero(notable).tolist():
            stream, own = table.streams[ids[line]], rows[line]
            times = work.batch.times[own]
            run = novelty.Run(stream, work, scored, line, own, positions[line], times)
            evidence = novelty.weigh(limits[line], scored, line)
            if shared:
                self._only_guests(run, evidence)
            alerted = novelty.follow(self._ledger, run, evidence)
            novelty.follow_sensors(self._ledger, run, evidence.absence)
            work.scores[own] = np.where(
                np.isnan(evidence.scores), work.scores[own], evidence.scores
            )
            if self._explain_all:
                novelty.tell_anomalies(run, evidence.scores)
            if stream.incidents:
                table.heads["revised"][stream.id] = True
            if shared:
                alerted |= evidence.strength > 0
                quiet = np.where(alerted[:, None, None], np.nan, scored.signals[line])
                scores = np.where(alerted, np.nan, scored.scores[line])
                extremes[line] = s.extremes_of(quiet[None], scores[None])[0]
            stack, slot = table.place(stream)
            kept = _kept_index(heads[line : line + 1], positions[line : line + 1])[0]
            np.maximum.at(stack.kept["strength"][slot], kept, evidence.strength.clip(0, 1e30))
            stack.kept["alerted"][slot, kept[alerted]] = True
        s.widen(state["extremes"], extremes)

    def _only_guests(self, run: novelty.Run, evidence: novelty.Evidence) -> None:
        """Other keys' records only teach the shared stream. A key in warm-up gets some leeway."""
        guests = run.work.guests[run.rows]
        for index in np.flatnonzero(evidence.holds > 1).tolist():
            if run.work.key(run.rows[index]) in self._table.ids:
                evidence.beyond[index] /= c.PEER_CAUTION
        evidence.beyond[~guests] = evidence.holds[~guests] = 0
        evidence.scores[~guests] = np.nan

    def _learn_texts(self, batch: Batch, ids: Ints, fixed: Records, raw: Floats) -> None:
        """To name a category's usual value, which is among the first to be seen."""
        learning = fixed["category"] & fixed["model"]["unwatched"]
        for line in np.flatnonzero(learning.any(axis=1)).tolist():
            texts = self._table.streams[ids[line]].texts
            for code in raw[line][:, learning[line]].ravel().tolist():
                if len(texts) < c.MOST_TEXTS and code in batch.texts and code not in texts:
                    texts[int(code)] = batch.texts[code]
                    self._table.heads["revised"][ids[line]] = True

    def _fill_bands(
        self,
        work: Work,
        ids: Ints,
        rows: Ints,
        columns: Ints,
        mine: Mask,
        prepared: Prepared,
        scored: Scored | None,
    ) -> None:
        assert work.bands
        band = explain.expected_band(scored) if scored else None
        for line, stream in enumerate(ids.tolist()):
            layout, own = self._table.streams[stream].layout, mine[line]
            places = columns[line][~layout.inputs["cosine"]]
            at = np.ix_(rows[line, own], places[places >= 0])
            observed = prepared.observed[line][:, ~layout.inputs["cosine"]]
            values = [observed, *(() if band is None else layout.in_units(band[:, line]))]
            for target, source in zip(work.bands, values, strict=False):
                target[at] = source[own][:, places >= 0]


def _groups(labels: Ints) -> tuple[Ints, Ints]:
    """Where each distinct label first is, and the group of each. Mostly there is only one."""
    if (labels == labels[0]).all():
        return np.zeros(1, np.intp), np.zeros(len(labels), np.intp)
    return np.unique(labels, return_index=True, return_inverse=True)[1:]


def _columns_of(values: Floats, columns: Ints) -> Floats:
    """(k, t, d) from `values` (k, t, features) and each line's `columns` (k, d); NaN at -1."""
    if (columns == columns[0]).all():
        return select(values, columns[0])
    chosen = np.take_along_axis(values, columns[:, None], axis=2)
    return np.where(columns[:, None] < 0, np.nan, chosen)


def _may_recover(stream: Stream, positions: Ints, times: Floats) -> bool:
    """Whether these ordinary records could end one of a stream's incidents."""
    if stream.key is None or stream.silent:
        return True
    return any(one.first_calm(positions, times, None, 0) is not None for one in stream.novelties())


def _among_peers(stream: Stream, batch: Batch, rows: Ints, values: Floats) -> Floats:
    """The signal `PEERS` of the shared stream's records. With other features it is learned anew."""
    if stream.peers is None or stream.peers.names != stream.layout.names:
        stream.peers = Peers.of(stream.layout.names)
    keys = [batch.keys[index] for index in batch.key_index[rows].tolist()]
    return stream.peers.weigh(stream.columns, keys, values, batch.times[rows])


def _kept_index(heads: Records, positions: Ints) -> Ints:
    """(k, t) the place among a stream's kept rows that stands for each record."""
    groups = (positions - heads["reviewed"][:, None]) // heads["thinning"][:, None]
    return np.asarray(heads["carried"][:, None] + groups)


def _keep(
    stack: Stack,
    heads: Records,
    prepared: Prepared,
    scored: Scored | None,
    times: Floats,
    positions: Ints,
) -> None:
    """Keep one record of each group for the review, picked to follow no period of the data."""
    thinning = heads["thinning"][:, None]
    within = (positions - heads["reviewed"][:, None]) % thinning
    picked = (scramble(positions - within) >> np.uint64(48)).astype(np.int64) % thinning
    chosen = np.nonzero(within == picked)
    at = heads["slot"][chosen[0]], _kept_index(heads, positions)[chosen]
    kept = stack.kept
    kept["values"][at], kept["time"][at] = prepared.values[chosen], times[chosen]
    kept["position"][at] = positions[chosen]
    if scored:
        # With no score, a row that settles is not learned. It would blur its mode.
        scores = np.where(scored.settling, np.nan, scored.scores)[chosen]
        kept["trend"][at], kept["score"][at] = scored.trend[chosen], scores.clip(0, 1e30)
