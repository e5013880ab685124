"""Where the work is done: an array library, a device, and the widest floating type that they offer."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from idealmax.core.dtypes import LONG_DOUBLE
from idealmax.core.loading import load
from idealmax.core.numpy_types import named
from idealmax.core.scores import Array

P = ParamSpec("P")
R = TypeVar("R")


def quiet(function: Callable[P, R]) -> Callable[P, R]:
    """Silence NumPy: both sides of every `where` are computed, and the unused one may overflow or be NaN."""

    @wraps(function)
    def silenced(*args: P.args, **kwargs: P.kwargs) -> R:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)

    return silenced


@cache
def _compat() -> Any:
    """Calls that run on kernels do without this import."""
    return load("array_api_compat")


class Space:
    """The library and device of `like`. Arithmetic is in `dtype`: float64, if it exists and `work` fits."""

    def __init__(self, like: Array, work: str) -> None:
        compat = _compat()
        self.xp = xp = compat.array_namespace(like)
        self.device = compat.device(like)
        self.is_numpy, self.is_jax = compat.is_numpy_namespace(xp), compat.is_jax_namespace(xp)
        info = xp.__array_namespace_info__()
        self.has_float64 = self.is_numpy or "float64" in info.dtypes(device=self.device, kind="real floating")
        self.dtype = self.type_named(work if work in LONG_DOUBLE else "float64")
        self.limits = xp.finfo(self.dtype)

    def type_named(self, name: str) -> Any:
        """The library's type of that name; the 32-bit one in place of a 64-bit one that is switched off."""
        if self.is_numpy:
            return named(name)
        if name == "int64":
            return self.xp.__array_namespace_info__().default_dtypes(device=self.device)["indexing"]
        return getattr(self.xp, "float32" if name == "float64" and not self.has_float64 else name)

    def cast(self, array: Array, name: str | None = None) -> Array:
        """`array` in the type `name`, or in the type of the arithmetic."""
        return self.xp.astype(array, self.dtype if name is None else self.type_named(name), copy=False)

    def number(self, value: Any) -> Array:
        """A Python number as a 0-d array. Filling one, unlike copying one, does not wait for a GPU."""
        return self.full((), value)

    def floats(self, value: Any) -> Array:
        """A Python number or an array, in the type of the arithmetic."""
        return self.number(value) if isinstance(value, int | float) else self.cast(value)

    def full(self, shape: tuple[int, ...], value: float) -> Array:
        return self.xp.full(shape, value, dtype=self.dtype, device=self.device)

    def arange(self, n: int) -> Array:
        return self.xp.arange(n, device=self.device)

    def result(self, array: Array, name: str, shape: tuple[int, ...] | None = None) -> Array:
        """`array` in the type `name`. Given a `shape`, it has a value per slice and may be a NumPy scalar."""
        array = self.cast(array, name)
        if shape is not None:
            array = self.xp.reshape(array, shape)
        if not self.is_numpy:
            return array
        return np.asarray(array) if shape is None else np.asarray(array)[()]
