"""The ops on a GPU. A function has its op's name and checked arguments, and gives the op's final results.

Each is a job: a private function says what it allocates and launches. The kernels check indices themselves.
Autograd uses an op's `_forward` and `_backward`, where it has them, and keeps a tensor between the two.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from idealmax.core.scores import Scores
from idealmax.gpu.call import Classes
from idealmax.gpu.job import Job, run, scratch_at
from idealmax.gpu.kernels.core import LOG_SOFTMAX, LOGSUMEXP, SOFTMAX
from idealmax.gpu.kernels.cross_entropy import CROSS_ENTROPY, DIVISOR, SMOOTHED_CROSS_ENTROPY
from idealmax.gpu.kernels.entropy import ENTROPY
from idealmax.gpu.kernels.gradients import GRAD_LOG_SOFTMAX, GRAD_LOGSUMEXP, GRAD_SOFTMAX
from idealmax.gpu.launch import Region
from idealmax.gpu.program import Kernel

_KEEP_STATES_FROM = 512
"""From this length up, a loss keeps its slices' states, so that its gradient has nothing to sum."""


def softmax(scores: Scores) -> Tensor:
    return run(_normalise, scores, (), False, False)[0]


def log_softmax(scores: Scores) -> Tensor:
    return run(_normalise, scores, (), True, False)[0]


def softmax_and_logsumexp(scores: Scores) -> tuple[Tensor, ...]:
    return tuple(run(_normalise, scores, (), False, True)[:2])


def log_softmax_and_logsumexp(scores: Scores) -> tuple[Tensor, ...]:
    return tuple(run(_normalise, scores, (), True, True)[:2])


def _normalise(job: Job, log: bool, return_logsumexp: bool) -> None:
    y, slice_y = job.like_x(), job.result(job.slices()) if return_logsumexp else None
    job.launch(LOG_SOFTMAX if log else SOFTMAX, y=y, slice_y=slice_y)


def logsumexp(scores: Scores, keepdims: bool) -> Tensor:
    return run(_logsumexp, scores, (), keepdims)[0]


def _logsumexp(job: Job, keepdims: bool) -> None:
    job.launch(LOGSUMEXP, slice_y=job.result(job.slices(keepdims)))


def grad_softmax(scores: Scores, dy: Tensor) -> Tensor:
    return run(_gradient, scores, (dy,), False, True)[0]


def grad_log_softmax(scores: Scores, dy: Tensor) -> Tensor:
    return run(_gradient, scores, (dy,), True, True)[0]


def grad_log_softmax_from_logits(scores: Scores, dy: Tensor) -> Tensor:
    return run(_gradient, scores, (dy,), True, False)[0]


def _gradient(job: Job, dy: Region, log: bool, from_result: bool) -> None:
    job.launch(GRAD_LOG_SOFTMAX if log else GRAD_SOFTMAX, from_result=from_result, dy=dy, y=job.like_x())


def grad_logsumexp(scores: Scores, dy: Tensor, keepdims: bool) -> Tensor:
    return run(_grad_logsumexp, scores, (dy,))[0]


def _grad_logsumexp(job: Job, dy: Region) -> None:
    job.launch(GRAD_LOGSUMEXP, slice_dy=dy, y=job.like_x())


def entropy(scores: Scores) -> Tensor:
    return run(_entropy, scores, ())[0]


def _entropy(job: Job) -> None:
    job.launch(ENTROPY, slice_y=job.result(job.slices()))


def grad_entropy(scores: Scores, dy: Tensor) -> Tensor:
    return run(_grad_entropy, scores, (dy,))[0]


def _grad_entropy(job: Job, dy: Region) -> None:
    job.launch(ENTROPY, slice_dy=dy, y=job.like_x())


class Loss(NamedTuple):
    """A loss on class indices. With `sign` −1, it is `log_prob`."""

    ignore_index: int | None = None
    smoothing: float = 0.0
    reduction: str = "none"
    z_loss: float = 0.0
    sign: int = 1


def _index(index: Tensor, ignore_index: int | None = None) -> tuple[Tensor, None, Loss]:
    return index, None, Loss(ignore_index, sign=-1)


def log_prob(scores: Scores, *own: Any) -> Tensor:
    return class_loss(scores, *_index(*own))[0]


def log_prob_forward(scores: Scores, *own: Any) -> tuple[Tensor, Tensor | None]:
    return class_loss(scores, *_index(*own))


def log_prob_backward(scores: Scores, dy: Tensor, kept: Tensor | None, *own: Any) -> Tensor:
    return class_loss_backward(scores, dy, kept, *_index(*own))


def grad_log_prob(scores: Scores, dy: Tensor, *own: Any) -> Tensor:
    return class_loss_and_gradient(scores, dy, *_index(*own))[1]


def log_prob_several(scores: Scores, index: Tensor, k: int, ignored: int | None) -> Tensor:
    """`gather` checks the indices."""
    if ignored is None:
        return log_softmax(scores).gather(scores.axes[0], index)
    skipped = index == ignored
    return log_softmax(scores).gather(scores.axes[0], index.masked_fill(skipped, 0)).masked_fill_(skipped, 0)


