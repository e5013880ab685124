"""Under `torch.onnx.export`, each operator turns into its op's formula, which standard ONNX operators
express.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from idealmax.adapters.torch.device import Tensors
from idealmax.core.op import OWN, Op
from idealmax.core.scores import Options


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


class _WithinOnnx(TorchFunctionMode):
    """Replaces what the exporter lacks. Its own `log1p` and `expm1` would lose a small result's digits."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        # It refuses a stable sort, although every sort becomes TopK, which is stable.
        keywords = {name: value for name, value in (keywords or {}).items() if name != "stable"}
        return {torch.log1p: _log1p, torch.expm1: _expm1}.get(function, function)(*arguments, **keywords)
