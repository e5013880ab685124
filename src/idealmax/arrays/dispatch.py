"""Send a call to the module for its array's library."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numpy import ndarray as NumPyArray

from idealmax.arrays import ndarray
from idealmax.rules.axes import Axis
from idealmax.rules.scores import Options

_MOST_SHORTCUTS = 1024
_shortcuts: dict[tuple[Any, ...], Callable[[Any], Any]] = {}


def core(name: str, x: Any, axis: Axis, options: Options, out: Any, flag: bool) -> Any:
    """Run a core function. `flag` is its `return_logsumexp` or `keepdims`."""
    return ndarray.core(name, x, axis, options, out, flag)


def plain(name: str, x: Any, axis: Axis) -> Any:
    """Run a core function without options. A layout seen before skips every check."""
    if type(x) is not NumPyArray or type(axis) is not int:
        return core(name, x, axis, Options(), None, False)
    key = (name, axis, x.shape, x.strides, x.dtype)
    run = _shortcuts.get(key)
    if run is None:
        if len(_shortcuts) >= _MOST_SHORTCUTS:
            _shortcuts.clear()
        run = _shortcuts[key] = ndarray.shortcut(name, x, axis)
    return run(x)
