"""The shortest ways from the core's signatures to a kernel, for plain NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from numpy import may_share_memory, ndarray

from idealmax.arrays import dispatch
from idealmax.arrays.replay import MOST, known, replayed
from idealmax.rules.axes import Axis
from idealmax.rules.scores import Options

_NO_OPTIONS = Options()


def _unadorned(name: str, x: Any, axis: Axis, options: Options) -> Any:
    return dispatch.core(name, x, axis, options, None, False)


def _miss(name: str, arguments: tuple[Any, Any], key: bytes | None = None) -> Any:
    """Run a call that the compiled front does not know, or that precedes it, and record it."""
    x, axis = arguments
    result = replayed(_unadorned, name, x, axis, _NO_OPTIONS, ())
    if (type(axis) is int or axis is None) and (
        replay := known.get((name, axis, x.shape, x.strides, x.dtype))
    ):
        compiled, records = import_module("idealmax.cpu.front"), _records[name]
        if key is None:
            FRONTS[name] = compiled.front(records, partial(_miss, name))
            return result
        if len(records) >= MOST:
            records.clear()
        records[key] = compiled.record(replay.run, x, axis, result)
    return result


_records: dict[str, dict[bytes, Any]] = {"softmax": {}, "log_softmax": {}, "logsumexp": {}}
FRONTS: dict[str, Callable[[tuple[Any, Any]], Any]] = {name: partial(_miss, name) for name in _records}
"""Each core function without options, for `(x, axis)` where x is exactly an ndarray."""


def plain(name: str, x: Any, axis: Axis) -> Any:
    """Run a core function without options."""
    if type(x) is ndarray:
        return FRONTS[name]((x, axis))
    return dispatch.core(name, x, axis, _NO_OPTIONS, None, False)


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
