"""The portable backend's functions as JAX differentiates them: forwards, backwards and to any order.

JAX cannot differentiate the backend's own steps, which choose between limits and split numbers into parts.
So each function has a *tangent*: its change, linear in the operands' changes and written with these same
functions, so that JAX can transpose it and differentiate it again. A function with one value per slice takes
its gradient for the entries from the backend.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from idealmax import portable
from idealmax.portable.cumulative import running_shares
from idealmax.portable.likely import centred
from idealmax.portable.theta import Factors
from idealmax.rules.axes import per_slice_shape
from idealmax.rules.scores import Array, Scores


class Call(NamedTuple):
    """What is fixed at compile time. `settings` has the backend's arguments, with None for each array."""

    name: str
    axes: tuple[int, ...]
    reciprocal: bool
    work: str
    settings: tuple[Any, ...]

    def of(self, name: str, *settings: Any) -> Call:
        return self._replace(name=name, settings=settings)


class Operands(NamedTuple):
    """`z` is `x + bias`. `arrays` has the backend's arguments, with None for each setting.

    The same type holds their changes, with None for what does not change.
    """

    z: Array
    scale: Array | Factors | None
    where: Array | None
    arrays: tuple[Array, ...]


@partial(jax.jit, static_argnums=0)
def _value(call: Call, at: Operands) -> Any:
    scores = Scores(at.z, call.axes, at.scale, call.reciprocal, at.where, None, call.work, call.work)
    arguments = [s if a is None else a for s, a in zip(call.settings, at.arrays, strict=False)]
    arguments += call.settings[len(arguments) :]
    if "kl_divergence" in call.name:
        arguments[-1] = scores._replace(x=arguments[-1])
    return (running_shares if call.name == "running_shares" else getattr(portable, call.name))(
        scores, *arguments
    )


differentiable: Any = jax.custom_jvp(lambda call, at: _value(call, at), nondiff_argnums=(0,))
"""The backend's function `call.name`, in the working type."""


@partial(differentiable.defjvp, symbolic_zeros=True)
def _differentiate(call: Call, primals: tuple[Operands], tangents: tuple[Operands]) -> tuple[Any, Any]:
    if call.name not in _TANGENTS:
        raise TypeError(
            "JAX cannot differentiate the functions in idealmax.grad; "
            "for a second derivative, apply jax.grad twice or jax.hessian to the function itself"
        )
    (at,), change = primals, _known(tangents[0])
    y = differentiable(call, at)
    if call.name not in _PER_SLICE or change.z is None:
        return y, _TANGENTS[call.name](call, at, change, y)
    slope = _slope(call, at)
    dy = jnp.sum(slope * jnp.where(_live(at) | jnp.isnan(slope), change.z, 0), call.axes)
    others = change._replace(z=None)
    return y, dy + _TANGENTS[call.name](call, at, others, y) if jax.tree.leaves(others) else dy


def _known(change: Operands) -> Operands:
    """With None for what is constant."""
    known = jax.tree.map(
        lambda t: None if isinstance(t, SymbolicZero) or t.dtype == jax.dtypes.float0 else t, change
    )
    return known._replace(scale=None) if isinstance(known.scale, Factors) else known


def _along(function: Callable[[Operands], Array], at: Operands, change: Operands) -> Array:
    """The change of `function`, by JAX's own rules."""
    flat, changes = (at.z, at.scale, *at.arrays), (change.z, change.scale, *change.arrays)
    moving = {i: t for i, t in enumerate(changes) if t is not None}

    def moved(values: dict[int, Array]) -> Array:
        z, scale, *arrays = (values.get(i, value) for i, value in enumerate(flat))
        return function(Operands(z, scale, at.where, tuple(arrays)))

    return jax.jvp(moved, ({i: flat[i] for i in moving},), (moving,))[1]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _slope(call: Call, at: Operands) -> Array:
    """The backend's gradient of a per-slice function for `z`."""
    ones = jnp.ones(per_slice_shape(at.z.shape, call.axes), at.z.dtype)
    settings = () if call.name in ("logsumexp", "entropy") else call.settings
    dx = _value(call.of(f"grad_{call.name}", None, *settings), at._replace(arrays=(ones, *at.arrays)))
    return dx[1] if isinstance(dx, tuple) else dx


