"""NumPy arrays, and whatever NumPy can convert. Other adapters on the CPU pass their arrays on to here."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache, partial
from numbers import Real
from types import MethodType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from idealmax.core import dtypes
from idealmax.core.axes import Axis, Shape, reduced_axes
from idealmax.core.library import Library
from idealmax.core.loading import load
from idealmax.core.numpy_types import UNROUNDED, mean, name_of, named, rounded
from idealmax.core.op import AXIS, OWN, TEMPERATURE, THETA, Arguments, Op, X
from idealmax.core.scores import (
    Scores,
    both,
    check_bias,
    check_scale_array,
    check_scale_value,
    check_where,
    given_scale,
    mask_of,
    refuse_mask,
)
from idealmax.core.settings import COMPILES
from idealmax.cpu.guest import Guest


class Bindings(dict[Op, Callable[..., Any]]):
    """For each op, the compiled code that checks, allocates and launches a call on plain arrays or tensors.

    It gives None for a call that needs converting or is wrong in any way, which Python must then check.
    """

    def __init__(self, guest: Guest | None = None) -> None:
        self.guest = guest

    def __missing__(self, op: Op) -> Callable[..., Any]:
        make = getattr(_kernels().get(op.name), "binding", None)
        if make and self.guest:  # a binding with Python around it knows only NumPy
            make = partial(make, guest=self.guest) if type(make) is MethodType else None
        return self.setdefault(op, make(_first_of_its_types) if make else lambda *_: None)


BINDINGS = Bindings()


@cache
def _kernels() -> dict[str, Any]:
    return load("idealmax.cpu.calls").FUNCTIONS if COMPILES else {}


def _first_of_its_types(arguments: Arguments) -> Scores | None:
    """For a binding that has not met these types: the scores, or None if such calls must come to Python."""
    if not all(
        scale is None or isinstance(scale, Real) for scale in (arguments[THETA], arguments[TEMPERATURE])
    ):
        return None
    scores = unwrap(arguments[X], arguments[AXIS], arguments[THETA:OWN])
    return scores if _readable(scores, arguments[OWN:]) else None


def _readable(scores: Scores, own: Arguments) -> bool:
    """The kernels take neither long doubles nor empty arrays."""
    for value in (scores.bias, *own):
        if type(value) is np.ndarray and value.itemsize > 8:
            return False
    return scores.work not in dtypes.LONG_DOUBLE and scores.x.size > 0


def apply(op: Op, arguments: Arguments, out: Any = None) -> Any:
    if type(arguments[X]) is np.ndarray:
        result = BINDINGS[op](*arguments) if out is None else BINDINGS[op](*arguments, out)
        if result is not None:
            return result
    return checked(op, arguments, out)


def checked(op: Op, arguments: Arguments, out: Any = None) -> Any:
    """`apply`, with the checks in Python."""
    scores, own = NUMPY.check(op, arguments)
    if out is None:
        return op.run(NUMPY, scores, *own)
    _check_out(out, op.results(*own)[0].shape(scores.x.shape, scores.axes), scores.result)
    result = write(op, scores, own, np.asarray(out))
    return (out, *result[1:]) if isinstance(result, tuple) else out


def write(op: Op, scores: Scores, own: Arguments, out: NDArray[Any]) -> Any:
    """Compute an op that `takes_out`, and leave its first result in `out`."""
    kernel = NUMPY.kernel(op, scores, own)
    if kernel and not _clobbers(out, scores):
        return kernel(scores, *own, out)
    result = NUMPY.compute(op, scores, *own)
    out[...] = result[0] if isinstance(result, tuple) else result
    return result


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


def unwrap(x: Any, axis: Axis, options: Arguments) -> Scores:
    """Check `x` and the score options, and convert them to plain arrays without copying them."""
    theta, temperature, given_where, given_bias, dtype = options
    where, bias = given_where, given_bias
    scale = masked = None
    if type(x) is not np.ndarray:
        x, masked = _as_array(x), mask_of(x)
    work, result = _types(x.dtype, None if dtype is None else _requested_type(dtype))
    axes = reduced_axes(axis, x.ndim)
    if theta is not None or temperature is not None:
        scale = _unwrap_scale(*given_scale(theta, temperature), x.shape, axes)
    if where is not None:
        where = eager(where)
        check_where(name_of(where.dtype), where.shape, x.shape)
    if bias is not None:
        bias = eager(bias)
        check_bias(name_of(bias.dtype), bias.shape, x.shape)
    if where is not given_where or bias is not given_bias:  # then one may have been a masked array
        for option in (given_where, given_bias):
            if (mask := mask_of(option)) is not None:
                where = both(where, ~mask)
    return tuple.__new__(Scores, (x, axes, scale, temperature is not None, where, bias, work, result, masked))


@lru_cache(maxsize=128)
def _types(own: np.dtype[Any], requested: str | None) -> tuple[str, str]:
    result = dtypes.result_type(own.name, requested)
    return dtypes.working_type(own.name, result), result


def eager(argument: Any) -> NDArray[Any]:
    """`np.asarray`, which must not compute a lazy array."""
    if type(argument) is not np.ndarray and getattr(argument, "__dask_graph__", lambda: None)() is not None:
        raise TypeError("an argument is lazy where the result cannot be; compute it, or make x a Dask array")
    array = np.asarray(argument)
    if array.dtype == object and not array.ndim and array[()] is argument and not isinstance(argument, Real):
        raise dtypes.not_an_array("an argument", type(argument))
    return array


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


class NumPy(Library):
    name, xp, kernels = "numpy", np, "cpu"
    unwrap: Any = staticmethod(unwrap)
    sum: Any = staticmethod(mean)
    rounded: Any = staticmethod(rounded)
    type_name: Any = staticmethod(_requested_type)

    def kernel(self, op: Op, scores: Scores, own: Arguments) -> Callable[..., Any] | None:
        return _kernels().get(op.kernel_name(own)) if _readable(scores, own[: len(op.own)]) else None

    def adopt(self, value: Any, like: Any) -> tuple[NDArray[Any], str, NDArray[np.bool_] | None]:
        if type(value) is np.ndarray:
            return value, name_of(value.dtype), None
        array, mask = eager(value), mask_of(value)
        return array, name_of(array.dtype), None if mask is None else ~mask

    def dense(self, array: NDArray[Any], type_name: str, shape: Shape) -> NDArray[Any]:
        if array.shape == shape:
            if type_name == "float64" and array.dtype in UNROUNDED:  # backends widen float32 as they read it
                return array
            dense = np.asarray(array, named(type_name), "C")
            return dense if dense.flags.aligned else dense.copy()
        return np.ndarray(shape, named(type_name), array.astype(named(type_name)), 0, (0,) * len(shape))

    def extremes(self, array: NDArray[Any]) -> tuple[float, float] | None:
        if array.size <= 1:
            return (array.item(),) * 2 if array.size else None
        return array.item(array.argmin()), array.item(array.argmax())


NUMPY = NumPy()
decide = NUMPY.decide
