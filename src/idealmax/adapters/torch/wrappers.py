"""The way in for tensors that wrap plain ones: jagged nested tensors, and DTensors.

Each kind has an adapter, loaded on first use. It takes the call apart into calls on plain tensors.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from idealmax.core.axes import reduced_axes
from idealmax.core.loading import load
from idealmax.core.op import AXIS, DTYPE, Arguments, Op, X


def serves(x: Tensor) -> bool:
    return x.layout == torch.jagged or hasattr(x, "placements")


def stand_in(arguments: Arguments) -> Arguments:
    """For `decide`: plain x of the same type and device, as its parts are, and `dtype`."""
    x = arguments[X]
    return (torch.empty(1, dtype=x.dtype, device=x.device), 0, None, None, None, None, arguments[DTYPE])


def apply(op: Op, arguments: Arguments) -> Any:
    x = arguments[X]
    adapter = "idealmax.adapters.torch." + ("jagged" if x.is_nested else "distributed")
    if not is_dynamo_compiling():
        return load(adapter).apply(op, arguments)
    from idealmax.adapters.torch import opaque, traceable

    if x.is_nested and (x.lengths() is not None or x._ragged_idx in reduced_axes(arguments[AXIS], x.ndim)):
        return opaque.outside_graph(adapter, op.name, *arguments)  # it reads the lengths
    return opaque.inside_graph(adapter, op.name, *map(traceable.own_copy, arguments))
