"""Influx line protocol, as Telegraf writes it: a record on each line.

Tags and fields go by their own names, beside `measurement` and `time`.
"""

import re

from streamer.decode import limits
from streamer.decode.formats.base import Format
from streamer.decode.results import Unusable
from streamer.decode.values import Cell, Record, Tag, quoted

# Possessive quantifiers keep the cost of a line that does not match linear in its length.
_NAME = r"(?:[^\\,= ]++|\\.)++"
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_VALUE = rf'{_STRING}|[^", ]++'
_TIME = r"(?: ++(-?[0-9]{1,20}))?"
_LINE = re.compile(
    rf"((?:[^\\, ]++|\\.)++)((?:,{_NAME}={_NAME})*+)"
    rf" ++({_NAME}=(?:{_VALUE})(?:,{_NAME}=(?:{_VALUE}))*+){_TIME}"
)
# The same for the usual line, which has no escape and no string, and can simply be split.
_PAIR = r"[^,= ]++=[^,= ]++"
_PLAIN_LINE = re.compile(rf"([^, ]++)((?:,{_PAIR})*+) ++({_PAIR}(?:,{_PAIR})*+){_TIME}")
_START = re.compile(rb"\w[^ ,=]*+(,[^ ,=]++=[^ ,]++)*+ [^ ,=]++=")
_TAG = re.compile(rf",({_NAME})=({_NAME})")
_FIELD = re.compile(rf"({_NAME})=({_VALUE})")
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
        lines = [line for line in map(bytes.strip, lines) if line and not line.startswith(b"#")]
        limits.check_records(len(lines))
        return list(map(_record, lines))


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
