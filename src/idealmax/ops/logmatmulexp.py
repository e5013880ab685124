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
from idealmax.core import arguments as checks
from idealmax.core import dtypes
from idealmax.core.axes import Shape, broadcasts_to
from idealmax.core.library import Call
from idealmax.core.loading import load
from idealmax.core.loops import by_rows
from idealmax.core.op import Argument, Op, Result, Rule
from idealmax.core.scores import Array, Scores
from idealmax.core.space import Space, quiet
from idealmax.ops.matrices import adopted, alike, as_matrices, stack_of, stretched, type_name_of, type_of
from idealmax.ops.softmax import logsumexp, softmax

FEW_TERMS = 2**15
"""Up to here a logsumexp is done before the product's kernel is set up; with a gradient, up to a quarter."""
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
        return apply(LOGMATMULEXP, (a, -1, None, None, None, None, dtype))
    library, a, b = alike(a, b)
    if library == "torch" and (hasattr(a, "placements") or hasattr(b, "placements")):
        from idealmax.adapters.torch import distributed

        return distributed.product(partial(logmatmulexp, dtype=dtype), a, b)
    if a.ndim == 1 and b.ndim == 2 and a.shape[0] == b.shape[0]:  # a hidden Markov model's step
        return logsumexp(b, 0, bias=a[:, None], dtype=dtype)
    a, b, batch, shape = as_matrices(a, b)
    (m, k), n = a.shape[-2:], b.shape[-1]
    may_differentiate = library == "jax" or (library == "torch" and (a.requires_grad or b.requires_grad))
    few = FEW_TERMS // 4 if may_differentiate else FEW_TERMS
    if k == 1 and library == "numpy" and dtype is None:
        y = _add(a, b)
    elif prod(batch) * m * k * n <= few or _is_thin(batch, m, n) or _is_long(m, k, n):
        y = _over_terms(logsumexp, a, b, dtype)
    elif library == "numpy":
        y = LOGMATMULEXP.value(stretched(a, (*batch, m, k)), b, dtype)
    else:
        y = _autodiff(library).differentiable(LOGMATMULEXP.name, stretched(a, (*batch, m, k)), b, dtype)
    return y if y.shape == shape else y.reshape(shape) if shape or library != "numpy" else y[0, 0]


def grad_logmatmulexp(dy: Array, a: Array, b: Array, *, dtype: Any = None) -> tuple[Array, Array]:
    """`(da, db)`, shaped as `a` and `b`: each entry of `dy` is divided among its terms by their softmax.

    >>> grad_logmatmulexp(1.0, [0.0, -2000.0], [[-2000.0], [0.0]])[0].tolist()
    [0.5, 0.5]
    """
    if type(a) is Probe:
        return apply(_GRADIENT, (a, -1, None, None, None, None, dtype))
    if any(hasattr(array, "placements") for array in (dy, a, b)):
        raise TypeError("for a DTensor, use backward() in place of idealmax.grad.logmatmulexp")
    library, *given = alike(a, b)
    a, b, batch, shape = as_matrices(*given)
    (m, k), n, xp = a.shape[-2:], b.shape[-1], Space(a, "float32").xp
    dy = adopted("dy", dy, library, a)
    if dy.ndim:
        checks.check_shape("dy", dy.shape, shape, "one value per entry of the function's result")
    dy, whole = stretched(dy, shape).reshape((*batch, m, n)), stretched(a, (*batch, m, k))
    find = LOGMATMULEXP.plain_gradient if _is_long(m, k, n) else LOGMATMULEXP.gradient_for
    found = []
    for wrt, matrix, like in zip("ab", (a, b), given, strict=True):
        gradient = find(wrt, dy, whole, b, dtype)
        if shared := tuple(axis for axis, size in enumerate(matrix.shape[:-2]) if size != batch[axis]):
            gradient = _sum(xp, gradient, shared)
        found.append(gradient.reshape(like.shape))
    return found[0], found[1]


def _is_thin(batch: Shape, m: int, n: int) -> bool:
    """Whether the kernel would use each exponential too few times. In a stack it also saves on layouts."""
    return min(m, n) < 2 or m * n < (16 if batch else 64)


def _is_long(m: int, k: int, n: int) -> bool:
    """Whether the kernel's scratch, which has whole rows and columns, would be many times the input."""
    return k > 2**14 and m * n < 256


