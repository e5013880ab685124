"""A checked call, taken apart for JAX: what is fixed at compile time, and the arrays."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from idealmax.adapters.jax.library import held
from idealmax.core.backend import ORDINARY_SCALES
from idealmax.core.op import OWN, Arguments, Op
from idealmax.core.scores import Array, Scores
from idealmax.core.theta import Factors, factors_on_host


class Static(NamedTuple):
    """`settings` has the op's own arguments, with None for each array."""

    op: Op
    axes: tuple[int, ...]
    reciprocal: bool
    work: str
    result: str
    ordinary: bool
    """Whether θ is one number that is known to be within `ORDINARY_SCALES`."""
    settings: tuple[Any, ...]


class HostScale(NamedTuple):
    """A float64 θ from Python or NumPy, in forms that JAX does not round. A new value compiles nothing."""

    factors: Factors
    """For formulas."""
    bits: Array
    """For kernels: two uint32 on a new last axis."""


class Operands(NamedTuple):
    """`arrays` has the own arguments, with None for each setting. A slice that is not `valid` becomes NaN."""

    x: Array
    scale: Array | HostScale | None
    where: Array | None
    bias: Array | None
    valid: Array | None
    arrays: tuple[Array, ...]


def split(op: Op, scores: Scores, own: Arguments) -> tuple[Static, Operands]:
    x, axes, scale, reciprocal, where, bias, work, result, _ = scores
    ordinary = isinstance(scale, float) and ORDINARY_SCALES[0] <= scale <= ORDINARY_SCALES[1]
    if isinstance(scale, (float, np.ndarray)):
        scale = (_one_scale if isinstance(scale, float) else _host_scale)(scale, reciprocal, held("float64"))
    settings, arrays = split_own(own)
    call = Static(op, axes, reciprocal, work, result, ordinary, settings)
    return call, Operands(x, scale, where, _narrowed(bias), None, tuple(map(_narrowed, arrays)))


def split_own(own: Arguments) -> tuple[tuple[Any, ...], tuple[Array, ...]]:
    fixed = [type(value) in (bool, int, float, str) for value in own]
    return (
        tuple(value if is_fixed else None for value, is_fixed in zip(own, fixed, strict=True)),
        tuple(None if is_fixed else value for value, is_fixed in zip(own, fixed, strict=True)),
    )


def joined(call: Static, at: Operands, scale: Any) -> tuple[Scores, list[Any]]:
    """The scores, with θ in the form `scale`, and the own arguments."""
    scores = Scores(at.x, call.axes, scale, call.reciprocal, at.where, at.bias, call.work, call.result)
    return scores, [s if a is None else a for s, a in zip(call.settings, at.arrays, strict=True)]


def validity(call: Static, at: Operands) -> Array | None:
    """`valid`, and whether a traced θ is."""
    if not isinstance(at.scale, jax.Array):
        return at.valid
    valid = at.scale >= 0 if call.reciprocal else ~jnp.isnan(at.scale)
    return valid if at.valid is None else valid & at.valid


def loaded(call: Static, at: Operands) -> Operands:
    """For a formula: the logits in the working type, with the bias added, and NaN where not valid."""
    work, valid = held(call.work), validity(call, at)

    def entries(logits: Array) -> Array:
        z = logits.astype(work) if at.bias is None else logits.astype(work) + at.bias.astype(work)
        return z if valid is None else jnp.where(valid, z, jnp.nan)

    names = call.op.names[OWN:]
    arrays = tuple(
        entries(v) if name in call.op.logits else v for name, v in zip(names, at.arrays, strict=True)
    )
    return Operands(entries(at.x), at.scale, at.where, None, None, arrays)


def _host_scale(scale: Any, reciprocal: bool, dtype: np.dtype[Any]) -> HostScale:
    bits = np.array(scale, np.float64, order="C")[..., None].view(np.uint32)
    return HostScale(factors_on_host(scale, reciprocal, np.finfo(dtype)), bits)


_one_scale: Any = lru_cache(maxsize=256)(_host_scale)


def _narrowed(array: Array) -> Array:
    """A NumPy argument in a type that JAX takes. Its own conversion would wrap integers, and may warn."""
    if not isinstance(array, np.ndarray) or (array.dtype.isnative and held(array.dtype.name) == array.dtype):
        return array
    fits = array.dtype.kind in "iu" and -(2**31) <= array.min(initial=0) <= array.max(initial=0) < 2**31
    with np.errstate(over="ignore"):
        return array.astype(held("int64" if fits else "float64"))
