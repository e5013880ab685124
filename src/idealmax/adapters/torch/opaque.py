"""Calls that `torch.compile` makes without tracing their Python.

It is imported only while compiling, and names its callers' modules, which in turn import it.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from idealmax.adapters.torch.gradients import Types, by_derivative, by_kernels, kernels_give
from idealmax.core.loading import load
from idealmax.core.op import OPS, Arguments


@torch.compiler.allow_in_graph
def inside_graph(adapter: str, name: str, *arguments: Any) -> Any:
    """The graph gets the operators that an adapter's `apply` runs."""
    return load(adapter).apply(OPS[name], arguments)


@torch.compiler.disable
def outside_graph(adapter: str, name: str, *arguments: Any) -> Any:
    return inside_graph(adapter, name, *arguments)


@torch.compiler.allow_in_graph
def gradients(name: str, arguments: Arguments, types: Types, y: Any, dy: Tensor, wanted: list[int]) -> Any:
    """For compiled autograd, which traces the backward pass of an eager call: a gradient for each of
    `wanted`.
    """
    op, run = OPS[name], load("idealmax.adapters.torch.autograd").run
    by_them = kernels_give(op, arguments, wanted, readable=False)
    found = (by_kernels if by_them else by_derivative)(run, op, list(arguments), types, y, dy, wanted)
    return [found[at] for at in wanted]
