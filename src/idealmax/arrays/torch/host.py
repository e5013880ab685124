"""CPU tensors: the kernels see them as NumPy arrays over the same memory."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy import from_dlpack, ndarray
from torch import Tensor, bfloat16, from_numpy, get_num_threads
from torch._C import _to_dlpack

from idealmax.arrays import dispatch, shortcuts
from idealmax.arrays.torch.tensors import other_device, type_name
from idealmax.rules.axes import Axis
from idealmax.rules.dtypes import as_float
from idealmax.rules.loading import load
from idealmax.rules.scores import Options
from idealmax.rules.thread_count import CAP

_USUAL = {torch.float16, torch.float32, torch.float64}
_THREADED = 8192  # no kernel shares fewer entries among threads
_INT16 = np.dtype(np.int16)
_CONSTANTS = {type(None), bool, int, float, str}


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
    if tensor.dtype is bfloat16:
        loan.tensor = tensor.view(torch.int16)
        return from_dlpack(loan).view(_bfloat16())
    loan.tensor = tensor
    if tensor.dtype not in _USUAL and (tensor.is_floating_point() or tensor.is_complex()):
        as_float(type_name(tensor.dtype), "a tensor")
    return from_dlpack(loan)


def as_tensor(result: Any) -> Any:
    """An array, a NumPy scalar or a pair of them."""
    if type(result) is not ndarray:
        if isinstance(result, tuple):
            return tuple.__new__(type(result), map(as_tensor, result))
        result = np.asarray(result)
    return from_numpy(result) if result.dtype.kind != "V" else from_numpy(result.view(_INT16)).view(bfloat16)


def _arrays(values: Any) -> list[Any]:
    return [v if type(v) in _CONSTANTS or not isinstance(v, Tensor) else as_array(v) for v in values]


def _options(options: Options) -> Options:
    theta, temperature, where, bias, dtype = options
    if where is bias is dtype is None and type(theta) in _CONSTANTS and type(temperature) in _CONSTANTS:
        return options
    if dtype is not None and (dtype := type_name(dtype)) == "bfloat16":
        _bfloat16()
    return tuple.__new__(Options, _arrays((theta, temperature, where, bias, dtype)))


def _writeable(out: Tensor) -> Any:
    if out.dtype is bfloat16:
        return out.detach().view(torch.int16).numpy().view(_bfloat16())
    return out.detach().numpy()


def capped(function: Callable[..., Any], label: Any, x: Any, *arguments: Any) -> Any:
    """Call a function of NumPy arrays within PyTorch's thread count, and make tensors of its results."""
    if x.size < _THREADED:
        return as_tensor(function(label, x, *arguments))
    token = CAP.set(get_num_threads())
    try:
        result = as_tensor(function(label, x, *arguments))
    finally:
        CAP.reset(token)
    return result if x.flags.c_contiguous else _reductions_contiguous(result, x.shape)


def _reductions_contiguous(result: Any, shape: tuple[int, ...]) -> Any:
    """As PyTorch's own are, so that `view` works on them."""
    if isinstance(result, tuple):
        return tuple.__new__(type(result), [_reductions_contiguous(part, shape) for part in result])
    return result if result.shape == shape else result.contiguous()


def plain(name: str, x: Tensor, axis: Axis) -> Any:
    """A core function without options. The usual case is spelt out, since calls are much of its time."""
    if x.dtype not in _USUAL or x.is_neg() or x._is_zerotensor():
        return capped(shortcuts.plain, name, as_array(x), axis)
    loan: Any = _Loan()
    loan.tensor = x
    if (array := from_dlpack(loan)).size >= _THREADED:
        return capped(shortcuts.plain, name, array, axis)
    result = shortcuts.plain(name, array, axis)
    return from_numpy(result) if type(result) is ndarray else as_tensor(result)


def core(name: str, x: Tensor, axis: Axis, options: Options, flag: bool) -> Any:
    return capped(shortcuts.core, name, as_array(x), axis, _options(options), None, flag)


def core_into(name: str, x: Tensor, axis: Axis, options: Options, out: Tensor, flag: bool) -> Any:
    target = _writeable(out)
    result = capped(
        shortcuts.core, name, target if out is x else as_array(x), axis, _options(options), target, flag
    )
    torch.autograd.graph.increment_version(out)
    return (out, result[1]) if isinstance(result, tuple) else out


def family(call: Callable[..., Any], x: Tensor, axis: Axis, options: Options, *arguments: Any) -> Any:
    return capped(dispatch.family, call, as_array(x), axis, _options(options), *_arrays(arguments))
