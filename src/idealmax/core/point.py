"""Where an op is differentiated, and the chain rule from the scores `s = θ·(x + bias)` to the arguments.

All here is in operations that PyTorch and JAX can differentiate again. Their adapters subclass `Point`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from copy import copy
from functools import cached_property
from math import inf
from typing import Any

from idealmax.core.library import Library
from idealmax.core.likely import through_log
from idealmax.core.op import OPS, OWN, Arguments, Op
from idealmax.core.scores import Array, Scores


class Point:
    """`scores.scale` is None or an array, and `work` is the library's type to work in."""

    library: Library
    evaluate: Callable[..., Any]
    """`(op, *own)`: an op's results on these scores, such that the framework can follow."""
    detach: Callable[[Array], Array]
    cummax: Callable[[Array, int], Array]
    add_at: Callable[[Array, Array, Array, int], Array]
    """`(like, indices, terms, axis)`: zeros with the terms added at 1-D indices, or at an index each."""

    def __init__(self, op: Op, scores: Scores, own: Arguments, work: Any, y: Array | None) -> None:
        self.op, self.scores, self.own, self.work, self._y = op, scores, own, work, y
        self.xp, self.axes = self.library.xp, scores.axes
        self.scale = None if scores.scale is None else self.cast(scores.scale)
        self.wanted: Collection[str] = ()
        self._others: dict[str, Point] = {}

    def gradients(self, dy: Array, wanted: Collection[str]) -> dict[str, Array]:
        """By the arguments' names, with "scale" for θ or the temperature. None is yet summed to its shape."""
        self.wanted, logits = wanted, self.op.logits
        found = self.op.derivative(self, self.cast(dy), *self.own)
        found = found if isinstance(found, dict) else {"x": found}
        if "scale" in wanted:
            found["scale"] = sum(self.of(name).by_scale(found[name]) for name in logits)
        found |= {name: self.times_theta(found[name]) for name in logits}
        return found | {"bias": sum((found[name] for name in logits[1:]), found["x"])}

    def of(self, name: str) -> Point:
        """The same options, applied to the argument `name`."""
        if name != "x" and name not in self._others:
            x = self.xp.broadcast_to(self.own[self.op.names.index(name) - OWN], self.scores.x.shape)
            other = self._others[name] = copy(self)
            other.scores = self.scores._replace(x=x)
            for cached in ("p", "logp", "z", "live"):
                vars(other).pop(cached, None)
        return self._others.get(name, self)

    def cast(self, array: Array) -> Array:
        return self.xp.astype(array, self.work, copy=False)

    @cached_property
    def y(self) -> Array:
        return self.cast(self.evaluate(self.op, *self.own) if self._y is None else self._y)

    @cached_property
    def p(self) -> Array:
        return self.evaluate(OPS["softmax"])

    @cached_property
    def logp(self) -> Array:
        return self.evaluate(OPS["log_softmax"])

    @cached_property
    def z(self) -> Array:
        x, bias = self.cast(self.scores.x), self.scores.bias
        return x if bias is None else x + self.cast(bias)

    @cached_property
    def live(self) -> Array:
        live = self.z != -inf
        if self.scale is not None:
            live = live & ((self.z != inf) | (self.scale >= 0))
        return live if self.scores.where is None else live & self.scores.where

    def slice_sum(self, terms: Array) -> Array:
        return self.xp.sum(terms, axis=self.axes, keepdims=True) if self.axes else terms

    sum: Any = slice_sum
    """A `grouped` op's derivative replaces this and `p` with each group's own."""

    def column(self, per_slice: Array) -> Array:
        """An argument with a value per slice, ready to broadcast against x."""
        for axis in self.axes if per_slice.ndim else ():
            per_slice = self.xp.expand_dims(per_slice, axis=axis)
        return per_slice

    def along(self, per_position: Array) -> Array:
        return per_position[(slice(None), *[None] * (self.scores.x.ndim - 1 - self.axes[0]))]

    def at_index(self, index: Array) -> Array:
        """True at the entry that each slice's index names."""
        x = self.scores.x
        positions = self.xp.arange(x.shape[self.axes[0]], device=getattr(x, "device", None))
        return self.along(positions) == self.column(index)

    def finite(self, values: Array) -> Array:
        return self.xp.where(self.xp.isfinite(values), values, 0.0)

    def if_live(self, values: Array) -> Array:
        return self.xp.where(self.live, values, 0.0)

    def through_log(self, g: Array) -> Array:
        """The gradient for the scores from `g`, that for their log-probabilities."""
        ds = through_log(self.xp, self.sum, g, self.p)
        return self.xp.where(self.live | self.xp.isnan(self.p), ds, 0.0)

    def times_theta(self, values: Array) -> Array:
        """0·inf is 0."""
        if self.scale is None:
            return values
        xp, divides = self.xp, self.scores.reciprocal
        infinite = self.scale == 0 if divides else xp.isinf(self.scale)
        scale, far = xp.where(infinite, 1.0, self.scale), inf if divides else self.detach(self.scale)
        limit = xp.where(values > 0, far, xp.where(values < 0, -far, values * 0))
        return xp.where(infinite, limit, values / scale if divides else values * scale)

    def by_scale(self, ds: Array) -> Array:
        """Per slice: the gradient for θ, `Σ ds·z`, or for the temperature.

        Unless the result shifts with the scores, `Σ ds` is 0, and centring z avoids a cancellation.
        """
        z = self.finite(self.z)
        if not self.op.shifts:
            z = self.finite(z - self.detach(self.sum(self.finite(self.p) * z)))
        total = self.slice_sum(ds * z)
        return -self.times_theta(self.times_theta(total)) if self.scores.reciprocal else total