def grad_log_prob_several(scores: Scores, dy: Tensor, index: Tensor, k: int, ignored: int | None) -> Tensor:
    """log_softmax's gradient passes over `dy` at a dead entry, but here it counts, as it does for one index.

    So each dead index lends its `dy` to logsumexp's gradient.
    """
    (axis,), x, wide = scores.axes, scores.x, scores._replace(result=scores.work)
    counted = index == index if ignored is None else index != ignored
    index, dy = index * counted, torch.where(counted, dy.float(), 0.0)
    z = x.gather(axis, index).float()
    if scores.bias is not None:
        z = z + scores.bias.expand_as(x).gather(axis, index).float()
    dead = z == -torch.inf
    if scores.scale is not None:
        dead |= (z == torch.inf) & (scores.scale < 0)
    if scores.where is not None:
        dead |= ~scores.where.expand_as(x).gather(axis, index)
    dx = grad_log_softmax_from_logits(wide, torch.zeros_like(x, dtype=dy.dtype).scatter_add_(axis, index, dy))
    dx -= grad_logsumexp(wide, torch.where(dead, dy, 0.0).sum(axis), False)
    return dx.masked_fill_(~counted.any(axis, keepdim=True), 0).to(getattr(torch, scores.result))


def _classes(target: Tensor, weight: Tensor | None, *settings: Any) -> tuple[Tensor, Tensor | None, Loss]:
    return target, None if weight is None else weight.contiguous(), Loss(*settings)


def cross_entropy(scores: Scores, *own: Any) -> Tensor:
    return class_loss(scores, *_classes(*own))[0]


def cross_entropy_forward(scores: Scores, *own: Any) -> tuple[Tensor, Tensor | None]:
    return class_loss(scores, *_classes(*own))


def cross_entropy_backward(scores: Scores, dy: Tensor, kept: Tensor | None, *own: Any) -> Tensor:
    return class_loss_backward(scores, dy, kept, *_classes(*own))


def grad_cross_entropy(scores: Scores, dy: Tensor, *own: Any) -> tuple[Tensor, Tensor]:
    return class_loss_and_gradient(scores, dy, *_classes(*own))


def grad_cross_entropy_z_loss_in_place(scores: Scores, dy: Tensor, *own: Any) -> tuple[Tensor, Tensor]:
    """Not in place here: the allocator has the last block's memory at hand."""
    return class_loss_and_gradient(scores, dy, *_classes(*own), scores.x.dtype)[::-1]


def class_loss(
    scores: Scores, target: Tensor, weight: Tensor | None, loss: Loss
) -> tuple[Tensor, Tensor | None]:
    """The loss, and what `class_loss_backward` needs of this call. `weight` is contiguous."""
    result, *kept = run(_class_loss, scores, (target, weight), loss)
    return result, kept[0] if kept else None


def _class_loss(job: Job, target: Region, weight: Region | None, loss: Loss) -> None:
    kernel, classes = _kernel_for(job, loss)
    divisor = job.scratch(()) if loss.reduction == "mean" else None
    states = job.scratch(job.slices(), kernel.fields) if classes.n >= _KEEP_STATES_FROM else None
    kernel = kernel._replace(held=kernel.held // 2)  # with no gradient to write, no exponential is kept
    regions = {"divisor": divisor, "states": states, **_losses(job, loss)}
    job.launch(kernel, classes, False, target=target, weight=weight, **regions)


def class_loss_backward(
    scores: Scores, dy: Tensor, kept: Tensor | None, target: Tensor, weight: Tensor | None, loss: Loss
) -> Tensor:
    return run(_class_loss_backward, scores, (dy, kept, target, weight), loss)[0]


def _class_loss_backward(
    job: Job, dy: Region, kept: Region, target: Region, weight: Region | None, loss: Loss
) -> None:
    kernel, classes = _kernel_for(job, loss)
    divisor, states = scratch_at(kept.tensor, 0, ()) if loss.reduction == "mean" else None, None
    if classes.n >= _KEEP_STATES_FROM:
        states = scratch_at(kept.tensor, int(divisor is not None), job.slices(), kernel.fields)
        kernel = kernel._replace(reduce=None, held=kernel.held // 2)
    job.launch(
        kernel,
        classes,
        slice_dy=dy,
        target=target,
        weight=weight,
        divisor=divisor,
        states=states,
        y=job.like_x(),
    )


def class_loss_and_gradient(
    scores: Scores, dy: Tensor, target: Tensor, weight: Tensor | None, loss: Loss, dx_type: Any = None
) -> tuple[Tensor, Tensor]:
    result, dx, *_ = run(_class_loss_and_gradient, scores, (dy, target, weight), loss, dx_type)
    return result, dx


def _class_loss_and_gradient(
    job: Job, dy: Region, target: Region, weight: Region | None, loss: Loss, dx_type: Any
) -> None:
    kernel, classes = _kernel_for(job, loss)
    results, divisor = {**_losses(job, loss), "y": job.like_x(dx_type)}, None
    if loss.reduction == "mean":
        divisor = job.scratch(())
        job.launch_over(
            target, tuple(range(len(target.shape))), DIVISOR, classes, weight=weight, states=divisor
        )
    job.launch(kernel, classes, False, slice_dy=dy, target=target, weight=weight, divisor=divisor, **results)


def _kernel_for(job: Job, loss: Loss) -> tuple[Kernel, Classes]:
    shares = (1 - loss.smoothing, loss.smoothing) if loss.smoothing else None
    flags = tl.constexpr(loss.sign), tl.constexpr(loss.reduction == "mean")
    classes = Classes(
        job.x.shape[job.settings.axes[0]], loss.ignore_index, shares, loss.z_loss or None, *flags
    )
    return SMOOTHED_CROSS_ENTROPY if shares else CROSS_ENTROPY, classes


def _losses(job: Job, loss: Loss) -> dict[str, Region]:
    return {"slice_y": job.result(job.slices())} if loss.reduction == "none" else {"loss": job.result(())}
