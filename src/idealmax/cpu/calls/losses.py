"""Cross-entropy, log-probabilities, entropy and the divergences, and their gradients."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from idealmax.core.numpy_types import named, rounded
from idealmax.core.scores import Scores
from idealmax.cpu.binding.recipe import Fit
from idealmax.cpu.calls import class_losses
from idealmax.cpu.declared import Declared, Given, Launch, with_binding
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels.cross_entropy import CrossEntropy, CrossEntropyGradient, IndexGradient
from idealmax.cpu.kernels.divergence import Divergence, DivergenceGradient, Origins, OtherGradient, Peaks
from idealmax.cpu.kernels.entropy import Entropy
from idealmax.cpu.kernels.jensen_shannon import JensenShannon, JensenShannonGradient
from idealmax.cpu.kernels.log_prob import LogProbSeveral
from idealmax.cpu.launch import Arrays, is_traced, launch, never_traced
from idealmax.cpu.plan import COLUMN_PIECE
from idealmax.cpu.results import LIKE_X, PER_SLICE, Array, New, along_axis, finished


def _options(
    scores: Scores, weight: Array | None, ignored: int, smoothing: float, reduction: str, z_loss: float = 0.0
) -> Arrays:
    """A loss's operands, from the own arguments that follow its target."""
    arrays = {} if weight is None else {"weight": along_axis(scores, weight)}
    if smoothing:
        arrays["smoothing"] = np.array(smoothing)
    if z_loss:
        arrays["z_loss"] = np.array(z_loss)
    return arrays


def _loss(scores: Scores, arrays: Arrays) -> Any:
    return finished(launch(CrossEntropy, scores, arrays | {"result": New(Fit.SLICES, scores.work)})["result"])


def _loss_and_gradient(
    scores: Scores, dy: Array, arrays: Arrays, out: Array | None = None
) -> tuple[Any, Array]:
    kernel = CrossEntropyGradient if "smoothing" in arrays or "target" in arrays else IndexGradient
    results = {"result": New(Fit.SLICES, scores.work), "y": New(Fit.ENTRIES, into=out)}
    arrays = launch(
        kernel, scores, arrays | {"slice_dy": dy if is_traced(scores) else np.asarray(dy)} | results
    )
    return finished(arrays["result"]), arrays["y"]


@with_binding(class_losses.log_prob.binding)
def log_prob(scores: Scores, index: Array, ignored: int | None = None) -> Any:
    return rounded(0 - _loss(scores, {"index": index}), scores.result)


@with_binding(class_losses.log_prob_gradient.binding)
def grad_log_prob(scores: Scores, dy: Array, index: Array, ignored: int | None = None) -> Any:
    return _loss_and_gradient(scores, 0 - dy, {"index": index})[1]


def log_prob_several(scores: Scores, index: Array, k: int, ignored: int | None) -> Array:
    values = New(Fit.COUNTED, None, k)
    if not k:
        return np.empty(values.shape(scores), named(scores.result))
    if ignored is not None and ignored >= 0:  # the check could not read the indices
        index = index - (index == ignored) * (ignored + 1)
    arrays = {"index": index, "k": np.array(k), "values": values}
    return launch(LogProbSeveral, scores, arrays)["values"]


@never_traced
@np.errstate(all="ignore")
def grad_log_prob_several(scores: Scores, dy: Array, index: Array, k: int, ignored: int | None) -> Array:
    """Minus the gradient of a cross-entropy whose target is `dy`, summed at the indices."""
    (axis,), counted, target = scores.axes, index >= 0, np.zeros_like(scores.x, named(scores.work))
    places: list[Array] = [*np.indices(index.shape, sparse=True)]
    places[axis] = np.maximum(index, 0)
    offsets = sum(
        place * (stride // target.itemsize) for place, stride in zip(places, target.strides, strict=True)
    )
    terms = np.where(counted, dy.astype(target.dtype), 0)
    np.add.at(target.ravel("K"), np.ravel(offsets), terms.ravel())  # it is quick only on vectors
    arrays = {"target": target, "index": np.where(counted.any(axis), 0, -1)}
    return _loss_and_gradient(
        scores, np.array(-1.0), arrays, target if scores.work == scores.result else None
    )[1]


@with_binding(class_losses.loss.binding)
def cross_entropy(scores: Scores, target: Array, *options: Any) -> Any:
    """The check has made every ignored target negative, which the kernels skip."""
    return _loss(scores, {"index": target} | _options(scores, *options))


def soft_cross_entropy(scores: Scores, target: Array, *options: Any) -> Any:
    return _loss(scores, {"target": target} | _options(scores, *options))


@with_binding(class_losses.loss_and_gradient.binding)
def grad_cross_entropy(scores: Scores, dy: Array, target: Array, *options: Any) -> Any:
    return _loss_and_gradient(scores, dy, {"index": target} | _options(scores, *options))


def grad_soft_cross_entropy(scores: Scores, dy: Array, target: Array, *options: Any) -> Any:
    return _loss_and_gradient(scores, dy, {"target": target} | _options(scores, *options))


def grad_cross_entropy_z_loss_in_place(scores: Scores, dy: Array, target: Array, *options: Any) -> Any:
    """After the loss's five options may come the array to write the gradient into."""
    arrays = {"index": target} | _options(scores, *options[:5])
    return _loss_and_gradient(scores, dy, arrays, *options[5:])[::-1]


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


def _mixture(other: Array, share: float, other_share: float) -> Arrays:
    return {"other": other, "share": np.array(share), "other_share": np.array(other_share)}


def js_divergence(scores: Scores, y: Array, promote: bool, beta: float) -> Any:
    """A half type's coarser exponential would show where p is near q."""
    arrays = _mixture(y, beta, 1 - beta) | {"result": New(Fit.SLICES, scores.result)}
    return finished(launch(JensenShannon, scores._replace(result=scores.work), arrays)["result"])


def grad_js_divergence(scores: Scores, dy: Array, y: Array, promote: bool, beta: float, wrt: str) -> Array:
    arrays = _mixture(y, beta, 1 - beta)
    if wrt == "y":
        scores, arrays = scores._replace(x=y), _mixture(scores.x, 1 - beta, beta)
    return launch(JensenShannonGradient, scores, arrays | {"slice_dy": dy, "y": LIKE_X})["y"]
