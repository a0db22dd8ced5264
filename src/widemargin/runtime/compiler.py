"""The one way in which this package compiles a function."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])
_REGROUPING = {"reassoc", "contract", "nsz"}


def _compile(function: Function, **options: Any) -> Function:
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return cast(Function, njit(cache=True, **options)(function))
    except RuntimeError:  # Numba found no writable folder for its cache
        return cast(Function, njit(**options)(function))


def compiled(function: Function) -> Function:
    """Compile on first use, release the GIL, and keep the machine code on disk."""
    return _compile(function)


def reducing(function: Function) -> Function:
    """As `compiled`, and sums may be regrouped so that they vectorise."""
    return _compile(function, fastmath=_REGROUPING)


def inlined(function: Function) -> Function:
    """A `helper` for the innermost loops of a `reducing` function."""
    return helper(function, fastmath=_REGROUPING, forceinline=True)


def helper(function: Function, **options: Any) -> Function:
    """A function that only compiled code calls. It is cached with its callers."""
    # It may not allocate. In return it does not count references to arrays, which is slow.
    # Unlike `njit`, this does not compile it again for each constant that a caller passes.
    options |= {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
    return cast(Function, register_jitable(**options)(function))
