"""Streams as named parts, so that only what has changed is written again.

A stream's parts are `KIND/KEY`, or `KIND` alone for the shared stream. KIND is `live`, `model`,
`cases`, or `segment-START` with the position of the segment's first record.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from streamer.engine.codec import decode, encode
from streamer.engine.feedback import Casebook
from streamer.engine.learner import Context, Learner, Progress
from streamer.engine.reporter import Watch
from streamer.engine.stream import Stream
from streamer.engine.window import compact
from streamer.model.arrays import Rows
from streamer.model.model import Model

_SEGMENT = "segment-"


class Snapshots:
    """Remembers which parts are stored, and tells what to write or delete to update them."""

    def __init__(self) -> None:
        self._stored: dict[str | None, dict[str, object]] = {}

    def changes(self, key: str | None, stream: Stream | None) -> Iterator[tuple[str, bytes | None]]:
        stored = self._stored.pop(key, {})
        parts = _parts(stream) if stream else {}
        for kind in stored.keys() - parts.keys():
            yield _name(kind, key), None
        if stream:
            for kind, (mark, value) in parts.items():
                if kind == "live" or stored.get(kind) != mark:
                    yield _name(kind, key), encode(value)
            self._remember(key, stream)

    def restore(self, parts: Mapping[str, bytes], context: Context) -> Iterator[Stream]:
        by_key: defaultdict[str | None, dict[str, bytes]] = defaultdict(dict)
        for name, data in parts.items():
            kind, keyed, key = name.partition("/")
            by_key[key if keyed else None][kind] = data
        for owner, own in by_key.items():
            progress, watch = decode(own["live"], tuple[Progress, Watch])
            learner = Learner(owner, context, progress)
            learner.model = decode(own["model"], Model) if progress.version else None
            for kind, data in own.items():
                if kind.startswith(_SEGMENT):
                    learner.segments[int(kind.removeprefix(_SEGMENT))] = compact(decode(data, Rows))
            casebook = decode(own["cases"], Casebook) if "cases" in own else None
            stream = Stream(learner, watch, casebook)
            self._remember(owner, stream)
            yield stream

    def _remember(self, key: str | None, stream: Stream) -> None:
        self._stored[key] = {kind: mark for kind, (mark, _) in _parts(stream).items()}


def _parts(stream: Stream) -> dict[str, tuple[object, object]]:
    """Each part, with a mark that changes when it does."""
    learner = stream.learner
    parts: dict[str, tuple[object, object]] = {"live": (None, (learner.progress, stream.watch))}
    if learner.model:
        parts["model"] = (learner.progress.version, learner.model)
    if stream.casebook.revision:
        parts["cases"] = (stream.casebook.revision, stream.casebook)
    for start, rows in learner.segments.items():
        parts[f"{_SEGMENT}{start}"] = (hash(rows.positions.tobytes()), rows)
    return parts


def _name(kind: str, key: str | None) -> str:
    return kind if key is None else f"{kind}/{key}"