def _autodiff(library: str) -> Any:
    if library == "jax":
        return load("idealmax.adapters.jax.binary")
    from torch.compiler import is_dynamo_compiling  # `torch.compile` can follow only this kind of import

    if is_dynamo_compiling():
        from idealmax.adapters.torch import traceable

        return traceable
    from idealmax.adapters.torch import binary

    return binary


def _over_terms(function: Any, a: Array, b: Array, dtype: Any) -> Array:
    """`function` along the middle of the terms' last three axes."""
    shape = (a.shape[0], *b.shape) if a.ndim == 2 else (*stack_of(a, b), a.shape[-2], *b.shape[-2:])
    return function(stretched(b[..., None, :, :], shape), -2, bias=a[..., None], dtype=dtype)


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

    def check(self, call: Call, *own: Any) -> tuple[Any, ...]:
        """PyTorch's operator can be called with anything, and under `vmap` its b may lack leading axes."""
        a, b = call.scores.x, own[0]
        b = b[(None,) * (a.ndim - b.ndim)] if a.ndim > b.ndim > 1 else b
        if not (
            a.ndim == b.ndim > 1 and a.shape[-1] == b.shape[-2] and broadcasts_to(b.shape[:-2], a.shape[:-2])
        ):
            raise ValueError(
                f"x has shape {a.shape} and b {b.shape}, but they must be (..., m, k) and (..., k, n)"
            )
        return (b,)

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
            return _flip(self.plain_gradient("a", _flip(dy), _flip(b), _flip(a), dtype))
        return _weighted(a, b, dy, lambda rows: rows[..., None, :], -1, dtype)

    def tangent(self, wrt: str, change: Array, a: Array, b: Array, dtype: Any) -> Array:
        """The result's change for that of one matrix."""
        if wrt == "b":
            return _flip(self.tangent("a", _flip(change), _flip(b), _flip(a), dtype))
        return _weighted(a, b, change, lambda rows: rows[..., None], -2, dtype)


class _Gradient(Op):
    name = "grad_logmatmulexp"
    own = (Argument("dy", "Tensor", Rule.RESIZED), *LogMatMulExp.own, Argument("wrt", "str"))

    def results(self, *own: Any) -> tuple[Result, ...]:
        _, b, wrt = own
        return (_LikeB(Rule.RESIZED, b.shape[-1]) if wrt == "b" else Result(Rule.ENTRIES),)

    def check(self, call: Call, *own: Any) -> tuple[Any, ...]:
        dy, (b,), wrt = own[0], LOGMATMULEXP.check(call, own[1]), own[2]
        checks.check_shape("dy", dy.shape, (*call.scores.x.shape[:-1], b.shape[-1]), "one value per result")
        return dy, b, wrt

    def formula(self, scores: Scores, dy: Array, b: Array, wrt: str) -> Array:
        return LOGMATMULEXP.plain_gradient(wrt, dy, scores.x, b, scores.result)


class _LikeB(Result):
    def shape(self, x_shape: Any, axes: Any) -> Shape:
        return (*x_shape[:-2], x_shape[-1], self.length)


LOGMATMULEXP, _GRADIENT = LogMatMulExp(), _Gradient()


def _flip(matrices: Array) -> Array:
    last = matrices.ndim - 1
    return Space(matrices, "float32").xp.permute_dims(matrices, (*range(last - 1), last, last - 1))


def _height(a: Array, b: Array) -> int:
    return max(1, BLOCK_TERMS // max(1, prod(stack_of(a, b)) * b.shape[-2] * b.shape[-1]))


def _weighted(a: Array, b: Array, values: Array, spread: Any, axis: int, dtype: Any) -> Array:
    """The sum along `axis` of each term's share times `spread(values)`. A dead term adds 0, whatever its
    value.
    """
    space = Space(a, "float32")
    result = type_of(a) if dtype is None else type_name_of(dtype)
    work = dtypes.working_type(type_of(a), result)

    @quiet
    def step(rows: Array, values: Array) -> Array:
        p = _over_terms(softmax, rows, b, work)
        return _sum(space.xp, p * space.xp.where(p == 0, 0.0, spread(space.cast(values, work))), axis)

    return quiet(space.cast)(by_rows(step, _height(a, b), a, values), result)
