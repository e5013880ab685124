"""Compilation through Numba, with a disk cache that cannot be stale."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from pickle import UnpicklingError
from types import FunctionType
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock

from idealmax.cpu.simd import Pointer, target
from idealmax.cpu.simd.entry import ARRAYS, as_intrinsic

Entry = Callable[[tuple[Any, ...], tuple[Any, ...]], None]
"""Compiled code. It takes two tuples of NumPy arrays, trusts them, and runs without the GIL."""

_OPTIONS = {"no_cfunc_wrapper": True, "error_model": "numpy", "_nrt": False}
body: Any = None

if hasattr(os, "register_at_fork"):  # a child forked during another thread's compilation would find it locked
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class _ForgivingCache(FunctionCache):  # type: ignore[misc]
    """A damaged file or a full disk costs a compilation, not the call."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # The public method first imports all of Numba's NumPy support, and SciPy. No kernel uses them.
            return self._load_overload(signature, context)
        except (OSError, EOFError, UnpicklingError):
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, data: Any) -> None:
        with suppress(OSError, EOFError, UnpicklingError):
            super().save_overload(signature, data)


def _template(header: Any, operands: Any) -> Any:
    return body(header, operands)


@cache
def _source_digest() -> str:
    """Numba watches only the file that defines a function, but all of these shape a kernel."""
    package = Path(__file__).parent.parent
    sources = sorted(path for folder in ("cpu", "rules") for path in (package / folder).rglob("*.py"))
    return sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def compile_entry(
    name: str,
    description: str,
    emit: Callable[[Pointer, Pointer], Any],
    cached: bool = True,
    returns: bool = False,
) -> Any:
    """The Numba function that `emit` writes. `description` must tell it from every other of that name.

    It releases the GIL, unless it `returns` a Python object.
    Each variant has a cache file of its own, so racing processes can only write the same thing twice.
    """
    result = ARRAYS if returns else numba.void
    identity = f"{description} {_source_digest()} {target.IDENTITY} {target.TARGET} {numba.__version__}"
    function = FunctionType(_template.__code__, {"__name__": __name__, "body": as_intrinsic(emit, result)})
    function.__qualname__ = f"{name}_{sha256(identity.encode()).hexdigest()[:24]}"
    compiled = numba.njit(nogil=not returns, **_OPTIONS)(function)
    if cached:
        with suppress(RuntimeError):  # no folder is writable
            compiled._cache = _ForgivingCache(function)
    compiled.compile(result(ARRAYS, ARRAYS))
    return compiled


def address_of(function: Any) -> int:
    """Where compiled code can call it: with places for a result and an exception, then the two tuples."""
    result = function.overloads[ARRAYS, ARRAYS]
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


def entry_point(function: Any) -> Entry:
    """The compiled code itself, without the dispatcher that would inspect its argument."""
    return function.get_overload((ARRAYS, ARRAYS))
