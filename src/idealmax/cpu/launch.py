"""Run a kernel on NumPy arrays. Plans are remembered by the arrays' shapes, strides and types."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from idealmax.cpu.dimensions import in_memory_order
from idealmax.cpu.driver import compiled
from idealmax.cpu.geometry import THREAD_BYTES, WAKE_BYTES, lay_out
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.plan import Plan, make_plan
from idealmax.cpu.threads import POOL
from idealmax.cpu.variant import HEADER
from idealmax.rules.backend import LAUNCHES, ORDINARY_SCALES
from idealmax.rules.scores import Scores
from idealmax.rules.thread_count import allowed_threads

Arrays = dict[str, NDArray[Any]]
Run = Callable[[tuple[NDArray[Any], ...]], None]
"""Takes a call's arrays in the order of its plan."""

MOST_PLANS = 4096
EXPANDED_BYTES = 2**19
"""An option that needs several strides along a slice is written out if that takes no more; else gathered."""

_LOWEST, _HIGHEST = ORDINARY_SCALES
_layout = attrgetter("shape", "strides", "dtype")
_runs: dict[tuple[Any, ...], Run] = {}


def operands(scores: Scores) -> Arrays:
    """x and the score options, by the names that kernels know."""
    x, _, scale, _, where, bias, _, _, masked = scores
    arrays = {"x": x}
    if isinstance(scale, float):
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
    """Run `kernel` on a non-empty x, its options and `more` operands. Each thread gets `room` bytes."""
    arrays = operands(scores) | more
    run = _prepared(kernel, scores, arrays, flags, room)
    run(tuple(arrays.values()))
    if (launches := LAUNCHES.get()) is not None:
        launches.append((run, arrays, {name for name in arrays if kernel.role(name) == "scalar"}))


def _prepared(kernel: type[Kernel], scores: Scores, arrays: Arrays, flags: tuple[str, ...], room: int) -> Run:
    _, axes, _, reciprocal, _, _, work, result, _ = scores
    key = (kernel, flags, room, axes, reciprocal, work, result, *arrays, *map(_layout, arrays.values()))
    run = _runs.get(key)
    if run is None:
        if len(_runs) >= MOST_PLANS:
            _runs.clear()
        plan = make_plan(kernel, flags, scores, arrays)
        run = _runs[key] = _with_copies(plan, room, scores, arrays) or _direct(plan, room)
    return run


class Brief(partial[None]):
    """A run that is only the kernel with a fixed header, and over in microseconds."""

    address: int


def _direct(plan: Plan, room: int) -> Run:
    entry, address = compiled(plan.variant)
    most, wakes = plan.bytes // THREAD_BYTES, plan.bytes >= WAKE_BYTES
    geometries = {1: lay_out(plan, room, 1)}
    alone, _, scratch = geometries[1]
    if most <= 1 and not scratch:
        brief = Brief(entry, (alone,) * HEADER)  # it touches no board and no workspace
        brief.address = address
        return brief

    def run(arrays: tuple[NDArray[Any], ...]) -> None:
        allowed = min(most, allowed_threads()) if most > 1 and (POOL.is_hot() or wakes) else 1
        if allowed not in geometries:
            geometries[allowed] = lay_out(plan, room, allowed)
        table, threads, workspace = geometries[allowed]
        if threads > POOL.threads:
            POOL.grow(threads)
        entry((table, POOL.board, np.empty(workspace, np.uint8) if workspace else table), arrays)

    return run


def _with_copies(plan: Plan, room: int, scores: Scores, arrays: Arrays) -> Run | None:
    """Where a slice's axes are not adjacent in an operand, run on a copy in which they are."""
    x, variant = scores.x, plan.variant
    if variant.depth == 1:
        return None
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

    def run(given: tuple[NDArray[Any], ...]) -> None:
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
        _prepared(variant.kernel, bare._replace(x=copies["x"]), copies, variant.flags, room)(
            tuple(copies.values())
        )
        for name in outputs:
            originals[name][...] = copies[name]

    return run
