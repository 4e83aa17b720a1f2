"""A JSON file that is one document, such as an API's saved answer, and not one on each line."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from streamer.decode import limits, times
from streamer.decode.files import lines
from streamer.decode.formats.documents import flatten
from streamer.decode.names import listing
from streamer.decode.results import Unusable
from streamer.errors import StreamerError
from streamer.settings.input import InputSettings

_DOCUMENT_BYTES = 256 * 2**20
"""It is held in memory, where it takes about ten times as much."""
_LONGEST_VECTOR = 32
"""A longer list of values in a file's only record is taken for a series."""
_SPACE = re.compile(r"\s*")


def json_rows(stream: io.BufferedReader, given: InputSettings) -> Iterator[bytes]:
    """Each line of JSON Lines, or each record of a document as such a line."""
    text, start = b"", list[bytes]()
    while len(start) < 2 and len(text) <= _DOCUMENT_BYTES:
        if not (line := stream.readline(_DOCUMENT_BYTES + 1)):
            break
        text += line
        start += filter(None, map(bytes.strip, line.removeprefix(lines.BOM).splitlines()))
    opens = start[:1] in ([b"["], [b"{"])
    if opens or len(start) == 1 or not any(map(_is_json, start[:2])):
        text += stream.read(max(_DOCUMENT_BYTES + 1 - len(text), 0))
        try:
            if len(text) > _DOCUMENT_BYTES:
                raise ValueError(f"it has over {_DOCUMENT_BYTES} bytes: put a record on each line")
            rows = [
                row for one in _documents(text.decode("utf-8-sig")) for row in _rows(one, given)
            ]
            return (json.dumps(row).encode() for row in _by_time(rows, given))
        except (ValueError, RecursionError, Unusable) as error:
            if opens:
                raise StreamerError(f"the JSON document cannot be read: {error}") from None
    text += b"" if text.endswith(b"\n") else stream.readline(limits.MESSAGE_BYTES)
    blocks = chain(lines.line_blocks(io.BytesIO(text)), lines.line_blocks(stream))
    return filter(None, map(bytes.strip, lines.without_bom(blocks)))


def _is_json(line: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(line), dict | list)
    return False


def _documents(text: str) -> Iterator[Any]:
    """There may be several, one after another, as jq prints them."""
    decoder, text, end = json.JSONDecoder(), text.rstrip(), 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        document, end = decoder.raw_decode(text, space.end())
        yield document


def _rows(document: Any, given: InputSettings) -> list[Any]:
    match document:
        case {"data": {"resultType": _, "result": list(result)}}:
            if given.format != "prometheus":
                raise StreamerError("this is an answer of Prometheus: use --preset prometheus")
            try:
                samples = [
                    {"timestamp": float(time), "value": value, "labels": series["metric"]}
                    for series in result
                    for time, value in series.get("values") or [series["value"]]
                ]
            except (AttributeError, KeyError, TypeError, ValueError):
                raise StreamerError("this answer of Prometheus holds no series") from None
            return sorted(samples, key=lambda sample: sample["timestamp"])
        case list() if any(isinstance(item, dict | list) for item in document):
            return document
        case dict() if found := _lists(document).get(given.records or ""):
            items = found[0].pop(found[1])
            if len(json.dumps(document)) * len(items) > 4 * _DOCUMENT_BYTES:
                raise StreamerError("there is too much beside input.records to give to each")
            return [document | (i if isinstance(i, dict) else {given.records: i}) for i in items]
    return [document]


def _lists(document: dict[str, Any], prefix: str = "") -> dict[str, tuple[dict[str, Any], str]]:
    """By its dotted name, the object that holds each list, and its name there."""
    found: dict[str, tuple[dict[str, Any], str]] = {}
    for name, value in document.items():
        if isinstance(value, dict):
            found |= _lists(value, f"{prefix}{name}.")
        elif isinstance(value, list):
            found[prefix + name] = document, name
    return found


def _by_time(rows: list[Any], given: InputSettings) -> list[Any]:
    """An API promises no order. Rows without a readable time come last."""
    if len(rows) == 1 and isinstance(rows[0], dict) and "resourceMetrics" not in rows[0]:
        lists = {path: holder[name] for path, (holder, name) in _lists(rows[0]).items()}
        if paths := [path for path, items in lists.items() if dict in map(type, items)]:
            raise StreamerError(f"this is one document: set input.records to {listing(paths)}")
        if paths := [path for path, items in lists.items() if len(items) > _LONGEST_VECTOR]:
            raise StreamerError(
                f"this is one record, with series in {listing(paths)}: make a table"
            )
    if not (given.time and all(isinstance(row, dict) for row in rows)):
        return rows
    cells = times.cells_of(given, [flatten(row.items()) for row in rows])
    seconds = times.to_seconds(cells, given.time_format)
    if given.timezone != "UTC" and (np.diff(seconds[np.isfinite(seconds)]) >= -3600).all():
        return rows  # only their order tells the two halves of a repeated hour apart
    return [rows[at] for at in seconds.argsort(kind="stable")]
