"""Cross-entropy, entropy and KL divergence, and their gradients."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from idealmax.core.arguments import REDUCTIONS
from idealmax.core.numpy_types import UNROUNDED, mean, name_of, rounded
from idealmax.core.op import OWN, Arguments
from idealmax.core.scores import Scores
from idealmax.cpu.binding.recipe import Fit, Source
from idealmax.cpu.declared import Declared, Given, Launch, Unwrap, with_binding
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


_INDEX = Given(0, Fit.SLICES, Source.INDEX)


@Declared
def _class_losses(index: Array) -> Launch:
    return Launch(CrossEntropy, {"index": _INDEX, "result": PER_SLICE}, one_axis=True)


def _class_gradients(fit: Fit, index: Array, dy: Array) -> Launch:
    results: dict[str, Given | New] = {"result": PER_SLICE, "y": LIKE_X}
    return Launch(IndexGradient, {"index": _INDEX, "slice_dy": Given(1, fit), **results}, one_axis=True)


def _class_binding(unwrap: Unwrap, declared: Declared) -> Callable[..., Any]:
    """The kernels give losses in the working type, so a binding serves only where that is the result's."""

    def unrounded(arguments: Arguments) -> Scores | None:
        scores = unwrap(arguments)
        return scores if scores and scores.work == scores.result else None

    return declared.binding(unrounded)


def _gradient_binding(unwrap: Unwrap) -> Callable[..., Any]:
    """It takes the common arguments, the index, and a `dy` per slice or a float for all."""
    for_all, per_slice = (
        _class_binding(unwrap, Declared(partial(_class_gradients, fit)))
        for fit in (Fit.CHECKED_SLICES, Fit.SLICES)
    )
    return lambda common, index, dy: (
        for_all(*common, index, np.array(dy)) if type(dy) is float else per_slice(*common, index, dy)
    )


def _one_number(dy: Any) -> Any:
    return float(dy) if type(dy) is np.ndarray and not dy.ndim and dy.dtype in UNROUNDED else dy


def _log_prob_binding(unwrap: Unwrap) -> Callable[..., Any]:
    losses = _class_binding(unwrap, _class_losses)
    return lambda *arguments: None if (each := losses(*arguments)) is None else 0 - each


@with_binding(_log_prob_binding)
def log_prob(scores: Scores, index: Array) -> Any:
    return rounded(0 - _loss(scores, {"index": index}, None, 0.0), scores.result)


def _grad_log_prob_binding(unwrap: Unwrap) -> Callable[..., Any]:
    gradients = _gradient_binding(unwrap)

    def binding(*arguments: Any) -> Any:
        dy, index = arguments[OWN:]
        if type(dy := _one_number(dy)) is float or (type(dy) is np.ndarray and dy.dtype in UNROUNDED):
            return (pair := gradients(arguments[:OWN], index, 0 - dy)) and pair[1]
        return None

    return binding


@with_binding(_grad_log_prob_binding)
def grad_log_prob(scores: Scores, dy: Array, index: Array) -> Any:
    return _loss(scores, {"index": index}, None, 0.0, 0 - dy)[1]


def _plain_divisor(target: Any, weight: Any, ignored: Any, smoothing: Any, reduction: Any) -> float:
    """What a loss's sum is divided by; or 0 if it has weights or smoothing, or could ignore a valid class."""
    plain = weight is None and type(ignored) is int and ignored < 0 and type(smoothing) is float
    if not (plain and not smoothing and reduction in REDUCTIONS and type(target) is np.ndarray):
        return 0.0
    return float(target.size) if reduction == "mean" else 1.0


def _reduced(losses: Any, divisor: float, reduction: str) -> Any:
    return losses if reduction == "none" else rounded(mean(losses, divisor), name_of(losses.dtype))


def _cross_entropy_binding(unwrap: Unwrap) -> Callable[..., Any]:
    losses = _class_binding(unwrap, _class_losses)

    def binding(*arguments: Any) -> Any:
        target, _, _, _, reduction = own = arguments[OWN:]
        if (divisor := _plain_divisor(*own)) and (each := losses(*arguments[:OWN], target)) is not None:
            return _reduced(each, divisor, reduction)
        return None

    return binding


@with_binding(_cross_entropy_binding)
def cross_entropy(scores: Scores, target: Array, weight: Any, ignored: int, smoothing: float, _: str) -> Any:
    """The check has made every ignored target negative, which the kernels skip."""
    return _loss(scores, {"index": target}, weight, smoothing)


def soft_cross_entropy(
    scores: Scores, target: Array, weight: Any, ignored: int, smoothing: float, _: str
) -> Any:
    return _loss(scores, {"target": target}, weight, smoothing)


def _grad_cross_entropy_binding(unwrap: Unwrap) -> Callable[..., Any]:
    gradients = _gradient_binding(unwrap)

    def binding(*arguments: Any) -> Any:
        dy, target, *_, reduction = own = arguments[OWN:]
        divisor, dy = _plain_divisor(*own[1:]), _one_number(dy)
        if not divisor or (type(dy) is not float and reduction != "none"):
            return None
        pair = gradients(arguments[:OWN], target, dy / divisor if type(dy) is float else dy)
        return pair and (_reduced(pair[0], divisor, reduction), pair[1])

    return binding


@with_binding(_grad_cross_entropy_binding)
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
