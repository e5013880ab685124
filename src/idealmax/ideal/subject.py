"""Call the function under audit with the kind of array that it takes."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

LIBRARIES = ("numpy", "torch", "jax")


class Subject(NamedTuple):
    """A function `fn(x, axis)` on the arrays of `library`."""

    fn: Callable[..., Any]
    library: str
    device: str = "cpu"

    def __call__(self, x: NDArray[Any], axis: int) -> NDArray[Any]:
        """The result for a copy of `x`, as a NumPy array."""
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"), _jax_in_float64():
            return _to_numpy(self.fn(self._convert(x.copy()), axis))

    def _convert(self, x: NDArray[Any]) -> Any:
        if self.library == "jax":
            return import_module("jax.numpy").asarray(x)
        if self.library == "torch":
            torch = import_module("torch")
            source = x.astype(np.float32) if x.dtype.name == "bfloat16" else x
            return torch.from_numpy(source).to(self.device, getattr(torch, x.dtype.name))
        return x


def subject(fn: Callable[..., Any], library: str | None, device: str, dtype: np.dtype[Any]) -> Subject:
    """Without a `library`, take the first of those already imported whose arrays `fn` accepts."""
    if library is not None:
        if library not in LIBRARIES:
            raise ValueError(f"library must be one of {', '.join(LIBRARIES)}, not {library!r}")
        return Subject(fn, library, device)
    if device != "cpu":
        return Subject(fn, "torch", device)
    home = (getattr(fn, "__module__", None) or "").partition(".")[0]
    if home in LIBRARIES:
        return Subject(fn, home)
    for candidate in (Subject(fn, name) for name in LIBRARIES if name in sys.modules):
        with suppress(Exception):
            candidate(np.ones((2, 4), dtype), 1)
            return candidate
    return Subject(fn, "numpy")


def _jax_in_float64() -> AbstractContextManager[Any]:
    """By default JAX rounds float64 input to float32, which is a setting and no fault of the function."""
    jax = sys.modules.get("jax")
    if jax is None:
        return nullcontext()
    return (jax if hasattr(jax, "enable_x64") else import_module("jax.experimental")).enable_x64(True)


def _to_numpy(y: Any) -> NDArray[Any]:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(y, torch.Tensor):
        return (y.float() if y.dtype == torch.bfloat16 else y).numpy(force=True)
    return np.asarray(y)
