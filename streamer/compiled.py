"""Compiling a plain loop with Numba."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import numba
from numba.experimental import structref
from numba.extending import register_jitable

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Content = TypeVar("_Content")
_HERE = Path(__file__)
_SOURCES = _HERE, *sorted(_HERE.parent.glob("model/*.py")), _HERE.parent / "detector" / "step.py"
_DIGEST = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCES))).hexdigest()[:12]
"""Of the files whose constants and types a compiled function may use. Numba's cache notices changes
to the function's own file alone, and fails on an entry that names a type which has gone."""


def compiled(function: _Function) -> _Function:
    """Compiled at its first call, and cached if there is a folder to write to."""
    function.__qualname__ += f"-{_DIGEST}"  # The cache's files are named after it.
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return cast(_Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # Numba has found no such folder.
        return cast(_Function, numba.njit(**options)(function))


def specialised(function: _Function, *examples: Any) -> _Function:
    """A `compiled` function for arguments of exactly these types, which it then never checks.

    Finding the types at each call takes longer than a record's step.
    """
    return cast(_Function, cast(Any, function).compile(tuple(map(numba.typeof, examples))))


def subroutine(function: _Function, **options: Any) -> _Function:
    """For compiled functions to call. It may not allocate, and so counts no references."""
    options |= {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
    return register_jitable(**options)(function)


def vectorised(function: _Function) -> _Function:
    """A subroutine whose sums may be taken in any order. It must meet no NaN."""
    return subroutine(function, fastmath=True)


class Box(structref.StructRefProxy, Generic[_Content]):
    """Arrays in Numba's own form. Converting those of a model would take 100 µs at each call."""

    content: _Content
    """For compiled code alone."""


@structref.register
class _BoxType(numba.types.StructRef):
    pass


structref.define_proxy(Box, _BoxType, ["content"])  # type: ignore[no-untyped-call]


@compiled
def boxed(content: _Content) -> Box[_Content]:
    return Box(content)  # type: ignore[no-untyped-call]
