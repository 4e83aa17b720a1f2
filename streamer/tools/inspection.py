"""What `streamer inspect` prints: one incident, one stream in full, or a line for each."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

import click
import msgspec
from rich.cells import cell_len

from streamer import wording
from streamer.commands import MuteWindow
from streamer.events import Contribution
from streamer.tools.commands import Streams

LISTED = 30
"""Streams in a list by default: about a screen."""

_PLOT_LINES = 11

Stream = dict[str, Any]
"""As in /status."""


def as_json(found: Streams) -> str:
    return msgspec.json.format(msgspec.json.encode(found)).decode()


def show(found: Streams, key: str | None) -> None:
    if key is None:
        parts = _overview(found)
    elif closeups := [s["learned"] for s in found.streams if "closeup" in s.get("learned", {})]:
        parts = _closeup(closeups[0], found.units)
    else:
        parts = [part for stream in found.streams for part in _details(key, stream, found.units)]
    click.echo("\n\n".join(filter(None, parts)))


def _overview(found: Streams) -> list[str]:
    rows = [
        [_name(s), _state(s), _score(s["score"]), _age(s["last_time"]), _summary(s, found.units)]
        for s in found.streams
    ]
    rest = found.total - len(rows)
    return [
        _table(["key", "state", "score", "last record", ""], rows) or "There is no stream yet.",
        f"and {wording.count(rest, 'other stream')}: see --limit" if rest > 0 else "",
        _mutes(found.mutes, found.streams),
    ]


def _details(key: str, stream: Stream, units: dict[str, str]) -> list[str]:
    own = [event for event in stream["open_incidents"] if event["key"] == key]
    state = (
        "it has no stream of its own; this is the shared one"
        if stream["shared"]
        else _state(stream)
    )
    learned = stream.get("learned") or {}
    last, model = stream["last_time"], stream["model"]
    facts = {
        "key": f"{wording.shorten(key) or repr('')}, in partition {stream['partition']}",
        "state": state,
        "not scored": stream["unscored"],
        "score": stream["score"] is not None and f"{_score(stream['score'])}; above 1 is anomalous",
        "last record": last is not None and f"{wording.moment(last)}, {_age(last)}",
        "records": f"{stream['records']:,}",
        "model": model and f"number {model['number']}, {model['age_records']:,} records old",
    }
    lines = [[name, text] for name, text in facts.items() if text]
    lines += (
        [["fleet", f"the median of {stream['members']:,} keys"]] if stream.get("members") else []
    )
    for reason, records in learned.get("withheld", {}).items():
        why = f"{wording.count(records, 'record')} scored high, but {wording.WITHHELD[reason]}"
        lines.append(["no incident", why])
    lines += [[event["kind"], _finding(event, units)] for event in own]
    return [
        _table([], lines),
        _features(learned, units),
        _modes(learned.get("modes", [])),
        _incidents(learned.get("incidents", [])),
        _mutes(msgspec.convert(learned.get("mutes", []), list[MuteWindow]), [stream]),
    ]


def _closeup(learned: dict[str, Any], units: dict[str, str]) -> list[str]:
    closeup = learned["closeup"]
    name, unit = closeup["feature"], units.get(closeup["feature"])
    title = f"{wording.shorten(closeup['key']) or repr('')}: {wording.shorten(name)}"
    title += f" ({wording.shorten(unit)})" if unit else ""
    return [
        _incidents([one for one in learned["incidents"] if one["id"] == closeup["incident"]]),
        title,
        _plot(closeup) or "There are no readings to plot.",
    ]


def _plot(closeup: dict[str, Any]) -> str:
    """A column for each record. Where the two values meet, the observed one is drawn."""
    values = [one for one in closeup["observed"] + closeup["expected"] if one is not None]
    if not values:
        return ""
    low, high = min(values), max(values)
    lines = [[" "] * len(closeup["times"]) for _ in range(_PLOT_LINES)]
    for mark, series in (("-", closeup["expected"]), ("*", closeup["observed"])):
        for column, value in enumerate(series):
            if value is not None:
                share = (high / 2 - value / 2) / (high / 2 - low / 2 or 1)
                lines[round(share * (_PLOT_LINES - 1))][column] = mark
    digits, times = wording.digits_apart(low, high, 3), closeup["times"]
    labels = [wording.number(high, digits), *[""] * (_PLOT_LINES - 2), wording.number(low, digits)]
    width = max(map(len, labels))
    drawn = [f"{a:>{width}} |{''.join(b)}".rstrip() for a, b in zip(labels, lines, strict=True)]
    drawn.append(f"{'':>{width}} +" + "".join("^" if one else "-" for one in closeup["during"]))
    drawn.append("* observed   - expected by the present model   ^ the incident")
    span = "" if None in times else f", from {_moment(times[0])} to {_moment(times[-1])}"
    return "\n".join([*drawn, f"A sample of {wording.count(len(times), 'record')}{span}"])


def _features(learned: dict[str, Any], units: dict[str, str]) -> str:
    rows, cycles = [], learned.get("cycles", {})
    for feature in learned.get("features", []):
        name, low, high = feature["name"], feature["low"], feature["high"]
        bounded = low is not None and high is not None
        digits = wording.digits_apart(low, high, 3) if bounded else 3
        span = f"{wording.number(low, digits)} to {wording.number(high, digits)}" if bounded else ""
        follows = [f"the {cycles[name]}"] if name in cycles else []
        follows += ["its siblings"] * (name in learned["siblings"])
        note = (
            f"follows {' and '.join(follows)}"
            if follows
            else "an input" * (name in learned["inputs"])
        )
        note = note if bounded or feature["usual"] is not None else "not watched yet"
        usual = _value(feature["usual"], digits)
        rows.append(
            [wording.shorten(name), usual, span, wording.shorten(units.get(name, "")), note]
        )
    return _table(["feature", "usual", "usual range", "", ""], rows)


def _modes(modes: Sequence[Any]) -> str:
    """A column for each mode. A single mode would only repeat the usual values."""
    if len(modes) < 2:
        return ""
    names = dict.fromkeys(name for mode in modes for name in mode["usual"])
    rows = [[wording.shorten(n), *(_value(m["usual"].get(n), 4) for m in modes)] for n in names]
    shares = ["of the records", *(f"{mode['share']:.0%}" for mode in modes)]
    return _table(["mode", *map(str, range(1, len(modes) + 1))], [shares, *rows])


def _incidents(incidents: Sequence[Any]) -> str:
    rows = [
        [
            incident["id"],
            incident["kind"],
            wording.shorten(incident["feature"]),
            _moment(incident["opened"]),
            "still open" if incident["open"] else _moment(incident["resolved"]),
            _score(incident["score"]),
            incident["verdict"] or "-",
            f"withheld: {wording.WITHHELD[incident['withheld']]}"
            if incident["withheld"]
            else "adopted as normal" * incident["adopted"],
        ]
        for incident in incidents
    ]
    head = ["incident", "kind", "feature", "opened", "resolved", "score", "verdict", ""]
    return _table(head, rows)


def _mutes(mutes: Iterable[MuteWindow], streams: Iterable[Stream]) -> str:
    """But for those that are over, by the clock and by the streams' records."""
    now = min(time.time(), max((stream["last_time"] or 0 for stream in streams), default=0))
    rows = [
        [wording.shorten(mute.pattern), _moment(mute.start), _moment(mute.end)]
        for mute in mutes
        if mute.end > now
    ]
    return _table(["muted", "from", "to"], rows)


