"""The files of clean history and known faults, read whole."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from streamer.decode.batches import join_batches
from streamer.decode.files import checks
from streamer.decode.files.read import FileDecoder
from streamer.decode.files.source import open_source
from streamer.decode.results import Decoded
from streamer.records import Batch, Feature, Priors
from streamer.settings import Settings

Staging = Callable[[Settings, list[Decoded]], list[Batch]]
"""Turns all the records of a file into vectors."""


def _as_they_are(_: Settings, records: list[Decoded]) -> list[Batch]:
    return [one.batch for one in records if one.batch]


def load_priors(
    settings: Settings, label: str | None = None, vectors: Staging = _as_they_are
) -> tuple[tuple[Feature, ...] | None, Priors]:
    """The features of `detector.history` and `detector.faults`, and both files' vectors.

    With neither file the features are None. `label` names a field that must not be a feature.
    """
    features, batches = None, []
    for path in (settings.detector.history, settings.detector.faults):
        if path:
            own, features, records = _read(path, settings, features, label)
        batches.append(_joined(vectors(own, records)) if path else None)
    return features, Priors(*batches)


def _joined(batches: list[Batch]) -> Batch:
    """A feature has been from the start what it is at the end of the file."""
    last = {feature.name: feature for batch in batches for feature in batch.features}
    return join_batches(
        [replace(b, features=tuple(last[f.name] for f in b.features)) for b in batches]
    )


def _read(
    path: Path, settings: Settings, features: Sequence[Feature] | None, label: str | None
) -> tuple[Settings, tuple[Feature, ...] | None, list[Decoded]]:
    """The settings as they apply to this file, its features, and all of its records."""
    with open_source(path, settings, label) as source:
        records = checks.first_records(source)
        settings = _within(settings, checks.field_names(records))
        settings, _ = checks.with_time_format(settings, records)
        checks.check_times(settings, records)
        chunks = list(FileDecoder(settings, label, features, source).chunks(source, last=True))
    return settings, chunks[-1].features, [chunk.decoded for chunk in chunks]


def _within(settings: Settings, fields: Collection[str]) -> Settings:
    """These files may lack the key, and then serve every stream, and the filter's fields too."""
    given = settings.input
    changes = {
        "key": given.key if any(name in fields for name in given.key) else (),
        "filter": {name: values for name, values in given.filter.items() if name in fields},
    }
    return settings.model_copy(update={"input": given.model_copy(update=changes)})
