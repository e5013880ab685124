"""The gradients of the core. For softmax and log_softmax, the stream `x` is the forward result."""

from __future__ import annotations

import triton
import triton.language as tl

from idealmax.gpu.call import Call, State, Value, Values
from idealmax.gpu.exp import TOP, exponentials
from idealmax.gpu.kernels.core import SOFTMAX
from idealmax.gpu.passes import probabilities, spoilage
from idealmax.gpu.program import Kernel
from idealmax.gpu.theta import Theta, times_theta, unit_theta
from idealmax.gpu.tile import INF, Tile, load, load_input, product, store, take, total, wide


@triton.jit
def _write_logsumexp(call: Call, tile: Tile, piece: Value, theta: Theta, x: Value, state: State) -> None:
    """`θ·dy·p`."""
    p, seed = probabilities(call, theta, x, state), take(call.layout, call.seed, tile).to(tl.float32)
    store(call, tile, times_theta(call, theta, product(p, seed)) + spoilage(state))


@triton.jit
def _load_result(call: Call, tile: Tile, theta: Theta) -> Values:
    return load_input(call, tile), load(call.layout, call.dy, tile, 0.0)


@triton.jit
def _merge_sums(call: Call, theta: Theta, inside: Value, pieces: State) -> State:
    return total(call, pieces[0]), total(call, pieces[1])


@triton.jit
def _reduce_softmax(call: Call, tile: Tile, theta: Theta, loaded: Values) -> State:
    y, dy = loaded
    y = tl.maximum(y, 0.0, propagate_nan=tl.PropagateNan.ALL)
    return total(call, wide(call, product(y, dy))), total(call, wide(call, y))


@triton.jit
def _write_softmax(call: Call, tile: Tile, piece: Value, theta: Theta, loaded: Values, state: State) -> None:
    """`θ·y·(dy − Σ y·dy / Σ y)`. Dividing by the sum undoes the part of y's rounding that is common."""
    y, dy = loaded
    mean = (wide(call, state[0]) / wide(call, state[1])).to(tl.float32)
    store(call, tile, tl.where(y > 0, times_theta(call, theta, y * (dy - mean)), 0.0) + spoilage(state))


@triton.jit
def _reduce_log_softmax(call: Call, tile: Tile, theta: Theta, loaded: Values) -> State:
    y, dy = loaded
    return total(call, wide(call, tl.where(y > -INF, dy, 0.0))), total(call, tl.where(y == y, 0.0, y))


@triton.jit
def _write_log_softmax(
    call: Call, tile: Tile, piece: Value, theta: Theta, loaded: Values, state: State
) -> None:
    """`θ·(dy − exp(y)·Σ dy)`."""
    y, dy = loaded
    p = exponentials(call, unit_theta(), y, tl.zeros((), tl.float32)) * (1 / TOP)
    dx = times_theta(call, theta, tl.fma(p, -state[0].to(tl.float32), dy))
    store(call, tile, tl.where(y > -INF, dx, 0.0) + spoilage(state))


GRAD_LOGSUMEXP = SOFTMAX._replace(write=_write_logsumexp)
GRAD_SOFTMAX = Kernel(_load_result, _reduce_softmax, _merge_sums, _write_softmax, held=2)
GRAD_LOG_SOFTMAX = GRAD_SOFTMAX._replace(reduce=_reduce_log_softmax, write=_write_log_softmax)
