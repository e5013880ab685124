"""logmatmulexp: the product of matrices that are held as logarithms.

Its *terms* are `a[i, p] + b[p, j]`, and each entry of the result is a logsumexp of k of them. A small or thin
product is computed as just that. Any other has kernels of its own, or else takes a few rows at a time.
"""

from __future__ import annotations

from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy import ndarray

from idealmax.adapters.dispatch import Probe, apply
from idealmax.adapters.numpy import NUMPY
from idealmax.core import arguments as checks
from idealmax.core import dtypes
from idealmax.core.axes import Shape
from idealmax.core.loading import load
from idealmax.core.loops import by_rows
from idealmax.core.numpy_types import UNROUNDED
from idealmax.core.op import Argument, Op, Result, Rule
from idealmax.core.scores import Array, Scores, refuse_mask
from idealmax.core.space import Space, quiet
from idealmax.ops.softmax import logsumexp, softmax

FEW_TERMS = 2**15
"""Up to here a logsumexp is done before the product's kernel has been set up."""
BLOCK_TERMS = 2**20
"""The most that the formulas hold at once, unless one row has more."""
_add = quiet(np.add)


def logmatmulexp(a: Array, b: Array, *, dtype: Any = None) -> Array:
    """`log(exp(a) @ exp(b))`, with `matmul`'s shapes, for NumPy, PyTorch and JAX arrays.

    However widely the entries are spread, each result is within 4 ULP in float32 and 32 in float64: of 1,
    itself or its highest term `a[i, p] + b[p, j]`, whichever is largest in magnitude. It is −inf only if
    all its terms are.

    >>> logmatmulexp([[0.0, -2000.0]], [[-2000.0, 1.0], [0.0, -np.inf]]).round(3).tolist()
    [[-1999.307, 1.0]]
    """
    if type(a) is Probe:
        return apply(LOGMATMULEXP, (a, -1, None, None, None, None, dtype, b))
    library, a, b = _alike(a, b)
    if a.ndim == 1 and b.ndim == 2 and a.shape[0] == b.shape[0]:  # a hidden Markov model's step
        return logsumexp(b, 0, bias=a[:, None], dtype=dtype)
    a, b, batch, shape = _matrices(a, b)
    (m, k), n = a.shape[-2:], b.shape[-1]
    if k == 1 and library == "numpy" and dtype is None:
        y = _add(a, b)
    elif (
        prod(batch) * m * k * n <= FEW_TERMS
        or min(m, n) < 2
        or m * n < (16 if batch else 64)
        or _is_long(m, k, n)
    ):
        y = _over_terms(logsumexp, a, b, dtype)
    elif library == "numpy":
        y = LOGMATMULEXP.value(_stretched(a, (*batch, m, k)), b, dtype)
    else:
        y = _autodiff(library).differentiable(LOGMATMULEXP.name, _stretched(a, (*batch, m, k)), b, dtype)
    return y if y.shape == shape else y.reshape(shape) if shape or library != "numpy" else y[0, 0]


def grad_logmatmulexp(dy: Array, a: Array, b: Array, *, dtype: Any = None) -> tuple[Array, Array]:
    """`(da, db)`, shaped as `a` and `b`: each entry of `dy` is divided among its terms by their softmax.

    >>> grad_logmatmulexp(1.0, [0.0, -2000.0], [[-2000.0], [0.0]])[0].tolist()
    [0.5, 0.5]
    """
    if type(a) is Probe:
        return apply(_GRADIENT, (a, -1, None, None, None, None, dtype, dy, b, "a"))
    library, *given = _alike(a, b)
    a, b, batch, shape = _matrices(*given)
    (m, k), n, xp = a.shape[-2:], b.shape[-1], Space(a, "float32").xp
    dy = _adopted("dy", dy, library, a)
    if dy.ndim:
        checks.check_shape("dy", dy.shape, shape, "one value per entry of the function's result")
    dy, whole = _stretched(dy, shape).reshape((*batch, m, n)), _stretched(a, (*batch, m, k))
    find = LOGMATMULEXP.plain_gradient if _is_long(m, k, n) else LOGMATMULEXP.gradient_for
    found = []
    for wrt, matrix, like in zip("ab", (a, b), given, strict=True):
        gradient = find(wrt, dy, whole, b, dtype)
        if shared := tuple(axis for axis, size in enumerate(matrix.shape[:-2]) if size != batch[axis]):
            gradient = _sum(xp, gradient, shared)
        found.append(gradient.reshape(like.shape))
    return found[0], found[1]


