"""The gradients of the core. Each is arranged so that a nearly certain entry keeps its digits."""

from __future__ import annotations

import triton
import triton.language as tl

from idealmax.gpu.call import Call, State, Value, Values
from idealmax.gpu.exp import origin_of
from idealmax.gpu.kernels.core import SOFTMAX
from idealmax.gpu.passes import (
    LIKELY,
    complement,
    load_scores,
    merge_sum_exp,
    nan_flag,
    probabilities,
    sum_exp,
)
from idealmax.gpu.program import Kernel
from idealmax.gpu.theta import Theta, times_theta, unit_theta
from idealmax.gpu.tile import INF, Tile, highest, load, load_per_slice, product, store, total, wide


@triton.jit
def _write_logsumexp(call: Call, tile: Tile, theta: Theta, x: Value, state: State) -> None:
    """`θ·dy·p`."""
    p, dy = probabilities(call, theta, x, state), load_per_slice(call.layout, call.slice_dy, tile.group)
    store(call, tile, times_theta(call, theta, product(p, dy.to(tl.float32))))


@triton.jit
def _theta_of_x(call: Call, theta: Theta) -> Theta:
    return unit_theta() if call.from_result else theta


@triton.jit
def _load_with_dy(call: Call, tile: Tile, theta: Theta) -> Values:
    x = load_scores(call, tile, _theta_of_x(call, theta))
    return x, load(call.layout, call.dy, tile, 0).to(tl.float32)


@triton.jit
def _reduce_softmax(call: Call, tile: Tile, theta: Theta, loaded: Values) -> State:
    """A centre `c`, which is `dy` at the likely entry if there is one; `Σ y`; and `Σ y·(dy − c)`."""
    y, dy = loaded
    centre = highest(call, tl.where(y > LIKELY, dy, -INF))
    y = tl.maximum(y, 0.0, propagate_nan=tl.PropagateNan.ALL)
    return centre, total(call, wide(call, y)), total(call, wide(call, product(y, dy - origin_of(centre))))


@triton.jit
def _merge_softmax(call: Call, theta: Theta, inside: Value, pieces: State) -> State:
    centres, sums, moments = tl.where(inside, pieces[0], -INF), pieces[1], pieces[2]
    centre = highest(call, centres)
    return centre, total(call, sums), total(call, moments + sums * (origin_of(centres) - origin_of(centre)))


@triton.jit
def _write_softmax(call: Call, tile: Tile, theta: Theta, loaded: Values, state: State) -> None:
    """`θ·y·(dy − Σ y·dy / Σ y)`. Dividing by the sum undoes the part of y's rounding that is common."""
    y, dy = loaded
    mean = (wide(call, state[2]) / wide(call, state[1])).to(tl.float32)
    dx = y * (dy - origin_of(state[0].to(tl.float32)) - mean)
    store(call, tile, times_theta(call, theta, tl.where(y > 0, dx, nan_flag(state))))


@triton.jit
def _load_live_dy(call: Call, tile: Tile, theta: Theta) -> Values:
    x, dy = _load_with_dy(call, tile, theta)
    return x, tl.where(x > -INF, dy, 0.0)


@triton.jit
def _reduce_log_softmax(call: Call, tile: Tile, theta: Theta, loaded: Values) -> State:
    """After the usual state, `Σ dy` at the peak and `Σ dy` elsewhere."""
    x, dy = loaded
    peak, rest = sum_exp(call, tile, _theta_of_x(call, theta), x)
    at_peak = x == origin_of(peak)
    return (
        peak,
        rest,
        total(call, tl.where(at_peak, dy, 0.0)),
        total(call, wide(call, tl.where(at_peak, 0.0, dy))),
    )


@triton.jit
def _merge_log_softmax(call: Call, theta: Theta, inside: Value, pieces: State) -> State:
    peak, rest = merge_sum_exp(call, _theta_of_x(call, theta), inside, pieces)
    tops = tl.where(pieces[0] == peak, pieces[2], 0.0)
    return peak, rest, total(call, tops), total(call, pieces[2] - tops + pieces[3])


@triton.jit
def _write_log_softmax(call: Call, tile: Tile, theta: Theta, loaded: Values, state: State) -> None:
    """`θ·(dy − p·Σ dy)`. Log-probabilities are their own logits, so x may be either."""
    x, dy = loaded
    p, miss = probabilities(call, _theta_of_x(call, theta), x, state), complement(call, state)
    likely = state[2].to(tl.float32) * miss - (1 - miss) * state[3].to(tl.float32)
    dx = tl.where(p == 0, dy, tl.fma(p, -(state[2] + state[3]).to(tl.float32), dy))
    store(call, tile, times_theta(call, theta, tl.where(p > LIKELY, likely, dx)))


GRAD_LOGSUMEXP = SOFTMAX._replace(write=_write_logsumexp)
GRAD_SOFTMAX = Kernel(_load_with_dy, _reduce_softmax, _merge_softmax, None, _write_softmax, fields=3, held=2)
GRAD_LOG_SOFTMAX = Kernel(
    _load_live_dy, _reduce_log_softmax, _merge_log_softmax, None, _write_log_softmax, True, fields=4, held=2
)
