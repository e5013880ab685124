"""The formula of a draw: the lowest index at which the running sum of the weights exceeds u times their
total.

The weights are first rounded to a grid on which their running sum is exact, in whatever order a library adds.
So an entry of weight 0 is never drawn, and a rare one keeps its share beside a likely one.
"""

from __future__ import annotations

from idealmax.core.arithmetic import coarse_part
from idealmax.core.draws import HIGH_BITS, LOW_BITS
from idealmax.core.scores import Array
from idealmax.core.space import Space

Number = tuple[Array, ...]
"""One float, or where there is no float64 the two integer words of a fixed-point number."""

_LOW = 2**LOW_BITS - 1


def draw(space: Space, weights: Array, uniforms: Array) -> Array:
    """For each of a row's `uniforms`, which are floats or pairs of words, an index into its `weights`."""
    xp, n = space.xp, weights.shape[-1]
    running, goal = (_in_floats if space.has_float64 else _in_words)(space, weights, uniforms)
    total = tuple(part[..., -1:] for part in running)

    def is_passed(sums: Number) -> Array:
        return ~_less(goal, sums) & _less(sums, total)

    if goal[0].shape[-1] == 1:
        return xp.sum(space.cast(is_passed(running), "int64"), axis=-1, keepdims=True)
    passed = space.cast(xp.zeros_like(goal[0]), "int64")
    for bit in reversed(range((n - 1).bit_length())):
        trial = xp.where(passed + 2**bit < n, passed + 2**bit, n)
        reached = tuple(xp.take_along_axis(part, trial - 1, axis=-1) for part in running)
        passed = xp.where(is_passed(reached), trial, passed)
    return passed


def _less(a: Number, b: Number) -> Array:
    return a[0] < b[0] if len(a) == 1 else (a[0] < b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))


def _in_floats(space: Space, weights: Array, uniforms: Array) -> tuple[Number, Number]:
    """The running sums and the goals."""
    xp = space.xp
    if xp.isdtype(uniforms.dtype, "integral"):
        uniforms = _fraction(space, (uniforms[..., ::2], uniforms[..., 1::2])) * 2.0**-HIGH_BITS
    running = xp.cumulative_sum(coarse_part(weights, xp.sum(weights, axis=-1, keepdims=True)), axis=-1)
    return (running,), (space.cast(uniforms) * running[..., -1:],)


def _in_words(space: Space, weights: Array, uniforms: Array) -> tuple[Number, Number]:
    """The same in fixed point, with a total of about 2^HIGH_BITS."""
    xp, unit = space.xp, 2**HIGH_BITS
    whole = xp.sum(weights, axis=-1, keepdims=True)
    high, low = _words(space, weights * (unit / xp.where(whole > 0, whole, 1.0)))
    # The low words' sum may wrap around. It is less than a word exactly where that word has caused a carry.
    running_low = xp.cumulative_sum(low, axis=-1, dtype=low.dtype) & _LOW
    running = xp.cumulative_sum(high + space.cast(running_low < low, "int32"), axis=-1, dtype=low.dtype)
    is_words = xp.isdtype(uniforms.dtype, "integral")
    u = (uniforms[..., ::2], uniforms[..., 1::2]) if is_words else _words(space, space.cast(uniforms) * unit)
    # u times the total is u times the unit, which is u's own words, and a correction so small that float32
    # will do.
    excess = _fraction(space, (running[..., -1:] - unit, running_low[..., -1:]))
    more_high, more_low = _words(space, _fraction(space, u) / unit * excess)
    goal_low = u[1] + more_low
    return (running, running_low), (u[0] + more_high + (goal_low >> LOW_BITS), goal_low & _LOW)


def _words(space: Space, value: Array) -> Number:
    high = space.xp.floor(value)
    return space.cast(high, "int32"), space.cast((value - high) * 2.0**LOW_BITS, "int32")


def _fraction(space: Space, words: Number) -> Array:
    return space.cast(words[0]) + space.cast(words[1]) * 2.0**-LOW_BITS
