"""Each function's gradient for the scores `s = θ·(x + bias)`, in operations that autograd can follow.

The kernels give the first derivative for x. That for θ, higher orders and forward mode come from here.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from math import inf
from typing import Any

import torch
from array_api_compat import torch as xp
from torch import Tensor, where

from idealmax.arrays.torch.device import mean
from idealmax.arrays.torch.operations import COMMON
from idealmax.arrays.torch.tensors import widest
from idealmax.portable.likely import Add, centred, through_log
from idealmax.portable.scan import Fields, scan
from idealmax.rules.backend import LIKELY


class Point:
    """Where the operation `name` is differentiated: its typed arguments, and its result if that was saved.

    `run` runs an operation so that autograd follows it.
    """

    def __init__(
        self, run: Callable[..., Any], name: str, arguments: list[Any], y: Tensor | None, wide: bool
    ) -> None:
        self.run, self.name, self.arguments, self.wide = run, name, arguments, wide
        x, self.axes, theta, self.temperature, self.kept, self.bias, _ = arguments[:COMMON]
        self.x, self.saved, self.work = x, y, widest(x) if wide else torch.float32
        scale = theta if self.temperature is None else self.temperature
        self.scale = None if scale is None else scale.to(self.work)

    def at(self, x: Tensor) -> Point:
        """The same options, with other logits."""
        return Point(self.run, self.name, [x, *self.arguments[1:]], None, self.wide)

    def evaluate(self, name: str, *own: Any) -> Any:
        return self.run(name, (*self.arguments[: COMMON - 1], self.work, *own))

    @cached_property
    def y(self) -> Tensor:
        y = self.evaluate(self.name, *self.arguments[COMMON:]) if self.saved is None else self.saved
        return y.to(self.work)

    @cached_property
    def p(self) -> Tensor:
        return self.evaluate("softmax")

    @cached_property
    def logp(self) -> Tensor:
        return self.evaluate("log_softmax")

    @cached_property
    def z(self) -> Tensor:
        x = self.x.to(self.work)
        return x if self.bias is None else x + self.bias.to(self.work)

    @cached_property
    def live(self) -> Tensor:
        live = self.z != -inf
        if self.scale is not None:
            live = live & ((self.z != inf) | (self.scale >= 0))
        return live if self.kept is None else live & self.kept

    @cached_property
    def infinite(self) -> Any:
        """Whether θ is."""
        if self.scale is None:
            return False
        return self.scale.isinf() if self.temperature is None else self.scale == 0

    def sum(self, terms: Tensor) -> Tensor:
        return terms.sum(self.axes, keepdim=True) if self.axes else terms

    def column(self, per_slice: Tensor) -> Tensor:
        for axis in self.axes if per_slice.ndim else ():
            per_slice = per_slice.unsqueeze(axis)
        return per_slice

    def along(self, per_position: Tensor) -> Tensor:
        return per_position[(slice(None), *[None] * (self.x.ndim - 1 - self.axes[0]))]

    def one_hot(self, index: Tensor) -> Tensor:
        positions = torch.arange(self.x.shape[self.axes[0]], device=self.x.device)
        return (self.along(positions) == self.column(index)).to(self.work)

    def only_live(self, ds: Tensor) -> Tensor:
        """0 at the dead entries, unless a NaN has spoiled their slice."""
        return where(self.live | ds.isnan(), ds, 0.0)

    def times_theta(self, values: Tensor) -> Tensor:
        """0·inf is 0."""
        if self.scale is None:
            return values
        divides, infinite = self.temperature is not None, self.infinite
        scale = where(infinite, 1.0, self.scale)
        far = inf if divides else self.scale.detach()
        limit = where(values > 0, far, where(values < 0, -far, values * 0))
        return where(infinite, limit, values / scale if divides else values * scale)

    def by_scale(self, ds: Tensor, shifts: bool) -> Tensor:
        """Per slice: the gradient for θ, `Σ ds·z`, or for the temperature.

        Unless the result `shifts` with the scores, `Σ ds` is 0, and centring z avoids a cancellation.
        """
        z = _finite(self.z)
        if not shifts:
            with torch.no_grad():
                share = ds.abs()
                centre = self.sum(_finite(share / self.sum(share)) * z)
            z = _finite(z - centre)
        total = self.sum(ds * z)
        return total if self.temperature is None else -self.times_theta(self.times_theta(total))


def _finite(values: Tensor) -> Tensor:
    return where(values.isfinite(), values, 0.0)


def _centred(at: Point, dy: Tensor, g: Tensor) -> Tensor:
    """`g·(dy − the mean of dy under g)`."""
    return g * centred(torch, at.sum, where(at.y == 0, 0.0, dy), g)


def _softmax(at: Point, dy: Tensor) -> Tensor:
    return _centred(at, dy, at.y)


def _sparsemax(at: Point, dy: Tensor) -> Tensor:
    return _centred(at, dy, where(at.y > 0, 1.0, at.y.detach()))


def _entmax15(at: Point, dy: Tensor) -> Tensor:
    return _centred(at, dy, where(at.y == 0, 0.0, where(at.y == 0, 1.0, at.y).sqrt()))


def _through_log(at: Point, g: Tensor) -> Tensor:
    return at.only_live(through_log(torch, at.sum, g, at.p))


def _log_softmax(at: Point, dy: Tensor) -> Tensor:
    return _through_log(at, where(at.live, dy, 0.0))


def _logsumexp(at: Point, dy: Tensor, keepdims: bool) -> Tensor:
    return at.p * where(at.live, dy if keepdims else at.column(dy), 0.0)


def _log_prob(at: Point, dy: Tensor, index: Tensor) -> Tensor:
    return _through_log(at, where(at.one_hot(index) > 0, at.column(dy), 0.0))


def _top_k(at: Point, dy: Tensor, k: int, log: bool) -> Tensor:
    values, indices = at.evaluate("top_k", k, log)
    g = torch.zeros_like(at.p).scatter(at.axes[0], indices, dy if log else dy * values)
    return _through_log(at, where(at.live, g, 0.0))


def _entropy(at: Point, dy: Tensor) -> Tensor:
    return -at.column(dy) * at.p * (_finite(at.logp) + at.column(at.y))


def _kl_divergence(at: Point, dy: Tensor, y: Tensor, promote: bool) -> tuple[Tensor, Tensor]:
    other, dy = at.at(y.expand_as(at.x)), at.column(dy)
    p, q = at.p, other.p
    # The log-ratio up to a constant. Both inputs are measured from their values at x's likeliest entries, so
    # that no large constant enters it, and in quarters, whose differences cannot overflow.
    likeliest = p == (p.amax(at.axes, keepdim=True) if at.axes and p.numel() else p)

    def quarter_gaps(z: Tensor) -> Tensor:
        z = where(p > 0, _finite(z), 0.0) / 4
        return z - (at.sum(where(likeliest, z, 0.0) / at.sum(likeliest.to(z.dtype)))).detach()

    slope = at.times_theta(4 * p * centred(torch, at.sum, quarter_gaps(at.z) - quarter_gaps(other.z), p))
    # A divergence that only overflowed still has a gradient.
    may_be_infinite = (at.sum(where(other.live, other.z.isinf(), at.live)) > 0) | at.infinite
    divergence = at.column(at.y.detach())
    by_x = where(
        divergence.isnan(), divergence, where(may_be_infinite & (divergence == inf), 0.0, dy * slope)
    )
    likely = (p > LIKELY) & (q > LIKELY)
    excess = where(likely, at.sum(where(likely, 0.0, p - q)), q - p)
    return by_x, other.only_live(where(at.sum(p) == 0, 0.0, dy * excess))


def divisor(x: Tensor, axis: int, target: Tensor, weight: Tensor | None, ignore_index: int) -> Any:
    """What a mean cross-entropy divides by."""
    if target.is_floating_point():
        return x.new_ones((), dtype=widest(x)) * target.sum(axis).numel()
    counted = target.long() != ignore_index
    if weight is None:
        return counted.sum()
    chosen = weight.index_select(0, where(counted, target.long(), 0).reshape(-1)).reshape(target.shape)
    return where(counted, chosen, 0).sum(dtype=widest(x))


def _cross_entropy(
    at: Point, dy: Tensor, target: Tensor, weight: Any, ignore_index: int, smoothing: float, reduction: str
) -> tuple[Tensor, Tensor | None]:
    if reduction == "mean":
        dy = mean(dy, divisor(at.x, at.axes[0], target, weight, ignore_index)).to(at.work)
    factor = -at.column(dy) * (1.0 if weight is None else at.along(weight.to(at.work)))
    soft = target.is_floating_point()
    q = (1 - smoothing) * (target.to(at.work) if soft else at.one_hot(target))
    if smoothing:
        q = q + where(at.live, smoothing / at.sum(at.live.to(at.work)), 0.0)
    if soft:
        by_target = factor * (1 - smoothing) * where(at.logp == -inf, 0.0, at.logp)
        return _through_log(at, factor * q), by_target
    counted = at.column(target.long() != ignore_index)
    ds = through_log(torch, at.sum, factor * q, where(counted, at.p, 0.0))
    return where(counted, at.only_live(ds), 0.0), None


def _segment_sum(at: Point, ids: Tensor) -> Add:
    """What gives each position its segment's sum. Ranks stand for the ids, whose range may be unknown."""
    (axis,), ids = at.axes, ids.long().contiguous()
    ranks = torch.searchsorted(ids.sort().values, ids)
    return lambda terms: torch.zeros_like(terms).index_add(axis, ranks, terms).index_select(axis, ranks)


