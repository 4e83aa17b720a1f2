"""Finding a setting by its dotted name, and the nearest one when there is none."""

import difflib
from collections.abc import Iterator, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, TypeGuard, Union, get_args, get_origin

from pydantic import BaseModel


def members(annotation: Any) -> list[Any]:
    """The types that a setting may have, without None and without their constraints."""
    if get_origin(annotation) is Annotated:
        return members(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [member for part in get_args(annotation) for member in members(part)]
    return [] if annotation is NoneType else [annotation]


def is_section(kind: Any) -> TypeGuard[type[BaseModel]]:
    return isinstance(kind, type) and issubclass(kind, BaseModel)


def locate(annotation: Any, parts: Sequence[str]) -> tuple[list[str], Any] | None:
    """Return the path and the type of the setting that `parts` name under `annotation`.

    Where users choose the names, as in `features`, a name may itself hold dots.
    """
    if not parts:
        return [], annotation
    for kind in members(annotation):
        if is_section(kind) and (field := kind.model_fields.get(parts[0].lower())):
            head, inner, rest = parts[0].lower(), field.annotation, parts[1:]
        elif get_origin(kind) is dict:
            inner = get_args(kind)[1]
            end = -1 if len(parts) > 1 and any(map(is_section, members(inner))) else len(parts)
            head, rest = ".".join(parts[:end]).strip('"'), parts[end:]
        else:
            continue
        if found := locate(inner, rest):
            return [head, *found[0]], found[1]
    return None


def nearest(model: type[BaseModel], parts: Sequence[str]) -> str | None:
    """The dotted name most like `parts`, also when a right name stands in the wrong section."""
    names = list(_names(model, ".".join(parts[1:-1]) or "NAME"))
    if close := difflib.get_close_matches(".".join(parts).lower(), names, n=1, cutoff=0.85):
        return close[0]
    by_last_part = {name.rpartition(".")[2]: name for name in reversed(names)}
    if close := difflib.get_close_matches(parts[-1].lower(), by_last_part, n=1, cutoff=0.85):
        return by_last_part[close[0]]
    return next(iter(difflib.get_close_matches(".".join(parts).lower(), names, n=1)), None)


def _names(annotation: Any, chosen: str, prefix: str = "") -> Iterator[str]:
    for kind in members(annotation):
        if is_section(kind):
            for name, field in kind.model_fields.items():
                yield prefix + name
                yield from _names(field.annotation, chosen, f"{prefix}{name}.")
        elif get_origin(kind) is dict:
            yield from _names(get_args(kind)[1], chosen, f"{prefix}{chosen}.")
