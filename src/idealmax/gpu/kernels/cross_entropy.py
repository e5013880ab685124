"""Cross-entropy with class indices, and its gradient.

With label smoothing the state also has, over the live entries: their count, `Σ weight` and `Σ weight·gap`.
"""

from __future__ import annotations

import triton
import triton.language as tl

from idealmax.gpu.call import Call, State, Value
from idealmax.gpu.exp import gap, origin_of
from idealmax.gpu.passes import drops, load_scores, log_total, merge_masses, probabilities, spoilage, weigh
from idealmax.gpu.program import Kernel
from idealmax.gpu.theta import Theta, times_theta
from idealmax.gpu.tile import INF, Tile, give, load, product, store, take, total, wide

_NAN = tl.constexpr(0x7FC00000)  # as bits: Triton takes a constant that differs from itself to have changed


@triton.jit
def _weights(call: Call, tile: Tile) -> Value:
    return tl.full((), 1.0, tl.float32) if call.weight is None else load(call.layout, call.weight, tile, 0.0)


@triton.jit
def _reduce_smoothed(call: Call, tile: Tile, theta: Theta, x: Value) -> State:
    peak, rest = weigh(call, tile, theta, x)
    weights = tl.where(x > -INF, _weights(call, tile), 0.0)
    moments = product(weights, gap(theta, x, origin_of(peak), tl.zeros((), tl.float32)))
    count = total(call, tl.where(x > -INF, 1.0, 0.0))
    return peak, rest, count, total(call, wide(call, weights)), total(call, wide(call, moments))


@triton.jit
def _merge_smoothed(call: Call, theta: Theta, inside: Value, pieces: State) -> State:
    peak, rest = merge_masses(call, theta, inside, pieces)
    peaks, _, counts, weights, moments = pieces
    moments += product(weights, drops(theta, peaks, peak))
    return peak, rest, total(call, counts), total(call, weights), total(call, moments)


@triton.jit
def _write(call: Call, tile: Tile, piece: Value, theta: Theta, x: Value, state: State) -> None:
    """`−Σ q·logp`, and if it is wanted `θ·dy·(p·Σ q − q)`. A target past the end gives NaN, unread."""
    target = take(call.layout, call.target, tile)
    counted, beyond = target >= 0, target >= call.layout.n
    chosen = Tile(tile.slice, target, (tile.slice < call.layout.slices) & counted & ~beyond)
    spoiled = tl.where(beyond, tl.full((), _NAN, tl.int32).to(tl.float32, bitcast=True), spoilage(state))
    origin, logarithm = origin_of(state[0].to(tl.float32)), log_total(call, state)
    x_chosen, hard = load_scores(call, chosen, theta), _weights(call, chosen)
    if call.shares is not None:
        hard *= call.shares[0]
    loss = product(hard, -gap(theta, x_chosen, origin, logarithm.to(tl.float32)))
    if call.shares is not None:
        each = call.shares[1] / tl.maximum(wide(call, state[2]), 1.0)
        loss += (each * (wide(call, state[3]) * logarithm - wide(call, state[4]))).to(tl.float32)
    give(call, tile, piece, tl.where(counted, loss + spoiled, 0.0))

    if call.y is not None:
        p, rest = probabilities(call, theta, x, state), wide(call, state[1])
        # At the peak, p − 1 would lose the digits of a nearly certain target.
        miss = tl.where(x_chosen == origin, (-rest / (1 + rest)).to(tl.float32), p - 1)
        dx = hard * tl.where(tile.position.to(call.layout.index) == target.to(call.layout.index), miss, p)
        if call.shares is not None:
            dx += p * (each * wide(call, state[3])).to(tl.float32) - each.to(tl.float32) * _weights(
                call, tile
            )
        dx = times_theta(call, theta, dx * take(call.layout, call.seed, tile).to(tl.float32))
        store(call, tile, tl.where(counted & (x > -INF), dx, 0.0) + tl.where(counted, spoiled, 0.0))


CROSS_ENTROPY = Kernel(load_scores, weigh, merge_masses, _write, apart=True)
SMOOTHED_CROSS_ENTROPY = CROSS_ENTROPY._replace(
    reduce=_reduce_smoothed, merge=_merge_smoothed, fields=5, held=4
)
