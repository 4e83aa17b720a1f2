"""The files of clean history and known faults, read whole."""

from collections.abc import Collection, Sequence
from pathlib import Path

from streamer.decode.assemble import join_batches
from streamer.decode.files import checks
from streamer.decode.files.read import Reading
from streamer.decode.files.source import open_source
from streamer.decode.results import Decoded
from streamer.records import Batch, Feature, Priors
from streamer.settings import Settings


def load_priors(
    settings: Settings, label: str | None = None
) -> tuple[tuple[Feature, ...] | None, Priors]:
    """The features of `detector.history`, or else of `detector.faults`, and both files' records.

    With neither file the features are None. `label` names a field that must not be a feature.
    """
    features = history = faults = None
    if settings.detector.history:
        features, history = _read(settings.detector.history, settings, features, label)
    if settings.detector.faults:
        features, faults = _read(settings.detector.faults, settings, features, label)
    return features, Priors(history, faults)


def _read(
    path: Path, settings: Settings, features: Sequence[Feature] | None, label: str | None
) -> tuple[tuple[Feature, ...] | None, Batch]:
    _, features, decoded = read_prior(path, settings, features, label)
    return features, join_batches([one.batch for one in decoded if one.batch])


def read_prior(
    path: Path, settings: Settings, features: Sequence[Feature] | None, label: str | None
) -> tuple[Settings, tuple[Feature, ...] | None, list[Decoded]]:
    """The settings as they apply to this file, its features, and all of its records."""
    with open_source(path, settings, label) as source:
        records = checks.first_records(source)
        settings = _within(settings, checks.field_names(records))
        settings, _ = checks.with_time_format(settings, records)
        checks.check_times(settings, records)
        chunks = list(Reading(settings, label, features, source).chunks(source, last=True))
    return settings, chunks[-1].features, [chunk.decoded for chunk in chunks]


def _within(settings: Settings, fields: Collection[str]) -> Settings:
    """These files may lack the key, and then serve every stream, and the filter's fields too."""
    given = settings.input
    changes = {
        "key": given.key if any(name in fields for name in given.key) else (),
        "filter": {name: values for name, values in given.filter.items() if name in fields},
    }
    return settings.model_copy(update={"input": given.model_copy(update=changes)})