def _is_long(m: int, k: int, n: int) -> bool:
    """Whether the kernel's scratch, which has whole rows and columns, would be many times the input."""
    return k > 2**14 and m * n < 256


def _autodiff(library: str) -> Any:
    if library == "jax":
        return load("idealmax.adapters.jax.binary")
    from idealmax.adapters.torch import binary  # `torch.compile` can follow only this kind of import

    return binary


def _library(name: str, value: Any) -> str:
    if type(value) in (ndarray, list, tuple, float, int):
        return "numpy"
    packages = [base.__module__.partition(".")[0] for base in value.__class__.__mro__]
    for package, library in (("torch", "torch"), ("jax", "jax"), ("jaxlib", "jax"), ("numpy", "numpy")):
        if package in packages:
            return library
    raise TypeError(f"{name} is a {type(value).__name__}; logmatmulexp takes NumPy, PyTorch and JAX arrays")


def _adopted(name: str, value: Any, library: str, like: Array) -> Array:
    """As an array of real numbers in that library."""
    if (own := _library(name, value)) == "numpy":
        refuse_mask(name, value)
        dtypes.as_float(_type_of(value := np.asarray(value)), name)
        if library == "torch":
            return load("idealmax.adapters.torch.tensors").adopt(value, like)
        return value if library == "numpy" else like.__array_namespace__().asarray(value)
    if own != library:
        raise TypeError(f"{name} is a {own} array, but the product is {library}'s; convert one")
    dtypes.as_float(_type_of(value), name)
    return value


def _type_of(array: Array) -> str:
    return _type_name(array.dtype)


def _type_name(dtype: Any) -> str:
    if isinstance(dtype, str) and dtype in dtypes.FLOATS:
        return dtype
    return str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else NUMPY.type_name(dtype)


def _alike(a: Any, b: Any) -> tuple[str, Array, Array]:
    """Their library, and both in it with one floating type: of two, the wider and at least float32."""
    if type(a) is type(b):  # the usual cases come first, since a small product takes about a microsecond
        if type(a) is ndarray and a.dtype is b.dtype and a.dtype in UNROUNDED:
            return "numpy", a, b
        if type(a).__module__ == "torch" and a.dtype is b.dtype and a.is_floating_point():
            return "torch", a, b
    library, like = (first, a) if (first := _library("a", a)) != "numpy" else (_library("b", b), b)
    a, b = _adopted("a", a, library, like), _adopted("b", b, library, like)
    names = dtypes.as_float(_type_of(a)), dtypes.as_float(_type_of(b))
    common = names[0] if names[0] == names[1] else dtypes.working_type(*names)
    a, b = (v if _type_of(v) == common else Space(v, "float32").cast(v, common) for v in (a, b))
    return library, a, b


def _matrices(a: Array, b: Array) -> tuple[Array, Array, Shape, Shape]:
    """Both as stacks of matrices with equally many axes; the stack's shape, and that of the result."""
    first, second = a.shape, b.shape
    if not first or not second or first[-1] != second[-2 if len(second) > 1 else 0]:
        raise ValueError(
            f"a has shape {tuple(first)} and b {tuple(second)}, which cannot be multiplied: "
            "a's last axis must be as long as b's second to last, or as b's only one"
        )
    if len(second) <= 2:  # all of a's rows meet the same matrix
        a = a if len(first) == 2 else a.reshape((prod(first[:-1]), first[-1]))
        return a, b if len(second) == 2 else b[:, None], (), (*first[:-1], *second[1:])
    if len(first) != len(second):
        a, b = a[(None,) * (len(second) - len(first))], b[(None,) * (len(first) - len(second))]
    if (batch := a.shape[:-2]) != b.shape[:-2] and (batch := _stack(a, b)) != _stack(b, a):
        raise ValueError(f"a has shape {tuple(first)} and b {tuple(second)}, whose stacks do not broadcast")
    return a, b, batch, (*batch, *first[-2:-1], second[-1])


def _stretched(array: Array, shape: Shape) -> Array:
    if array.shape == shape:
        return array
    if type(array) is not ndarray:
        return (
            array.expand(shape)
            if hasattr(array, "expand")
            else array.__array_namespace__().broadcast_to(array, shape)
        )
    if array.ndim != len(shape) or not array.flags.c_contiguous or not array.size:
        return np.broadcast_to(array, shape)
    strides = [stride * (size > 1) for size, stride in zip(array.shape, array.strides, strict=True)]
    return ndarray(shape, array.dtype, array, 0, strides)  # in a fifth of the time


