"""What the settings say about features, before any record is seen."""

import re
from collections.abc import Sequence

from streamer.decode.names import covers, listing, matches
from streamer.decode.values import quoted
from streamer.records import Feature
from streamer.settings import Settings
from streamer.settings.input import FeatureSettings


def table_for(settings: Settings, name: str) -> FeatureSettings | None:
    """The field's own `[features]` table, or else the last one whose pattern fits."""
    if name in settings.features:
        return settings.features[name]
    tables = reversed(settings.features.items())
    return next((table for pattern, table in tables if matches(name, pattern)), None)


def describe(settings: Settings, name: str) -> Feature:
    """The field called `name` as a feature."""
    table = table_for(settings, name)
    return Feature(name, **table.model_dump()) if table else Feature(name)


def is_ignored(settings: Settings, name: str) -> bool:
    return any(covers(pattern, name) for pattern in settings.input.ignore)


def is_candidate(settings: Settings, name: str) -> bool:
    """Whether the automatic choice may take the field, which has no other job."""
    given = settings.input
    busy = name == given.time or name in given.key or name in given.filter
    return not busy and not is_ignored(settings, name)


def listed_features(settings: Settings) -> tuple[Feature, ...] | None:
    """The features of `input.features`, or None if the first records are to decide."""
    if not settings.input.features:
        return None
    names = [name for name in settings.input.features if not is_ignored(settings, name)]
    return tuple(describe(settings, name) for name in names)


def name_order(name: str) -> tuple[list[str], str]:
    """A sort key that does not depend on letter case, and counts numbers as people do.

    >>> sorted(["x10", "X2", "a"], key=name_order)
    ['a', 'X2', 'x10']
    """
    return [part.zfill(20) if part.isdigit() else part for part in _parts(name)], name


def _parts(name: str) -> list[str]:
    return re.split(r"(\d+)", name.casefold())


def changed_features(settings: Settings, stored: Sequence[Feature]) -> str | None:
    """None if state learned on the `stored` features suits the settings; else what changed.

    The order of `input.features` is no change, since features are bound by name.
    """
    names = [feature.name for feature in stored]
    listed = listed_features(settings)
    if listed is None:
        wanted = [name for name in names if is_candidate(settings, name)]
        declared = (name for name in settings.features if "*" not in name)
        wanted += [name for name in declared if name not in names and is_candidate(settings, name)]
    else:
        wanted = [feature.name for feature in listed]

    changes = []
    if added := [name for name in wanted if name not in names]:
        changes.append(f"added {listing(added)}")
    if removed := [name for name in names if name not in wanted]:
        changes.append(f"removed {listing(removed)}")
    for old in stored:
        new = describe(settings, old.name) if old.name in wanted else old
        changes += [
            f"{setting} of {quoted(old.name)} was {getattr(old, setting)} and is {value}"
            for setting in FeatureSettings.model_fields
            if (value := getattr(new, setting)) != getattr(old, setting)
        ]
    return "; ".join(changes[:8]) or None
