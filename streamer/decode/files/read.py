"""Reading a file a chunk at a time, so that memory does not grow with it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from streamer.decode import routing
from streamer.decode.decoder import Decoder
from streamer.decode.files import checks
from streamer.decode.files.lines import take
from streamer.decode.files.source import Source, open_source
from streamer.decode.files.table import TableFormat
from streamer.decode.names import listing
from streamer.decode.results import Decoded, Rejected, Unusable
from streamer.decode.values import quoted
from streamer.errors import StreamerError
from streamer.records import Feature, Messages
from streamer.settings import Settings

_CHUNK_ROWS, _CHUNK_BYTES = 16_384, 4 * 2**20


@dataclass(frozen=True, slots=True)
class Chunk:
    """A stretch of a file. The offsets in it are rows, counted from 0."""

    decoded: Decoded
    features: tuple[Feature, ...] | None
    rows: int
    """Rows read so far. Any that are held for the choice of features come in a later chunk."""
    bytes_read: int
    """So far, of the file as it is on disk; 0 for a pipe."""

    @property
    def labels(self) -> NDArray[np.float64] | None:
        return self.decoded.labels


def read_file(
    path: Path | str,
    settings: Settings,
    label: str | None = None,
    features: Sequence[Feature] | None = None,
) -> Iterator[Chunk]:
    """Decode a file as a topic of its rows would be. Raises if no row can be used."""
    given = settings.input
    learned = (*given.key, *(given.features if features is None else (f.name for f in features)))
    if label in learned:
        raise StreamerError(f"the label {quoted(label)} cannot also be a key or a feature")
    with open_source(Path(path), settings, label) as source:
        records = checks.first_records(source)
        checks.check_names(settings, records, label)
        checks.check_times(settings, records)
        decoder = Decoder(settings, features, reader=source.reader, label=label)
        yield from chunks(source, decoder)


def chunks(source: Source, decoder: Decoder) -> Iterator[Chunk]:
    """All of an open file."""
    rows, usable = 0, False
    first_rejected: Rejected | None = None
    while True:
        values = take(source.rows, _CHUNK_ROWS, _CHUNK_BYTES)
        offsets, rows = np.arange(rows, rows + len(values)), rows + len(values)
        messages = Messages(values, [None] * len(values), offsets, np.full(len(values), -1))
        decoded = decoder.decode(messages) if values else decoder.flush()

        left_out = [notice.message for notice in decoded.notices if notice.kind == "left_out"]
        if left_out and decoder.features is None:
            raise StreamerError("there is no field to learn from; " + "; ".join(left_out))
        usable = usable or decoded.batch is not None
        first_rejected = first_rejected or next(iter(decoded.rejected), None)
        if not values and not usable:
            raise StreamerError(_why_nothing(source, first_rejected))
        position = source.file.tell() if source.file.seekable() else 0
        yield Chunk(decoded, decoder.features, rows, position)
        if not values:
            return


def _why_nothing(source: Source, rejected: Rejected | None) -> str:
    if rejected is None:
        return "no row passes input.filter"
    if rejected.reason == "no_values":
        fields = checks.field_names(checks.first_records(source))
        one_column = len(fields) == 1 and isinstance(source.reader, TableFormat)
        hint = "; the delimiter must be a comma, semicolon, tab or |" if one_column else ""
        return f"no row has a value to learn from; the fields are {listing(fields)}{hint}"
    return f"no row can be used; in row {rejected.offset}, {rejected.detail}"


def file_messages(path: Path | str, settings: Settings) -> Iterator[tuple[bytes | None, bytes]]:
    """The key and value of a message for each row, from which a daemon gets the file's records.

    A table's rows become JSON objects, and lines go as they are. Without `input.key`, no keys.
    """
    given = settings.input
    with open_source(Path(path), settings) as source:
        checks.check_names(settings, checks.first_records(source), None)
        table = source.reader if isinstance(source.reader, TableFormat) else None
        for row in source.rows:
            key = ""
            if given.key and not isinstance(first := source.reader.records(row)[0], Unusable):
                key = routing.key_of(given, first)
            yield key.encode() or None, table.to_json(row) if table else row