def _segment_softmax(at: Point, dy: Tensor, ids: Tensor, count: Any) -> Tensor:
    return at.y * centred(torch, _segment_sum(at, ids), where(at.live, dy, 0.0), at.y)


def _segment_log_softmax(at: Point, dy: Tensor, ids: Tensor, count: Any) -> Tensor:
    p = at.evaluate("segment_softmax", ids, count)
    return through_log(torch, _segment_sum(at, ids), where(at.live, dy, 0.0), p)


def _segment_logsumexp(at: Point, dy: Tensor, ids: Tensor, count: Any) -> Tensor:
    dy = where(at.live, dy.index_select(at.axes[0], ids.long()), 0.0)
    return at.evaluate("segment_softmax", ids, count) * dy


def _logcumsumexp(at: Point, dy: Tensor) -> Tensor:
    """Two linear recurrences in units of the running peak: the sums forward, and `dy` over them back."""
    (axis,), z = at.axes, at.z
    if not z.shape[axis]:
        return dy
    sign = 1.0 if at.scale is None else where(at.scale < 0, -1.0, 1.0)
    key = where(at.live, z * sign, -inf)
    peak = key.detach().cummax(axis).values

    def weight(lower: Tensor) -> Tensor:
        gap = at.times_theta(sign * _finite(lower - peak))
        beyond = (lower == -inf) | ((peak == inf) & (lower != inf))
        return where(peak.isnan(), peak, where(beyond, 0.0, gap.exp())).movedim(axis, -1)

    def recur(first: Fields, second: Fields) -> Fields:
        return first[0] * second[0], first[1] * second[0] + second[1]

    own, decay = weight(key), weight(peak.roll(1, axis).minimum(peak))
    total = scan(xp, recur, [decay, own])[1]
    owed = dy.movedim(axis, -1) / where(total == 0, 1.0, total)
    owed = scan(xp, recur, [decay.roll(-1, -1).flip(-1), owed.flip(-1)])[1].flip(-1)
    return (own * owed).movedim(-1, axis)


FORMULAS: dict[str, Callable[..., Any]] = {
    formula.__name__[1:]: formula
    for formula in (
        *(_softmax, _log_softmax, _logsumexp, _sparsemax, _entmax15, _log_prob, _top_k, _entropy),
        *(_kl_divergence, _cross_entropy, _logcumsumexp),
        *(_segment_softmax, _segment_log_softmax, _segment_logsumexp),
    )
}
"""Each takes `(point, dy, *own)`. Two also give a gradient for their first own argument."""

SHIFTING = ("logsumexp", "segment_logsumexp", "logcumsumexp")
"""These results move with a constant that is added to the scores."""
