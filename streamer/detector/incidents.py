"""A stream's incidents: those that are open, and the recent ones with their verdicts."""

import hashlib
import math
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Literal

import msgspec
import numpy as np

from streamer.detector.window import Sample, sample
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
    Withheld,
)
from streamer.model.arrays import DAY, HOUR, WEEK, Rows
from streamer.records import Tallies

CALM_RECORDS, _MOST_CALM_RECORDS = 48, 1024
"""Ordinary records that end a novelty: half its length, within these bounds..."""
_CALM, _LEAST_CALM_RECORDS = HOUR * 2 / 3, 3
"""...or, on a slow stream, this many seconds, doubled for up to two flaps, and so many records."""
_SHARED_CALM, _SHARED_GONE = HOUR / 4, 2 * HOUR
"""In the shared stream: the calm after which a key's own record ends its incident, and after which
any record does. The second spans the gap between an hourly key's records."""
WORSE = 2.0
"""A departure this many times as large as another is no longer like it."""
ACCEPTED = ("verdict", "schedule")
"""A novelty withheld for these reasons is known to be normal, whatever limits it passes."""
_ON_TIME = HOUR / 2
"""Seconds by which a job may be early or late, or run longer."""
_ORDINARY_WITHIN = 10 * DAY
"""Two like bursts in this time are ordinary for a key: as for limits, a fifth of the days."""
_JUDGED = 8
"""Incidents that are kept for each verdict; the oldest makes way."""
_FREQUENT = 16
"""Like incidents of a key, beyond which older ones tell nothing more."""
_CASE_ROWS = 32
"""Kept of each incident, for a verdict to act on."""
_MOST_KEYS = 100
"""Of a fleet's incident, that an event lists."""
_CONTEXT_VALUES, _TALLIED_VALUES = 5, 64
"""Values of a context field that an event shows, and that are counted to find those."""

