"""What an `Op` may ask of an array library, and the checks that are written in those terms."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from idealmax.core import arguments as checks
from idealmax.core import dtypes
from idealmax.core.axes import Axis, Shape, broadcasts_to, per_slice_shape, reduced_axes
from idealmax.core.draws import unseeded
from idealmax.core.op import AXIS, OWN, THETA, Arguments, Op, Result, Rule, X
from idealmax.core.scores import (
    Array,
    Scores,
    both,
    check_bias,
    check_scale_array,
    check_scale_value,
    check_where,
    given_scale,
    refuse_mask,
)

SLICE_LENGTH = "the length of x along axis"


class Decision(NamedTuple):
    """Who would do a call's arithmetic: the "cpu" or "gpu" kernels, or None for the formula."""

    library: str
    dtype: str
    kernels: str | None
    reason: str | None = None
    """Why a call on a GPU cannot use the kernels."""


class Library:
    """The base of the adapters. Types go by their NumPy names."""

    name: str
    xp: Any
    """The Array API namespace."""
    kernels: str | None = None
    defers = False
    """Whether values that cannot be read now will be checked later, on the host."""

    adopt: Callable[[Any, Array], tuple[Array, str, Array | None]]
    """`(value, x)`: a plain array on x's device, its type, and None or the entries that no mask hides."""
    type_name: Callable[[Any], str]
    rounded: Callable[[Array, str], Array]
    """An array in another type, without a warning."""
    sum: Callable[..., Array]
    """`(array, divisor=1)`: the sum of all entries over `divisor`, or 0 if that is 0; in float64 or wider."""

    def apply(self, op: Op, arguments: Arguments) -> Any:
        scores, own = self.check(op, arguments)
        return op.run(self, scores, *own)

    def check(self, op: Op, arguments: Arguments) -> tuple[Scores, tuple[Any, ...]]:
        return self.check_own(
            op, self.unwrap(arguments[X], arguments[AXIS], arguments[THETA:OWN]), arguments[OWN:]
        )

    def check_own(self, op: Op, scores: Scores, own: Arguments) -> tuple[Scores, tuple[Any, ...]]:
        if op.one_axis and len(scores.axes) != 1:
            raise checks.not_one_axis(scores)
        if len(own) < len(op.own):  # `decide` may be asked about x alone
            return scores, ()
        own = op.check(call := Call(self, scores), *own)
        return call.scores, own

    def kernel(self, op: Op, scores: Scores, own: Arguments) -> Callable[..., Any] | None:
        return None

    def compute(self, op: Op, scores: Scores, *own: Any) -> Any:
        return (self.kernel(op, scores, own) or op.formula)(scores, *own)

    def decide(self, op: Op, arguments: Arguments) -> Decision:
        """What `apply` would do. The own arguments may be left out."""
        scores, own = self.check(op, arguments)
        return Decision(self.name, scores.result, self.kernels if self.kernel(op, scores, own) else None)

    def unwrap(self, x: Array, axis: Axis, options: Arguments) -> Scores:
        """Check `x` and the score options."""
        theta, temperature, where, bias, dtype = options
        own = self.adopt(x, x)[1]
        result = dtypes.result_type(own, None if dtype is None else self.type_name(dtype))
        shape, axes = tuple(x.shape), reduced_axes(axis, x.ndim)
        name, scale = given_scale(theta, temperature)
        if scale is not None and (type(scale) is float or isinstance(scale, Real)):
            check_scale_value(name, scale := float(scale))
        elif scale is not None:
            refuse_mask(name, scale)
            scale, dtype, _ = self.adopt(scale, x)
            check_scale_array(name, dtype, tuple(scale.shape), shape, axes)
            check_scale_value(name, (self.extremes(scale) or (inf,))[0])
        if where is not None:
            where, dtype, unmasked = self.adopt(where, x)
            check_where(dtype, tuple(where.shape), shape)
            where = both(where, unmasked)
        if bias is not None:
            bias, dtype, unmasked = self.adopt(bias, x)
            check_bias(dtype, tuple(bias.shape), shape)
            where = both(where, unmasked)
        work = dtypes.working_type(own, result)
        return Scores(x, axes, scale, temperature is not None, where, bias, work, result)

    def dense(self, array: Array, type_name: str, shape: Shape) -> Array:
        """A small array of that `shape`, or a 0-d one to fill it with, in the form that kernels take."""
        return array

    def broadcast(self, array: Array, shape: Shape) -> Array:
        return self.xp.broadcast_to(array, shape)

    def take(self, table: Array, indices: Array) -> Array:
        return self.xp.reshape(self.xp.take(table, self.xp.reshape(indices, (-1,))), indices.shape)

    def extremes(self, array: Array) -> tuple[float, float] | None:
        """The lowest and highest value, both NaN if any is. None if there is none, or they cannot be read."""
        return None

    def require(self, valid: Callable[[], Array], message: str) -> None:
        """Check values that cannot be read, if there is a way. `valid()` is per slice, or one bool."""

    def indices(
        self, name: str, array: Array, shape: Shape, n: int, ignored: int | None
    ) -> tuple[Array, Any]:
        """Indices below `n`, one per slice; and the value among them that now stands for `ignored`."""
        extremes, counted = self.extremes(array), None
        if extremes is None:

            def valid() -> Array:
                index = self.rounded(array, "int64")
                inside = (index >= 0) & (index < n)
                return inside if ignored is None else inside | (index == ignored)

            self.require(valid, f"{name} is out of range")
            return self.dense(array, "int64", shape), ignored
        if ignored is not None and extremes[0] <= ignored <= extremes[1]:
            extremes = self.extremes(array[counted := array != ignored])
        if extremes:
            checks.check_range(name, *extremes, n, SLICE_LENGTH)
        array = self.dense(array, "int64", shape)
        return array if counted is None else self.xp.where(counted, array, -1), -1

    def uniforms(self, rng: Any, shape: Shape, like: Array) -> Any:
        """float64 in [0, 1). A library with random numbers of its own passes a function of the shape."""
        if callable(rng):
            return self.adopt(rng(shape), like)[0]
        if type(rng) is not np.random.Generator:
            rng = unseeded() if rng is None else np.random.default_rng(rng)
        return self.adopt(rng.random(shape), like)[0]


