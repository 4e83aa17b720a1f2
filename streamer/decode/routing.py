"""Whether a record is wanted, and which stream it belongs to."""

import ipaddress
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache

import numpy as np

from streamer.decode import limits
from streamer.decode.names import listing
from streamer.decode.results import Mask, TextColumn, Unusable
from streamer.decode.values import Record, factorize, quoted, to_number, to_text
from streamer.settings.input import InputSettings, matches
from streamer.settings.stages import Conditions, address_range

_ESCAPES = str.maketrans({"\\": "\\\\", ",": "\\,"})
_NUMBER_RANGE = re.compile(r"(-?\d+(?:\.\d+)?)\.\.(-?\d+(?:\.\d+)?)")
_CACHED_TEXTS = 16_384
"""Results kept for each list of values, since parsing an address takes microseconds."""


def fits(text: str, values: tuple[str, ...]) -> bool:
    """Whether a field's text is one of a filter's values, or lies in one of its ranges.

    >>> fits("10.1.2.3", ("10.0.0.0/8",)), fits("8.8.8.8", ("private",)), fits("22", ("1..1023",))
    (True, False, True)
    """
    if len(text) > limits.KEY_LENGTH:  # too long to be cached
        return _test_for(values)(text)
    return bool(text) and _cached_test_for(values)(text)


@cache
def _cached_test_for(values: tuple[str, ...]) -> Callable[[str], bool]:
    return lru_cache(_CACHED_TEXTS)(_test_for(values))


@cache
def _test_for(values: tuple[str, ...]) -> Callable[[str], bool]:
    patterns = list(map(to_text, values))
    networks = list(filter(None, map(address_range, patterns)))
    ranges = [(float(m[1]), float(m[2])) for m in map(_NUMBER_RANGE.fullmatch, patterns) if m]
    private = "private" in patterns

    def test(text: str) -> bool:
        if any(matches(text, pattern) for pattern in patterns):
            return True
        if any(low <= to_number(text) <= high for low, high in ranges):
            return True
        if not (networks or private):
            return False
        try:
            address = ipaddress.ip_address(text)
        except ValueError:
            return False
        address = getattr(address, "ipv4_mapped", None) or address
        return any(address in one for one in networks) or (private and not address.is_global)

    return test


def wanted_rows(given: InputSettings, texts: Mapping[str, TextColumn], count: int) -> Mask:
    """Which of `count` records pass `input.filter`, `input.exclude` and `input.exclusions`."""
    wanted = passing_rows(given, given.filter, given.exclude, texts, count)
    for rule in filter(None, given.exclusions.values()):
        wanted &= ~passing_rows(given, rule, {}, texts, count)
    return wanted


def passing_rows(
    given: InputSettings,
    required: Conditions,
    excluded: Conditions,
    texts: Mapping[str, TextColumn],
    count: int,
) -> Mask:
    """Which of `count` records meet all `required` conditions, and no `excluded` one."""
    passing = np.ones(count, bool)
    for conditions, wanted in ((required, True), (excluded, False)):
        for name, values in conditions.items():
            (words, places), choices = texts[name], given.spelled_out(values)
            passing &= np.array([fits(word, choices) == wanted for word in words], bool)[places]
    return passing


def filter_names(given: InputSettings) -> str:
    """The settings that drop records, for a message."""
    conditions = {"input.filter": given.filter, "input.exclude": given.exclude}
    conditions |= {f"input.exclusions.{name}": rule for name, rule in given.exclusions.items()}

    def shown(name: str, values: tuple[str, ...]) -> str:
        return f"{quoted(name)} ({listing(given.spelled_out(values), 4)})"

    named = [
        f"{setting} on {', '.join(map(shown, fields, fields.values()))}"
        for setting, fields in conditions.items()
        if fields
    ]
    return " and ".join(named) or "input.missing, input.features and input.ignore"


def key_of(names: Sequence[str], record: Record) -> str:
    """One field's text, or `name=text` for each of several that the record has."""
    return _join(names, [to_text(record.get(name)) for name in names])


def combined(names: Sequence[str], texts: Mapping[str, TextColumn], count: int) -> TextColumn:
    """The fields `names` of `count` records as one text each, written as a key is."""
    if not names:
        return TextColumn([""], np.zeros(count, np.int64))
    fields = [texts[name] for name in names]
    if len(fields) == 1:
        return fields[0]
    rows, index = factorize(list(zip(*(field.tolist() for field in fields), strict=True)))
    return TextColumn([_join(names, row) for row in rows], index)


def _join(names: Sequence[str], texts: Sequence[str]) -> str:
    return texts[0] if len(names) == 1 else joined(zip(names, texts, strict=True))


def joined(pairs: Iterable[tuple[str, str]]) -> str:
    """`name=text,name=text`, without the empty texts."""
    return ",".join(f"{name}={text.translate(_ESCAPES)}" for name, text in pairs if text)


def good_keys(given: InputSettings, keys: TextColumn) -> Mask:
    """Which records have a key that is not too long, nor empty where one is needed."""
    lengths = np.fromiter(map(len, keys.words), np.int64, len(keys.words))
    return ((lengths <= limits.KEY_LENGTH) & (lengths >= bool(given.key)))[keys.places]


def key_fault(given: InputSettings, key: str) -> Unusable:
    """Why a key is not good."""
    if key:
        return Unusable("key_too_long", f"a key may have {limits.KEY_LENGTH} characters")
    return Unusable("no_key", f"the record has no value for {listing(given.key)}")
