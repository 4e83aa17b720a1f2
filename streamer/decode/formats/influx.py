"""Influx line protocol, as Telegraf writes it: a record on each line.

Tags and fields go by their own names, beside `measurement` and `time`.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator

from streamer.decode import limits
from streamer.decode.formats.base import Format
from streamer.decode.results import Unusable
from streamer.decode.values import Cell, Record, Tag, quoted

# Possessive quantifiers keep the cost of a line that does not match linear in its length.
_NAME = r"(?:[^\\,= \n]++|\\.)++"
_OPEN_STRING = r'"(?:[^"\\]++|\\[\s\S]?)*+'
_STRING = _OPEN_STRING + '"'
_VALUE = rf'{_STRING}|[^", \n]++'
_TIME = r"(?: ++(-?[0-9]{1,20}))?"
_SERIES = rf"((?:[^\\, ]++|\\.)++)((?:,{_NAME}={_NAME})*+)"
_LINE = re.compile(rf"{_SERIES} ++({_NAME}=(?:{_VALUE})(?:,{_NAME}=(?:{_VALUE}))*+){_TIME}")
_WHOLE_LINE = re.compile(_LINE.pattern.encode())
_OPEN_LINE = re.compile(rf"{_SERIES} ++(?:{_NAME}=(?:{_VALUE}),)*+{_NAME}={_OPEN_STRING}".encode())
_MOST_LINES = 1000
"""Lines that one record may span. Past it, the quote that began them is taken for a stray one."""
# The same for the usual line, which has no escape and no string, and can simply be split.
_PAIR = r"[^,= ]++=[^,= ]++"
_PLAIN_LINE = re.compile(rf"([^, ]++)((?:,{_PAIR})*+) ++({_PAIR}(?:,{_PAIR})*+){_TIME}")
_START = re.compile(rb"\w[^ ,=]*+(,[^ ,=]++=[^ ,]++)*+ [^ ,=]++=")
_TAG = re.compile(rf",({_NAME})=({_NAME})")
_FIELD = re.compile(rf"({_NAME})=({_VALUE})")
_ESCAPE = re.compile(rb"\\.")
_NAME_ESCAPE = re.compile(r"\\([,= ])")
_STRING_ESCAPE = re.compile(r'\\(["\\])')
_BOOLEANS = {
    **dict.fromkeys(["t", "T", "true", "True", "TRUE"], True),
    **dict.fromkeys(["f", "F", "false", "False", "FALSE"], False),
}


class InfluxFormat(Format):
    def parse(self, value: bytes) -> list[Record | Unusable]:
        lines = value.strip().split(b"\n", limits.RECORDS)
        limits.check_records(len(lines))
        records = list(record_lines(lines))
        limits.check_records(len(records))
        return list(map(_record, records))


def record_lines(lines: Iterable[bytes]) -> Iterator[bytes]:
    r"""Each record's text, without comments and blank lines. A string may hold line breaks.

    >>> list(record_lines([b'log text="a', b'# b" 5', b"# note", b'log text="stray', b"m x=1"]))
    [b'log text="a\n# b" 5', b'log text="stray', b'm x=1']
    """
    lines = iter(lines)
    unread: deque[bytes] = deque()

    def take() -> bytes | None:
        return unread.popleft() if unread else next(lines, None)

    while (line := take()) is not None:
        text = line.strip()
        if not text or text.startswith(b"#"):
            continue
        if b'"' in text and _OPEN_LINE.fullmatch(text):
            taken, size = [line.lstrip()], len(line)
            while len(taken) < _MOST_LINES and size < limits.MESSAGE_BYTES:
                if (line := take()) is None:
                    break
                taken.append(line)
                size += len(line)
                closes = b'"' in _ESCAPE.sub(b"", line)
                if closes and not _OPEN_LINE.fullmatch(b"\n".join(taken)):
                    break
            if _WHOLE_LINE.fullmatch(joined := b"\n".join(taken).rstrip()):
                text = joined
            else:  # a stray quote must not swallow the records after it
                unread.extendleft(reversed(taken[1:]))
        yield text


def is_line_protocol(value: bytes) -> bool:
    """Whether the bytes start like it, to name the setting that someone has forgotten.

    >>> is_line_protocol(b"cpu,host=a idle=97"), is_line_protocol(b"time,flow rate")
    (True, False)
    """
    return bool(_START.match(value, endpos=4096))


def _record(line: bytes) -> Record | Unusable:
    r"""
    >>> _record(rb'disk,path=/my\ data used=7i,full=f,note="a, b" 1700000000')
    ... # doctest: +NORMALIZE_WHITESPACE
    {'path': '/my data', 'used': 7, 'full': False, 'note': 'a, b',
     'measurement': 'disk', 'time': 1700000000}
    """
    try:
        text = line.decode()
        plain = "\\" not in text and '"' not in text
        if not (match := (_PLAIN_LINE if plain else _LINE).fullmatch(text)):
            return Unusable("malformed", f"not line protocol: {quoted(text)}")
        measurement, tags, fields, time = match.groups()
        record: Record = {name: Tag(_unescape(tag)) for name, tag in _TAG.findall(tags)}
        parts = fields.replace(",", "=").split("=") if plain else _FIELD.split(fields)
        names, cells = (parts[::2], parts[1::2]) if plain else (parts[1::3], parts[2::3])
        record.update(zip(names, _values(cells), strict=True))
    except ValueError as error:
        return Unusable("malformed", f"not line protocol ({str(error)[:100]})")
    if len(record) > limits.FIELDS:
        return Unusable("too_many_fields", f"a record may have {limits.FIELDS} fields")
    if max(map(len, record)) > limits.NAME_LENGTH:
        return Unusable("name_too_long", f"a name may have {limits.NAME_LENGTH} characters")
    if "\\" in text:
        record = {_unescape(name): cell for name, cell in record.items()}
    record["measurement"] = Tag(_unescape(measurement))
    if time:
        record["time"] = int(time)
    return record


def _unescape(name: str) -> str:
    return _NAME_ESCAPE.sub(r"\1", name) if "\\" in name else name


def _values(texts: list[str]) -> list[Cell]:
    try:
        return list(map(float, texts))
    except ValueError:
        return list(map(_value, texts))


def _value(text: str) -> Cell:
    if text[-1] in "iu":
        return int(text[:-1])
    if text[0] == '"':
        return _STRING_ESCAPE.sub(r"\1", text[1:-1])
    return _BOOLEANS[text] if text in _BOOLEANS else float(text)