def _name(stream: Stream) -> str:
    return "(shared)" if stream["shared"] else wording.shorten(stream["key"]) or "''"


def _state(stream: Stream) -> str:
    kinds = dict.fromkeys(event["kind"] for event in stream["open_incidents"])
    words = list(kinds) or [stream["state"].replace("_", " ")]
    return ", ".join(words + ["muted"] * stream["muted"])


def _summary(stream: Stream, units: dict[str, str]) -> str:
    worst = max(stream["open_incidents"], key=lambda event: event["score"], default=None)
    if worst is None:
        return "" if stream["muted"] else stream["unscored"] or ""
    return (f"{wording.shorten(worst['key'])}: " if stream["shared"] else "") + _finding(
        worst, units
    )


def _finding(event: Any, units: dict[str, str]) -> str:
    features = msgspec.convert(event["features"], list[Contribution])
    return wording.finding(
        event["kind"], features, lambda name: units.get(name, ""), event["records"]
    )


def _value(value: float | str | None, digits: int) -> str:
    if value is None:
        return "-"
    return wording.shorten(value) if isinstance(value, str) else wording.number(value, digits)


def _score(score: float | None) -> str:
    return "-" if score is None else f"{score:.2f}"


def _moment(seconds: float | None) -> str:
    return "-" if seconds is None else wording.moment(seconds)


def _age(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    age = round(time.time() - seconds)
    return f"{wording.duration(abs(age))} {'ago' if age >= 0 else 'ahead'}"


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Columns that are never cut or folded, so that ids can be copied and lines searched."""
    if not rows:
        return ""
    lines = [[title.upper() for title in head], *rows] if head else rows
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)
        ).rstrip()
        for line in lines
    )
