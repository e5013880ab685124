"""CPU tensors: the kernels see them as NumPy arrays over the same memory."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import torch
from numpy import from_dlpack, ndarray
from torch import Tensor, bfloat16, from_numpy, get_num_threads
from torch._C import _to_dlpack

from idealmax.adapters import numpy
from idealmax.adapters.numpy import BINDINGS
from idealmax.adapters.torch.tensors import other_device, type_name
from idealmax.core.dtypes import as_float
from idealmax.core.library import Decision
from idealmax.core.loading import load
from idealmax.core.op import DTYPE, Arguments, Op, X
from idealmax.core.thread_count import CAP

_USUAL = {torch.float16, torch.float32, torch.float64, torch.int64, torch.bool}
_THREADED = 8192  # no kernel shares fewer entries among threads
_INT16 = np.dtype(np.int16)


class _Loan:
    """Lends a tensor's memory to NumPy. `Tensor.numpy` would forbid resizing that tensor ever after."""

    __slots__ = ("tensor",)
    tensor: Tensor

    def __dlpack__(self, dl_device: Any = None, copy: Any = None, max_version: Any = None) -> Any:
        return _to_dlpack(self.tensor)


@cache
def _bfloat16() -> np.dtype[Any]:
    try:
        return np.dtype(load("ml_dtypes").bfloat16)
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            "bfloat16 on the CPU needs ml_dtypes: pip install 'idealmax[torch]'"
        ) from None


def as_array(tensor: Tensor) -> Any:
    """A read-only view."""
    if not tensor.is_cpu:
        raise other_device(tensor, "cpu")
    if tensor.is_neg() or tensor._is_zerotensor():  # its memory does not hold its values
        tensor = tensor.clone()
    loan: Any = _Loan()
    loan.tensor = tensor
    if tensor.dtype not in _USUAL:
        if tensor.dtype is bfloat16:
            loan.tensor = tensor.view(torch.int16)
            return from_dlpack(loan).view(_bfloat16())
        if tensor.is_floating_point() or tensor.is_complex():
            as_float(type_name(tensor.dtype), "a tensor")
    return from_dlpack(loan)


def as_tensor(result: Any) -> Any:
    """An array, a NumPy scalar or a pair of them."""
    if type(result) is not ndarray:
        if isinstance(result, tuple):
            return tuple(map(as_tensor, result))
        result = np.asarray(result)
    return from_numpy(result) if result.dtype.kind != "V" else from_numpy(result.view(_INT16)).view(bfloat16)


def _named(dtype: Any) -> str:
    if (name := type_name(dtype)) == "bfloat16":
        _bfloat16()
    return name


def _writeable(out: Tensor) -> Any:
    if out.dtype is bfloat16:
        return out.detach().view(torch.int16).numpy().view(_bfloat16())
    return out.detach().numpy()


def compute(op: Op, arguments: Arguments, places: list[int], out: Any = None, last: bool = False) -> Any:
    """Run an op within PyTorch's thread count.

    `places` are those of the tensors among the arguments. `last` drops all results but the last.
    """
    values = list(arguments)
    for at in places:
        values[at] = as_array(values[at])
    if values[DTYPE] is not None:
        values[DTYPE] = _named(values[DTYPE])
    if out is not None:
        in_place, out = out is arguments[X], _writeable(out)
        values[X] = out if in_place else values[X]
    if (x := values[X]).size < _THREADED:
        if out is not None or (y := BINDINGS[op](*values)) is None:  # as `numpy.apply` would, a call sooner
            y = numpy.apply(op, values, out)
        y = y[-1] if last else y
        return from_numpy(y) if type(y) is ndarray and y.itemsize > 2 else as_tensor(y)
    token = CAP.set(get_num_threads())
    try:
        y = numpy.apply(op, values, out)
    finally:
        CAP.reset(token)
    result = as_tensor(y[-1] if last else y)
    return result if x.flags.c_contiguous else _reductions_contiguous(result, x.shape)


def decide(op: Op, arguments: Arguments) -> Decision:
    values = [as_array(value) if isinstance(value, Tensor) else value for value in arguments]
    values[DTYPE] = None if values[DTYPE] is None else _named(values[DTYPE])
    return numpy.decide(op, values)._replace(library="torch")


def _reductions_contiguous(result: Any, shape: tuple[int, ...]) -> Any:
    """As PyTorch's own are, so that `view` works on them."""
    if isinstance(result, tuple):
        return tuple(_reductions_contiguous(part, shape) for part in result)
    return result if result.shape == shape else result.contiguous()
