"""The two passes that every function of logits begins with, and the state that they leave.

A state begins with a slice's `peak`, and `rest`: `Σ exp(θ·(x − peak))` without the peak's own 1. A slice
with no live entry has (−inf, 0), and a NaN shows in `rest`.
"""

from __future__ import annotations

import triton
import triton.language as tl

from idealmax.gpu.call import Call, State, Value
from idealmax.gpu.exp import TOP, exponentials, origin_of
from idealmax.gpu.theta import Theta, narrow, orient
from idealmax.gpu.tile import INF, Tile, highest, load_input, total, wide


@triton.jit
def load_scores(call: Call, tile: Tile, theta: Theta) -> Value:
    return orient(call, theta, load_input(call, tile))


@triton.jit
def _beside_top(call: Call, at_peak: Value) -> Value:
    """How many are at the peak, less the one that stands for it."""
    return tl.maximum(total(call, tl.where(at_peak, 1.0, 0.0)) - 1, 0.0)


@triton.jit
def weigh(call: Call, tile: Tile, theta: Theta, x: Value) -> State:
    """Find the peak, then sum the exponentials."""
    peak = highest(call, x)
    e = exponentials(call, theta, x, origin_of(peak))
    if call.apart:
        ties = _beside_top(call, e == TOP)
        rest = total(call, wide(call, tl.where(e == TOP, 0.0, e))) * (1 / TOP) + wide(call, ties)
    else:
        summed = total(call, wide(call, e))
        rest = tl.where(summed == 0, 0.0, summed * (1 / TOP) - 1)
    return peak, rest


@triton.jit
def drops(theta: Theta, peaks: Value, peak: Value) -> Value:
    """Each piece's highest score less the slice's, in float64."""
    return tl.where(peaks == origin_of(peak), 0.0, (peaks - origin_of(peak)) * theta.bounded)


@triton.jit
def merge_masses(call: Call, theta: Theta, inside: Value, pieces: State) -> State:
    """One state for the float64 states of a slice's pieces."""
    peaks, rests = tl.where(inside, pieces[0], -INF), pieces[1]
    peak = highest(call, peaks)
    at_peak = peaks == origin_of(peak)
    rest = total(call, tl.where(at_peak, rests, tl.exp(drops(theta, peaks, peak)) * (1 + rests)))
    return peak, rest + _beside_top(call, at_peak)


@triton.jit
def spoilage(state: State) -> Value:
    """NaN in a NaN slice, else 0."""
    return state[1].to(tl.float32) * 0


@triton.jit
def probabilities(call: Call, theta: Theta, x: Value, state: State) -> Value:
    """Where `weigh` ran on the same tile, the compiler shares its exponentials."""
    e = exponentials(call, theta, x, origin_of(state[0].to(tl.float32)))
    weight = 1 / (1 + wide(call, state[1])) * (1 / TOP)
    if call.fine:
        hi, lo = narrow(weight)
        p = tl.fma(e, hi, e * lo)
    else:
        p = e * weight
    return p


@triton.jit
def log_total(call: Call, state: State) -> Value:
    """`log(1 + rest)`, however small `rest` is: the second term is what rounding the sum has lost."""
    rest = wide(call, state[1])
    summed = 1 + rest
    lost = (rest - (summed - 1)).to(tl.float32)
    return tl.log(summed) + wide(call, tl.where(summed == 1, rest, lost / summed.to(tl.float32)))


@triton.jit
def logsumexp(call: Call, theta: Theta, state: State) -> Value:
    peak = state[0].to(tl.float64)
    score = tl.where((peak == 0) | (peak == -INF), peak, peak * theta.whole)
    return score + log_total(call, state).to(tl.float64)
