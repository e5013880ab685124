"""Slices that span processes, on the CPU. Only a few numbers per slice pass between them.

Forward, each process summarises its chunk as for Dask, and all merge the summaries. Backward, the op's
derivative runs on each chunk, with its sums over a slice taken across the processes. Both exchanges are
operators, so that `torch.compile` can keep them in its graph.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, distributed
from torch.distributed import distributed_c10d

from idealmax.adapters.numpy import NUMPY, unwrap
from idealmax.adapters.torch import operators
from idealmax.adapters.torch.gradients import TensorPoint, by_derivative
from idealmax.adapters.torch.tensors import tensors_among, type_name
from idealmax.adapters.torch.views import as_array, as_tensor
from idealmax.core.chunks import Chunk, merged, wide_theta
from idealmax.core.op import AXIS, DTYPE, OWN, THETA, Arguments, Op, Rule, X, packed, unpacked
from idealmax.core.scores import Scores
from idealmax.core.thread_count import at_most

LIBRARY = torch.library.Library("idealmax", "FRAGMENT")


def serves(op: Op) -> bool:
    """The derivative of an op with a second set of logits needs more of a slice than its sums."""
    return hasattr(op, "summarise") and len(op.logits) == 1


class Span(NamedTuple):
    """The process groups that share each slice, by name and innermost first; then the fields of a `Chunk`."""

    groups: str
    start: int
    n: int

    def run(self, op: Op, arguments: Arguments) -> Any:
        """The results for whole slices. An argument with a value per position is given whole."""
        if op.parts:
            return tuple(self.run(part, (*arguments, *own)) for part, own in op.parts)
        return getattr(torch.ops.idealmax, f"across_{op.name}")(*self, *operators.typed(op, arguments))


_SPAN = len(Span._fields)


def _process_groups(names: Any) -> list[Any]:
    return [distributed_c10d._resolve_process_group(name) for name in names.split()]  # type: ignore[attr-defined]


def _checked(op: Op, chunk: Chunk, arguments: Arguments) -> tuple[Scores, list[Any]]:
    """The call on NumPy arrays. Indices are checked against the whole slice, and stay positions in it."""
    values = [as_array(value) if isinstance(value, Tensor) else value for value in arguments]
    values[DTYPE] = values[DTYPE] and type_name(values[DTYPE])
    scores, rules = unwrap(values[X], tuple(values[AXIS]), values[THETA:OWN]), op.rules(*values[OWN:])
    axis, own_rules = scores.axes[0], [rules.get(name) for name in op.names[OWN:]]

    def whole(array: Any) -> Any:
        shape = (*array.shape[:axis], chunk.n, *array.shape[axis + 1 :])
        return np.broadcast_to(np.zeros((), array.dtype), shape)

    stand_ins = [
        whole(v) if rule is Rule.ENTRIES else v for v, rule in zip(values[OWN:], own_rules, strict=True)
    ]
    own = list(NUMPY.check_own(op, scores._replace(x=whole(scores.x)), stand_ins)[1])
    for at, rule in enumerate(own_rules):
        if rule is Rule.ENTRIES:
            own[at] = values[OWN + at]
        elif rule is Rule.POSITIONS and own[at] is not None:
            own[at] = own[at][chunk.start : chunk.start + scores.x.shape[axis]]
    return scores, own


def _forward(op: Op, groups: str, start: int, n: int, *arguments: Any) -> Any:
    scores, own = _checked(op, Chunk(start, n), arguments)
    settings = [None if isinstance(value, np.ndarray) else value for value in own]
    theta, results = wide_theta(scores.scale, scores.reciprocal, scores.work), []
    with at_most(torch.get_num_threads()), np.errstate(all="ignore"):
        summary = op.summarise(scores, Chunk(start, n), *own)
        for group in _process_groups(groups):
            summaries: list[Any] = [None] * group.size()
            distributed.all_gather_object(summaries, summary, group)
            summary = merged(op, summaries, scores.axes, theta, settings)
        for item, result in enumerate(op.results(*own)):
            if result.rule is Rule.ENTRIES:
                y = op.normalise(scores, summary)
            else:
                y = NUMPY.rounded(
                    unpacked(op.conclude(summary, theta, *settings))[item], result.dtype or scores.result
                )
                y = np.reshape(y, result.shape(scores.x.shape, scores.axes))
            results.append(as_tensor(y).contiguous())
    return packed(results)


def _sum_across(groups: str, values: Tensor) -> Tensor:
    total = values.to(torch.float64, memory_format=torch.contiguous_format, copy=True)
    for group in _process_groups(groups):
        distributed.all_reduce(total, group=group)
    return total.to(values.dtype)


class _ChunkPoint(TensorPoint):
    """The gradient for θ stays this chunk's share of it, as `slice_sum` is left alone."""

    def __init__(self, span: Span, *others: Any) -> None:
        super().__init__(*others)
        self.span, self.length = span, self.scores.x.shape[self.axes[0]]

    def sum(self, terms: Tensor) -> Tensor:
        return torch.ops.idealmax.sum_across(self.span.groups, self.slice_sum(terms))

    def along(self, per_position: Tensor) -> Tensor:
        return super().along(per_position.narrow(0, self.span.start, self.length))

    def at_index(self, index: Tensor) -> Tensor:
        return self.along(torch.arange(self.span.n)) == self.column(index)

    def add_at(self, like: Tensor, indices: Tensor, terms: Tensor, axis: int) -> Tensor:
        local = indices.long() - self.span.start
        inside = (local >= 0) & (local < self.length)
        if not self.length:
            return torch.zeros_like(like)
        return super().add_at(like, torch.where(inside, local, 0), torch.where(inside, terms, 0.0), axis)