@partial(_slope.defjvp, symbolic_zeros=True)
def _curve(call: Call, primals: tuple[Operands], tangents: tuple[Operands]) -> tuple[Array, Array]:
    def slope(at: Operands) -> Array:
        still, y = Operands(None, None, None, (None,) * len(at.arrays)), differentiable(call, at)
        return jax.grad(lambda dz: _TANGENTS[call.name](call, at, still._replace(z=dz), y).sum())(
            jnp.zeros_like(at.z)
        )

    return _slope(call, *primals), _along(slope, *primals, _known(*tangents))


def _live(at: Operands) -> Array:
    live = at.z != -jnp.inf
    if at.scale is not None:
        live &= ~((at.z == jnp.inf) & (at.scale.negative if isinstance(at.scale, Factors) else at.scale < 0))
    return live if at.where is None else live & at.where


def _theta(call: Call, scale: Array | Factors, dtype: Any) -> Array:
    """θ, with the largest number for infinity so that 0·inf is 0."""
    largest = np.finfo(dtype).max
    if isinstance(scale, Factors):
        size = jnp.where(scale.infinite, largest, scale.power * (scale.high + scale.low))
        theta = jnp.where(scale.zero, 0, jnp.where(scale.negative, -size, size))
    else:
        theta = (
            jnp.where(scale == 0, largest, 1 / jnp.where(scale == 0, 1, scale)) if call.reciprocal else scale
        )
    return jnp.clip(theta, -largest, largest).astype(dtype)


def _ds(call: Call, at: Operands, change: Operands, p: Array, shift: bool = True) -> Array:
    """The scores' change; 0 at dead entries, unless `p` is NaN. If `shift`, up to a constant per slice."""
    live = _live(at)
    ds = jnp.zeros_like(at.z) if change.z is None else change.z
    if at.scale is not None:
        ds = ds * _theta(call, at.scale, at.z.dtype)
    if change.scale is not None:
        _, dtheta = jax.jvp(lambda scale: _theta(call, scale, at.z.dtype), (at.scale,), (change.scale,))
        z = jnp.where(live & jnp.isfinite(at.z) if shift else live, at.z, 0)
        if shift:  # by the likeliest entry, or a common offset would cancel the digits that matter
            z -= jax.lax.stop_gradient(jnp.sum(jnp.where(_first(call, p), z, 0), call.axes, keepdims=True))
        ds = ds + dtheta * z
    return jnp.where(live | jnp.isnan(p), ds, 0)


def _first(call: Call, p: Array) -> Array:
    """Marks one likeliest entry in each slice that has any."""
    highest = (p == jnp.max(p, call.axes, keepdims=True, initial=0)) & (p > 0)
    place = jnp.where(highest, jnp.arange(p.size).reshape(p.shape), p.size)
    return highest & (place == jnp.min(place, call.axes, keepdims=True, initial=p.size))


def _p(call: Call, at: Operands, name: str = "softmax") -> Array:
    return differentiable(call.of(name, False), at._replace(arrays=()))


def _centred(call: Call, at: Operands, change: Operands, g: Array) -> Array:
    """The scores' change less its mean under `g`."""
    return centred(jnp, partial(jnp.sum, axis=call.axes, keepdims=True), _ds(call, at, change, g), g)


def _map(power: float, call: Call, at: Operands, change: Operands, y: Array) -> Array:
    """softmax, entmax15 and sparsemax, whose weights are `y` to the `power` 1, 1/2 and 0."""
    g = y if power == 1 else jnp.where(y > 0, jnp.where(y > 0, y, 1) ** power, jax.lax.stop_gradient(y))
    return jnp.where(y == 0, 0, g * _centred(call, at, change, g))


def _log_softmax(call: Call, at: Operands, change: Operands, y: Array) -> Array:
    return jnp.where(_live(at) | jnp.isnan(y), _centred(call, at, change, _p(call, at)), 0)


def _logsumexp(call: Call, at: Operands, change: Operands, y: Array) -> Array:
    p = _p(call, at)
    return jnp.sum(p * _ds(call, at, change, p, shift=False), call.axes)


def _top_k(call: Call, at: Operands, change: Operands, y: tuple[Array, Array]) -> tuple[Array, Any]:
    name = "log_softmax" if call.settings[1] else "softmax"
    dy = jnp.take_along_axis(_along(lambda at: _p(call, at, name), at, change), y[1], call.axes[0])
    return dy, SymbolicZero(jax.typeof(y[1]).to_tangent_aval())


