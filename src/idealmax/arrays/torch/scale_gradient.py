"""The first derivative for an ordinary θ or temperature, from the kernels' gradient for x.

The result depends on both only through `θ·z`, for `z = x + bias`. So `θ·dθ = Σ z·dx = −T·dT`. This takes far
fewer passes than `derivatives`, but says nothing at θ = 0.
"""

from __future__ import annotations

from math import inf
from typing import Any

import torch
from torch import Tensor

from idealmax.arrays.torch.derivatives import SHIFTING
from idealmax.arrays.torch.operations import COMMON, TEMPERATURE, THETA, X
from idealmax.arrays.torch.tensors import adopt
from idealmax.rules.axes import reduced_axes

_LOWEST, _HIGHEST = 1e-6, 1e6  # within these, dx neither underflows nor overflows much before dx/θ would


def applies(name: str, arguments: list[Any]) -> bool:
    """It reads the scale, so only on the CPU. KL has two gradients, and segments have no common peak."""
    x, scale = arguments[X], arguments[THETA if arguments[TEMPERATURE] is None else TEMPERATURE]
    if not (x.is_cpu and x.ndim and x.numel()) or name == "kl_divergence" or name.startswith("segment_"):
        return False
    return bool(((scale >= _LOWEST) & (scale <= _HIGHEST)).all())


def from_dx(name: str, arguments: list[Any], dx: Tensor) -> Tensor:
    x, axis, theta, temperature, where, bias, _ = arguments[:COMMON]
    axes, z = reduced_axes(axis, x.ndim), x.to(dx.dtype)

    def total(terms: Tensor) -> Tensor:
        return terms.sum(axes, keepdim=True) if axes else terms

    if bias is not None:
        z = z + adopt(bias, x).to(dx.dtype)
    if where is not None:
        z = torch.where(adopt(where, x), z, -inf)
    # Unless the result shifts with the scores, Σ dx is 0, and centring avoids a cancellation.
    terms = z * dx if name in SHIFTING or not axes else (z - z.amax(axes, keepdim=True)).mul_(dx)
    product = total(terms.nan_to_num_(0.0, 0.0, 0.0))  # an infinite entry adds nothing
    product = torch.where(total(dx).isnan(), torch.nan, product)
    scale = theta if temperature is None else -temperature
    return (product / scale).sum_to_size(scale.shape)
