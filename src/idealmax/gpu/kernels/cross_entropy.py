"""Cross-entropy with class indices, and its gradient. The kernels also check, weight and sum the losses.

With label smoothing the state also has, over the live entries: their count, `Σ weight` and `Σ weight·gap`.
That sum and the losses end in float64, since a gap may overflow float32 while its share of the loss does not.
"""

from __future__ import annotations

import triton
import triton.language as tl

from idealmax.gpu.call import Call, State, Value, Values
from idealmax.gpu.exp import origin_of
from idealmax.gpu.passes import (
    LIKELY,
    complement,
    load_scores,
    log_total,
    logsumexp,
    merge_sum_exp,
    nan_flag,
    probabilities,
    sum_exp,
    wide_gap,
)
from idealmax.gpu.program import Kernel
from idealmax.gpu.theta import Theta, orient, times_theta
from idealmax.gpu.tile import (
    INF,
    Tile,
    entry_at,
    inside,
    load,
    load_input,
    load_per_slice,
    position,
    product,
    read_per_slice,
    slices_of,
    step_of,
    store,
    store_per_slice,
    total,
    wide,
)
from idealmax.gpu.tree import merge_up

_SHRINK = tl.constexpr(2.0**-40)  # keeps a sum of gaps in range; only a huge θ could miss what underflows


@triton.jit
def _weights(call: Call, classes: Value, wanted: Value) -> Value:
    """The weights of some classes, and 0 where they are not `wanted`."""
    if call.weight is None:
        weights = tl.where(wanted, 1.0, 0.0)
    else:
        weights = tl.load(call.weight + classes, wanted, 0).to(tl.float32)
    return weights


@triton.jit
def _classify(call: Call, target: Value, exists: Value) -> Values:
    """Whether a target counts, and whether it also names a class. No other is used as an index."""
    counted = exists if call.classes.ignored is None else exists & (target != call.classes.ignored)
    return counted, counted & (target >= 0) & (target < call.classes.n)


@triton.jit
def _targets(call: Call, group: Value) -> Values:
    """For each slice: its class (0 if invalid), whether it counts, whether it is valid, and its weight."""
    target = read_per_slice(call.layout, call.target, group).to(tl.int64)
    counted, valid = _classify(call, target, slices_of(call.layout, group) < call.layout.slices)
    return tl.where(valid, target, 0).to(call.layout.index), counted, valid, _weights(call, target, valid)


@triton.jit
def _column(call: Call, per_slice: Value) -> Value:
    return tl.expand_dims(per_slice, call.layout.axis)


@triton.jit
def _reduce_smoothed(call: Call, tile: Tile, theta: Theta, x: Value) -> State:
    peak, rest = sum_exp(call, tile, theta, x)
    live = x > -INF
    weights = _weights(call, position(tile), live)
    shrink = tl.where(theta.bounded < 1 / _SHRINK, _SHRINK, 1.0)
    differences = tl.minimum(tl.fma(x, shrink, -(origin_of(peak) * shrink)), 0.0)  # inf − inf is 0
    moment = total(call, wide(call, product(weights, differences))) * (theta.bounded / shrink)
    count = total(call, tl.where(live, 1.0, 0.0))
    return peak, rest, count, count if call.weight is None else total(call, wide(call, weights)), moment


@triton.jit
def _merge_smoothed(call: Call, theta: Theta, exists: Value, pieces: State) -> State:
    peak, rest = merge_sum_exp(call, theta, exists, pieces)
    peaks, _, counts, weights, moments = pieces
    moments += product(weights, wide_gap(theta, peaks, peak))
    return peak, rest, total(call, counts), total(call, weights), total(call, moments)


@triton.jit
def _finish(call: Call, group: Value, theta: Theta, state: State) -> None:
    """Each slice's `−Σ q·logp`, or their sum or mean."""
    if call.slice_y is not None or call.loss is not None:
        target, counted, valid, weight = _targets(call, group)
        tl.device_assert(valid | ~counted, "idealmax: a target or index is out of range")
        x = orient(call, theta, _column(call, load_input(call, entry_at(call, group, target))))
        weight, logarithm = _column(call, weight), log_total(call, state).to(tl.float64)
        hard = weight if call.classes.shares is None else weight * call.classes.shares[0]
        losses = product(hard, logarithm - wide_gap(theta, x, state[0]))
        if call.classes.shares is not None:
            each = call.classes.shares[1] / tl.maximum(state[2].to(tl.float64), 1.0)
            losses += each * (state[3] * logarithm - state[4])
        if call.classes.z_loss is not None:
            logarithm = logsumexp(call, theta, state)
            losses += logarithm * logarithm * call.classes.z_loss
        losses = tl.where(_column(call, counted), losses * call.classes.sign + nan_flag(state), 0.0)
        if call.loss is None:
            store_per_slice(call.layout, call.slice_y, group, losses.to(tl.float32))
        else:
            _sum_losses(call, group, theta, losses, weight.to(tl.float64))


