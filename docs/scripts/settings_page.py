"""Write the reference in docs/settings.md from the settings classes and their docstrings.

python docs/scripts/settings_page.py
"""

import ast
import inspect
import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, SecretStr
from pydantic.fields import FieldInfo

from streamer.settings import Settings
from streamer.settings.names import is_section, members
from streamer.settings.section import Duration

PAGE = Path(__file__).parent.parent / "settings.md"
MARK = "<!-- Below this line, `python docs/scripts/settings_page.py` writes the page. -->"

_NAMES = {
    bool: "true or false",
    int: "integer",
    float: "number",
    str: "text",
    Path: "path",
    SecretStr: "secret",
    tuple: "list",
    list: "list",
    dict: "table",
}
_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def page() -> str:
    """The page as it should be: its written part, then the reference."""
    written = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    return "\n".join([written + MARK, *_section("", Settings)]) + "\n"


def _section(name: str, model: type[BaseModel]) -> Iterator[str]:
    yield f"\n## `[{name}]`\n\n{_line(model.__doc__)}" if name else "\n## Top level"
    yield "\n| setting | takes | default | meaning |\n| --- | --- | --- | --- |"
    nested, meanings = [], dict(_docstrings(model))
    for setting, field in model.model_fields.items():
        path = f"{name}.{setting}".lstrip(".")
        kind = members(field.annotation)[0]
        if is_section(kind):
            nested.append((path, kind))
        elif get_origin(kind) is dict and is_section(get_args(kind)[1]):
            nested.append((f"{path}.NAME", get_args(kind)[1]))
        else:
            cells = (f"`{setting}`", _takes(field), _default(field), _line(meanings.get(setting)))
            yield f"| {' | '.join(cells)} |"
    for path, kind in nested:
        yield from _section(path, kind)


def _docstrings(model: type[BaseModel]) -> Iterator[tuple[str, str]]:
    """Of its fields. Pydantic can read them too, but would at the start of every command."""
    for section in reversed([one for one in model.__mro__ if is_section(one)]):
        (definition,) = ast.parse(inspect.getsource(section)).body
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    yield name, text


def _is_duration(field: FieldInfo) -> bool:
    return get_args(Duration)[1] in field.metadata or Duration in get_args(field.annotation)


def _takes(field: FieldInfo) -> str:
    if _is_duration(field):
        return "duration"
    bounds = [
        f"{sign} {getattr(rule, bound):g}"
        for rule in field.metadata
        for bound, sign in _BOUNDS.items()
        if hasattr(rule, bound)
    ]
    return f"{', '.join(map(_kind, members(field.annotation)))} {', '.join(bounds)}".strip()


def _kind(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return ", ".join(f"`{choice}`" for choice in get_args(kind))
    return _NAMES[get_origin(kind) or kind]


def _default(field: FieldInfo) -> str:
    value = field.get_default(call_default_factory=True)
    if value in (None, "", (), {}):
        return ""
    if _is_duration(field):
        whole = (f"{value / size:g}{unit}" for unit, size in _UNITS.items() if value % size == 0)
        value = next(whole, f"{value * 1000:g}ms")
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _line(docstring: str | None) -> str:
    if not docstring:
        raise ValueError("every section and setting needs a docstring")
    return " ".join(docstring.split()).replace("|", "\\|")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
