"""The shortest ways from the core's signatures to a kernel, for plain NumPy arrays."""

from __future__ import annotations

from typing import Any

from numpy import empty, empty_like, may_share_memory, ndarray

from idealmax.arrays import dispatch
from idealmax.arrays.replay import known, replayed
from idealmax.rules.axes import Axis
from idealmax.rules.scores import Options

_NO_OPTIONS = Options()


def _unadorned(name: str, x: Any, axis: Axis, options: Options) -> Any:
    return dispatch.core(name, x, axis, options, None, False)


def plain(name: str, x: Any, axis: Axis) -> Any:
    """Run a core function without options."""
    if type(x) is not ndarray:
        return dispatch.core(name, x, axis, _NO_OPTIONS, None, False)
    if type(axis) is int or axis is None:
        try:
            run, shape, dtype, scalar = known[name, axis, x.shape, x.strides, x.dtype][5]  # type: ignore[index, misc]
        except (KeyError, TypeError):
            pass
        else:
            run((x, result := empty_like(x, dtype) if shape is None else empty(shape, dtype)))
            return result[()] if scalar else result
    return replayed(_unadorned, name, x, axis, _NO_OPTIONS, ())


def core(name: str, x: Any, axis: Axis, options: tuple[Any, ...], out: Any, flag: bool) -> Any:
    """Run a core function. `options` are those of `Options`; `flag` is `return_logsumexp` or `keepdims`."""
    if out is None or _is_safe(out, x, options, name):
        return replayed(dispatch.core, name, x, axis, options, (out, flag))
    return dispatch.core(name, x, axis, Options(*options), out, flag)


def _is_safe(out: Any, x: Any, options: tuple[Any, ...], name: str) -> bool:
    """What `out`'s layout does not tell: whether it is writeable, and overlaps no input but as x itself."""
    if type(out) is not ndarray or type(x) is not ndarray or not out.flags.writeable:
        return False
    for option in options[2:4]:
        if type(option) is ndarray and may_share_memory(out, option):
            return False
    return name != "logsumexp" if out is x else not may_share_memory(out, x)
