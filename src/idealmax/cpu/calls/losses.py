"""Cross-entropy, entropy and KL divergence, and their gradients."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from idealmax.cpu.calls.results import Array, along_axis, finished, like_x, per_slice
from idealmax.cpu.declared import Declared, Given, Launch, New
from idealmax.cpu.front.recipe import Fit, Source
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


_INDEX = Given(0, Fit.SLICES, Source.INDEX)


@Declared
def class_losses(index: Array) -> Launch:
    """`cross_entropy` with no weights, smoothing or ignored target, where the result's type is the work's."""
    return Launch(CrossEntropy, {"index": _INDEX, "result": New(Fit.SLICES)}, one_axis=True)


@Declared
def class_gradients(index: Array, dy: Array) -> Launch:
    results: dict[str, Given | New] = {"result": New(Fit.SLICES), "y": New(Fit.ENTRIES)}
    return Launch(
        IndexGradient, {"index": _INDEX, "seed": Given(1, Fit.CHECKED_SLICES), **results}, one_axis=True
    )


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


@Declared
def entropy() -> Launch:
    return Launch(Entropy, {"result": New(Fit.SLICES)})


@Declared
def grad_entropy(dy: Array) -> Launch:
    return Launch(Entropy, {"seed": Given(0, Fit.SLICES), "y": New(Fit.ENTRIES)})


@Declared
def divergence(y: Array) -> Launch:
    """`kl_divergence` of slices that are not split."""
    return Launch(
        Divergence, {"other": Given(0, Fit.BROADCAST), "result": New(Fit.SLICES)}, most=COLUMN_PIECE
    )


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
