"""Where settings come from. Each source yields layers: nested tables that know their origin."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_origin

from streamer.errors import StreamerError
from streamer.settings import Settings
from streamer.settings.names import is_section, locate, members, nearest

PREFIX = "STREAMER_"

# Kubernetes describes each Service named streamer or streamer-* to every pod of its namespace.
_SERVICE_LINK = re.compile(
    r"STREAMER_PORT=.*"
    r"|STREAMER(_\w+)?_(PORT=(tcp|udp|sctp)://|SERVICE_(HOST|PORT)|PORT_\d+_(TCP|UDP|SCTP)).*"
)


class Layer(NamedTuple):
    origin: str
    values: dict[str, Any]


def from_file(path: Path) -> Layer:
    try:
        return Layer(str(path), tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise StreamerError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise StreamerError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise StreamerError(f"{path} is not valid TOML: {error}") from None


def from_environment(environment: Mapping[str, str]) -> Iterator[Layer]:
    """STREAMER_KAFKA__TOPIC is `kafka.topic`. An empty variable counts as unset."""
    for variable, text in sorted(environment.items()):
        if not variable.startswith(PREFIX) or _SERVICE_LINK.fullmatch(f"{variable}={text}"):
            continue
        parts = variable.removeprefix(PREFIX).split("__")
        if not locate(Settings, parts):
            near = nearest(Settings, parts)
            hint = f"; did you mean {PREFIX}{near.upper().replace('.', '__')}?" if near else ""
            raise StreamerError(f"unknown setting {variable} in the environment{hint}")
        if text:
            yield assign(variable, parts, text)


def from_assignment(assignment: str) -> Layer:
    """`--set section.name=value`."""
    name, equals, text = assignment.partition("=")
    parts = name.strip().split(".")
    # Whatever follows a mistyped "=" may be a secret.
    plain = re.split(r"[^\w.-]", name.strip())[0]
    if not equals or (plain != name.strip() and not locate(Settings, parts)):
        raise StreamerError(f"--set {plain}: expected section.name=value")
    return assign("--set", parts, text)


def assign(origin: str, parts: Sequence[str], value: object) -> Layer:
    """The layer that holds one setting. Text is read according to the setting's type."""
    if not (found := locate(Settings, parts)):
        raise StreamerError(unknown(parts, origin))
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


def unknown(parts: Sequence[str], origin: str) -> str:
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
