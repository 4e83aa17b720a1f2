"""Compiling a plain loop with Numba.

Numba's cache notices a change to a function's own file alone. So a compiled function uses only the
constants and compiled functions of its own module.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

import numba
from numba.experimental import structref
from numba.extending import register_jitable

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Content = TypeVar("_Content")


def compiled(function: _Function) -> _Function:
    """Compiled at its first call, and cached if there is a folder to write to."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return cast(_Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # Numba has found no such folder.
        return cast(_Function, numba.njit(**options)(function))


def subroutine(function: _Function, **options: Any) -> _Function:
    """For compiled functions to call. It may not allocate, and so counts no references."""
    options |= {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
    return cast(_Function, register_jitable(**options)(function))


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


structref.define_proxy(Box, _BoxType, ["content"])


@compiled
def boxed(content: _Content) -> Box[_Content]:
    return Box(content)
