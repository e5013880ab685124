"""Send a call to the module for its array's library."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from types import ModuleType
from typing import Any

from idealmax.rules.axes import Axis
from idealmax.rules.loading import load
from idealmax.rules.scores import Options

_MODULES = {
    "numpy": "numpy_calls",
    "jax": "jax",
    "jaxlib": "jax",
    "torch": "torch",
    "dask": "lazy",
    "pandas": "pandas_library",
    "xarray": "xarray_library",
    "Array API": "array_api",
}
"""The package that defines an array's class, or a base of it, and the module here that serves the array.

Such a module has `core` and `family`, with the signatures below. All other input goes to NumPy.
"""


def library_name(kind: type) -> str:
    packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
    other = "Array API" if hasattr(kind, "__array_namespace__") else "numpy"
    return next((package for package in packages if package in _MODULES), other).replace("jaxlib", "jax")


@lru_cache(maxsize=128)
def _find(kind: type) -> ModuleType:
    return load(f"idealmax.arrays.{_MODULES[library_name(kind)]}")


def _module(kind: Any) -> ModuleType:
    return _find(kind)


def _traced_module(kind: Any) -> ModuleType:
    """What `torch.compile` traces in place of `_module`: it follows neither a cache nor `import_module`."""
    from torch import Tensor

    import idealmax.arrays.torch as tensors

    return tensors if issubclass(kind, Tensor) else _find(kind)


_module._torchdynamo_inline = _traced_module  # type: ignore[attr-defined]


def family(call: Callable[..., Any], x: Any, axis: Axis, options: Options, *arguments: Any) -> Any:
    """Run one of the functions in `arrays.calls`, with the `arguments` that follow its `scores`."""
    return _module(x.__class__).family(call, x, axis, options, *arguments)


def core(name: str, x: Any, axis: Axis, options: Options, out: Any, flag: bool) -> Any:
    """Run a core function. `flag` is its `return_logsumexp` or `keepdims`."""
    return _module(x.__class__).core(name, x, axis, options, out, flag)
