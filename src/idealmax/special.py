"""`softmax`, `log_softmax` and `logsumexp` with the signatures and conventions of `scipy.special`."""

from __future__ import annotations

from contextlib import AbstractContextManager
from math import inf, log, nan
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device, is_array_api_obj
from numpy import ndarray

from idealmax.adapters.dispatch import apply
from idealmax.adapters.numpy import eager
from idealmax.core.axes import Axis, Shape, per_slice_shape, reduced_axes
from idealmax.core.dtypes import as_float
from idealmax.core.loading import load
from idealmax.core.numpy_types import name_of
from idealmax.core.op import Op
from idealmax.core.patching import Patch
from idealmax.core.scores import Array, Options
from idealmax.ops.softmax import LOG_SOFTMAX, LOGSUMEXP, SOFTMAX, SOFTMAX_AND_LOGSUMEXP
from idealmax.ops.weighted import WEIGHTED_LOGSUMEXP

__all__ = ["log_softmax", "logsumexp", "patch", "softmax"]

_NO_OPTIONS = Options()
_FLOATS = frozenset(map(np.dtype, ("float16", "float32", "float64")))
_NUMBERS = (bool, int, float, complex)


def softmax(x: Any, axis: Axis = None) -> Any:
    """`exp(x) / Σ exp(x)`, over the whole array unless `axis` is given. Infinite entries mean their limits.

    >>> softmax([[0, 1], [2, 3]]).round(4)
    array([[0.0321, 0.0871],
           [0.2369, 0.6439]])
    """
    return _normalise(SOFTMAX, x, axis)


def log_softmax(x: Any, axis: Axis = None) -> Any:
    """`x − log Σ exp(x)`, over the whole array unless `axis` is given. Infinite entries mean their limits.

    >>> log_softmax([0, 1]).round(4)
    array([-1.3133, -0.3133])
    """
    return _normalise(LOG_SOFTMAX, x, axis)


