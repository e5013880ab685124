"""The two passes that every function of logits begins with, and the state that they leave.

A state begins with a slice's `peak`, and `rest`: `Σ exp(θ·(x − peak))` without the peak's own 1. A slice
with no live entry has (−inf, 0), and a NaN shows in `rest`.
"""

from __future__ import annotations

import triton
import triton.language as tl

from idealmax.core import backend
from idealmax.gpu.call import Call, State, Value
from idealmax.gpu.exp import exponentials, origin_of, shift_for
from idealmax.gpu.theta import Theta, narrow, orient
from idealmax.gpu.tile import INF, Tile, highest, load_input, total, wide

LIKELY = tl.constexpr(backend.LIKELY)


@triton.jit
def load_scores(call: Call, tile: Tile, theta: Theta) -> Value:
    return orient(call, theta, load_input(call, tile))


@triton.jit
def _ties(call: Call, at_peak: Value) -> Value:
    """How many are at the peak, less the one that stands for it."""
    return tl.maximum(total(call, tl.where(at_peak, 1.0, 0.0)) - 1, 0.0)


@triton.jit
def _higher_or_nan(a: Value, b: Value) -> Value:
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def sum_exp(call: Call, tile: Tile, theta: Theta, x: Value) -> State:
    """Find the peak, then sum the exponentials."""
    peak = tl.reduce(x, call.layout.axis, _higher_or_nan, keep_dims=True)
    shift = shift_for(call, theta, peak)
    e = exponentials(call, theta, x, shift)
    if call.apart:
        at_peak = x == origin_of(peak)
        rest = total(call, wide(call, tl.where(at_peak, 0.0, e))) * shift.unit + _ties(call, at_peak)
    else:
        summed = total(call, wide(call, e))
        rest = tl.where(summed == 0, 0.0, summed * shift.unit - 1)
    return peak, tl.where(peak == peak, rest, peak)


@triton.jit
def wide_gap(theta: Theta, x: Value, peak: Value) -> Value:
    """A score less the highest, in float64, where it cannot overflow unless θ is huge."""
    origin = origin_of(peak).to(tl.float64)
    return tl.where(x == origin, 0.0, (x - origin) * theta.bounded)


@triton.jit
def merge_sum_exp(call: Call, theta: Theta, inside: Value, pieces: State) -> State:
    """One state for the float64 states of a slice's pieces."""
    peaks, rests = tl.where(inside, pieces[0], -INF), pieces[1]
    peak = highest(call, peaks)
    at_peak = peaks == origin_of(peak)
    rest = total(call, tl.where(at_peak, rests, tl.exp(wide_gap(theta, peaks, peak)) * (1 + rests)))
    return peak, rest + _ties(call, at_peak)


@triton.jit
def nan_flag(state: State) -> Value:
    """NaN in a NaN slice, else 0."""
    return state[1].to(tl.float32) * 0


@triton.jit
def probabilities(call: Call, theta: Theta, x: Value, state: State) -> Value:
    """Where `sum_exp` ran on the same tile, the compiler shares its exponentials."""
    shift = shift_for(call, theta, state[0])
    e, weight = exponentials(call, theta, x, shift), 1 / (1 + wide(call, state[1])) * shift.unit
    if call.fine:
        hi, lo = narrow(weight * 65536.0)  # or `e * lo` would be subnormal in a tiny probability
        p = tl.fma(e, hi, e * lo) * (1 / 65536.0)
    else:
        p = e * weight
    return p


@triton.jit
def complement(call: Call, state: State) -> Value:
    """`1 − p` at the peak. The subtraction itself would lose the digits of a nearly certain entry."""
    rest = wide(call, state[1])
    return (rest / (1 + rest)).to(tl.float32)


@triton.jit
def log_total(call: Call, state: State) -> Value:
    """`log(1 + rest)`, however small `rest` is: the second term is what rounding the sum has lost."""
    rest = wide(call, state[1])
    summed = 1 + rest
    return tl.log(summed) + tl.where(rest < 1, rest - (summed - 1), 0.0)


@triton.jit
def logsumexp(call: Call, theta: Theta, state: State) -> Value:
    peak = state[0].to(tl.float64)
    score = tl.where((peak == 0) | (peak == -INF), peak, peak * theta.whole)
    return score + log_total(call, state).to(tl.float64)
