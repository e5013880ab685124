"""PyTorch as the kernels' guest: a call on its tensors takes its results and its threads from it."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from numpy.typing import NDArray

from idealmax.core.op import Arguments
from idealmax.core.thread_count import allowed_threads

SMALL_BYTES = 32 * 1024
"""A smaller result is sooner copied into a tensor than made in one."""


class Guest(NamedTuple):
    objects: dict[str, Any]
    """For a binding, by the names in `recipe.Torch`."""
    as_arrays: Callable[[Arguments], Arguments | None]
    """A call's arguments as NumPy's adapter takes them, or None if a tensor has no such form."""
    dtype: Callable[[str], Any]
    """Its type of that name."""
    threads: Callable[[], int]
    """As `entry.run` takes them."""
    empty_like: Callable[[NDArray[Any]], NDArray[Any]]
    """An array with the same layout, in a new tensor's memory."""


GUEST: ContextVar[Guest | None] = ContextVar("idealmax_guest", default=None)
"""Set while Python checks and launches a call on NumPy's views of tensors."""


def threads() -> int:
    """For a launch on arrays."""
    return allowed_threads() if (guest := GUEST.get()) is None else guest.threads()


def placed(result: NDArray[Any]) -> NDArray[Any]:
    """A new, empty result; or one like it that the guest can take over without a copy."""
    guest = GUEST.get() if result.nbytes >= SMALL_BYTES else None
    return guest.empty_like(result) if guest else result
