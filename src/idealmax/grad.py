"""Gradients: each function returns `dx`, given `dy`, the gradient for its namesake's result.

Pass the options that the forward call had. `dy` has the shape of that call's result, or is one number.
A dead entry's gradient is exactly 0, whatever `dy` is there, and a NaN slice's is NaN throughout.
Where a function takes the forward result `y`, an entry without probability there counts as dead.
"""

from __future__ import annotations

from typing import Any

from idealmax.adapters.dispatch import apply
from idealmax.core.axes import FIRST, LAST, UNSET, Axis, along
from idealmax.core.scores import Array
from idealmax.ops.cross_entropy import op_for as cross_entropy_op
from idealmax.ops.cumulative import LOGCUMSUMEXP
from idealmax.ops.entmax import ENTMAX15, SPARSEMAX, entmax_op
from idealmax.ops.entropy import ENTROPY, KL_DIVERGENCE
from idealmax.ops.jensen_shannon import JS_DIVERGENCE
from idealmax.ops.linear_gradients import linear_cross_entropy, linear_log_prob
from idealmax.ops.log_prob import op_for as log_prob_op
from idealmax.ops.logmatmulexp import grad_logmatmulexp as logmatmulexp
from idealmax.ops.mean import LOGMEANEXP
from idealmax.ops.projection import JACOBIAN
from idealmax.ops.segments import SEGMENT_LOG_SOFTMAX, SEGMENT_LOGSUMEXP, SEGMENT_SOFTMAX
from idealmax.ops.softmax import LOG_SOFTMAX, LOGSUMEXP, SOFTMAX
from idealmax.ops.top_k import TOP_K

__all__ = [
    "cross_entropy",
    "entmax",
    "entmax15",
    "entropy",
    "jacobian",
    "js_divergence",
    "kl_divergence",
    "linear_cross_entropy",
    "linear_log_prob",
    "log_prob",
    "log_softmax",
    "logcumsumexp",
    "logmatmulexp",
    "logmeanexp",
    "logsumexp",
    "segment_log_softmax",
    "segment_logsumexp",
    "segment_softmax",
    "softmax",
    "sparsemax",
    "top_k",
]