def logsumexp(
    a: Any, axis: Axis = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """`log Σ b·exp(a)`, over the whole array unless `axis` is given.

    `a` and `b` broadcast together, and an entry whose `b` is 0 does not count. A negative sum gives NaN;
    with `return_sign` the result is the log of the sum's size, and its sign.

    >>> print(logsumexp([1, 2, 3], b=[3, 4, -1]).round(9))
    2.869348587
    """
    if type(a) is ndarray and (dtype := a.dtype) in _FLOATS and (ndim := a.ndim):
        along = 0 if axis is None and ndim == 1 else axis
        if b is None:
            if not (keepdims or return_sign):
                return apply(LOGSUMEXP, (a, along, None, None, None, None, None, False))
        elif type(b) is ndarray and b.dtype is dtype and b.shape == a.shape:
            return apply(WEIGHTED_LOGSUMEXP, (a, along, *_NO_OPTIONS, b, bool(keepdims), bool(return_sign)))
    return _logsumexp(a, axis, b, bool(keepdims), bool(return_sign))


_PATCH = Patch("scipy.special", softmax, log_softmax, logsumexp)


def patch() -> AbstractContextManager[object]:
    """Put these three functions in place of SciPy's: in `scipy.special`, and in every module that holds one.

    It takes effect at once and lasts for the process. As the head of a `with` block, it ends with the block.

    >>> import scipy.special
    >>> with patch():
    ...     scipy.special.softmax([0, inf])
    array([0., 1.])
    """
    return _PATCH.begin()


def _array(x: Any) -> Array:
    """Lists, and labelled arrays too, become NumPy's as they do in SciPy. A mask is kept."""
    if isinstance(x, ndarray | np.generic) or not is_array_api_obj(x):
        return x if np.ma.is_masked(x) else eager(x)
    return x


def _is_complex(dtype: Any) -> bool:
    return dtype.kind == "c" if isinstance(dtype, np.dtype) else "complex" in str(dtype)


def _complex() -> Any:
    return load("idealmax.core.complex_input")


def _normalise(op: Op, x: Any, axis: Axis) -> Any:
    x = x if type(x) is ndarray else _array(x)
    if _is_complex(x.dtype):
        x = x.filled(-np.inf) if np.ma.is_masked(x) else x
        y = getattr(_complex(), op.name)(x, reduced_axes(axis, x.ndim))
    else:
        y = apply(op, (x, 0 if axis is None and x.ndim == 1 else axis, None, None, None, None, None))
    return y if y.ndim or not isinstance(y, ndarray) else y[()]


def _logsumexp(a: Any, axis: Axis, b: Any, keepdims: bool, return_sign: bool) -> Any:
    a, b, dtype = _promoted(a, b)
    if a.ndim == 0:
        a = array_namespace(a).reshape(a, (1,))
    if _is_complex(dtype):
        xp = array_namespace(a)
        a, b = (v if v is None else xp.astype(v, dtype) for v in (a, b))
        return _complex().logsumexp(a, reduced_axes(axis, a.ndim), b, keepdims, return_sign)
    options = _NO_OPTIONS if dtype is None or dtype == a.dtype else Options(dtype=dtype)
    if b is None and not return_sign:
        return apply(LOGSUMEXP, (a, axis, *options, keepdims))
    if isinstance(a, ndarray):
        b = np.ones(()) if b is None else b
        as_float(name_of(b.dtype), "b")
        return apply(WEIGHTED_LOGSUMEXP, (a, axis, *options, b, keepdims, return_sign))
    return _from_softmax(a, reduced_axes(axis, a.ndim), b, dtype, keepdims, return_sign)


@np.errstate(all="ignore")
def _from_softmax(
    a: Array, axes: Shape, b: Array | None, dtype: Any, keepdims: bool, return_sign: bool
) -> Any:
    """`logsumexp(a) + log Σ b·softmax(a)`, which stays lazy or differentiable wherever the core does."""
    xp = array_namespace(a)
    work = None if dtype is None else xp.result_type(dtype, xp.float32)
    options = Options(where=None if b is None else b != 0, dtype=work)
    p, log_total = apply(SOFTMAX_AND_LOGSUMEXP, (a, axes, *options))
    log_total = xp.reshape(log_total, per_slice_shape(tuple(a.shape), axes, True))
    if b is not None:  # an entry of weight 0 adds nothing, but its weight still has a gradient
        finite = xp.isfinite(log_total)
        gap = xp.astype(a, p.dtype) - xp.where(finite, log_total, 0.0)
        unweighted = (b == 0) & finite & (gap < log(xp.finfo(p.dtype).max) - 1)
        p = xp.astype(b, p.dtype) * xp.where(unweighted, xp.exp(xp.where(unweighted, gap, 0.0)), p)
    mean = xp.sum(p, axis=axes, keepdims=True)
    size = xp.where(mean == 0, 1.0, xp.abs(mean))
    result = log_total if b is None else xp.where(mean == 0, -inf, log_total + xp.log(size))
    sign = xp.where(xp.isnan(mean), nan, xp.sign(mean))

    def finished(array: Array) -> Array:
        array = array if keepdims else xp.squeeze(array, axis=axes)
        return array if dtype is None else xp.astype(array, dtype)

    return (finished(result), finished(sign)) if return_sign else finished(xp.where(mean < 0, nan, result))


def _promoted(a: Any, b: Any) -> tuple[Array, Array | None, Any]:
    """`a` at the shape that it shares with `b`, `b` in the same library, and the result's type or None."""
    weak = [v for v in (a, b) if type(v) in _NUMBERS]  # a Python number takes the other's precision
    arrays = [_array(v) for v in (a, b) if v is not None and type(v) not in _NUMBERS]
    like = next((v for v in arrays if not isinstance(v, ndarray)), None)
    a, b = _array(a), None if b is None else _array(b)
    if like is None:
        dtype: Any = np.result_type(*arrays, *weak)
        dtype = np.dtype(np.float64) if dtype.kind in "biu" else dtype
        if np.ma.is_masked(a) or np.ma.is_masked(b):  # a masked entry has no weight
            a, b = np.asarray(a), np.where(np.ma.getmaskarray(a), 0, 1 if b is None else np.ma.filled(b, 0))
        xp = np
    else:
        xp = array_namespace(like)
        a, b = (xp.asarray(v, device=device(like)) if isinstance(v, ndarray) else v for v in (a, b))
        kinds = [v.dtype for v in ((like,) if weak or b is None else (a, b))]
        floats = [kind for kind in kinds if xp.isdtype(kind, ("real floating", "complex floating"))]
        floats += [xp.complex64] * any(type(v) is complex for v in weak)
        dtype = xp.result_type(*floats) if floats else None
    if b is not None and a.shape != b.shape:
        try:
            shape = np.broadcast_shapes(a.shape, b.shape)
        except ValueError:
            raise ValueError(f"b has shape {b.shape}, which does not broadcast with a's {a.shape}") from None
        a = a if a.shape == shape else xp.broadcast_to(a, shape)
    return a, b, dtype
