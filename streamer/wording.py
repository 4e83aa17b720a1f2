"""Incidents, numbers and times in words, as alerts, `streamer inspect` and the demo give them."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from streamer.events import Contribution, Event, KafkaSource, Kind, Withheld
from streamer.logs import printable
from streamer.settings import Settings
from streamer.settings.input import table_for

Units = Callable[[str], str]
"""From a feature's name to its unit, or to "" if it has none."""

_TEXT_LENGTH = 80
"""Characters of one key, name or value: more than an address or a host's name needs."""
_CONTEXT_FIELDS, _CONTEXT_VALUES = 8, 3
"""With `_TEXT_LENGTH`, these keep the context under the 3,000 characters of a chat message."""
WITHHELD: dict[Withheld, str] = {
    "verdict": "one like it was marked normal",
    "schedule": "it keeps a schedule",
    "ordinary": "such bursts are ordinary for this stream",
    "young": "the stream is young, so its limits are still wide",
    "untimed": "the stream has no times, so its limits are wide",
    "min_score": "it is below incidents.min_score",
    "fleet": "it is part of its fleet's incident",
}
"""Why a high score opened no incident."""
_TIME_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))


def units_of(settings: Settings) -> Units:
    def unit(feature: str) -> str:
        return (table.unit or "") if (table := table_for(settings.features, feature)) else ""

    return unit


def summary(event: Event, units: Units) -> str:
    """One sentence that says where it is, and what is wrong."""
    stream = event.key or (event.source.topic if isinstance(event.source, KafkaSource) else "")
    where = shorten(stream) + (f" ({count(event.key_count, 'key')})" if event.key_count else "")
    return f"{where}: {finding(event.kind, event.features, units, event.records)}."


def finding(kind: Kind, features: Sequence[Contribution], units: Units, records: int = 1) -> str:
    """What is wrong, told by the main feature. The arguments are those of an event."""
    if not features:
        return "the records are unlike those seen before"
    main = features[0]
    name, unit = shorten(main.name), units(main.name)
    observed, expected = main.observed, main.expected
    if kind == "silence":
        # Keys that stop together have one incident, whose `records` counts them.
        others = records - 1 if main.name == "records" else 0
        return _silence(main) + (f"; {count(others, 'other key')} stopped too" if others else "")
    if isinstance(observed, str) or isinstance(expected, str) or expected is None:
        usual = "" if expected is None else f", where {_show(expected, unit)} is usual"
        return f"{name} is {_show(observed, unit)}{usual}"
    now, before = (f"{text} {unit}".rstrip() for text in told_apart(observed, expected))
    if main.movement or observed == expected:
        return f"{name} is {now}, a usual value, but moves {main.movement or 'less'} than usual"
    if main.siblings:
        return f"{name} is {now}, where its {count(main.siblings, 'sibling')} imply {before}"
    if kind == "drift":
        return f"{name} has drifted to {now}, from {before}"
    return f"{name} is {now}, {'above' if observed > expected else 'below'} the expected {before}"


def _silence(feature: Contribution) -> str:
    what = "no record" if feature.name == "records" else f"no reading of {shorten(feature.name)}"
    if isinstance(feature.observed, str) or not isinstance(feature.expected, float | int):
        return f"{what} has arrived for longer than usual"
    length, usual = duration(feature.observed), duration(feature.expected)
    return f"{what} has arrived for {length}, where the longest usual gap is {usual}"


def description(event: Event, units: Units) -> str:
    """All main features, with their shares."""
    if event.kind == "silence":
        return "; ".join(map(_silence, event.features))
    return "; ".join(_share(feature, units(feature.name)) for feature in event.features)


def _share(feature: Contribution, unit: str) -> str:
    """
    >>> _share(Contribution("flow", 3.25, 32.0, 0.81), "l/s")
    'flow is 3.25 l/s, expected 32 l/s (81% of the score)'
    """
    observed, expected = feature.observed, feature.expected
    if isinstance(observed, str) or isinstance(expected, str) or expected is None:
        values = [_show(value, unit) for value in (observed, expected) if value is not None]
    else:
        values = [f"{text} {unit}".rstrip() for text in told_apart(observed, expected, 6)]
    share = f"{feature.share:.0%} of the score"
    return f"{shorten(feature.name)} is {', expected '.join(values)} ({share})"


def context(event: Event) -> str:
    """The commonest values of the context fields, a line for each field."""
    lines = []
    for field, tallies in list(event.context.items())[:_CONTEXT_FIELDS]:
        values = [f"{shorten(t.value)} ({t.count:,})" for t in tallies[:_CONTEXT_VALUES]]
        lines.append(f"{shorten(field)}: {', '.join(values)}")
    return "\n".join(lines)


def told_apart(first: float, second: float, digits: int = 3) -> tuple[str, str]:
    """Two numbers, with at least `digits` digits, and more if they would otherwise read alike.

    >>> told_apart(0.8213, 0.30011), told_apart(52.52031, 52.52), told_apart(166951.0, 12.0)
    (('0.821', '0.3'), ('52.5203', '52.52'), ('166,951', '12'))
    """
    digits = digits_apart(first, second, digits)
    return number(first, digits), number(second, digits)


def digits_apart(first: float, second: float, least: int) -> int:
    """The significant digits with which rounding moves neither by over an eighth of their gap."""
    if first == second:
        return max(least, 6)
    room = abs(first - second) / 8
    for digits in range(least, 17):
        if all(abs(float(f"{value:.{digits}g}") - value) <= room for value in (first, second)):
            return digits
    return 17


def number(value: float, digits: int = 6) -> str:
    """`digits` significant digits, but never fewer than the whole part has."""
    whole_digits = len(f"{abs(value):.0f}") if abs(value) < 1e15 else 0
    return f"{value + 0:,.{max(digits, whole_digits)}g}"


def duration(seconds: float) -> str:
    """
    >>> duration(0.25), duration(90), duration(9000), duration(3e5)
    ('0.25 seconds', '90 seconds', '2.5 hours', '3.5 days')
    """
    name, size = next((unit for unit in _TIME_UNITS if seconds >= 2 * unit[1]), _TIME_UNITS[-1])
    amount = number(seconds / size, 2)
    return f"{amount} {name.removesuffix('s') if amount == '1' else name}"


def moment(seconds: float) -> str:
    """
    >>> moment(1_800_000_000.5)
    '2027-01-15 08:00:00 UTC'
    """
    try:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
    except (ValueError, OverflowError, OSError):
        return f"{seconds:g} seconds after 1970"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def shorten(text: str) -> str:
    """One printable line. A long text keeps both ends, since keys often differ only at one."""
    if len(text) > _TEXT_LENGTH:
        text = f"{text[: _TEXT_LENGTH // 2]}…{text[1 - _TEXT_LENGTH // 2 :]}"
    shown = printable(text)
    return shown if len(shown) <= _TEXT_LENGTH else shown[: _TEXT_LENGTH - 1] + "…"


def _show(value: float | str, unit: str) -> str:
    return f"'{shorten(value)}'" if isinstance(value, str) else f"{number(value)} {unit}".rstrip()
