"""CPU tensors. The compiled binding takes plain calls as they are; others go to NumPy as views."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from idealmax.adapters import numpy
from idealmax.adapters.torch import private, team
from idealmax.adapters.torch.tensors import ORDINARY
from idealmax.adapters.torch.views import (
    as_array,
    as_tensor,
    as_writeable,
    empty_large,
    empty_like,
    known_name,
)
from idealmax.core.library import Decision
from idealmax.core.op import DTYPE, Arguments, Op, X
from idealmax.cpu.guest import GUEST, Guest


def _as_arrays(arguments: Arguments, places: list[int]) -> list[Any]:
    values = list(arguments)
    for at in places:
        values[at] = as_array(values[at])
    if values[DTYPE] is not None:
        values[DTYPE] = known_name(values[DTYPE])
    return values


def _is_plain(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_nested


def _for_a_recipe(arguments: Arguments) -> Arguments | None:
    places = [at for at, value in enumerate(arguments) if type(value) in ORDINARY]
    plain = all(_is_plain(arguments[at]) for at in places)
    return _as_arrays(arguments, places) if plain and X in places else None


_OBJECTS = {
    "tensor": Tensor,
    "parameter": torch.nn.Parameter,
    "dtype_type": torch.dtype,
    "true": True,
    **{name: name for name in ("dtype", "shape", "is_cpu", "requires_grad")},
    **{name: getattr(Tensor, name) for name in ("stride", "data_ptr", "storage_offset", "is_neg")},
    "is_grad_enabled": torch.is_grad_enabled,
    "empty": private.empty,
    "empty_large": empty_large,
}
_TORCH = Guest(_OBJECTS, _for_a_recipe, partial(getattr, torch), team.threads, empty_like)

BINDINGS: dict[Op, Callable[..., Any]] = numpy.Bindings(_TORCH)
"""They also decline a call that autograd must see."""


def compute(op: Op, arguments: Arguments, places: list[int], out: Any = None, last: bool = False) -> Any:
    """Run an op within PyTorch's thread count.

    `places` are those of the tensors among the arguments. `last` drops all results but the last.
    """
    if (y := BINDINGS[op](*arguments) if out is None else BINDINGS[op](*arguments, out)) is not None:
        return y[-1] if last else y
    values = _as_arrays(arguments, places)
    if out is not None:
        in_place, out = out is arguments[X], as_writeable(out)
        values[X] = out if in_place else values[X]
    token = GUEST.set(_TORCH)
    try:
        y = numpy.apply(op, values, out)
    finally:
        GUEST.reset(token)
    result, x = as_tensor(y[-1] if last else y), values[X]
    return result if x.flags.c_contiguous else _reductions_contiguous(result, x.shape)


def decide(op: Op, arguments: Arguments) -> Decision:
    places = [at for at, value in enumerate(arguments) if isinstance(value, Tensor)]
    return numpy.decide(op, _as_arrays(arguments, places))._replace(library="torch")


def _reductions_contiguous(result: Any, shape: tuple[int, ...]) -> Any:
    """As PyTorch's own are, so that `view` works on them."""
    if isinstance(result, tuple):
        return tuple(_reductions_contiguous(part, shape) for part in result)
    return result if result.shape == shape else result.contiguous()
