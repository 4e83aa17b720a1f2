"""The commonest table: one run of plain numbers in each row, with any text before or after it.

msgspec reads such a run as a JSON array. That is two to three times as fast as NumPy's reader,
which uses Python's conversion of text to float.
"""

from collections.abc import Sequence
from itertools import repeat

import msgspec
import numpy as np
from numpy.typing import NDArray

_FLOATS = msgspec.json.Decoder(list[float])


def split_numbers(
    rows: Sequence[bytes], delimiter: bytes, width: int, run: range
) -> tuple[NDArray[np.float64], dict[int, Sequence[bytes]]] | None:
    """The columns `run` as a matrix, and each other by its place. None if a row does not fit.

    >>> split_numbers([b"a;1;2.5;x", b"b;-3;4e2;"], b";", 4, range(1, 3))[1]
    {0: (b'a', b'b'), 3: (b'x', b'')}
    """
    if len(rows) > 1 and not split_numbers(rows[:1], delimiter, width, run):
        return None  # a column of text fails in every row, so spare the others
    if set(map(bytes.count, rows, repeat(delimiter))) != {width - 1}:
        return None
    *before, rest = zip(*map(bytes.split, rows, repeat(delimiter), repeat(run.start)), strict=True)
    parts = map(bytes.rsplit, rest, repeat(delimiter), repeat(width - run.stop))
    middle, *after = zip(*parts, strict=True)
    if b'"' in b"".join(map(b"".join, (*before, *after))):
        return None
    text = b"[%b]" % b",".join(middle)
    try:
        numbers = _FLOATS.decode(text if delimiter == b"," else text.replace(delimiter, b","))
    except msgspec.DecodeError:
        return None
    if len(numbers) != len(rows) * len(run):  # a cell such as 1,5 has been read as two
        return None
    matrix = np.fromiter(numbers, np.float64, len(numbers)).reshape(len(rows), len(run))
    return matrix, dict(enumerate(before)) | dict(enumerate(after, run.stop))
