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


def _apply(adapter: str, name: str, *arguments: Any) -> Any:
    return load(adapter).apply(OPS[name], arguments)


def _gradients(name: str, arguments: Arguments, types: Types, y: Any, dy: Tensor, wanted: list[int]) -> Any:
    """For compiled autograd, which traces the backward pass of an eager call: a gradient for each of
    `wanted`.
    """
    op, run = OPS[name], load("idealmax.adapters.torch.autograd").run
    by_them = kernels_give(op, arguments, wanted, readable=False)
    found = (by_kernels if by_them else by_derivative)(run, op, list(arguments), types, y, dy, wanted)
    return [found[at] for at in wanted]


inside_graph = torch.compiler.allow_in_graph(_apply)
"""The graph gets the operators that the adapter runs."""
outside_graph = torch.compiler.disable(lambda *call: _apply(*call))
gradients = torch.compiler.allow_in_graph(_gradients)
