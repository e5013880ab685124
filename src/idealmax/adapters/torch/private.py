"""PyTorch's private names, which make calls faster. Where a release lacks one, the public route is taken.

That route is the registered operator inside an `autograd.Function`. It is right whatever is watching, so a
question about that which cannot be asked is answered with yes.
"""

from __future__ import annotations

from functools import reduce
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor


def _find(path: str, otherwise: Any) -> Any:
    try:
        return reduce(getattr, path.split("."), torch)
    except AttributeError:
        return otherwise


def _yes(*_: Any) -> bool:
    return True


def _empty(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")


def _assert(condition: Tensor, message: str) -> None:
    """Unlike PyTorch's, it waits for the device."""
    if not condition.is_meta and not condition:
        raise RuntimeError(message)


is_tracing = _find("_C._is_tracing", torch.jit.is_tracing)  # type: ignore[attr-defined]
may_autocast = _find("_C._is_any_autocast_enabled", _yes)
may_transform = _find("_C._are_functorch_transforms_active", _yes)
dispatch_modes = _find("_C._len_torch_dispatch_stack", _yes)
may_be_batched = _find("_C._functorch.is_legacy_batchedtensor", _yes)
empty = _find("_C._dynamo.guards._empty_strided_cpu", _empty)
assert_on_device = _find("_assert_async", _assert)

forward_ad: Any = torch.autograd.forward_ad
"""Its `_current_level` is negative outside forward mode."""
if _find("autograd.forward_ad._current_level", None) is None:
    forward_ad = SimpleNamespace(_current_level=0)

SEES_WATCHERS = _yes not in (may_transform, dispatch_modes) and forward_ad is torch.autograd.forward_ad
"""If not, every call takes the public route."""

_transforms = _find("_C._functorch.get_interpreter_stack", None)
_JVP = _find("_C._functorch.TransformType.Jvp", None)


def forward_transforms() -> int:
    """How many of `torch.func`'s are known to be active."""
    return sum(level.key() == _JVP for level in _transforms() or ()) if _transforms and _JVP else 0
