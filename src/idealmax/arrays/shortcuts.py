"""The core's calls: straight to the compiled front if that takes them, else to the array's library."""

from __future__ import annotations

from typing import Any

from numpy import ndarray

from idealmax.arrays import dispatch
from idealmax.arrays.direct import Direct
from idealmax.rules.axes import Axis
from idealmax.rules.scores import Options

DIRECT = {name: Direct(name) for name in ("softmax", "log_softmax", "logsumexp")}
_NO_OPTIONS = Options()


def plain(name: str, x: Any, axis: Axis) -> Any:
    """Run a core function without options."""
    return core(name, x, axis, _NO_OPTIONS, None, False)


def core(name: str, x: Any, axis: Axis, options: tuple[Any, ...], out: Any, flag: bool) -> Any:
    """Run a core function. `options` are those of `Options`; `flag` is `return_logsumexp` or `keepdims`."""
    if type(x) is ndarray and (result := DIRECT[name].run(x, axis, *options, flag, out)) is not None:
        return result
    return dispatch.core(name, x, axis, Options(*options), out, flag)