def _segments(call: Call, at: Operands, change: Operands, y: Array) -> Array:
    (axis,), ids, count = call.axes, at.arrays[0], call.settings[1]
    p = differentiable(call._replace(name="segment_softmax"), at)
    ds = _ds(call, at, change, p, shift=call.name != "segment_logsumexp")

    def sums(terms: Array) -> Array:
        return jnp.moveaxis(jax.ops.segment_sum(jnp.moveaxis(terms, axis, 0), ids, count), 0, axis)

    if call.name == "segment_logsumexp":
        return sums(p * ds)
    if count > len(ids):  # most ids are unused, and would each take memory
        ids, count = jnp.searchsorted(jnp.sort(ids), ids), len(ids)
    ds = centred(jnp, lambda terms: jnp.take(sums(terms), ids, axis), ds, p)
    if call.name == "segment_softmax":
        return jnp.where(y == 0, 0, y * ds)
    return jnp.where(_live(at) | jnp.isnan(y), ds, 0)


def _cumulative(call: Call, at: Operands, change: Operands, y: Any) -> Any:
    """A running logsumexp moves by its last entry's share of that entry's change, plus the others'."""
    own, earlier = differentiable(call.of("running_shares"), at)
    ds = _ds(call, at, change, own, shift=call.name != "logcumsumexp")
    _, dy = jax.lax.associative_scan(
        lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (earlier, own * ds), axis=call.axes[0]
    )
    return dy if call.name == "logcumsumexp" else (own * (ds - dy), own * (dy - ds))


@jax.custom_jvp
def _finite(logp: Array) -> Array:
    """0 for −inf. The change stays: it is 0 at a dead entry, but not where `logp` only overflowed."""
    return jnp.where(logp == -jnp.inf, 0, logp)


_finite.defjvp(lambda primals, tangents: (_finite(*primals), *tangents))


def _entropy(call: Call, at: Operands) -> Array:
    return -jnp.sum(_p(call, at) * _finite(_p(call, at, "log_softmax")), call.axes)


def _kl_divergence(call: Call, at: Operands) -> Array:
    logp, logq = (_finite(_p(call, at._replace(z=z), "log_softmax")) for z in (at.z, at.arrays[0]))
    return jnp.sum(_p(call, at) * (logp - logq), call.axes)


def _cross_entropy(call: Call, at: Operands) -> Array:
    (axis,), (target, weight, _), smoothing = call.axes, at.arrays, call.settings[2]
    if call.name == "cross_entropy":
        index, n = jnp.expand_dims(target, axis), at.z.shape[axis]
        at = at._replace(z=jnp.where(index < 0, -jnp.inf, at.z))
        target = jnp.where(index >= n, jnp.nan, jax.nn.one_hot(target, n, axis=axis))
    live = _live(at)
    q = (1 - smoothing) * target + smoothing * live / jnp.maximum(live.sum(axis, keepdims=True), 1)
    if weight is not None:
        q *= jnp.expand_dims(weight, [a for a in range(q.ndim) if a != axis])
    return -jnp.sum(q.astype(at.z.dtype) * _finite(_p(call, at, "log_softmax")), axis)


def _composed(formula: Callable[[Call, Operands], Array]) -> Callable[..., Array]:
    """The tangent of a function that `formula` writes with softmax and log_softmax."""
    return lambda call, at, change, y: _along(partial(formula, call), at, change)


_PER_SLICE: dict[str, Callable[..., Any]] = {
    "logsumexp": _logsumexp,
    "entropy": _composed(_entropy),
    "kl_divergence": _composed(_kl_divergence),
    "cross_entropy": _composed(_cross_entropy),
    "soft_cross_entropy": _composed(_cross_entropy),
}
_TANGENTS: dict[str, Callable[..., Any]] = _PER_SLICE | {
    "softmax": partial(_map, 1),
    "entmax15": partial(_map, 0.5),
    "sparsemax": partial(_map, 0),
    "log_softmax": _log_softmax,
    "top_k": _top_k,
    "segment_softmax": _segments,
    "segment_log_softmax": _segments,
    "segment_logsumexp": _segments,
    "logcumsumexp": _cumulative,
    "running_shares": _cumulative,
}
