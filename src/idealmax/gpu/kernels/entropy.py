"""Entropy and its gradient. After the usual state comes `Σ exp(gap)·gap`, in which no term is positive."""

from __future__ import annotations

import triton
import triton.language as tl

from idealmax.gpu.call import Call, State, Value
from idealmax.gpu.exp import exponentials, gap, origin_of, shift_for
from idealmax.gpu.passes import (
    load_scores,
    log_total,
    merge_sum_exp,
    nan_flag,
    probabilities,
    sum_exp,
    wide_gap,
)
from idealmax.gpu.program import Kernel
from idealmax.gpu.theta import Theta, times_theta
from idealmax.gpu.tile import INF, Tile, load_per_slice, product, store, store_per_slice, total, wide


@triton.jit
def _reduce(call: Call, tile: Tile, theta: Theta, x: Value) -> State:
    peak, rest = sum_exp(call, tile, theta, x)
    shift = shift_for(call, theta, peak)
    terms = product(exponentials(call, theta, x, shift), gap(theta, x, origin_of(peak), 0.0))
    return peak, rest, total(call, wide(call, terms)) * shift.unit


@triton.jit
def _merge(call: Call, theta: Theta, exists: Value, pieces: State) -> State:
    peak, rest = merge_sum_exp(call, theta, exists, pieces)
    drop = wide_gap(theta, tl.where(exists, pieces[0], -INF), peak)
    return peak, rest, total(call, product(tl.exp(drop), pieces[2] + drop * (1 + pieces[1])))


@triton.jit
def _mean_gap(call: Call, state: State) -> Value:
    return wide(call, state[2]) / (1 + wide(call, state[1]))


@triton.jit
def _finish(call: Call, group: Value, theta: Theta, state: State) -> None:
    if call.slice_y is not None:
        entropy = log_total(call, state) - _mean_gap(call, state)
        store_per_slice(call.layout, call.slice_y, group, entropy.to(tl.float32))


@triton.jit
def _write(call: Call, tile: Tile, theta: Theta, x: Value, state: State) -> None:
    """`−θ·dy·p·(gap − Σ p·gap)`."""
    p, dy = probabilities(call, theta, x, state), load_per_slice(call.layout, call.slice_dy, tile.group)
    centred = gap(theta, x, origin_of(state[0].to(tl.float32)), _mean_gap(call, state).to(tl.float32))
    dx = tl.where(p > 0, -dy.to(tl.float32) * p * centred, nan_flag(state))
    store(call, tile, times_theta(call, theta, dx))


ENTROPY = Kernel(load_scores, _reduce, _merge, _finish, _write, apart=True, fields=3, held=2)
