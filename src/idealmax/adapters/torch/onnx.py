"""Under `torch.onnx.export`, each operator turns into its op's formula, which standard ONNX operators
express.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from functools import partial
from math import frexp
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from idealmax.adapters.torch.device import Tensors
from idealmax.core.op import OWN, Op
from idealmax.core.scores import Options
from idealmax.core.space import quiet


def register(op: Op, library: torch.library.Library) -> None:
    """Without PyTorch's private mode, the exporter refuses the operator and all else works."""
    with suppress(ImportError):
        from torch._subclasses.functional_tensor import FunctionalTensorMode

        name = f"idealmax::{op.name}"
        torch.library.register_torch_dispatch(name, FunctionalTensorMode, partial(_lower, op), lib=library)


def _lower(op: Op, mode: Any, operator: Any, types: Any, arguments: Any, keywords: Any) -> Any:
    """What the operator does while `torch.export` functionalises a graph: the exporter's last step."""
    if "torch.onnx" not in sys.modules or not torch.onnx.is_in_onnx_export():
        return mode.__torch_dispatch__(operator, types, arguments, keywords)
    with mode, _WithinOnnx():
        # The options skip their checks, which take only fixed shapes.
        library, (x, axes, theta, temperature, where, bias, dtype) = Tensors(), arguments[:OWN]
        scores = library.unwrap(x, axes, Options(dtype=dtype))._replace(
            scale=theta if temperature is None else temperature,
            reciprocal=temperature is not None,
            where=where,
            bias=bias,
        )
        scores, own = library.check_own(op, scores, arguments[OWN:])
        return op.run(library, scores, *own)


def _log1p(a: Tensor) -> Tensor:
    """The quotient undoes the rounding of `1 + a`."""
    total = 1 + a
    return torch.where(total == 1, a, torch.where(total == torch.inf, a, total.log() * (a / (total - 1))))


def _expm1(a: Tensor) -> Tensor:
    """Likewise."""
    power = a.exp()
    careful = torch.where(power == 1, a, (power - 1) * (a / power.log()))
    return torch.where(a.abs() < 1, careful, power - 1)


@quiet
def _is_wide(value: Any) -> bool:
    """The exporter rounds every Python number to float32, even on its way to float64."""
    return isinstance(value, float) and value == value and float(np.float32(value)) != value


def _exact(value: float) -> Tensor:
    """From an integer and powers of two, since no constant tensor may join the graph this late."""
    fraction, exponent = frexp(value)
    number, exponent = torch.full((), int(fraction * 2**53)).double(), exponent - 53
    while exponent:
        step = max(-100, min(exponent, 100))
        number, exponent = number * 2.0**step, exponent - step
    return number


def constant(value: float) -> Tensor | float:
    """A θ or temperature in the form in which an exported program keeps all its digits."""
    exporting = getattr(torch.compiler, "is_exporting", bool)()
    return torch.tensor(value, dtype=torch.float64) if exporting and _is_wide(value) else value


class _WithinOnnx(TorchFunctionMode):
    """Replaces what the exporter lacks. Its own `log1p` and `expm1` would lose a small result's digits."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        # It refuses a stable sort, although every sort becomes TopK, which is stable.
        keywords = {name: value for name, value in (keywords or {}).items() if name != "stable"}
        if function is torch.full:
            shape, value = arguments
            return (
                function(shape, 1, **keywords) * _exact(value)
                if _is_wide(value)
                else function(shape, value, **keywords)
            )
        arguments = [_exact(value) if _is_wide(value) else value for value in arguments]
        return {torch.log1p: _log1p, torch.expm1: _expm1}.get(function, function)(*arguments, **keywords)