Cause = Literal["novelty", "drift", "odd one out", "silent key", "silent sensor"]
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
    """JSON has no infinity, and rounding must not make one."""
    return 0.0 if math.isnan(value) else float(f"{min(max(value, -1e308), 1e308):.{digits}g}")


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
    sudden: bool = False
    """For a drift, whether it is what remains of a novelty."""
    recurrence: int = 0
    withheld: Withheld | None = None
    """Why it has not been told of."""
    keys: list[str] = []
    """In a fleet's stream, all that it stands for."""

    @property
    def kind(self) -> Kind:
        if self.cause == "novelty":
            return "novelty"
        return "drift" if self.cause in ("drift", "odd one out") else "silence"

    def tally(self, context: Tallies) -> None:
        """Count values. Of a field with very many, the rarer half makes way."""
        for field, values in context.items():
            counts = self.tallies.setdefault(field, {})
            for value, count in values.items():
                counts[value] = counts.get(value, 0) + count
            if len(counts) > _TALLIED_VALUES:
                self.tallies[field] = dict(_commonest(counts, _TALLIED_VALUES // 2))

    def is_over(self, position: int, time: float, flaps: int, own: bool | None) -> bool:
        """Whether an ordinary record ends it. `flaps` counts the incidents just before this one.

        In the shared stream, `own` says whether the record is of the incident's key.
        """
        since, seconds = position - self.last, time - self.last_time
        if own is not None and not math.isnan(seconds):
            return abs(seconds) >= (_SHARED_CALM if own else _SHARED_GONE)
        needed = max(CALM_RECORDS << flaps, (self.last - self.first) // 2)
        timely = since >= _LEAST_CALM_RECORDS and seconds >= _CALM * 2 ** min(flaps, 2)
        return timely or since >= min(needed, _MOST_CALM_RECORDS)

    def tell(self, source: Source, time: float, model: int, reason: Reason | None = None) -> Event:
        """The next event. Its time is never before that of the last."""
        step: Literal["opened", "updated", "resolved"]
        step = "resolved" if reason else "updated" if self.latest else "opened"
        self.time = float(np.fmax(self.time, time))
        self.start = self.start if self.latest else self.time
        # A gathered feature has entries of its own, such as "path of errors". They come first.
        blamed = tuple(f" of {feature.name}" for feature in self.features)
        context = {
            field: [Tally(*pair) for pair in _commonest(self.tallies[field], _CONTEXT_VALUES)]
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
            recurrence=self.recurrence if self.cause == "novelty" else None,
            keys=self.keys[:_MOST_KEYS],
            key_count=len(self.keys) or None,
        )
        return self.latest


def record_score(score: float, strength: float, peak: float) -> float:
    """The bag's, unless a signal opens an incident with this record or doubles its `peak`."""
    return strength if strength > max(score, 1, WORSE * peak) else score


def _commonest(counts: dict[str, int], limit: int) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:limit]


class Case(msgspec.Struct, kw_only=True):
    """What is kept of an incident, so that it can be shown, given a verdict, and known again."""

    key: str
    kind: Kind
    opened: float
    resolved: float | None = None
    first: int
    last: int
    """The positions at which it opened, and of its last anomalous record."""
    score: float
    feature: str
    """The one that it named first."""
    departures: dict[str, float] = {}
    """How far it went, in each way that it did: a column's name with a side, value or movement."""
    leads: list[str] = []
    """Those of these ways that passed a limit, beginning with the one that opened it."""
    start: float = math.nan
    end: float = math.nan
    """The local times of its first and last anomalous record."""
    withheld: Withheld | None = None
    """Why nobody was told of it."""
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
            self.names, self.rows = names, sample(joined, _CASE_ROWS)

    def resembles(self, earlier: "Case") -> bool:
        """Whether the key's earlier novelty departed in the way that opened this one."""
        alike = bool(self.leads) and self.leads[0] in earlier.departures
        alike &= earlier.kind == "novelty"
        return alike and earlier is not self and earlier.key == self.key

    def is_within(self, earlier: "Case") -> bool:
        """Whether it is like the earlier novelty, and in no way worse."""
        return self.resembles(earlier) and all(
            self.departures[way] <= WORSE * earlier.departures.get(way, -1) for way in self.leads
        )


class Cases(msgspec.Struct):
    by_id: dict[str, Case] = {}
    """Oldest first."""

    def prune(self, limit: int) -> None:
        """Keep the open ones, `limit` with no verdict, and the last few with each.

        The oldest of a frequent kind goes first, or a daily job would push out a monthly one.
        """
        if len(self.by_id) <= _JUDGED:
            return
        for verdict, most in ((None, limit), ("real", _JUDGED), ("normal", _JUDGED)):
            cases = [pair for pair in self.by_id.items() if pair[1].verdict == verdict]
            if len(cases) > most:
                later, rare = Counter[tuple[str, ...]](), {}
                for name, case in reversed(cases):
                    later[kind := (case.key, *case.leads[:1])] += 1
                    rare[name] = later[kind] <= _FREQUENT
                for name, case in sorted(cases, key=lambda pair: rare[pair[0]])[:-most]:
                    if case.resolved is not None:
                        del self.by_id[name]

    def settle(self) -> None:
        """Let refits have the rows that judged incidents have so far."""
        for case in self.by_id.values():
            if case.verdict and case.rows and (case.resolved is None or not case.judged):
                case.judged = Sample.of(case.rows, case.names)

    def rows(self, verdict: Verdict) -> list[Sample]:
        return [one.judged for one in self.by_id.values() if one.judged and one.verdict == verdict]

    def count(self, verdict: Verdict) -> int:
        return sum(case.verdict == verdict for case in self.by_id.values())

    def novelties_since(self, position: int) -> list[Case]:
        """Those that are open, or still were at `position`."""
        cases = (one for one in self.by_id.values() if one.kind == "novelty")
        return [one for one in cases if one.resolved is None or one.last >= position]

    def is_real(self, case: Case) -> bool:
        """Whether it, or one like it, was marked real."""
        others = (one for one in self.by_id.values() if one.verdict == "real")
        return case.verdict == "real" or (not case.verdict and any(map(case.resembles, others)))

    def recurrence(self, case: Case) -> int:
        """How many like it there were in the four weeks before; without times, at all."""
        recent = (one for one in self.by_id.values() if not case.start - one.start > 4 * WEEK)
        return sum(map(case.resembles, recent))

    def withholding(self, case: Case, schedules: bool, shared: bool) -> Withheld | None:
        """Why a novelty that has passed a limit is not told of, as far as it has come."""
        alike = [one for one in self.by_id.values() if case.is_within(one)]
        if not alike or self.is_real(case):
            return None
        if any(one.verdict == "normal" for one in alike):
            return "verdict"
        # The shared stream's limits know no keys, so a key's own bursts are counted here.
        if shared and sum(not case.start - one.start > _ORDINARY_WITHIN for one in alike) > 1:
            return "ordinary"
        return "schedule" if schedules and _is_on_schedule(case, alike) else None


def _is_on_schedule(case: Case, earlier: list[Case]) -> bool:
    """Whether it ran at this time on two of the last three days, weeks or months."""
    if math.isnan(case.start):
        return False
    days = set()
    for one in (one for one in earlier if not math.isnan(one.start)):
        day = round((case.start - one.start) / DAY)
        start, end = one.start + day * DAY, one.end + day * DAY
        if abs(case.start - start) <= _ON_TIME and case.end <= end + (end - start) / 2 + _ON_TIME:
            days.add(day)
    today = np.datetime64(int(case.start), "s").astype("M8[D]")
    months = today.astype("M8[M]") - np.arange(-1, 4)
    firsts = (today - months.astype("M8[D]")).astype(int)
    # A day of the month is counted from its start or from its end.
    monthly = firsts[2:] - firsts[1], firsts[1:-1] - firsts[0]
    return any(len(days & {*back}) > 1 for back in ((1, 2, 3), (7, 14, 21), *monthly))
