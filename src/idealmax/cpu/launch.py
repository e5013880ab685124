"""Run a kernel on NumPy arrays. Plans are remembered by the arrays' shapes, strides and types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from idealmax.cpu.dimensions import in_memory_order
from idealmax.cpu.driver import compiled
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.plan import Plan
from idealmax.cpu.theta import ORDINARY
from idealmax.cpu.threads import POOL
from idealmax.rules.scores import Scores
from idealmax.rules.thread_count import get_num_threads

Arrays = dict[str, NDArray[Any]]
Run = Callable[..., None]
"""Takes a call's arrays in the order of its plan."""

MOST_PLANS = 4096
EXPANDED_BYTES = 2**19
"""An option that needs several strides along a slice is written out if that takes no more; else gathered."""

_LOWEST, _HIGHEST = 2.0**-ORDINARY, 2.0**ORDINARY
_runs: dict[tuple[Any, ...], Run] = {}


def operands(scores: Scores) -> Arrays:
    """x and the score options, by the names that kernels know."""
    x, _, scale, _, where, bias, _, _, masked = scores
    arrays = {"x": x}
    if type(scale) is float:
        arrays["scale" if _LOWEST <= scale <= _HIGHEST else "any_scale"] = np.array(scale)
    elif scale is not None:
        arrays["any_scale"] = scale.reshape((1,) * (x.ndim - scale.ndim) + scale.shape)
    if where is not None:
        arrays["where"] = where
    if masked is not None:
        arrays["masked"] = masked
    if bias is not None:
        arrays["bias"] = bias
    return arrays


def launch(kernel: type[Kernel], scores: Scores, more: Arrays, *flags: str, room: int = 0) -> None:
    """Run `kernel` on the scores and on `more` operands. x must not be empty. Each thread gets `room` bytes."""
    arrays = operands(scores) | more
    prepared(kernel, scores, arrays, (*flags, "reciprocal") if scores.reciprocal else flags, room)(
        *arrays.values()
    )


def prepared(
    kernel: type[Kernel], scores: Scores, arrays: Arrays, flags: tuple[str, ...], room: int = 0
) -> Run:
    layouts = [(name, array.shape, array.strides, array.dtype) for name, array in arrays.items()]
    key = (kernel, flags, room, scores.axes, scores.work, scores.result, *layouts)
    run = _runs.get(key)
    if run is None:
        if len(_runs) >= MOST_PLANS:
            _runs.clear()
        plan = Plan(kernel, flags, room, scores, arrays)
        run = _runs[key] = _with_copies(plan, scores, arrays) or _direct(plan)
    return run


def _direct(plan: Plan) -> Run:
    entry, most, wakes = compiled(plan.variant), plan.most_threads, plan.wakes
    geometries = {1: plan.geometry(1)}
    alone, _, scratch = geometries[1]
    if most == 1 and not scratch:
        return lambda *arrays: entry((alone, alone, alone, *arrays))  # it touches no board and no workspace

    def run(*arrays: NDArray[Any]) -> None:
        allowed = min(most, get_num_threads()) if most > 1 and (POOL.is_hot() or wakes) else 1
        if allowed not in geometries:
            geometries[allowed] = plan.geometry(allowed)
        table, threads, workspace = geometries[allowed]
        if threads > POOL.threads:
            POOL.grow(threads)
        entry((table, POOL.board, np.empty(workspace, np.uint8) if workspace else table, *arrays))

    return run


def _with_copies(plan: Plan, scores: Scores, arrays: Arrays) -> Run | None:
    """Where a slice's axes are not adjacent in an operand, run on a copy in which they are."""
    x, variant = scores.x, plan.variant
    kept = [axis for axis in range(x.ndim) if axis not in scores.axes or x.shape[axis] == 1]
    order = kept + in_memory_order(x, scores.axes)
    shapes = {}
    for operand in variant.operands:
        if operand.nested:
            array = arrays[operand.name]
            own = (1,) * (x.ndim - array.ndim) + array.shape
            shape = [own[axis] if axis in kept else x.shape[axis] for axis in order]
            if operand.name not in ("where", "bias") or np.prod(shape) * array.itemsize <= EXPANDED_BYTES:
                shapes[operand.name] = shape
    if not shapes:
        return None
    names, back, bare = (
        list(arrays),
        np.argsort(order),
        scores._replace(x=None, scale=None, where=None, bias=None, masked=None),
    )
    outputs = [operand.name for operand in variant.operands if operand.role == "write" and operand.nested]

    def run(*given: NDArray[Any]) -> None:
        originals = dict(zip(names, given, strict=True))
        copies = dict(originals)
        for name, shape in shapes.items():
            dtype, first = originals[name].dtype, variant.streams[0]
            if name in outputs and shapes.get(first) == shape and copies[first].dtype == dtype:
                copies[name] = copies[first]
            else:
                copies[name] = np.empty(shape, dtype).transpose(back)
                if name not in outputs:
                    copies[name][...] = originals[name]
        prepared(variant.kernel, bare._replace(x=copies["x"]), copies, variant.flags, plan.room)(
            *copies.values()
        )
        for name in outputs:
            originals[name][...] = copies[name]

    return run
