"""What one Alertmanager instance has been told, and what it must be told next. No clock, no I/O.

Alertmanager forgets an alert that is not sent again, and notifies nobody of one that resolves
before its `group_wait` is over. So an open incident is resent, and a resolved one is held firing
until `min_firing` after this instance first accepted it, however late that was.

Alertmanager also skips `group_wait` for an alert that started earlier than that, so the first of
many keys would page alone. So until `min_firing` has passed, an alert starts when it was first
sent. After that it gets its incident's start, of which Alertmanager keeps the earlier.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from streamer.events import Event

MAX_RESOLVED = 10_000
"""Resolved incidents kept for an instance that does not answer. Past it, the oldest go."""
RESENDS_TO_EXPIRY = 4
"""As in Prometheus: an alert outlives three lost resends."""
_LONG_AGO = 86400.0
"""Seconds. An incident older than this shows its own start at once, as its age is the news."""


class Alert(NamedTuple):
    event: Event
    starts: float
    ends: float
    announced: float | None = None
    """Stands in for `starts` while the alert may be waiting for others of its group."""


@dataclass(slots=True)
class _Entry:
    event: Event
    starts: float
    seen: float
    """When the daemon last spoke of it."""
    fired: float | None = None
    """When the instance first accepted it."""
    due: float = -math.inf
    owned: bool = True


class AlertQueue:
    def __init__(self, resend_interval: float, min_firing: float) -> None:
        self._resend = resend_interval
        self._lifetime = RESENDS_TO_EXPIRY * resend_interval
        self._min_firing = min_firing
        self._open: dict[str, _Entry] = {}
        self._resolved: dict[str, _Entry] = {}

    def __contains__(self, incident: str) -> bool:
        return incident in self._open or incident in self._resolved

    def publish(self, events: Iterable[Event], now: float) -> int:
        """Take committed events. Return how many undelivered incidents had to make room."""
        for event in events:
            if event.incident in self._resolved:
                continue
            entry = self._open.pop(event.incident, None) or _new(event, time_of(event), now)
            entry.event, entry.seen, entry.due, entry.owned = event, now, -math.inf, True
            (self._resolved if event.type == "resolved" else self._open)[event.incident] = entry
        dropped = 0
        while len(self._resolved) > MAX_RESOLVED:
            dropped += self._resolved.pop(next(iter(self._resolved))).fired is None
        return dropped

    def sync(self, incidents: Iterable[tuple[Event, float | None]], now: float) -> None:
        """Take all open incidents, with their starts. The rest are their next owner's to send."""
        for entry in self._open.values():
            entry.owned = False
        for event, start in incidents:
            if event.incident not in self._resolved:
                entry = self._open.setdefault(event.incident, _new(event, start, now))
                entry.seen, entry.owned = now, True

    def due(self, now: float) -> list[Alert]:
        self._forget(now)
        alerts = [
            self._alert(entry, now + self._lifetime, now)
            for entry in self._open.values()
            if entry.owned and entry.due <= now
        ]
        return alerts + [
            self._alert(entry, self._end(entry, now), now)
            for entry in self._resolved.values()
            if entry.due <= now
        ]

    def sent(self, alerts: Iterable[Alert], now: float) -> None:
        """The instance has accepted `alerts`, which `due` gave at `now`."""
        for alert in alerts:
            incident = alert.event.incident
            if not (entry := self._open.get(incident) or self._resolved.get(incident)):
                continue
            if entry.fired is None:
                entry.fired = now
            if entry.event is alert.event:  # or else a later event came meanwhile, and is due
                entry.due = min(now + self._resend, alert.ends if alert.ends > now else math.inf)

    def _alert(self, entry: _Entry, ends: float, now: float) -> Alert:
        fired = now if entry.fired is None else entry.fired
        is_new = now < fired + self._min_firing and fired - entry.starts < _LONG_AGO
        return Alert(entry.event, entry.starts, ends, fired if is_new else None)

    def _end(self, resolved: _Entry, now: float) -> float:
        fired = now if resolved.fired is None else resolved.fired
        return max(resolved.seen, fired + self._min_firing)

    def _forget(self, now: float) -> None:
        """Drop what has expired in Alertmanager.

        Until then the end is repeated, since an instance whose clock is behind ignores it at first.
        """
        expired = now - self._lifetime
        self._open = {i: e for i, e in self._open.items() if e.owned or e.seen > expired}
        self._resolved = {i: e for i, e in self._resolved.items() if self._end(e, now) > expired}


def time_of(event: Event) -> float | None:
    """Seconds since the epoch."""
    return datetime.fromisoformat(event.time).timestamp() if event.time else None


def _new(event: Event, start: float | None, now: float) -> _Entry:
    """Alertmanager refuses an alert that ends before it starts, so a future start becomes now."""
    return _Entry(event, start if start is not None and 0 < start < now else now, seen=now)
