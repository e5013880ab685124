"""Run a kernel on arrays that have been checked.

They are NumPy's, or a compiler's stand-ins: under `jax.jit` a launch is *traced*, and becomes a step of the
compiled program. So that a function in `calls/` serves both, it lets `launch` make its results, and between
launches uses only operators, indexing and methods such as `reshape`. It may read values, or write to an
array, only where `is_traced` says no. One that cannot do without is marked `never_traced`, and JAX takes its
formula.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, singledispatch
from math import prod
from typing import Any, TypeVar

import numpy as np

from idealmax.core.backend import ORDINARY_SCALES
from idealmax.core.scores import Scores
from idealmax.cpu import runtime
from idealmax.cpu.binding.recipe import Fit, Source, Step, X
from idealmax.cpu.gathering import launch_gathering, would_thrash
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.results import Array, New
from idealmax.cpu.signature import Types, signature_for

Arrays = dict[str, Any]
F = TypeVar("F")

EXPANDED_BYTES = 2**19
"""An option that needs several strides along a slice is written out if that takes no more; else gathered."""

_LOWEST, _HIGHEST = ORDINARY_SCALES
_ROOM = 2  # its place among the binding's arguments: x, the axes, the room, and the other operands
_FLOAT64 = np.dtype(np.float64)


def operands(scores: Scores) -> dict[str, Any]:
    """The score options, by the names that kernels know."""
    x, _, scale, _, where, bias, _, _, masked = scores
    given: dict[str, Any] = {}
    if isinstance(scale, float):
        given = {"scale": scale} if _LOWEST <= scale <= _HIGHEST else {"any_scale": np.array(scale)}
    elif scale is not None:
        given["any_scale"] = scale.reshape((1,) * (x.ndim - scale.ndim) + scale.shape)
    if where is not None:
        given["where"] = where
    if masked is not None:
        given["masked"] = masked
    if bias is not None:
        given["bias"] = bias
    return given


def launch(kernel: type[Kernel], scores: Scores, more: Arrays, *flags: str, room: int = 0) -> Arrays:
    """Run `kernel` on a non-empty x, its options and `more` operands. Each thread gets `room` bytes.

    Returns `more`, with an array in place of each `New`.
    """
    if type(scores.x) is not np.ndarray:
        return trace(scores.x, kernel, scores, more, flags, room)
    more = {name: item.allocate(scores) if type(item) is New else item for name, item in more.items()}
    if would_thrash(kernel, scores):
        launch_gathering(kernel, scores, more, lambda block, arrays: _run(kernel, block, arrays, flags, room))
    else:
        _run(kernel, scores, more, flags, room)
    return more


@singledispatch
def trace(
    x: Any, kernel: type[Kernel], scores: Scores, more: Arrays, flags: tuple[str, ...], room: int
) -> Arrays:
    """`launch` for stand-ins. Their library's adapter registers how."""
    raise TypeError(f"a kernel cannot run on a {type(x).__name__}")


def is_traced(scores: Scores) -> bool:
    return type(scores.x) is not np.ndarray


def never_traced(function: F) -> F:
    function.never_traced = True  # type: ignore[attr-defined]
    return function


def _run(kernel: type[Kernel], scores: Scores, more: Arrays, flags: tuple[str, ...], room: int) -> None:
    x, axes, _, reciprocal, _, _, work, result, _ = scores
    given, types = operands(scores) | more, (reciprocal, work, result)
    nested = _bindings(kernel, flags, types, False, *given)(x, axes, room, *given.values())
    if nested is not None:
        copies = _with_adjacent_axes(kernel, {"x": x} | given, axes, nested)
        _bindings(kernel, flags, types, True, *given)(copies["x"], axes, room, *map(copies.get, given))
        for name in nested:
            if kernel.role(name) == "write":
                given[name][...] = copies[name]


def _new_binding(
    kernel: type[Kernel], flags: tuple[str, ...], types: Types, gathers: bool, *names: str
) -> Callable[..., Any]:
    def learn(key: int, x: Array, axes: tuple[int, ...], room: int, *given: Any) -> None:
        dtypes, steps = [("x", x.dtype)], [Step[int](Source.ARRAY, Fit.CHECKED, X)]
        for place, (name, value) in enumerate(zip(names, given, strict=True), _ROOM + 1):
            assert name == "scale" or type(value) is np.ndarray, f"{name} is a {type(value)}"
            fit = Fit.CHECKED_SLICES if kernel.role(name) == "slice" else Fit.CHECKED
            steps.append(Step(Source.SCALE if name == "scale" else Source.ARRAY, fit, place))
            dtypes.append((name, _FLOAT64 if name == "scale" else value.dtype))
        signature_for(kernel, flags, types, tuple(dtypes), gathers).teach(head, key, steps, room=_ROOM)

    binding, head = runtime.new_binding(learn)
    return binding


_bindings: Callable[..., Callable[..., Any]] = cache(_new_binding)


def _with_adjacent_axes(
    kernel: type[Kernel], given: Arrays, axes: tuple[int, ...], nested: list[str]
) -> Arrays:
    """For operands in which a slice's axes are `nested` among others, copies in which they adjoin."""
    x, copies = given["x"], dict(given)
    along = sorted((a for a in axes if x.shape[a] > 1), key=lambda a: -abs(x.strides[a]) or -(2**63))
    order = [axis for axis in range(x.ndim) if axis not in along] + along
    for name in nested:
        array, written = given[name], kernel.role(name) == "write"
        padded = (1,) * (x.ndim - array.ndim) + array.shape
        shape = [x.shape[axis] if axis in along else padded[axis] for axis in order]
        if written and copies["x"] is not x and x.dtype == array.dtype:
            copies[name] = copies["x"]
        elif name not in ("where", "bias") or prod(shape) * array.itemsize <= EXPANDED_BYTES:
            copies[name] = np.empty(shape, array.dtype).transpose(np.argsort(order))
            if not written:
                copies[name][...] = array
    return copies
