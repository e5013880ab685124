"""SciPy's logsumexp with weights, on NumPy arrays. Its signature is in `idealmax.special`."""

from __future__ import annotations

from math import inf, nan

from idealmax.core.arithmetic import total
from idealmax.core.axes import per_slice_shape
from idealmax.core.op import Argument, Op, Rule
from idealmax.core.scores import Array, Scores
from idealmax.core.space import quiet
from idealmax.core.state import (
    highest,
    load,
    weights,
)


class WeightedLogSumExp(Op):
    """`log |Σ b·exp(x)|`, where the real array `b` broadcasts against x, and 0 excludes an entry.

    With `return_sign`, also the sum's sign, which may be 0 or NaN. Without, a negative sum is NaN.
    """

    name, public = "weighted_logsumexp", False
    own = (
        Argument("b", "Tensor", Rule.BROADCAST),
        Argument("keepdims", "bool"),
        Argument("return_sign", "bool"),
    )

    @quiet
    def formula(self, scores: Scores, b: Array, keepdims: bool, return_sign: bool) -> Array:
        x, theta = load(scores)
        space, xp, axes = theta.space, theta.space.xp, scores.axes
        b = space.cast(b)
        x = xp.where(b == 0, -inf, x)
        peak = highest(space, x, axes)
        at_peak, terms = x == peak, b * weights(x, peak, theta)
        top, rest = (total(space, xp.where(part, terms, 0.0), axes) for part in (at_peak, ~at_peak))
        sign = xp.sign(top + rest)
        excess = (top * sign - 1) + rest * sign
        result = peak + xp.where(xp.abs(excess) < 0.25, xp.log1p(excess), xp.log(xp.abs(top + rest)))
        shape = per_slice_shape(tuple(scores.x.shape), axes, keepdims)
        if not return_sign:
            return space.result(xp.where(sign < 0, nan, result), scores.result, shape)
        sign = xp.where(xp.isnan(result), nan, sign)
        return space.result(result, scores.result, shape), space.result(sign, scores.result, shape)


WEIGHTED_LOGSUMEXP = WeightedLogSumExp()
