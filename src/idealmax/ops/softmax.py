"""softmax, log_softmax and logsumexp.

They call the compiled binding themselves, since the way through `apply` would add half to a small call's
time.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from numpy import ndarray

from idealmax.adapters.dispatch import apply
from idealmax.adapters.numpy import BINDINGS
from idealmax.core import arguments as checks
from idealmax.core.axes import LAST, UNSET, Axis, along, per_slice_shape
from idealmax.core.chunks import Chunk, Summary, state_of
from idealmax.core.library import Call
from idealmax.core.op import LIKE_X, PER_SLICE, Argument, Gradient, Op, Result, Rule
from idealmax.core.point import Point
from idealmax.core.rows import Rows
from idealmax.core.scores import Array, Scores
from idealmax.core.space import quiet
from idealmax.core.state import (
    State,
    finish,
    finish_whole,
    load,
    log_probabilities,
    probabilities,
    summarise,
)
from idealmax.core.theta import Theta
from idealmax.ops.chunks import normalise, summary_of
from idealmax.ops.projection import Projection


def softmax(
    x: Array,
    axis: Axis = LAST,
    *,
    dim: Axis = UNSET,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
    out: Array | None = None,
    return_logsumexp: bool = False,
) -> Array:
    """Probabilities `exp(s) / Σ exp(s)` of the scores `s = θ·(x + bias)` in each slice along `axis`.

    Every entry is within 3 ULP of the exact result (4 on a GPU, 1 in the half types). An entry that `where`
    excludes or that is −inf is *dead* and gets exactly 0, also if the whole slice is. Entries of +inf share
    everything. A NaN makes its slice NaN.

    Args:
        x: Real numbers. Floating types are kept; integers, booleans and lists give float64.
        axis: The axis or axes that a slice spans; None for the whole array.
        dim: Another name for `axis`.
        theta: Multiplies the scores: any real number or ±inf, or an array with one value per slice.
        temperature: Divides the scores instead. 0 shares everything among the maxima.
        where: Booleans that broadcast against `x`; True keeps an entry.
        bias: Added to `x`, against which it broadcasts.
        dtype: The result's type.
        out: Receives the result and is returned. It may be `x`.
        return_logsumexp: Return `(result, logsumexp)`, both from one pass.

    >>> softmax([1.1, 5.0, 2.8, 7.3]).round(4)
    array([0.0018, 0.09  , 0.01  , 0.8982])
    >>> softmax([7, 9, 7], where=[True, False, True], temperature=0.5)
    array([0.5, 0. , 0.5])
    """
    op = SOFTMAX_AND_LOGSUMEXP if return_logsumexp else SOFTMAX
    if type(x) is ndarray and dim is UNSET:
        y = BINDINGS[op](x, -1 if axis is LAST else axis, theta, temperature, where, bias, dtype, out)
        if y is not None:
            return y
    return apply(op, (x, along(axis, dim), theta, temperature, where, bias, dtype), out)


def log_softmax(
    x: Array,
    axis: Axis = LAST,
    *,
    dim: Axis = UNSET,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
    out: Array | None = None,
    return_logsumexp: bool = False,
) -> Array:
    """Log-probabilities `s − log Σ exp(s)`, with the arguments and the error bound of `softmax`.

    A dead entry gets −inf. The log-probability of a nearly certain entry keeps its digits:

    >>> print(f"{log_softmax([25.0, 2.0])[0]:.9e}")
    -1.026187963e-10
    """
    op = LOG_SOFTMAX_AND_LOGSUMEXP if return_logsumexp else LOG_SOFTMAX
    if type(x) is ndarray and dim is UNSET:
        y = BINDINGS[op](x, -1 if axis is LAST else axis, theta, temperature, where, bias, dtype, out)
        if y is not None:
            return y
    return apply(op, (x, along(axis, dim), theta, temperature, where, bias, dtype), out)


def logsumexp(
    x: Array,
    axis: Axis = LAST,
    *,
    dim: Axis = UNSET,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
    out: Array | None = None,
    keepdims: bool = False,
) -> Array:
    """`log Σ exp(s)` of each slice, with the arguments of `softmax`. `keepdims` leaves `axis` at length 1.

    The error is at most 3 ULP (4 on a GPU or across chunks, 1 in the half types) of the result or of the
    highest score, whichever is
    larger in magnitude. A slice that is empty or wholly dead gives −inf.

    >>> logsumexp([[1000.0, 1000.0], [0.0, -45.0]])
    array([1.00069315e+03, 2.86251858e-20])
    """
    if type(x) is ndarray and dim is UNSET:
        y = BINDINGS[LOGSUMEXP](
            x, -1 if axis is LAST else axis, theta, temperature, where, bias, dtype, keepdims, out
        )
        if y is not None:
            return y
    return apply(
        LOGSUMEXP, (x, along(axis, dim), theta, temperature, where, bias, dtype, bool(keepdims)), out
    )


class _Core(Op):
    """All that a chunk has to tell is its state."""

    takes_out = True

    def summarise(self, scores: Scores, chunk: Chunk, *own: Any) -> Summary:
        return summary_of(scores)


class _Normalised(_Core):
    """An entry's result follows from its slice's state: as a probability, or as the `log` of one."""

    log: bool

    def form(self, x: Array, state: State, theta: Theta) -> Array:
        return (log_probabilities if self.log else probabilities)(x, state, theta)

    @quiet
    def formula(self, scores: Scores) -> Array:
        x, theta = load(scores)
        return theta.space.result(self.form(x, summarise(x, scores.axes, theta), theta), scores.result)

    def normalise(self, scores: Scores, summary: Summary) -> Array:
        return normalise(scores, state_of(summary), self.log)


class Softmax(_Normalised, Projection):
    name, log, power = "softmax", False, 1.0


class LogSoftmax(_Normalised):
    name, log = "log_softmax", True

    def __init__(self) -> None:
        super().__init__()
        # Only the logits tell a dead entry from one whose log-probability overflowed, so autograd keeps them.
        self.backward = Gradient(self, partial(self.gradient, from_result=False), suffix="_from_logits")

    def gradient_op(self) -> Gradient:
        return Gradient(self, self.gradient, from_result=True)

    @quiet
    def gradient(self, scores: Scores, dy: Array, from_result: bool = True) -> Array:
        """Log-probabilities are their own logits, with θ applied."""
        rows = Rows(scores)
        logits = Rows(scores._replace(scale=None)) if from_result else rows
        dy = rows.xp.where(logits.live, rows.like_x(dy), 0.0)
        return rows.gradient(logits.through_log(dy), logits.live, logits.has_nan)

    def derivative(self, at: Point, dy: Array) -> Array:
        return at.through_log(at.if_live(dy))


class LogSumExp(_Core):
    name, own, shifts = "logsumexp", (Argument("keepdims", "bool"),), True

    def results(self, *own: Any) -> tuple[Result, ...]:
        (keepdims,) = own
        return (Result(Rule.RESIZED) if keepdims else PER_SLICE,)

    def gradient_op(self) -> Gradient:
        return _LogSumExpGradient(self, self.gradient)

    @quiet
    def formula(self, scores: Scores, keepdims: bool) -> Array:
        x, theta = load(scores)
        shape = per_slice_shape(tuple(x.shape), scores.axes, keepdims)
        total = finish_whole(x, summarise(x, scores.axes, theta), theta, scores.axes)
        return theta.space.result(total, scores.result, shape)

    @quiet
    def gradient(self, scores: Scores, dy: Array, keepdims: bool) -> Array:
        rows = Rows(scores)
        return rows.gradient(rows.real_column(dy) * rows.p)

    def derivative(self, at: Point, dy: Array, keepdims: bool) -> Array:
        return at.p * at.if_live(dy if keepdims else at.column(dy))

    def conclude(self, summary: Summary, theta: Theta, keepdims: bool) -> Array:
        return finish(state_of(summary), theta)


class _LogSumExpGradient(Gradient):
    def check(self, call: Call, dy: Any, *own: Any) -> tuple[Any, ...]:
        """`dy` loses the axes that `keepdims` gave it."""
        (keepdims,), (x, axes) = own, call.scores[:2]
        if keepdims and (dy := call.reals("dy", dy)).ndim:
            checks.check_shape("dy", dy.shape, per_slice_shape(x.shape, axes, True), "one value per slice")
            dy = call.library.xp.squeeze(dy, axis=axes)
        return call.dy(dy, PER_SLICE), False


class WithLogSumExp(_Core):
    """softmax or log_softmax with `return_logsumexp`: both results from one pass."""

    public = False

    def __init__(self, first: _Normalised) -> None:
        self.name, self.parts = f"{first.name}_and_logsumexp", ((first, ()), (LOGSUMEXP, (False,)))
        self.form, self.normalise = first.form, first.normalise
        super().__init__()

    def results(self, *own: Any) -> tuple[Result, ...]:
        return LIKE_X, PER_SLICE

    @quiet
    def formula(self, scores: Scores) -> tuple[Array, Array]:
        x, theta = load(scores)
        state, shape = summarise(x, scores.axes, theta), per_slice_shape(tuple(x.shape), scores.axes)
        y = theta.space.result(self.form(x, state, theta), scores.result)
        return y, theta.space.result(finish_whole(x, state, theta, scores.axes), scores.result, shape)

    def conclude(self, summary: Summary, theta: Theta) -> tuple[None, Array]:
        return None, finish(state_of(summary), theta)


SOFTMAX, LOG_SOFTMAX, LOGSUMEXP = Softmax(), LogSoftmax(), LogSumExp()
SOFTMAX_AND_LOGSUMEXP, LOG_SOFTMAX_AND_LOGSUMEXP = WithLogSumExp(SOFTMAX), WithLogSumExp(LOG_SOFTMAX)
