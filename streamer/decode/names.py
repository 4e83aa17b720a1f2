"""The field names in the settings, compared with those that the input really has."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import chain

from streamer.decode.values import quoted
from streamer.settings import Settings
from streamer.settings.input import MESSAGE_KEY, matches, table_for


def covers(pattern: str, name: str) -> bool:
    """Whether `pattern` names the field, or an object that holds it."""
    return matches(name, pattern) or name.startswith(pattern + ".")


def listing(names: Iterable[str], limit: int = 12) -> str:
    """Quoted names for a message."""
    names = list(names)
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(quoted, names[:limit])) + more


def nearest(name: str, fields: Iterable[str]) -> str | None:
    """The field that `name` is probably a typo of."""
    spellings = {field.casefold(): field for field in fields}
    last_parts = {folded.rpartition(".")[2]: field for folded, field in spellings.items()}
    spellings = last_parts | spellings
    close = get_close_matches(name.casefold(), spellings, n=1, cutoff=0.72)
    return spellings[close[0]] if close else None


def no_field(name: str, fields: Collection[str]) -> str:
    """Say that `name` is not among `fields`, and what is."""
    if near := nearest(name, fields):
        return f"no field {quoted(name)}; did you mean {quoted(near)}?"
    return f"no field {quoted(name)} among {listing(fields)}"


@dataclass(frozen=True, slots=True)
class Absent:
    """A name in the settings that the first records lack."""

    message: str
    mistake: bool
    """False where the field may just be a rare one."""


def absent_names(settings: Settings, fields: Collection[str], label: str | None) -> list[Absent]:
    """Every name in the settings that is missing from `fields`."""
    given = settings.input
    keys = [name for name in given.key if name != MESSAGE_KEY]
    named = {*given.text_fields, *given.time_fields, *given.features, *settings.features}
    named.update(given.ignore, given.gather.number_fields)
    others = [field for field in fields if field not in named and field != label]

    def check(setting: str, names: Iterable[str | None], needed: bool) -> Iterator[Absent]:
        for name in names:
            if name and name not in fields and name != MESSAGE_KEY:
                typo = nearest(name, others) is not None
                if needed or typo:
                    text = no_field(name, others if typo else fields)
                    yield Absent(f"{setting}: the first records have {text}", needed)

    def unmatched(patterns: Iterable[str]) -> list[str]:
        return [one for one in patterns if not any(covers(one, field) for field in fields)]

    def none_of(names: Iterable[str]) -> bool:
        return not any(name in fields for name in names)

    found = [
        *check("--label", [label], needed=True),
        *check("--time", given.time_fields, needed=True),
        *check("--key", keys, needed=none_of(keys) and MESSAGE_KEY not in given.key),
        *check("input.fleet", given.fleet, needed=none_of(given.fleet)),
        *check("input.filter", given.filter, needed=True),
        *check("input.exclude", given.exclude, needed=False),
        *check("input.exclusions", chain(*given.exclusions.values()), needed=False),
        *check("input.context", given.context, needed=False),
        *check("input.pivot.name", given.pivot.name, needed=none_of(given.pivot.name)),
        *check("input.pivot.value", [given.pivot.value], needed=True),
        *check("input.gather", [*given.gather.text_fields, *given.gather.number_fields], False),
    ]
    if given.pivot.name or given.gather.features:
        return found  # the stage names the features, and they are no fields
    if none_of(given.features):
        found += check("input.features", given.features, needed=True)
    else:
        expected = (name for name in given.features if not _may_be_absent(settings, name))
        found += check("input.features", expected, needed=False)
    # A misspelt name here changes what is learned, and nothing later would show it.
    tables = [] if given.features else unmatched(settings.features)
    for setting, patterns in (("--ignore", unmatched(given.ignore)), ("features", tables)):
        for pattern in patterns:
            message = f"{setting}: the first records have {no_field(pattern, others)}"
            found.append(Absent(message, mistake=nearest(pattern, others) is not None))
    return found


def _may_be_absent(settings: Settings, name: str) -> bool:
    """Whether the feature is filled in, or is a preset's category and so no typo of the user's."""
    if (table := table_for(settings.features, name)) is None:
        return False
    return table.fill is not None or (table.kind == "category" and bool(settings.preset))
