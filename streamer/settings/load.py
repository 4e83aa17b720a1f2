"""Loading: defaults < preset < TOML file < environment < --set < flags.

pydantic validates the merged layers. The sources of pydantic-settings do not serve: they lose the
case of names that users choose, pass over unknown variables, and do not say where a value is from.
"""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_origin

from pydantic import ValidationError

from streamer.errors import StreamerError
from streamer.settings import Settings
from streamer.settings.names import is_section, locate, members, nearest

_PREFIX = "STREAMER_"
_PACKAGE = Path(__file__).parent.parent
_PRESET_FOLDERS = (_PACKAGE / "presets", _PACKAGE.parent / "config" / "presets")
"""A wheel carries config/presets inside the package; a checkout has it beside the package."""
# Kubernetes describes each Service named streamer or streamer-* to every pod of its namespace.
_SERVICE_LINK = re.compile(
    r"STREAMER_PORT=.*"
    r"|STREAMER(_\w+)?_(PORT=(tcp|udp|sctp)://|SERVICE_(HOST|PORT)|PORT_\d+_(TCP|UDP|SCTP)).*"
)


class Layer(NamedTuple):
    """Nested tables of settings, and the source that an error message names for them."""

    origin: str
    values: dict[str, Any]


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
    layers = [_from_file(config)] if config else []
    layers += _from_environment(environment)
    layers += map(_from_assignment, assignments)
    for name, value in (flags or {}).items():
        given = _Added(value) if name == "input.ignore" else value
        layers.append(_assign("the command line", name.split("."), given))
    if preset := _merged(layers).get("preset"):
        layers.insert(0, _from_file(preset_path(str(preset))))
    try:
        return Settings.model_validate(_merged(layers))
    except ValidationError as error:
        # Not chained: pydantic's own message quotes its input, secrets included.
        raise StreamerError(_explain(error, layers)) from None


def _merged(layers: Sequence[Layer]) -> Any:
    return reduce(_merge, (layer.values for layer in layers), {})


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
            unknown.append(_unknown(path, origin))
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


def _from_file(path: Path) -> Layer:
    try:
        return Layer(str(path), tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise StreamerError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise StreamerError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise StreamerError(f"{path} is not valid TOML: {error}") from None


def _from_environment(environment: Mapping[str, str]) -> Iterator[Layer]:
    """STREAMER_KAFKA__TOPIC is `kafka.topic`. An empty variable counts as unset."""
    for variable, text in sorted(environment.items()):
        if not variable.startswith(_PREFIX) or _SERVICE_LINK.fullmatch(f"{variable}={text}"):
            continue
        parts = variable.removeprefix(_PREFIX).split("__")
        if not locate(Settings, parts):
            near = nearest(Settings, parts)
            hint = f"; did you mean {_PREFIX}{near.upper().replace('.', '__')}?" if near else ""
            raise StreamerError(f"unknown setting {variable} in the environment{hint}")
        if text:
            yield _assign(variable, parts, text)


def _from_assignment(assignment: str) -> Layer:
    """`--set section.name=value`."""
    name, equals, text = assignment.partition("=")
    parts = name.strip().split(".")
    # Whatever follows a mistyped "=" may be a secret.
    plain = re.split(r"[^\w.-]", name.strip())[0]
    if not equals or (plain != name.strip() and not locate(Settings, parts)):
        raise StreamerError(f"--set {plain}: expected section.name=value")
    return _assign("--set", parts, text)


def _assign(origin: str, parts: Sequence[str], value: object) -> Layer:
    """The layer that holds one setting. Text is read according to the setting's type."""
    if not (found := locate(Settings, parts)):
        raise StreamerError(_unknown(parts, origin))
    path, annotation = found
    if isinstance(value, str):
        try:
            value = _parse(value, members(annotation))
        except tomllib.TOMLDecodeError:
            raise StreamerError(
                f'{".".join(path)} (from {origin}): write a list as a,b or ["a", "b"], '
                'and a table as {name = "value"}'
            ) from None
    for name in reversed(path[1:]):
        value = {name: value}
    return Layer(origin, {path[0]: value})


def _unknown(parts: Sequence[str], origin: str) -> str:
    near = nearest(Settings, parts)
    hint = f"; did you mean {near}?" if near else ""
    return f"unknown setting {'.'.join(parts)} (from {origin}){hint}"


def _parse(text: str, kinds: list[Any]) -> object:
    """Lists and tables are parsed here; pydantic reads numbers and booleans from text."""
    takes_list = any(get_origin(kind) in (list, tuple) for kind in kinds)
    takes_table = any(get_origin(kind) is dict or is_section(kind) for kind in kinds)
    if str in kinds and not re.fullmatch(r"""\s*\[\s*["'].*\]\s*""", text, re.S):
        return text  # one name may hold commas and brackets
    if (takes_list and re.fullmatch(r"\s*\[.*\]\s*", text, re.S)) or takes_table:
        return tomllib.loads(f"value = {text}")["value"]
    if takes_list and not (int in kinds and text.isdecimal()):
        return [item.strip() for item in text.split(",") if item.strip()]
    return text


def preset_path(name: str) -> Path:
    """The TOML file of the preset called `name`."""
    folder = next(filter(Path.is_dir, _PRESET_FOLDERS))
    presets = {path.stem: path for path in folder.glob("*.toml")}
    if name in presets:
        return presets[name]
    raise StreamerError(f"no preset called {name!r}: choose from {', '.join(sorted(presets))}")
