"""Whether a record is wanted, and which stream it belongs to."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from streamer.decode import limits
from streamer.decode.names import listing, matches
from streamer.decode.results import Unusable
from streamer.decode.values import Cell, Record, distinct_texts, factorize, to_text
from streamer.settings.input import InputSettings

Cells = Mapping[str, Sequence[Cell]]
_ESCAPES = str.maketrans({"\\": "\\\\", ",": "\\,"})


def is_wanted(given: InputSettings, record: Record) -> bool:
    """Whether the record passes `input.filter`."""
    return all(_fits(to_text(record.get(name)), values) for name, values in given.filter.items())


def wanted_rows(given: InputSettings, cells: Cells, count: int) -> NDArray[np.bool_]:
    """`is_wanted` for each of `count` records."""
    wanted = np.ones(count, bool)
    for name, values in given.filter.items():
        texts, index = distinct_texts(cells[name])
        wanted &= np.array([_fits(text, values) for text in texts], bool)[index]
    return wanted


def _fits(text: str, patterns: Sequence[str]) -> bool:
    return bool(text) and any(matches(text, to_text(pattern)) for pattern in patterns)


def key_of(given: InputSettings, record: Record) -> str:
    """One field's text, or `name=text` for each of several that the record has."""
    return _join(given.key, [to_text(record.get(name)) for name in given.key])


def keys_of(given: InputSettings, cells: Cells, count: int) -> tuple[list[str], NDArray[np.int64]]:
    """The distinct keys of `count` records, and each record's index among them."""
    if not given.key:
        return [""], np.zeros(count, np.int64)
    fields = [distinct_texts(cells[name]) for name in given.key]
    if len(fields) == 1:
        return fields[0]
    combinations, index = factorize(list(zip(*(at.tolist() for _, at in fields), strict=True)))
    return [
        _join(given.key, [texts[at] for (texts, _), at in zip(fields, places, strict=True)])
        for places in combinations
    ], index


def _join(names: Sequence[str], texts: Sequence[str]) -> str:
    if len(names) == 1:
        return texts[0]
    pairs = zip(names, texts, strict=True)
    return ",".join(f"{name}={text.translate(_ESCAPES)}" for name, text in pairs if text)


def key_fault(given: InputSettings, key: str) -> Unusable | None:
    """What is wrong with a record's key, if anything."""
    if len(key) > limits.KEY_LENGTH:
        return Unusable("key_too_long", f"a key may have {limits.KEY_LENGTH} characters")
    if given.key and not key:
        return Unusable("no_key", f"the record has no value for {listing(given.key)}")
    return None
