"""Types and devices: how an argument becomes a tensor that can meet x."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

ORDINARY = frozenset((Tensor, torch.nn.Parameter))
"""Any other subclass may want to see the operator."""
CONSTANTS = frozenset((type(None), bool, int, float, str, torch.dtype))
"""The types of arguments that hold no array and cannot change."""
_FLOATS: Any = (float, torch.SymFloat)
_NAMES = {t: str(t).removeprefix("torch.") for t in vars(torch).values() if type(t) is torch.dtype}
_INTEGERS: Any = (int, torch.SymInt)


def type_name(dtype: Any) -> str:
    """NumPy's name for a type of PyTorch's or of its own."""
    if isinstance(dtype, torch.dtype):
        return _NAMES[dtype]
    try:
        return dtype if isinstance(dtype, str) and dtype == "bfloat16" else np.dtype(dtype).name
    except TypeError:
        raise TypeError(f"dtype must be a floating type such as torch.float32, not {dtype!r}") from None


def widest(like: Tensor) -> torch.dtype:
    """The widest floating type on a tensor's device."""
    return torch.float32 if like.is_mps else torch.float64


def other_device(tensor: Tensor, device: Any) -> ValueError:
    return ValueError(
        f"an argument of shape {tuple(tensor.shape)} is on device {tensor.device}, but x is on {device}; "
        "move it with .to(x.device)"
    )


def adopt(value: Any, like: Tensor) -> Tensor:
    """A number, list, array or tensor as a tensor on x's device. Of tensors, only a 0-d CPU one may move."""
    if isinstance(value, _FLOATS):  # a product lets torch.compile keep a changing number symbolic
        return torch.ones((), dtype=widest(like), device=like.device) * value
    if isinstance(value, _INTEGERS):
        return torch.full((), value, device=like.device)
    if not isinstance(value, Tensor):
        value = torch.tensor(np.array(value))
    elif value.device == like.device:
        return value
    elif value.ndim or not value.is_cpu:
        raise other_device(value, like.device)
    dtype = widest(like) if value.dtype is torch.float64 else value.dtype
    return value.to(like.device, dtype, non_blocking=True)


def tensors_among(arguments: Sequence[Any]) -> list[int]:
    """Their places."""
    return [
        at for at, value in enumerate(arguments) if type(value) not in CONSTANTS and isinstance(value, Tensor)
    ]
