"""softmax, log_softmax and logsumexp."""

from __future__ import annotations

import triton
import triton.language as tl

from idealmax.gpu.call import Call, State, Value
from idealmax.gpu.exp import gap, origin_of
from idealmax.gpu.passes import load_scores, log_total, logsumexp, merge_masses, probabilities, weigh
from idealmax.gpu.program import Kernel
from idealmax.gpu.theta import Theta
from idealmax.gpu.tile import Tile, give, store


@triton.jit
def _write_logsumexp(call: Call, tile: Tile, piece: Value, theta: Theta, x: Value, state: State) -> None:
    if call.second is not None:
        give(call, tile, piece, logsumexp(call, theta, state))


@triton.jit
def _write_softmax(call: Call, tile: Tile, piece: Value, theta: Theta, x: Value, state: State) -> None:
    store(call, tile, probabilities(call, theta, x, state))
    _write_logsumexp(call, tile, piece, theta, x, state)


@triton.jit
def _write_log_softmax(call: Call, tile: Tile, piece: Value, theta: Theta, x: Value, state: State) -> None:
    origin = origin_of(state[0].to(tl.float32))
    store(call, tile, gap(theta, x, origin, log_total(call, state).to(tl.float32)))
    _write_logsumexp(call, tile, piece, theta, x, state)


SOFTMAX = Kernel(load_scores, weigh, merge_masses, _write_softmax)
LOG_SOFTMAX = SOFTMAX._replace(write=_write_log_softmax, apart=True)
LOGSUMEXP = SOFTMAX._replace(write=_write_logsumexp, apart=True)
