"""Between CPU tensors and NumPy's views of them, for the calls that Python checks and launches.

`Tensor.numpy` and `torch.from_numpy` would leave a tensor that can never be resized.
"""

from __future__ import annotations

import ctypes
import mmap
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy import from_dlpack, ndarray
from torch import Tensor, bfloat16, from_numpy
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from idealmax.adapters.torch import private
from idealmax.adapters.torch.tensors import other_device, type_name
from idealmax.core.dtypes import as_float
from idealmax.core.loading import load
from idealmax.core.numpy_types import name_of, named

_USUAL = {torch.float16, torch.float32, torch.float64, torch.int64, torch.bool}
_INT16 = np.dtype(np.int16)
_HUGE_PAGE = 2**21


class _Loan:
    """Lends a tensor's memory to NumPy: to read by DLPack, or to write by the slower array interface."""

    __slots__ = ("__array_interface__", "tensor")
    __array_interface__: dict[str, Any]
    tensor: Tensor

    def __dlpack__(self, dl_device: Any = None, copy: Any = None, max_version: Any = None) -> Any:
        return to_dlpack(self.tensor)


@cache
def _bfloat16() -> np.dtype[Any]:
    try:
        return np.dtype(load("ml_dtypes").bfloat16)
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            "bfloat16 on the CPU needs ml_dtypes: pip install 'idealmax[torch]'"
        ) from None


def known_name(dtype: Any) -> str:
    """A name for a type, which NumPy then knows."""
    if (name := type_name(dtype)) == "bfloat16":
        _bfloat16()
    return name


def holds_its_values(tensor: Tensor) -> bool:
    """A negated view's memory does not, and autograd's zeros have none."""
    return not tensor.is_neg() and tensor.data_ptr() != tensor.storage_offset() * tensor.itemsize


def as_array(tensor: Tensor) -> Any:
    """A read-only view."""
    if not tensor.is_cpu:
        raise other_device(tensor, "cpu")
    if tensor.layout is not torch.strided or tensor.is_nested:
        kind = "nested" if tensor.is_nested else tensor.layout
        raise TypeError(f"an argument is a {kind} tensor, which idealmax does not take there; make it dense")
    loan: Any = _Loan()
    loan.tensor = tensor = tensor if holds_its_values(tensor) else tensor.clone()
    if tensor.dtype not in _USUAL:
        if tensor.dtype is bfloat16:
            loan.tensor = tensor.view(torch.int16)
            return from_dlpack(loan).view(_bfloat16())
        if tensor.is_floating_point() or tensor.is_complex():
            as_float(type_name(tensor.dtype), "a tensor")
    return from_dlpack(loan)


def as_writeable(tensor: Tensor) -> Any:
    """A view whose base's base is the loan."""
    dtype, loan = named(known_name(tensor.dtype)), _Loan()
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    loan.tensor = tensor
    loan.__array_interface__ = {
        "version": 3,
        "typestr": f"|V{dtype.itemsize}",
        "data": (tensor.data_ptr(), False),
        "shape": tuple(tensor.shape),
        "strides": tuple([stride * dtype.itemsize for stride in tensor.stride()]),
    }
    return np.asarray(loan).view(dtype)


def empty_like(array: Any) -> Any:
    """A view of a new tensor, which `as_tensor` finds again."""
    strides = tuple([stride // array.itemsize for stride in array.strides])
    return as_writeable(empty_large(array.shape, strides, getattr(torch, name_of(array.dtype))))


def empty_large(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """With huge pages where Linux has them. Faulting in small ones takes longer than a softmax."""
    tensor = private.empty(shape, strides, dtype)
    if tensor.nbytes >= 2 * _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        _madvise()(tensor.data_ptr() + skipped, tensor.nbytes - skipped, mmap.MADV_HUGEPAGE)
    return tensor


@cache
def _madvise() -> Any:
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    return prototype(("madvise", ctypes.CDLL(None)))


def as_tensor(result: Any) -> Any:
    """An array, a NumPy scalar or a tuple of them. Unless `empty_like` made it, it is copied."""
    if type(result) is not ndarray:
        if isinstance(result, tuple):
            return tuple(map(as_tensor, result))
        result = np.asarray(result)
    loan = getattr(whole := result.base, "base", None)
    if type(loan) is _Loan and (result.shape, result.strides) == (whole.shape, whole.strides):
        return loan.tensor
    if result.dtype.kind != "V":
        return from_numpy(result).clone()
    return from_numpy(result.view(_INT16)).view(bfloat16).clone()
