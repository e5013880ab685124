"""CPU tensors: the kernels see them as NumPy arrays over the same memory."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import torch
from numpy import from_dlpack, ndarray
from torch import Tensor, bfloat16, from_numpy, get_num_threads
from torch.utils.dlpack import to_dlpack

from idealmax.arrays import numpy_library, shortcuts
from idealmax.arrays.torch.tensors import other_device, type_name
from idealmax.rules.axes import Axis
from idealmax.rules.scores import Options
from idealmax.rules.thread_count import CAP


class _Loan:
    """Lends a tensor's memory to NumPy. `Tensor.numpy` would forbid resizing that tensor ever after."""

    __slots__ = ("tensor",)
    tensor: Tensor

    def __dlpack__(self, dl_device: Any = None, copy: Any = None, max_version: Any = None) -> Any:
        return to_dlpack(self.tensor)


@cache
def _bfloat16() -> np.dtype[Any]:
    try:
        return np.dtype(import_module("ml_dtypes").bfloat16)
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
    if tensor.dtype is bfloat16:
        loan.tensor = tensor.view(torch.int16)
        return from_dlpack(loan).view(_bfloat16())
    loan.tensor = tensor
    try:
        return from_dlpack(loan)
    except (BufferError, RuntimeError) as error:
        raise TypeError(
            f"cannot read a tensor of type {tensor.dtype} and layout {tensor.layout}; pass a dense, real one"
        ) from error


def as_tensor(result: Any) -> Any:
    """An array, a NumPy scalar or a pair of them."""
    if type(result) is not ndarray:
        if isinstance(result, tuple):
            return tuple.__new__(type(result), map(as_tensor, result))
        result = np.asarray(result)
    try:
        return from_numpy(result)
    except TypeError:
        return from_numpy(result.view(np.int16)).view(bfloat16)


def _arrays(values: Any) -> list[Any]:
    return [as_array(v) if v is not None and isinstance(v, Tensor) else v for v in values]


def _options(options: Options) -> Options:
    *scores, dtype = _arrays(options)
    if dtype is not None and (dtype := type_name(dtype)) == "bfloat16":
        _bfloat16()
    return tuple.__new__(Options, (*scores, dtype))


def _writeable(out: Tensor) -> Any:
    if out.dtype is bfloat16:
        return out.detach().view(torch.int16).numpy().view(_bfloat16())
    return out.detach().numpy()


def plain(name: str, x: Tensor, axis: Axis) -> Any:
    token = CAP.set(get_num_threads())
    try:
        return as_tensor(shortcuts.plain(name, as_array(x), axis))
    finally:
        CAP.reset(token)


def core(name: str, x: Tensor, axis: Axis, options: Options, flag: bool, out: Tensor | None = None) -> Any:
    token = CAP.set(get_num_threads())
    try:
        if out is None:
            return as_tensor(shortcuts.core(name, as_array(x), axis, _options(options), None, flag))
        target = _writeable(out)
        array = target if out is x else as_array(x)
        result = shortcuts.core(name, array, axis, _options(options), target, flag)
    finally:
        CAP.reset(token)
    torch.autograd.graph.increment_version(out)
    return (out, as_tensor(result[1])) if isinstance(result, tuple) else out


def family(call: Callable[..., Any], x: Tensor, axis: Axis, options: Options, *arguments: Any) -> Any:
    token = CAP.set(get_num_threads())
    try:
        return as_tensor(
            numpy_library.family(call, as_array(x), axis, _options(options), *_arrays(arguments))
        )
    finally:
        CAP.reset(token)
