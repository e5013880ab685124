"""Cross-entropy, entropy and KL divergence, and their gradients."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from idealmax.cpu.calls.results import Array, along_axis, finished, like_x, per_slice
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels.cross_entropy import CrossEntropy, CrossEntropyGradient, IndexGradient
from idealmax.cpu.kernels.divergence import Divergence, DivergenceGradient, Origins, OtherGradient, Peaks
from idealmax.cpu.kernels.entropy import Entropy
from idealmax.cpu.launch import Arrays, launch
from idealmax.cpu.plan import COLUMN_PIECE
from idealmax.rules.scores import Scores


def _loss(
    scores: Scores, arrays: Arrays, weight: Array | None, smoothing: float, dy: Array | None = None
) -> Any:
    loss = arrays["result"] = per_slice(scores, scores.work)
    if weight is not None:
        arrays["weight"] = along_axis(scores, weight)
    if smoothing:
        arrays["smoothing"] = np.array(smoothing)
    if dy is None:
        launch(CrossEntropy, scores, arrays)
        return finished(loss)
    arrays |= {"seed": dy, "y": like_x(scores)}
    launch(CrossEntropyGradient if smoothing or "target" in arrays else IndexGradient, scores, arrays)
    return finished(loss), arrays["y"]


def cross_entropy(scores: Scores, target: Array, weight: Array | None, smoothing: float) -> Any:
    return _loss(scores, {"index": target}, weight, smoothing)


def soft_cross_entropy(scores: Scores, target: Array, weight: Array | None, smoothing: float) -> Any:
    return _loss(scores, {"target": target}, weight, smoothing)


def grad_cross_entropy(
    scores: Scores, dy: Array, target: Array, weight: Array | None, smoothing: float
) -> Any:
    return _loss(scores, {"index": target}, weight, smoothing, np.asarray(dy))


def grad_soft_cross_entropy(
    scores: Scores, dy: Array, target: Array, weight: Array | None, smoothing: float
) -> Any:
    return _loss(scores, {"target": target}, weight, smoothing, np.asarray(dy))


def entropy(scores: Scores) -> Any:
    launch(Entropy, scores, {"result": (result := per_slice(scores))})
    return finished(result)


def grad_entropy(scores: Scores, dy: Array) -> Array:
    launch(Entropy, scores, {"seed": dy, "y": (dx := like_x(scores))})
    return dx


def _compare(kernel: type[Kernel], scores: Scores, other: Scores, arrays: Arrays, *flags: str) -> None:
    inputs = {"other": other.x}
    if prod(scores.x.shape[axis] for axis in scores.axes) > COLUMN_PIECE:  # the slices may be split
        inputs |= {name: per_slice(scores, scores.work) for name in Origins._fields[: 2 + ("for x" in flags)]}
        launch(Peaks, scores, inputs, *flags)
    launch(kernel, scores, inputs | arrays, *flags)


def kl_divergence(scores: Scores, other: Scores) -> Any:
    _compare(Divergence, scores, other, {"result": (result := per_slice(scores))})
    return finished(result)


def grad_kl_divergence(scores: Scores, dy: Array, other: Scores) -> Array:
    _compare(DivergenceGradient, scores, other, {"seed": dy, "y": (dx := like_x(scores))}, "for x")
    return dx


def grad_kl_divergence_y(scores: Scores, dy: Array, other: Scores) -> Array:
    _compare(OtherGradient, scores, other, {"seed": dy, "y": (dx := like_x(scores))})
    return dx
