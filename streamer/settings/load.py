"""Loading: defaults < preset < TOML file < environment < --set < flags."""

import os
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, Literal, get_origin

from pydantic import ValidationError

from streamer.errors import StreamerError
from streamer.settings import Settings, sources
from streamer.settings.names import locate, members
from streamer.settings.presets import preset_path
from streamer.settings.sources import Layer


class _Added(list[str]):
    """Items that extend the list of the layers below."""


def load_settings(
    config: Path | None = None,
    assignments: Sequence[str] = (),
    flags: Mapping[str, Any] | None = None,
    environment: Mapping[str, str] = os.environ,
) -> Settings:
    """Merge and validate all sources.

    `flags` maps dotted names to values. That of `input.ignore` adds to what the others give.

    >>> load_settings(assignments=["window.span=2h"], environment={}).window.span
    7200.0
    """
    layers = [sources.from_file(config)] if config else []
    layers += sources.from_environment(environment)
    layers += map(sources.from_assignment, assignments)
    for name, value in (flags or {}).items():
        given = _Added(value) if name == "input.ignore" else value
        layers.append(sources.assign("the command line", name.split("."), given))
    if preset := _merged(layers).get("preset"):
        layers.insert(0, sources.from_file(preset_path(str(preset))))
    try:
        return Settings.model_validate(_merged(layers))
    except ValidationError as error:
        # Not chained: pydantic's own message quotes its input, secrets included.
        raise StreamerError(_explain(error, layers)) from None


def _merged(layers: Sequence[Layer]) -> dict[str, Any]:
    merged: dict[str, Any] = reduce(_merge, (layer.values for layer in layers), {})
    return merged


def _merge(under: Any, over: Any) -> Any:
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {name: _merge(under.get(name), value) for name, value in over.items()}
    if isinstance(over, _Added) and under is not None:
        return [*under, *over] if isinstance(under, list) else [under, *over]
    return over


def _explain(error: ValidationError, layers: Sequence[Layer]) -> str:
    """One line for all that is wrong. A union's alternatives are told together."""
    unknown: list[str] = []
    invalid: dict[str, list[str]] = {}
    for problem in error.errors():
        path, origin = _trace(problem["loc"], layers)
        if problem["type"] == "extra_forbidden":
            unknown.append(sources.unknown(path, origin))
            continue
        subject = ".".join(path) or "settings"
        if _may_be_shown(path):
            subject += f" = {problem['input']!r}"
        reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if problem["type"] in ("model_type", "dict_type"):
            reason = "should be a table of settings"
        elif problem["type"] == "missing":
            reason = f"needs {problem['loc'][-1]}"
        invalid.setdefault(f"{subject} (from {origin})", []).append(reason)
    told = [f"{subject}: {', or '.join(reasons)}" for subject, reasons in invalid.items()]
    return "; ".join(unknown + told)


def _trace(location: Sequence[str | int], layers: Sequence[Layer]) -> tuple[list[str], str]:
    """The part of an error's location that names a setting, and the last layer that gave it."""
    path: list[str] = []
    origin = "the defaults"
    for layer in layers:
        table: Any = layer.values
        reached = []
        for part in location:
            if not isinstance(table, dict) or part not in table:
                break
            table = table[part]
            reached.append(str(part))
        if reached and len(reached) >= len(path):
            path, origin = reached, layer.origin
    return path, origin


def _may_be_shown(path: Sequence[str]) -> bool:
    """Only numbers and choices are quoted back. Free text may hold a credential."""
    found = locate(Settings, path)
    return found is not None and all(
        kind in (int, float, bool) or get_origin(kind) is Literal for kind in members(found[1])
    )