@triton.jit
def _merge_sums(call: Call, theta: Theta, exists: Value, pieces: State) -> State:
    sums = ()
    for field in tl.static_range(len(pieces)):
        sums += (total(call, pieces[field]),)  # type: ignore[assignment]
    return sums


@triton.jit
def _sum_of_all(call: Call, per_slice: Value) -> Value:
    """As the state of one slice."""
    return tl.full((1, 1), tl.sum(tl.sum(per_slice, 1 - call.layout.axis), 0), tl.float64)


@triton.jit
def _sum_losses(call: Call, group: Value, theta: Theta, losses: Value, weights: Value) -> None:
    sums = _sum_of_all(call, losses), _sum_of_all(call, weights)
    last, merged = merge_up(call, theta, call.loss_tree, group, call.layout.groups, sums, _merge_sums)
    if last:
        loss, divisor = tl.sum(merged[0]), tl.sum(merged[1])
        if call.classes.mean:
            loss = tl.where(divisor == 0, 0.0, loss / divisor)
            if call.y is None:  # a gradient in the same launch has needed it beforehand
                tl.store(call.divisor, divisor)
        tl.store(call.loss, loss.to(tl.float32).to(call.loss.dtype.element_ty))


@triton.jit
def _write(call: Call, tile: Tile, theta: Theta, x: Value, state: State) -> None:
    """`θ·dy·(p·Σ q − q)`, plus `θ·dy·p·2·z_loss·logsumexp`."""
    target, counted, _, weight = _targets(call, tile.group)
    dy = load_per_slice(call.layout, call.slice_dy, tile.group).to(tl.float32) * call.classes.sign
    if call.classes.mean:
        divisor = wide(call, tl.load(call.divisor))
        dy = tl.where(divisor == 0, 0.0, dy / divisor).to(tl.float32)
    p = probabilities(call, theta, x, state)
    hard = _column(call, weight) * (dy if call.classes.shares is None else dy * call.classes.shares[0])
    at_target = tl.where(p > LIKELY, -complement(call, state), p - 1)
    dx = tl.where(tile.step == step_of(tile, _column(call, target)), at_target, p) * hard
    if call.classes.shares is not None:
        each = call.classes.shares[1] / tl.maximum(wide(call, state[2]), 1.0) * dy
        weights = _weights(call, position(tile), x > -INF)
        dx += tl.fma(p, (each * wide(call, state[3])).to(tl.float32), -each.to(tl.float32) * weights)
    if call.classes.z_loss is not None:
        pull = (logsumexp(call, theta, state) * call.classes.z_loss * 2).to(tl.float32)
        dx += product(p, product(dy, pull))
    counted = _column(call, counted)
    dx = tl.where(x > tl.where(counted, -INF, INF), dx, tl.where(counted, nan_flag(state), 0.0))
    store(call, tile, times_theta(call, theta, dx))


CROSS_ENTROPY = Kernel(load_scores, sum_exp, merge_sum_exp, _finish, _write, apart=True, held=2)
SMOOTHED_CROSS_ENTROPY = CROSS_ENTROPY._replace(
    reduce=_reduce_smoothed, merge=_merge_smoothed, fields=5, held=4
)


@triton.jit
def _load_target_weights(call: Call, tile: Tile, theta: Theta) -> Value:
    target = load(call.layout, call.x, tile, 0).to(tl.int64)
    return _weights(call, target, _classify(call, target, inside(call.layout, tile))[1])


@triton.jit
def _reduce_sum(call: Call, tile: Tile, theta: Theta, terms: Value) -> State:
    return (total(call, terms.to(tl.float64)),)


DIVISOR = Kernel(_load_target_weights, _reduce_sum, _merge_sums, None, None, fields=1, held=4)
"""With the targets as one slice of x, its state is what their mean loss is divided by."""