def _remember(op: Op, ctx: Any, inputs: Any, output: Any) -> None:
    arguments, y = list(inputs[_SPAN:]), unpacked(output)[0]
    places = tensors_among(arguments)
    ctx.save_for_backward(y if op.from_result else None, *(arguments[at] for at in places))
    constants = [None if at in places else value for at, value in enumerate(arguments)]
    ctx.call = Span(*inputs[:_SPAN]), constants, places, (arguments[X].dtype, y.dtype)


def _backward(op: Op, ctx: Any, dy: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled():
        raise NotImplementedError(
            f"{op.name} has no second derivative along a sharded axis; shard x along another one"
        )
    (span, constants, places, types), (y, *tensors) = ctx.call, ctx.saved_tensors
    arguments = list((dict(enumerate(constants)) | dict(zip(places, tensors, strict=True))).values())
    wanted = [at for at, needed in enumerate(ctx.needs_input_grad[_SPAN:]) if needed]
    found = by_derivative(span.run, op, arguments, types, y, dy, wanted, partial(_ChunkPoint, span))
    return tuple(found.get(at - _SPAN) for at in range(len(ctx.needs_input_grad)))


def _describe(op: Op, *arguments: Any) -> Any:
    return operators.describe(op, *arguments[_SPAN:])


for _op in filter(serves, operators.REGISTERED):
    _name = f"across_{_op.name}"
    LIBRARY.define(f"{_name}(str groups, SymInt start, SymInt n, {operators.signature(_op)[1:]}")
    LIBRARY.impl(_name, partial(_forward, _op), "CPU")
    torch.library.register_fake(f"idealmax::{_name}", partial(_describe, _op), lib=LIBRARY)
    torch.library.register_autograd(
        f"idealmax::{_name}", partial(_backward, _op), setup_context=partial(_remember, _op), lib=LIBRARY
    )

LIBRARY.define("sum_across(str groups, Tensor values) -> Tensor")
LIBRARY.impl("sum_across", _sum_across, "CPU")
torch.library.register_fake(
    "idealmax::sum_across", lambda _, values: values.new_empty(values.shape), lib=LIBRARY
)