def softmax(
    dy: Array,
    y: Array,
    axis: Axis = LAST,
    *,
    dim: Axis = UNSET,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`θ·y·(dy − Σ y·dy)`, where `y` is the result of `softmax`.

    >>> softmax([1.0, 0.0], [0.5, 0.5], theta=2)
    array([ 0.5, -0.5])
    """
    return apply(SOFTMAX.grad, (y, along(axis, dim), theta, temperature, where, bias, dtype, dy))


def log_softmax(
    dy: Array,
    y: Array,
    axis: Axis = LAST,
    *,
    dim: Axis = UNSET,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`θ·(dy − exp(y)·Σ dy)`, where `y` is the result of `log_softmax`. The sum is over the live entries.

    >>> log_softmax([1.0, 0.0], [-0.6931471805599453] * 2)
    array([ 0.5, -0.5])
    """
    return apply(LOG_SOFTMAX.grad, (y, along(axis, dim), theta, temperature, where, bias, dtype, dy))


def sparsemax(
    dy: Array,
    y: Array,
    axis: Axis = LAST,
    *,
    dim: Axis = UNSET,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`θ·(dy − mean dy)` within the support of `y`, the result of `sparsemax`.

    >>> sparsemax([1.0, 0.0, 9.0], [0.75, 0.25, 0.0])
    array([ 0.5, -0.5,  0. ])
    """
    return apply(SPARSEMAX.grad, (y, along(axis, dim), theta, temperature, where, bias, dtype, dy))


def entmax15(
    dy: Array,
    y: Array,
    axis: Axis = LAST,
    *,
    dim: Axis = UNSET,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`θ·√y·(dy − Σ √y·dy / Σ √y)`, where `y` is the result of `entmax15`.

    >>> entmax15([1.0, 0.0, 9.0], [0.64, 0.36, 0.0]).round(3)
    array([ 0.343, -0.343,  0.   ])
    """
    return apply(ENTMAX15.grad, (y, along(axis, dim), theta, temperature, where, bias, dtype, dy))


def entmax(
    dy: Array,
    y: Array,
    alpha: float,
    axis: Axis = LAST,
    *,
    dim: Axis = UNSET,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`θ·g·(dy − Σ g·dy / Σ g)`, where `g = y^(2 − α)` within the support of `y`, the result of `entmax`.

    >>> entmax([1.0, 0.0, 9.0], [0.75, 0.25, 0.0], 3).round(3)
    array([ 1., -1.,  0.])
    """
    op, own = entmax_op(alpha)
    return apply(op.grad, (y, along(axis, dim), theta, temperature, where, bias, dtype, dy, *own))


def jacobian(
    y: Array,
    axis: int = LAST,
    *,
    dim: int = UNSET,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """softmax's matrix `∂y[i]/∂x[j] = θ·y[i]·(δ[i, j] − y[j])`. Two last axes take the place of `axis`.

    >>> jacobian([0.75, 0.25])
    array([[ 0.1875, -0.1875],
           [-0.1875,  0.1875]])
    """
    return apply(JACOBIAN, (y, along(axis, dim), theta, temperature, where, bias, dtype))


def logsumexp(
    dy: Array,
    x: Array,
    axis: Axis = LAST,
    *,
    dim: Axis = UNSET,
    keepdims: bool = False,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`θ·dy·softmax(x)`, also where entries are +inf.

    >>> logsumexp(1.0, [3e8, 3e8, 0.0])
    array([0.5, 0.5, 0. ])
    """
    own = (dy, keepdims)
    return apply(LOGSUMEXP.grad, (x, along(axis, dim), theta, temperature, where, bias, dtype, *own))


def logmeanexp(
    dy: Array,
    x: Array,
    axis: Axis = LAST,
    *,
    dim: Axis = UNSET,
    keepdims: bool = False,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """The same as `logsumexp`'s, from which the function differs by a constant.

    >>> logmeanexp(1.0, [2.0, 2.0])
    array([0.5, 0.5])
    """
    own = (dy, keepdims)
    return apply(LOGMEANEXP.grad, (x, along(axis, dim), theta, temperature, where, bias, dtype, *own))


def log_prob(
    dy: Array,
    x: Array,
    index: int | Array,
    axis: int = LAST,
    *,
    dim: int = UNSET,
    ignore_index: int | None = None,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`θ·dy·(one_hot(index) − softmax(x))`, summed over each slice's indices that are not ignored.

    >>> log_prob(1.0, [0.0, 0.0], 1)
    array([-0.5,  0.5])
    """
    op, own = log_prob_op(x, index, along(axis, dim), ignore_index)
    return apply(op.grad, (x, along(axis, dim), theta, temperature, where, bias, dtype, dy, *own))


def cross_entropy(
    x: Array,
    target: Array,
    axis: int = LAST,
    *,
    dim: int = UNSET,
    weight: Array | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    reduction: str = "mean",
    dy: float | Array = 1.0,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> tuple[Array, Array]:
    """`(loss, dx)`: `cross_entropy` and its gradient, from one call. An ignored slice's gradient is 0.

    `dy` scales the gradient. With `reduction="none"` it may have a value per slice.

    >>> loss, dx = cross_entropy([[0.0, 0.0], [1.0, 5.0]], [0, -100])
    >>> dx
    array([[-0.5,  0.5],
           [ 0. ,  0. ]])
    """
    op, more = cross_entropy_op(z_loss)
    own = (dy, target, weight, ignore_index, label_smoothing, reduction, *more)
    return apply(op.grad, (x, along(axis, dim), theta, temperature, where, bias, dtype, *own))


def entropy(
    dy: Array,
    x: Array,
    axis: Axis = LAST,
    *,
    dim: Axis = UNSET,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`−θ·dy·p·(log p + entropy)`, for the softmax `p`.

    >>> entropy(1.0, [2.0, float("-inf"), 0.0]).round(4)
    array([-0.21,  0.  ,  0.21])
    """
    return apply(ENTROPY.grad, (x, along(axis, dim), theta, temperature, where, bias, dtype, dy))


def kl_divergence(
    dy: Array,
    x: Array,
    y: Array,
    axis: Axis = LAST,
    *,
    dim: Axis = UNSET,
    wrt: str = "x",
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`θ·dy·p·(log(p/q) − KL)`, or 0 where KL is infinite. `wrt="y"` gives y's gradient, `θ·dy·(q − p)`.

    >>> kl_divergence(1.0, [0.0, 0.0], [2.0, 0.0]).round(4)
    array([-0.5,  0.5])
    """
    own = (dy, y, dtype is None, wrt)
    return apply(KL_DIVERGENCE.grad, (x, along(axis, dim), theta, temperature, where, bias, dtype, *own))


def js_divergence(
    dy: Array,
    x: Array,
    y: Array,
    axis: Axis = LAST,
    *,
    dim: Axis = UNSET,
    beta: float = 0.5,
    wrt: str = "x",
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`θ·dy·β·p·(log(p/m) − KL(p‖m))`. `wrt="y"` gives y's gradient, with q for p and 1 − β for β.

    >>> js_divergence(1.0, [0.0, 0.0], [2.0, 0.0]).round(4)
    array([-0.1002,  0.1002])
    """
    own = (dy, y, dtype is None, beta, wrt)
    return apply(JS_DIVERGENCE.grad, (x, along(axis, dim), theta, temperature, where, bias, dtype, *own))


def top_k(
    dy: Array,
    x: Array,
    k: int,
    axis: int = LAST,
    *,
    dim: int = UNSET,
    log: bool = False,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """The gradient through the `values` of `top_k`, whose shape `dy` has.

    >>> top_k([1.0], [0.0, 0.0], 1)
    array([ 0.25, -0.25])
    """
    return apply(TOP_K.grad, (x, along(axis, dim), theta, temperature, where, bias, dtype, dy, k, log))


def segment_softmax(
    dy: Array,
    x: Array,
    segment_ids: Array,
    axis: int = FIRST,
    *,
    dim: int = UNSET,
    num_segments: int | None = None,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`θ·p·(dy − Σ p·dy)` within each segment, for its softmax `p`.

    >>> segment_softmax([1.0, 1.0, 0.0], [1.0, 7.0, 1.0], [0, 1, 0])
    array([ 0.25,  0.  , -0.25])
    """
    own = (dy, segment_ids, num_segments)
    return apply(SEGMENT_SOFTMAX.grad, (x, along(axis, dim), theta, temperature, where, bias, dtype, *own))


def segment_log_softmax(
    dy: Array,
    x: Array,
    segment_ids: Array,
    axis: int = FIRST,
    *,
    dim: int = UNSET,
    num_segments: int | None = None,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`θ·(dy − p·Σ dy)` within each segment. The sum is over its live entries.

    >>> segment_log_softmax([1.0, 1.0, 0.0], [1.0, 7.0, 1.0], [0, 1, 0])
    array([ 0.5,  0. , -0.5])
    """
    own = (dy, segment_ids, num_segments)
    return apply(
        SEGMENT_LOG_SOFTMAX.grad, (x, along(axis, dim), theta, temperature, where, bias, dtype, *own)
    )


def segment_logsumexp(
    dy: Array,
    x: Array,
    segment_ids: Array,
    axis: int = FIRST,
    *,
    dim: int = UNSET,
    num_segments: int | None = None,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`θ·p` times the `dy` of the entry's segment.

    >>> segment_logsumexp([1.0, 3.0], [1.0, 7.0, 1.0], [0, 1, 0])
    array([0.5, 3. , 0.5])
    """
    own = (dy, segment_ids, num_segments)
    return apply(SEGMENT_LOGSUMEXP.grad, (x, along(axis, dim), theta, temperature, where, bias, dtype, *own))


def logcumsumexp(
    dy: Array,
    x: Array,
    axis: int = LAST,
    *,
    dim: int = UNSET,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`θ·Σ dy[j]·exp(s[i] − logcumsumexp[j])` over the positions j ≥ i.

    >>> logcumsumexp([1.0, 1.0], [0.0, 0.0])
    array([1.5, 0.5])
    """
    return apply(LOGCUMSUMEXP.grad, (x, along(axis, dim), theta, temperature, where, bias, dtype, dy))
