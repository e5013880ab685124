"""Launching a kernel, on the tensor's device and its current stream. Nothing here waits for the device."""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl

from idealmax.gpu.call import Call, Stream
from idealmax.gpu.plan import MOST_WARPS, Plan, plan_for
from idealmax.gpu.program import Kernel, merge_pieces, reduce_pieces, run_whole, write_pieces
from idealmax.rules.backend import ORDINARY_SCALES
from idealmax.rules.scores import Scores

STATES_PER_WRITE = 128
"""Each program that writes merges up to this many states itself, one to a thread, which saves a launch."""
_STATES_PER_MERGE = 1024

_FLAGS = (tl.constexpr(False), tl.constexpr(True))
Arrays = dict[str, torch.Tensor | None]


def launch(
    kernel: Kernel, scores: Scores, entries: Arrays, per_slice: Arrays, smoothing: float = 0.0
) -> None:
    """Run `kernel`. The arrays are named as `Call`'s streams are, and broadcast against x."""
    x, scale = scores.x, scores.scale
    scales = scale if isinstance(scale, torch.Tensor) else None
    number = 1.0 if scale is None or scales is not None else float(scale)
    full = _present({"x": x, "where": scores.where, "bias": scores.bias, **entries})
    arrays = full | _present({"scale": scales, **per_slice})
    strides = tuple(_broadcast_strides(array, x.ndim) for array in arrays.values())
    fine = scores.result == "float32"
    heavy = fine or scores.where is not None or scores.bias is not None or x.data_ptr() % 16 != 0
    plan = plan_for(tuple(x.shape), scores.axes, strides, len(full), kernel.held, heavy)
    call = Call(
        plan.layout,
        fine=_FLAGS[fine],
        apart=_FLAGS[kernel.apart or "second" in arrays],
        scaled=_FLAGS[scale is not None],
        odd=_FLAGS[scales is not None or not ORDINARY_SCALES[0] <= number <= ORDINARY_SCALES[1]],
        reciprocal=_FLAGS[scores.reciprocal],
        shares=(1.0 - smoothing, float(smoothing)) if smoothing else None,
        **{name: Stream(arrays[name], *steps) for name, steps in zip(arrays, plan.strides, strict=True)},
    )
    # A product and a sum that the compiler fused would no longer show their rounding error.
    options = {"num_warps": plan.warps, "enable_fp_fusion": False}
    if (
        plan.warps == MOST_WARPS
    ):  # left to itself, the assembler may spill to fit two programs on a multiprocessor
        options["maxnreg"] = 128
    with torch.cuda.device_of(x):
        if plan.pieces == 1:
            run_whole[(plan.groups,)](call, number, kernel.load, kernel.reduce, kernel.write, **options)
        else:
            _launch_pieces(kernel, plan, call, number, options)


def _launch_pieces(kernel: Kernel, plan: Plan, call: Call, scale: float, options: dict[str, Any]) -> None:
    def room(pieces: int) -> torch.Tensor:
        return call.x.pointer.new_empty(kernel.fields * plan.layout.slices * pieces, dtype=torch.float64)

    lanes, pieces, states = plan.layout.lanes.value, plan.pieces, room(plan.pieces)
    reduce_pieces[(plan.groups * pieces,)](call, scale, states, pieces, kernel.load, kernel.reduce, **options)
    while pieces > 1 and pieces * lanes > STATES_PER_WRITE:
        fan = _STATES_PER_MERGE // lanes
        fewer = triton.cdiv(pieces, fan)
        merged = room(fewer)
        merge_pieces[(plan.groups * fewer,)](
            call, scale, states, pieces, merged, fan, kernel.fields, kernel.merge, **options
        )
        states, pieces = merged, fewer
    fan = 1 if pieces == 1 else STATES_PER_WRITE // lanes
    write_pieces[(plan.groups * (1 if call.y is None else plan.pieces),)](
        call, scale, states, pieces, fan, kernel.fields, kernel.load, kernel.merge, kernel.write, **options
    )


def _present(arrays: Arrays) -> dict[str, torch.Tensor]:
    """Those that are given. One that is only marked as negated or as zero gets memory with its values."""
    given = ((name, array) for name, array in arrays.items() if array is not None)
    return {name: a.clone() if a.is_neg() or a._is_zerotensor() else a for name, a in given}


def _broadcast_strides(array: torch.Tensor, ndim: int) -> tuple[int, ...]:
    own = (0 if size == 1 else stride for size, stride in zip(array.shape, array.stride(), strict=True))
    return (*(0,) * (ndim - array.ndim), *own)
