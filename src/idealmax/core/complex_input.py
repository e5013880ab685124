"""The core on complex numbers, as SciPy defines it. Infinities follow C99's exp and log."""

from __future__ import annotations

from math import inf
from typing import Any

from idealmax.core.axes import per_slice_shape
from idealmax.core.scores import Array
from idealmax.core.space import Space, quiet
from idealmax.core.state import highest


class _Sum:
    """`Σ b·exp(x) = exp(shift)·total`, for `shift` the entry with the highest real part, if finite."""

    def __init__(self, x: Array, axes: tuple[int, ...], b: Array | None = None) -> None:
        space = Space(x, "float64")
        self.xp = xp = space.xp
        self.dtype = xp.result_type(x.dtype, space.dtype)
        x = xp.astype(x, self.dtype)
        x = x if b is None else xp.where(b == 0, -inf, x)
        real = highest(space, xp.real(x), axes)
        imag = highest(space, xp.where(xp.real(x) == real, xp.imag(x), -inf), axes)
        finite = xp.isfinite(real) & xp.isfinite(imag)
        self.shift = xp.where(finite, self.joined(real, imag), 0.0)
        self.gaps = x - self.shift
        self.terms = xp.exp(self.gaps) if b is None else b * xp.exp(self.gaps)
        top, rest = (
            xp.sum(xp.where(part, self.terms, 0.0), axis=axes, keepdims=True)
            for part in (self.gaps == 0, self.gaps != 0)
        )
        self.total = top + rest
        near = xp.abs((top - 1) + rest) < 0.25
        excess = xp.where(near, (top - 1) + rest, 0.0)
        u, v = xp.real(excess), xp.imag(excess)
        near_one = self.joined(xp.log1p(u * (2 + u) + v * v) / 2, xp.atan2(v, 1 + u))
        self.log = xp.where(near, near_one, xp.log(self.total))

    def joined(self, real: Array, imag: Array) -> Array:
        return self.xp.astype(real, self.dtype) + 1j * self.xp.astype(imag, self.dtype)


@quiet
def softmax(x: Array, axes: tuple[int, ...]) -> Array:
    s = _Sum(x, axes)
    return s.xp.astype(s.terms / s.total, x.dtype)


@quiet
def log_softmax(x: Array, axes: tuple[int, ...]) -> Array:
    s = _Sum(x, axes)
    return s.xp.astype(s.gaps - s.log, x.dtype)


@quiet
def logsumexp(x: Array, axes: tuple[int, ...], b: Array | None, keepdims: bool, return_sign: bool) -> Any:
    """The principal logarithm of the sum; or with `return_sign` that of its size, and its phase."""
    s = _Sum(x, axes, b)
    xp, shape = s.xp, per_slice_shape(tuple(x.shape), axes, keepdims)

    def result(array: Array) -> Array:
        array = xp.reshape(xp.astype(array, x.dtype), shape)
        return array if shape else array[()]

    log = s.shift + s.log
    turned = s.total * xp.exp(s.shift - xp.real(s.shift))
    if return_sign:
        return xp.real(result(log)), result(xp.sign(turned))
    wrapped = s.joined(xp.real(log), xp.atan2(xp.imag(turned), xp.real(turned)))
    return result(xp.where(xp.abs(xp.imag(log)) > xp.pi, wrapped, log))
