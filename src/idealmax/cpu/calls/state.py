"""Slices that come in chunks, and SciPy's weighted logsumexp."""

from __future__ import annotations

from idealmax.cpu.calls.results import Array, like_x, per_slice
from idealmax.cpu.declared import Declared, Given, Launch, New
from idealmax.cpu.front.recipe import Fit
from idealmax.cpu.kernels.state import LogSoftmaxGiven, SoftmaxGiven, Summary
from idealmax.cpu.kernels.weighted import WeightedLogSumExp
from idealmax.cpu.launch import launch
from idealmax.rules.scores import Scores


def chunk_state(scores: Scores) -> tuple[Array, Array]:
    peak, rest = per_slice(scores, scores.work, True), per_slice(scores, "float64", True)
    launch(Summary, scores, {"peak": peak, "rest": rest})
    return peak, rest


def normalise_chunk(scores: Scores, peak: Array, rest: Array, log: bool, out: Array | None = None) -> Array:
    y = like_x(scores) if out is None else out
    launch(LogSoftmaxGiven if log else SoftmaxGiven, scores, {"peak": peak, "rest": rest, "y": y})
    return y


@Declared
def weighted_logsumexp(b: Array, keepdims: bool, return_sign: bool) -> Launch:
    results = dict.fromkeys(("result", "sign")[: 1 + return_sign], New(Fit.KEPT if keepdims else Fit.SLICES))
    return Launch(WeightedLogSumExp, {"b": Given(0, Fit.BROADCAST), **results})
