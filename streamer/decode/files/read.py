"""Reading files: a chunk at a time for a replay, whole as priors, or as messages to produce."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from streamer.decode import routing
from streamer.decode.batches import join_batches
from streamer.decode.decoder import Decoder
from streamer.decode.files import checks
from streamer.decode.files.lines import take
from streamer.decode.files.source import STDIN, OpenFile, open_source
from streamer.decode.names import listing
from streamer.decode.producers import misreading
from streamer.decode.results import Decoded, Notice, Rejected, Unusable
from streamer.decode.values import quoted
from streamer.errors import StreamerError
from streamer.records import Batch, Feature, Messages, Priors
from streamer.settings import Settings

_CHUNK_ROWS, _CHUNK_BYTES = 16_384, 4 * 2**20
"""Enough to spread the cost of each call, and little beside the libraries' own memory."""
_PRODUCED_ROWS = 64
"""Rows that `produce` reads at once: few, since a pipe's wait until there are that many."""


@dataclass(frozen=True, slots=True)
class FileChunk:
    """A stretch of the input. Its offsets are rows, counted from 0 and on through all files."""

    decoded: Decoded
    features: tuple[Feature, ...] | None
    rows: int
    """Rows read so far. Any that are held for the choice of features come in a later chunk."""
    bytes_read: int
    """So far, of the files as they are on disk; 0 for a pipe."""
    first_rows: tuple[int, ...]
    """The first row of each file that has been opened."""
    state: bytes | None = None
    """The decoder's, in the last chunk."""


def read_files(
    paths: Sequence[Path],
    settings: Settings,
    label: str | None = None,
    features: Sequence[Feature] | None = None,
    state: bytes | None = None,
) -> Iterator[FileChunk]:
    """Decode files as one topic of their rows would be. Raises if no row can be used.

    Each has its own header and format. `state` is that of an earlier decoder, to go on from.
    """
    given = settings.input
    learned = (*given.key, *(given.features if features is None else (f.name for f in features)))
    if label in learned:
        raise StreamerError(f"the label {quoted(label)} cannot also be a key or a feature")
    for path in paths[1:]:  # a typo in the last name should not wait for all the others' rows
        if path != STDIN and not path.exists():
            raise StreamerError(f"{path}: No such file or directory")
    reading = None
    for place, path in enumerate(paths, 1):
        with open_source(path, settings, label) as source:
            # Among several files, as from a quiet hour, one without rows is no mistake.
            if source.head or len(paths) == 1 or (place == len(paths) and not reading):
                if not source.layout and (advice := misreading(settings, source.head)):
                    raise StreamerError(advice)
                records = checks.first_records(source)
                checks.check_names(settings, records, label)
                if reading is None:
                    settings, notices = checks.with_time_format(settings, records)
                    reading = FileDecoder(settings, label, features, source, place - 1)
                    reading.notices += notices
                    if state:
                        reading.resume(state, label)
                checks.check_times(settings, records)
            if reading:
                yield from reading.chunks(source, last=place == len(paths))