def _over_terms(function: Any, a: Array, b: Array, dtype: Any) -> Array:
    """`function` along the middle of the terms' last three axes."""
    shape = (a.shape[0], *b.shape) if a.ndim == 2 else (*_stack(a, b), a.shape[-2], *b.shape[-2:])
    return function(_stretched(b[..., None, :, :], shape), -2, bias=a[..., None], dtype=dtype)


def _stack(a: Array, b: Array) -> Shape:
    return tuple([j if i == 1 else i for i, j in zip(a.shape[:-2], b.shape[:-2], strict=True)])


@quiet
def _sum(xp: Any, terms: Array, axes: Any) -> Array:
    """NumPy would add the terms of a strided axis one by one, in their own type."""
    if type(terms) is not ndarray or terms.itemsize >= 8:
        return xp.sum(terms, axis=axes)
    return terms.sum(axes, np.float64).astype(terms.dtype)


class LogMatMulExp(Op):
    """x is a, with all of the stack's axes. `binary` in the adapters differentiates it."""

    name, own = "logmatmulexp", (Argument("b", "Tensor", Rule.BROADCAST),)

    def results(self, *own: Any) -> tuple[Result, ...]:
        return (Result(Rule.RESIZED, None if own[0] is None else own[0].shape[-1]),)

    def formula(self, scores: Scores, b: Array) -> Array:
        step = partial(_over_terms, logsumexp, b=b, dtype=scores.result)
        return by_rows(step, _height(scores.x, b), scores.x)

    def value(self, a: Array, b: Array, dtype: Any) -> Array:
        return apply(self, (a, -1, None, None, None, None, dtype, b))

    def gradient_for(self, wrt: str, dy: Array, a: Array, b: Array, dtype: Any = None) -> Array:
        """With all of the stack's axes."""
        return apply(_GRADIENT, (a, -1, None, None, None, None, dtype, dy, b, wrt))

    def plain_gradient(self, wrt: str, dy: Array, a: Array, b: Array, dtype: Any = None) -> Array:
        """The same, in operations that can be differentiated again."""
        if wrt == "b":
            return self.plain_gradient("a", *(v.swapaxes(-1, -2) for v in (dy, b, a)), dtype).swapaxes(-1, -2)
        return _weighted(a, b, dy, lambda rows: rows[..., None, :], -1, dtype)

    def tangent(self, wrt: str, change: Array, a: Array, b: Array, dtype: Any) -> Array:
        """The result's change for that of one matrix."""
        if wrt == "b":
            return self.tangent("a", *(v.swapaxes(-1, -2) for v in (change, b, a)), dtype).swapaxes(-1, -2)
        return _weighted(a, b, change, lambda rows: rows[..., None], -2, dtype)


class _Gradient(Op):
    name = "grad_logmatmulexp"
    own = (Argument("dy", "Tensor", Rule.RESIZED), *LogMatMulExp.own, Argument("wrt", "str"))

    def results(self, *own: Any) -> tuple[Result, ...]:
        _, b, wrt = own
        return (_LikeB(Rule.RESIZED, b.shape[-1]) if wrt == "b" else Result(Rule.ENTRIES),)

    def formula(self, scores: Scores, dy: Array, b: Array, wrt: str) -> Array:
        return LOGMATMULEXP.plain_gradient(wrt, dy, scores.x, b, scores.result)


class _LikeB(Result):
    def shape(self, x_shape: Any, axes: Any) -> Shape:
        return (*x_shape[:-2], x_shape[-1], self.length)


LOGMATMULEXP, _GRADIENT = LogMatMulExp(), _Gradient()


def _height(a: Array, b: Array) -> int:
    return max(1, BLOCK_TERMS // max(1, prod(_stack(a, b)) * b.shape[-2] * b.shape[-1]))


def _weighted(a: Array, b: Array, values: Array, spread: Any, axis: int, dtype: Any) -> Array:
    """The sum along `axis` of each term's share times `spread(values)`. A dead term adds 0, whatever its
    value.
    """
    space = Space(a, "float32")
    result = _type_of(a) if dtype is None else _type_name(dtype)
    work = dtypes.working_type(_type_of(a), result)

    @quiet
    def step(rows: Array, values: Array) -> Array:
        p = _over_terms(softmax, rows, b, work)
        return _sum(space.xp, p * space.xp.where(p == 0, 0.0, spread(space.cast(values, work))), axis)

    return quiet(space.cast)(by_rows(step, _height(a, b), a, values), result)