class Call:
    """What `Op.check` works with. The check may replace `scores`, for example to widen their types."""

    __slots__ = ("library", "scores")

    def __init__(self, library: Library, scores: Scores) -> None:
        self.library, self.scores = library, scores

    @property
    def n(self) -> int:
        return self.scores.x.shape[self.scores.axes[0]]

    @property
    def slices(self) -> Shape:
        return per_slice_shape(self.scores.x.shape, self.scores.axes)

    @property
    def wide(self) -> str:
        """The type of the small real arguments."""
        return self.scores.work if self.scores.work in dtypes.LONG_DOUBLE else "float64"

    def array(self, name: str, value: Any) -> tuple[Array, str]:
        """The argument as an array, and its type."""
        refuse_mask(name, value)
        return self.library.adopt(value, self.scores.x)[:2]

    def integers(self, name: str, value: Any) -> Array:
        array, dtype = self.array(name, value)
        checks.check_integers(name, dtype, array.shape)
        return array

    def reals(self, name: str, value: Any) -> Array:
        array, dtype = self.array(name, value)
        dtypes.as_float(dtype, name)
        return array

    def per_slice(self, name: str, array: Array, type_name: str) -> Array:
        """From one value per slice, or one for all."""
        if array.ndim:
            checks.check_shape(name, array.shape, self.slices, "one value per slice")
        return self.library.dense(array, type_name, self.slices)

    def stretched(self, name: str, array: Array, shape: Shape) -> Array:
        if array.shape == shape:
            return array
        if not broadcasts_to(array.shape, shape):
            raise ValueError(f"{name} has shape {array.shape}, which does not broadcast to x's shape {shape}")
        return self.library.broadcast(array, shape)

    def dy(self, dy: Any, result: Result) -> Array:
        """From an array of the forward `result`'s shape, or one value for all."""
        dy, shape = self.reals("dy", dy), self.scores.x.shape
        if result.rule is Rule.SLICES:
            return self.per_slice("dy", dy, self.wide)
        if result.rule is Rule.TOTAL:
            checks.check_shape("dy", dy.shape, (), "one value for the reduced loss")
            return dy
        if result.rule is not Rule.ENTRIES:
            shape = result.shape(shape, self.scores.axes)
        if dy.ndim:
            checks.check_shape("dy", dy.shape, shape, "one value per entry of the function's result")
        return self.stretched("dy", dy, shape)
