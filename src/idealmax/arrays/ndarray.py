"""NumPy arrays, and whatever NumPy can convert."""

from __future__ import annotations

from functools import lru_cache
from numbers import Real
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from idealmax.rules import dtypes
from idealmax.rules.axes import Axis, Shape, per_slice_shape, reduced_axes
from idealmax.rules.loading import load
from idealmax.rules.numpy_types import name_of, named
from idealmax.rules.scores import (
    Options,
    Scores,
    check_bias,
    check_scale_array,
    check_scale_value,
    check_where,
    given_scale,
)
from idealmax.rules.settings import COMPILES


def unwrap(x: Any, axis: Axis, options: Options) -> Scores:
    """Check `x` and the score options, and convert them to plain arrays without copying them."""
    theta, temperature, where, bias, dtype = options
    scale = masked = None
    if type(x) is not np.ndarray:
        x, masked = _as_array(x), mask_of(x)
    work, result = _types(x.dtype, None if dtype is None else _requested_type(dtype))
    axes = reduced_axes(axis, x.ndim)
    if theta is not None or temperature is not None:
        scale = _unwrap_scale(*given_scale(options), x.shape, axes)
    if where is not None:
        where = eager(where)
        check_where(name_of(where.dtype), where.shape, x.shape)
    if bias is not None:
        bias = eager(bias)
        check_bias(name_of(bias.dtype), bias.shape, x.shape)
    if where is not options.where or bias is not options.bias:  # then one may have been a masked array
        for option in (options.where, options.bias):
            if (mask := mask_of(option)) is not None:
                where = both(where, ~mask)
    return tuple.__new__(Scores, (x, axes, scale, temperature is not None, where, bias, work, result, masked))


@lru_cache(maxsize=128)
def _types(own: np.dtype[Any], requested: str | None) -> tuple[str, str]:
    result = dtypes.result_type(own.name, requested)
    return dtypes.working_type(own.name, result), result


def mask_of(argument: Any) -> NDArray[np.bool] | None:
    """The mask of a masked array, if it hides any entry."""
    is_subclass = type(argument) is not np.ndarray and isinstance(argument, np.ndarray)
    return argument.mask if is_subclass and np.ma.is_masked(argument) else None


def both(where: Any, unmasked: Any) -> Any:
    """The entries that `where` keeps and no mask hides. None stands for all."""
    return where if unmasked is None else unmasked if where is None else where & unmasked


def refuse_mask(name: str, argument: Any) -> None:
    if mask_of(argument) is not None:
        raise ValueError(f"{name} has masked entries, which have no meaning there; use {name}.filled(value)")


def eager(argument: Any) -> NDArray[Any]:
    """`np.asarray`, which must not compute a lazy array."""
    if type(argument) is not np.ndarray and getattr(argument, "__dask_graph__", lambda: None)() is not None:
        raise TypeError("an argument is lazy where the result cannot be; compute it, or make x a Dask array")
    return np.asarray(argument)


def _as_array(x: Any) -> NDArray[Any]:
    array = np.asarray(x)
    python_numbers = (
        array.dtype == object and not hasattr(x, "dtype") and all(isinstance(v, Real) for v in array.flat)
    )
    return array.astype(np.float64) if python_numbers else array  # such as integers beyond 64 bits


def _requested_type(dtype: Any) -> str:
    try:
        return name_of(np.dtype(dtype))
    except TypeError:
        raise TypeError(f"dtype must be a floating type such as float32, not {dtype!r}") from None


def _unwrap_scale(name: str, scale: Any, shape: Shape, axes: tuple[int, ...]) -> float | NDArray[np.float64]:
    if type(scale) is not float and not isinstance(scale, Real):
        refuse_mask(name, scale)
        scale = eager(scale)
        check_scale_array(name, name_of(scale.dtype), scale.shape, shape, axes)
        if scale.ndim:
            scale = scale.astype(np.float64, copy=False)
            check_scale_value(name, scale.min(initial=np.inf))
            return scale
    number = float(scale)
    check_scale_value(name, number)
    return number


def backend(scores: Scores, like_x: NDArray[Any] | None = None) -> ModuleType:
    """`idealmax.cpu`, or `idealmax.portable` if the kernels cannot read `scores` or a second large array."""
    bias = None if scores.bias is None else scores.bias.dtype
    return _backend(scores.work, not scores.x.size, bias, None if like_x is None else like_x.dtype)


@lru_cache(maxsize=128)
def _backend(work: str, empty: bool, *others: np.dtype[Any] | None) -> ModuleType:
    types = {work, *(dtype.name for dtype in others if dtype is not None)}
    portable = empty or not types.isdisjoint(dtypes.LONG_DOUBLE) or not COMPILES
    return load("idealmax.portable" if portable else "idealmax.cpu")


def core(name: str, x: Any, axis: Axis, options: Options, out: Any, flag: bool) -> Any:
    """Run a core function. `flag` is its `return_logsumexp` or `keepdims`."""
    scores = unwrap(x, axis, options)
    chosen = backend(scores)
    function = getattr(chosen, name)
    if out is None:
        return function(scores, flag)
    shape = scores.x.shape
    _check_out(
        out, per_slice_shape(shape, scores.axes, flag) if name == "logsumexp" else shape, scores.result
    )
    target = np.asarray(out)
    direct = chosen.WRITES_IN_PLACE and not _clobbers(target, scores)
    result = function(scores, flag, target) if direct else function(scores, flag)
    paired = isinstance(result, tuple)
    if not direct:
        target[...] = result[0] if paired else result
    return (out, result[1]) if paired else out


def _check_out(out: Any, shape: Shape, result: str) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
    if name_of(out.dtype) != result:
        raise TypeError(
            f"out has type {out.dtype}, but the result is {named(result)}; set dtype to change that"
        )
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if not out.flags.writeable:
        raise ValueError("out is read-only; pass a writeable array")


def _clobbers(out: NDArray[Any], scores: Scores) -> bool:
    """Whether writing `out` could change an input before it is read. Entry for entry over `x` is safe."""
    for option in (scores.scale, scores.where, scores.bias):
        if isinstance(option, np.ndarray) and np.may_share_memory(out, option):
            return True
    x = scores.x
    if out is x or not np.may_share_memory(out, x):
        return False
    first, second = ((a.shape, a.strides, a.dtype, a.ctypes.data) for a in (out, x))
    return first != second
