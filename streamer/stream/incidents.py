"""A stream's incidents: those that are open, and the recent ones with their verdicts."""

import hashlib
import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Literal

import msgspec
import numpy as np

from streamer.events import (
    VERSION,
    Contribution,
    Event,
    KafkaSource,
    Kind,
    Reason,
    Source,
    Tally,
    Verdict,
)
from streamer.model.arrays import Floats, Ints, Mask, Rows
from streamer.records import Tallies
from streamer.stream.constants import (
    CALM,
    CALM_RECORDS,
    CONTEXT_VALUES,
    GUEST_CALM,
    GUEST_GONE,
    INCIDENT_ROWS,
    JUDGED_INCIDENTS,
    LEAST_CALM_RECORDS,
    MOST_CALM_RECORDS,
    TALLIED_VALUES,
    WORSE,
)
from streamer.stream.window import Sample, sample

Cause = Literal["novelty", "drift", "silent key", "silent sensor"]
"""A stream can have one open incident of each."""
_EPOCH = datetime.fromtimestamp(0, UTC)


def source_at(origin: Source, offset: int) -> Source:
    field = "offset" if isinstance(origin, KafkaSource) else "row"
    return msgspec.structs.replace(origin, **{field: offset})


def identifier(*parts: object) -> str:
    """The same 20 hexadecimal digits for the same parts."""
    return hashlib.blake2b(msgspec.json.encode(parts), digest_size=10).hexdigest()


def timestamp(seconds: float) -> str | None:
    """RFC 3339 in UTC, to the millisecond; None for a time that is unknown or has no date."""
    try:
        moment = _EPOCH + timedelta(milliseconds=round(seconds * 1000))
    except (ValueError, OverflowError):
        return None
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def rounded(value: float, digits: int = 6) -> float:
    return float(f"{value:.{digits}g}") if math.isfinite(value) else 0.0


