"""The shortest ways from the core's signatures to a kernel, for plain NumPy arrays."""

from __future__ import annotations

from typing import Any

from numpy import may_share_memory, ndarray

from idealmax.arrays import dispatch
from idealmax.arrays.replay import REPLAY
from idealmax.rules.axes import Axis
from idealmax.rules.scores import Options

_NO_OPTIONS = Options()


def unadorned(name: str, x: Any, axis: Axis, options: Options = _NO_OPTIONS) -> Any:
    """A core function with no `out` and no flag, in full."""
    return dispatch.core(name, x, axis, options, None, False)


def plain(name: str, x: Any, axis: Axis) -> Any:
    """Run a core function without options. `api.core` spells this out, to save a tenth of a tiny call."""
    return REPLAY[0]((unadorned, name, x, axis)) if type(x) is ndarray else unadorned(name, x, axis)


def core(name: str, x: Any, axis: Axis, options: tuple[Any, ...], out: Any, flag: bool) -> Any:
    """Run a core function. `options` are those of `Options`; `flag` is `return_logsumexp` or `keepdims`."""
    if type(x) is ndarray and (out is None or _is_safe(out, x, options, name)):
        return REPLAY[0]((dispatch.core, name, x, axis, *options, out, flag))
    return dispatch.core(name, x, axis, Options(*options), out, flag)


def _is_safe(out: Any, x: Any, options: tuple[Any, ...], name: str) -> bool:
    """What `out`'s layout does not tell: whether it is writeable, and overlaps no input but as x itself."""
    if type(out) is not ndarray or not out.flags.writeable:
        return False
    for option in options[2:4]:
        if type(option) is ndarray and may_share_memory(out, option):
            return False
    return name != "logsumexp" if out is x else not may_share_memory(out, x)
