"""Cross-entropy, entropy and KL divergence, and their gradients."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from idealmax.core.numpy_types import rounded
from idealmax.core.scores import Scores
from idealmax.cpu.binding.recipe import Fit
from idealmax.cpu.calls import class_losses
from idealmax.cpu.declared import Declared, Given, Launch, with_binding
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels.cross_entropy import CrossEntropy, CrossEntropyGradient, IndexGradient
from idealmax.cpu.kernels.divergence import Divergence, DivergenceGradient, Origins, OtherGradient, Peaks
from idealmax.cpu.kernels.entropy import Entropy
from idealmax.cpu.launch import Arrays, is_traced, launch
from idealmax.cpu.plan import COLUMN_PIECE
from idealmax.cpu.results import LIKE_X, PER_SLICE, Array, New, along_axis, finished


def _loss(
    scores: Scores, arrays: Arrays, weight: Array | None, smoothing: float, dy: Array | None = None
) -> Any:
    arrays["result"] = New(Fit.SLICES, scores.work)
    if weight is not None:
        arrays["weight"] = along_axis(scores, weight)
    if smoothing:
        arrays["smoothing"] = np.array(smoothing)
    if dy is None:
        return finished(launch(CrossEntropy, scores, arrays)["result"])
    arrays |= {"slice_dy": dy if is_traced(scores) else np.asarray(dy), "y": LIKE_X}
    arrays = launch(
        CrossEntropyGradient if smoothing or "target" in arrays else IndexGradient, scores, arrays
    )
    return finished(arrays["result"]), arrays["y"]


@with_binding(class_losses.log_prob.binding)
def log_prob(scores: Scores, index: Array) -> Any:
    return rounded(0 - _loss(scores, {"index": index}, None, 0.0), scores.result)


@with_binding(class_losses.log_prob_gradient.binding)
def grad_log_prob(scores: Scores, dy: Array, index: Array) -> Any:
    return _loss(scores, {"index": index}, None, 0.0, 0 - dy)[1]


@with_binding(class_losses.loss.binding)
def cross_entropy(scores: Scores, target: Array, weight: Any, ignored: int, smoothing: float, _: str) -> Any:
    """The check has made every ignored target negative, which the kernels skip."""
    return _loss(scores, {"index": target}, weight, smoothing)


def soft_cross_entropy(
    scores: Scores, target: Array, weight: Any, ignored: int, smoothing: float, _: str
) -> Any:
    return _loss(scores, {"target": target}, weight, smoothing)


@with_binding(class_losses.loss_and_gradient.binding)
def grad_cross_entropy(
    scores: Scores, dy: Array, target: Array, weight: Any, ignored: int, smoothing: float, _: str
) -> Any:
    return _loss(scores, {"index": target}, weight, smoothing, dy)


def grad_soft_cross_entropy(
    scores: Scores, dy: Array, target: Array, weight: Any, ignored: int, smoothing: float, _: str
) -> Any:
    return _loss(scores, {"target": target}, weight, smoothing, dy)


@Declared
def entropy() -> Launch:
    return Launch(Entropy, {"result": PER_SLICE})


@Declared
def grad_entropy(dy: Array) -> Launch:
    return Launch(Entropy, {"slice_dy": Given(0, Fit.SLICES), "y": LIKE_X})


def _compare(kernel: type[Kernel], scores: Scores, y: Array, arrays: Arrays, *flags: str) -> Arrays:
    inputs = {"other": y}
    if prod(scores.x.shape[axis] for axis in scores.axes) > COLUMN_PIECE:  # the slices may be split
        peaks = dict.fromkeys(Origins._fields[: 2 + ("for x" in flags)], New(Fit.SLICES, scores.work))
        inputs = launch(Peaks, scores, inputs | peaks, *flags)
    return launch(kernel, scores, inputs | arrays, *flags)


def _divergence_of_long(scores: Scores, y: Array, promote: bool) -> Any:
    return finished(_compare(Divergence, scores, y, {"result": PER_SLICE})["result"])


def _divergence_of_short(y: Array, promote: bool) -> Launch:
    operands: dict[str, Given | New] = {"other": Given(0, Fit.BROADCAST), "result": PER_SLICE}
    return Launch(Divergence, operands, most=COLUMN_PIECE)


kl_divergence = Declared(_divergence_of_short, otherwise=_divergence_of_long)


def grad_kl_divergence(scores: Scores, dy: Array, y: Array, promote: bool, wrt: str) -> Array:
    kernel, flags = (DivergenceGradient, ["for x"]) if wrt == "x" else (OtherGradient, [])
    return _compare(kernel, scores, y, {"slice_dy": dy, "y": LIKE_X}, *flags)["y"]
