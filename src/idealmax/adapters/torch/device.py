"""Tensors that NumPy cannot see, such as a GPU's. Nothing here waits for the device or reads a value."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from array_api_compat import torch as xp
from torch import Tensor

from idealmax.adapters.torch.private import assert_on_device
from idealmax.adapters.torch.tensors import adopt, type_name, widest
from idealmax.core.library import Decision, Library
from idealmax.core.loading import load
from idealmax.core.op import Arguments, Op
from idealmax.core.scores import Scores, mask_of
from idealmax.gpu import card


class Tensors(Library):
    """It notes the checks on values, since a kernel makes its own and only a formula needs them."""

    xp: Any = xp
    type_name: Any = staticmethod(type_name)

    def __init__(self) -> None:
        self.requirements: list[tuple[Callable[[], Tensor], str]] = []

    def adopt(self, value: Any, like: Tensor) -> tuple[Tensor, str, Tensor | None]:
        tensor = value if value is like else adopt(value, like)
        mask = None if tensor is value else mask_of(value)
        return tensor, type_name(tensor.dtype), None if mask is None else adopt(~mask, like)

    def require(self, valid: Callable[[], Tensor], message: str) -> None:
        self.requirements.append((valid, message))

    def enforce(self) -> None:
        while self.requirements:
            valid, message = self.requirements.pop()
            _assert(valid(), message)

    def sum(self, terms: Tensor, divisor: Any = 1) -> Tensor:
        total = terms.sum(dtype=widest(terms))
        if isinstance(divisor, int | float):
            return total if divisor == 1 else total / divisor if divisor else torch.zeros_like(total)
        divisor = divisor if isinstance(divisor, Tensor) else torch.ones_like(total) * divisor  # a SymInt
        return torch.where(divisor == 0, 0.0, total / torch.where(divisor == 0, 1.0, divisor))

    def rounded(self, array: Tensor, type_name: str) -> Tensor:
        return array.to(getattr(torch, type_name))


def _assert(condition: Tensor, message: str) -> None:
    """Have the device itself stop the program unless `condition` holds throughout, as PyTorch's losses do."""
    assert_on_device(condition.all(), f"idealmax: {message}")


@cache
def _kernels() -> dict[str, Any]:
    return vars(load("idealmax.gpu.calls"))


def _obstacle(scores: Scores) -> str | None:
    """Why the GPU's kernels cannot take these scores, or None if they can."""
    if scores.work != "float32" or not scores.x.numel():
        return "the kernels take neither float64 nor empty tensors"
    return card.obstacle(scores.x.device)


def _checked(op: Op, arguments: Arguments) -> tuple[Tensors, Scores, tuple[Any, ...], str | None]:
    """With the name of the kernel that serves the call, if there is one."""
    scores, own = (library := Tensors()).check(op, arguments)
    if isinstance(scale := scores.scale, Tensor):
        name, valid = ("temperature", scale >= 0) if scores.reciprocal else ("theta", scale == scale)
        _assert(valid, f"{name} is NaN or out of range")
        scores = scores._replace(scale=scale.to(widest(scores.x)))
    name = op.kernel_name(own)
    return library, scores, own, name if not _obstacle(scores) and name in _kernels() else None


def decide(op: Op, arguments: Arguments) -> Decision:
    _, scores, _, kernel = _checked(op, arguments)
    reason = _obstacle(scores)
    library = f"torch ({scores.x.device.type if reason else 'cuda'})"
    return Decision(library, scores.result, "gpu" if kernel else None, reason)


def compute(op: Op, arguments: Arguments, places: Any, last: bool = False) -> Any:
    """As `host.compute`."""
    result = _run(op, *_checked(op, arguments))
    return result[-1] if last else result


def _run(op: Op, library: Tensors, scores: Scores, own: Arguments, kernel: str | None) -> Any:
    if kernel:
        return _kernels()[kernel](scores, *own)
    library.enforce()
    result = op.run(library, scores, *own)
    library.enforce()
    return result


def begin(op: Op, arguments: Arguments) -> tuple[Any, Any, Tensor | None]:
    """The result; and what `resume` takes, if the op's forward kernel leaves a state for its backward one."""
    _, scores, own, kernel = call = _checked(op, arguments)
    if not kernel or f"{kernel}_forward" not in _kernels():
        return _run(op, *call), None, None
    result, kept = _kernels()[f"{kernel}_forward"](scores, *own)
    return result, (_kernels()[f"{kernel}_backward"], scores._replace(x=None), own), kept


def resume(call: tuple[Any, ...], kept: Tensor | None, x: Tensor, dy: Tensor) -> Tensor:
    """The gradient for x, in x's type."""
    backward, scores, own = call
    return backward(scores._replace(x=x), dy, kept, *own)