class FileDecoder:
    """Passes the rows of one file after another to a single decoder."""

    def __init__(
        self,
        settings: Settings,
        label: str | None,
        features: Sequence[Feature] | None,
        source: OpenFile,
        skipped: int = 0,
    ) -> None:
        """`skipped` files without rows came before `source`."""
        self._source = self._first = source
        self._decoder = Decoder(settings, features, reader=source.reader, label=label)
        self._first_rows = (0,) * skipped
        self._rows = self._bytes = 0
        self._filters = routing.filter_names(settings.input)
        self._usable = False
        self._left_out: list[str] = []
        self._first_rejected: Rejected | None = None
        self.notices = checks.layout_notices(source)
        """Those that go out with the next chunk."""

    def resume(self, state: bytes, label: str | None) -> None:
        self._decoder.load(state)
        if any(one.name == label for one in self._decoder.features or ()):
            raise StreamerError(f"the label {quoted(label)} is a feature of the saved models")

    def chunks(self, source: OpenFile, last: bool) -> Iterator[FileChunk]:
        """All of a file, and after the last one whatever the decoder still holds."""
        self._first_rows += (self._rows,)
        if source.head and source.layout != self._source.layout:
            if self._decoder.held:  # only the format that they came in can read those rows
                yield self._chunk(self._decoder.flush())
            self._source, self._decoder.reader = source, source.reader
            self.notices += checks.layout_notices(source)
        before, last_row = self._bytes, b""
        while values := take(source.rows, _CHUNK_ROWS, _CHUNK_BYTES):
            offsets = np.arange(self._rows, self._rows + len(values))
            self._rows += len(values)
            self._bytes = before + (source.file.tell() if source.file.seekable() else 0)
            messages = Messages(values, [None] * len(values), offsets, np.full(len(values), -1))
            decoded = self._decoder.decode(messages)
            refused = decoded.rejected and decoded.rejected[-1].offset == offsets[-1]
            last_row = b"" if refused else values[-1]
            yield self._chunk(decoded)
        self.notices += checks.totals_notices(source, last_row)
        if last:
            chunk = self._chunk(self._decoder.flush())
            if not self._usable:
                raise StreamerError(self._why_nothing())
            yield replace(chunk, state=self._decoder.dump())

    def _chunk(self, decoded: Decoded) -> FileChunk:
        left_out = [notice.message for notice in decoded.notices if notice.kind == "left_out"]
        self._left_out = self._left_out or left_out
        self._usable = self._usable or decoded.batch is not None
        self._first_rejected = self._first_rejected or next(iter(decoded.rejected), None)
        notices: list[Notice] = self.notices + decoded.notices
        self.notices = []
        decoded = replace(decoded, notices=notices)
        return FileChunk(decoded, self._decoder.features, self._rows, self._bytes, self._first_rows)

    def _why_nothing(self) -> str:
        if self._left_out and self._decoder.features is None:
            return "there is no field to learn from; " + "; ".join(self._left_out)
        if (rejected := self._first_rejected) is None:
            return f"no row passes {self._filters}"
        if rejected.reason != "no_values":
            return f"no row can be used; in row {rejected.offset}, {rejected.detail}"
        fields = checks.field_names(checks.first_records(self._first))
        why = f"no row has a value to learn from; the fields are {listing(fields)}"
        if len(fields) == 1 and self._first.layout:
            why += "; the delimiter must be a comma, semicolon, tab, | or spaces"
        return why


def file_messages(path: Path | str, settings: Settings) -> Iterator[tuple[bytes | None, bytes]]:
    """The key and value of a message for each row, from which a daemon gets the file's records.

    A table's rows become JSON objects, and lines go as they are. The key is the fleet, if any.
    """
    given = settings.input
    with open_source(Path(path), settings) as source:
        checks.check_names(settings, checks.first_records(source), None)
        reader = source.reader
        while rows := take(source.rows, _PRODUCED_ROWS, _CHUNK_BYTES):
            if not (given.key or source.layout):  # nothing in these lines needs to be read
                yield from ((None, row) for row in rows)
                continue
            for row, (first, *_) in zip(rows, reader.records_of_each(rows), strict=True):
                key = ""
                if given.key and not isinstance(first, Unusable):
                    key = routing.key_of(given.fleet, first) or routing.key_of(given.key, first)
                yield key.encode() or None, reader.to_message(row, first)


def _unstaged(_: Settings, records: list[Decoded]) -> list[Batch]:
    return [one.batch for one in records if one.batch]


def load_priors(
    settings: Settings,
    label: str | None = None,
    vectors: Callable[[Settings, list[Decoded]], list[Batch]] = _unstaged,
) -> tuple[tuple[Feature, ...] | None, Priors]:
    """The features of `detector.history` and `detector.faults`, and both files' vectors.

    With neither file the features are None. `label` names a field that must not be a feature,
    and `vectors` turns all the records of a file into vectors.
    """
    features, batches = None, list[Batch | None]()
    for path in (settings.detector.history, settings.detector.faults):
        if path is None:
            batches.append(None)
            continue
        with open_source(path, settings, label) as source:
            records = checks.first_records(source)
            own = _within(settings, checks.field_names(records))
            own, _ = checks.with_time_format(own, records)
            checks.check_times(own, records)
            chunks = list(FileDecoder(own, label, features, source).chunks(source, last=True))
        features = chunks[-1].features
        batches.append(_joined(vectors(own, [chunk.decoded for chunk in chunks])))
    return features, Priors(*batches)


def _joined(batches: list[Batch]) -> Batch:
    """A feature has been from the start what it is at the end of the file."""
    last = {feature.name: feature for batch in batches for feature in batch.features}
    return join_batches(
        [replace(b, features=tuple(last[f.name] for f in b.features)) for b in batches]
    )


def _within(settings: Settings, fields: Collection[str]) -> Settings:
    """These files may lack the key, and then serve every stream, and the filter's fields too."""
    given = settings.input
    changes = {
        "key": given.key if any(name in fields for name in given.key) else (),
        "filter": {name: values for name, values in given.filter.items() if name in fields},
    }
    return settings.model_copy(update={"input": given.model_copy(update=changes)})
