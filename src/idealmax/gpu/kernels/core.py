"""softmax, log_softmax and logsumexp."""

from __future__ import annotations

import triton
import triton.language as tl

from idealmax.gpu.call import Call, State, Value
from idealmax.gpu.exp import gap, origin_of
from idealmax.gpu.passes import load_scores, log_total, logsumexp, merge_sum_exp, probabilities, sum_exp
from idealmax.gpu.program import Kernel
from idealmax.gpu.theta import Theta
from idealmax.gpu.tile import Tile, store, store_per_slice


@triton.jit
def _finish_logsumexp(call: Call, group: Value, theta: Theta, state: State) -> None:
    if call.slice_y is not None:
        store_per_slice(call.layout, call.slice_y, group, logsumexp(call, theta, state).to(tl.float32))


@triton.jit
def _write_softmax(call: Call, tile: Tile, theta: Theta, x: Value, state: State) -> None:
    store(call, tile, probabilities(call, theta, x, state))


@triton.jit
def _write_log_softmax(call: Call, tile: Tile, theta: Theta, x: Value, state: State) -> None:
    origin = origin_of(state[0].to(tl.float32))
    store(call, tile, gap(theta, x, origin, log_total(call, state).to(tl.float32)))


SOFTMAX = Kernel(load_scores, sum_exp, merge_sum_exp, _finish_logsumexp, _write_softmax)
LOG_SOFTMAX = SOFTMAX._replace(write=_write_log_softmax, apart=True)
LOGSUMEXP = SOFTMAX._replace(write=None, apart=True)