class Incident(msgspec.Struct, kw_only=True):
    id: str
    cause: Cause
    key: str
    start: float
    """The time of its first event."""
    first: int
    """The position of its first anomalous record."""
    last: int
    last_time: float
    grown_at: int = 0
    """For a drift, the position at which it last grew."""
    peak: float = 0.0
    records: int = 0
    features: list[Contribution] = []
    tallies: dict[str, dict[str, int]] = {}
    example: int | None = None
    """The offset of the record at the peak."""
    latest: Event | None = None
    """None while it has not passed `incidents.min_score`, and so has not been told of."""
    time: float = math.nan
    """That of the latest event."""

    @property
    def kind(self) -> Kind:
        return self.cause if self.cause in ("novelty", "drift") else "silence"

    def tally(self, context: Tallies) -> None:
        """Count values. Of a field with very many, the rarer half makes way."""
        for field, values in context.items():
            counts = self.tallies.setdefault(field, {})
            for value, count in values.items():
                counts[value] = counts.get(value, 0) + count
            if len(counts) > TALLIED_VALUES:
                self.tallies[field] = dict(_commonest(counts, TALLIED_VALUES // 2))

    def first_calm(
        self, positions: Ints, times: Floats, own: Mask | None, flaps: int
    ) -> int | None:
        """Which of these ordinary records is the first that ends the incident.

        In the shared stream, `own` marks the records of the incident's key. `flaps` counts the
        incidents that came just before this one.
        """
        since, seconds = positions - self.last, times - self.last_time
        needed = min(max(CALM_RECORDS << flaps, (self.last - self.first) // 2), MOST_CALM_RECORDS)
        calm = (since >= needed) | (since >= LEAST_CALM_RECORDS) & (seconds >= CALM)
        if own is not None:
            timed = np.abs(seconds) >= np.where(own, GUEST_CALM, GUEST_GONE)
            calm = np.where(np.isnan(seconds), calm, timed)
        return int(calm.argmax()) if calm.any() else None

    def tell(self, source: Source, time: float, model: int, reason: Reason | None = None) -> Event:
        """The next event. Its time is never before that of the last."""
        step: Literal["opened", "updated", "resolved"]
        step = "resolved" if reason else "updated" if self.latest else "opened"
        self.time = float(np.fmax(self.time, time))
        self.start = self.start if self.latest else self.time
        # A gathered feature has entries of its own, such as "path of errors". They come first.
        blamed = tuple(f" of {feature.name}" for feature in self.features)
        context = {
            field: [Tally(*pair) for pair in _commonest(self.tallies[field], CONTEXT_VALUES)]
            for field in sorted(self.tallies, key=lambda field: not field.endswith(blamed))
            if self.tallies[field]
        }
        self.latest = Event(
            version=VERSION,
            id=identifier(self.id, step, self.records),
            incident=self.id,
            type=step,
            kind=self.kind,
            reason=reason,
            key=self.key,
            time=timestamp(self.time),
            score=rounded(max(self.peak, 1), 5),
            records=self.records,
            model=max(model, 1),
            source=source,
            features=self.features,
            context=context,
            example=None if self.example is None else source_at(source, self.example),
        )
        return self.latest


def _commonest(counts: dict[str, int], limit: int) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:limit]


class Case(msgspec.Struct, kw_only=True):
    """What is kept of an incident, so that it can be shown and given a verdict."""

    key: str
    kind: Kind
    opened: float
    resolved: float | None = None
    first: int
    last: int
    """The positions at which it opened, and at which it resolved or last grew."""
    score: float
    feature: str
    """The one that it named first."""
    names: tuple[str, ...] = ()
    rows: Rows | None = None
    """A sample of its anomalous rows, with the columns `names`."""
    verdict: Verdict | None = None
    judged: Sample | None = None
    """With a verdict: the rows as they were when the last refit was asked for."""
    before: Sample | None = None
    """If it became the new normal: the window as it was, so that this can be taken back."""

    def collect(self, rows: Rows, names: tuple[str, ...]) -> None:
        if len(rows) and self.names in ((), names):
            joined = Rows.join([self.rows, rows]) if self.rows else rows
            self.names, self.rows = names, sample(joined, INCIDENT_ROWS)


class Cases(msgspec.Struct):
    by_id: dict[str, Case] = {}
    """Oldest first."""

    def prune(self, limit: int) -> None:
        """Keep the open ones, the last `limit` with no verdict, and the last few with each."""
        if len(self.by_id) <= JUDGED_INCIDENTS:
            return
        for verdict, most in (
            (None, limit),
            ("real", JUDGED_INCIDENTS),
            ("normal", JUDGED_INCIDENTS),
        ):
            names = [name for name, case in self.by_id.items() if case.verdict == verdict]
            for name in names[:-most]:
                if self.by_id[name].resolved is not None:
                    del self.by_id[name]

    def settle(self) -> None:
        """Let refits have the rows that judged incidents have so far."""
        for case in self.by_id.values():
            if case.verdict and case.rows and (case.resolved is None or not case.judged):
                case.judged = Sample.of(case.rows, case.names)

    def rows(self, verdict: Verdict) -> list[Sample]:
        return [one.judged for one in self.by_id.values() if one.judged and one.verdict == verdict]

    def unjudged_before(self, position: int) -> Iterator[Sample]:
        """The rows of each incident that had resolved by then, and has no verdict."""
        for one in self.by_id.values():
            if one.rows and one.last < position and not one.verdict:
                yield Sample.of(one.rows, one.names)

    def count(self, verdict: Verdict) -> int:
        return sum(case.verdict == verdict for case in self.by_id.values())

    def resolved_since(self, position: int) -> int:
        """How many novelties have."""
        return sum(
            one.kind == "novelty" and one.resolved is not None and one.last >= position
            for one in self.by_id.values()
        )

    def taken_back(self, position: int) -> bool:
        """Whether a novelty that was adopted at `position` has since been marked real."""
        return any(
            (one.kind, one.last, one.verdict) == ("novelty", position, "real")
            for one in self.by_id.values()
        )

    def real_since(self, position: int) -> bool:
        """Whether a novelty that was marked real is open, or still was at `position`."""
        return any(
            case.resolved is None or case.last >= position
            for case in self.by_id.values()
            if case.verdict == "real" and case.kind == "novelty"
        )

    def is_habit(self, key: str, feature: str, score: float) -> bool:
        """Whether two earlier incidents of `key` were as high in the same feature, and not real."""
        alike = [
            case.verdict
            for case in self.by_id.values()
            if case.key == key and case.feature == feature and WORSE * case.score >= score
        ]
        return "real" not in alike and (len(alike) >= 2 or "normal" in alike)
