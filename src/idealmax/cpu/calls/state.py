"""Slices that come in chunks, and SciPy's weighted logsumexp."""

from __future__ import annotations

import numpy as np

from idealmax.core.scores import Scores
from idealmax.cpu.binding.recipe import Fit
from idealmax.cpu.declared import Declared, Given, Launch
from idealmax.cpu.floats import FLOATS
from idealmax.cpu.kernels.state import LogSoftmaxGiven, SoftmaxGiven, Summary
from idealmax.cpu.kernels.weighted import WeightedLogSumExp
from idealmax.cpu.launch import launch
from idealmax.cpu.results import Array, New


def chunk_state(scores: Scores) -> tuple[Array, Array]:
    state = launch(Summary, scores, dict.fromkeys(("peak", "rest", "rest_lo"), New(Fit.KEPT, scores.work)))
    rest = state["rest"].astype(np.float64 if scores.work == "float32" else np.longdouble) + state["rest_lo"]
    return state["peak"], rest * 2.0 ** -FLOATS[scores.work].lift


def normalise_chunk(scores: Scores, peak: Array, rest: Array, log: bool, out: Array | None = None) -> Array:
    lifted = rest * 2.0 ** FLOATS[scores.work].lift
    with np.errstate(under="ignore"):
        hi = lifted.astype(scores.work)
        state = {"peak": peak, "rest": hi, "rest_lo": (lifted - hi).astype(scores.work)}
    return launch(
        LogSoftmaxGiven if log else SoftmaxGiven, scores, state | {"y": New(Fit.ENTRIES, into=out)}
    )["y"]


@Declared
def weighted_logsumexp(b: Array, keepdims: bool, return_sign: bool) -> Launch:
    results = dict.fromkeys(("result", "sign")[: 1 + return_sign], New(Fit.KEPT if keepdims else Fit.SLICES))
    return Launch(WeightedLogSumExp, {"b": Given(0, Fit.BROADCAST), **results})
