"""Running a call part by part: on the shards of a DTensor, or on the sequences of a jagged tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from idealmax.adapters.torch import autograd, operators
from idealmax.adapters.torch.device import Tensors
from idealmax.adapters.torch.gradients import Run
from idealmax.adapters.torch.snapshot import snapshot
from idealmax.adapters.torch.tensors import adopt, type_name, widest
from idealmax.core.axes import per_slice_shape, reduced_axes
from idealmax.core.op import AXIS, DTYPE, OWN, Arguments, Op, Rule, X, packed, unpacked
from idealmax.core.scores import Scores


def as_tensors(op: Op, arguments: Arguments) -> list[Any]:
    """With tensors in place of lists and arrays, and with the axes as a tuple. Numbers and `rng` stay."""
    x, count = arguments[X], len(arguments) - op.random
    values = [*snapshot(op, arguments[:count]), *arguments[count:]]
    for at, argument in enumerate(op.arguments[:count]):
        if argument.type.startswith("Tensor") and isinstance(values[at], np.ndarray | tuple | range):
            values[at] = adopt(values[at], x)
    values[AXIS] = reduced_axes(values[AXIS], x.ndim)
    return values


def axes_of(rule: Rule, x_ndim: int, axes: Sequence[int], ndim: int) -> list[int | None]:
    """For each axis of an argument or result that follows `rule`, x's axis that it runs along, or None."""
    picked = rule.pick([None if rule is Rule.RESIZED and a in axes else a for a in range(x_ndim)], axes)
    padded = [*[None] * ndim, *picked, *[None] * (rule in (Rule.DRAWS, Rule.MATRIX))]
    return padded[len(padded) - ndim :]


def uniforms(op: Op, arguments: Arguments) -> Tensor:
    """A random op's numbers for all of x. Drawn part by part, a seed would give each part the same."""
    x, axes, rng = arguments[X], arguments[AXIS], arguments[-1]
    if rng is None or isinstance(rng, torch.Generator):
        rng = partial(
            torch.rand, dtype=widest(x), device=x.device, **({} if rng is None else {"generator": rng})
        )
    # The op's check draws them. It needs only the number of slices, so a slice of one entry will do.
    plain = torch.empty((), device=x.device).expand(per_slice_shape(x.shape, axes, True))
    own = [None if isinstance(value, Tensor) else value for value in arguments[OWN:-1]]
    return Tensors().check_own(op, Scores(plain, axes, None, False, None, None, "", ""), (*own, rng))[1][-1]


def run(op: Op, arguments: Arguments) -> Any:
    """A call on plain tensors. A random op has its `uniforms` in place of `rng`."""
    if op.random:
        return autograd.run_operator(op.name, *arguments)
    axes = arguments[AXIS]
    return autograd.run(op, (arguments[X], axes[0] if len(axes) == 1 else axes, *arguments[AXIS + 1 :]))


def has_total(op: Op, arguments: Arguments) -> bool:
    return op.results(*arguments[OWN:])[0].rule is Rule.TOTAL


class Totals(Tensors):
    """Takes an op's sum over all slices, given a way to `run` it for a value per slice."""

    def __init__(self, run: Run, arguments: Arguments) -> None:
        super().__init__()
        self.run, self.arguments = run, arguments

    def total(self, op: Op, whole: Tensor) -> Any:
        """The op's results. Of `whole`, only the shape and the device count."""
        values = operators.typed(op, self.arguments)
        result = operators.result_type(values[X], values[DTYPE])
        types = type_name(torch.promote_types(result, torch.float32)), type_name(result)
        scores = Scores(whole, tuple(values[AXIS]), None, False, None, None, *types)
        return packed([y.to(result) for y in unpacked(op.run(self, scores, *values[OWN:]))])

    def compute(self, op: Op, scores: Scores, *own: Any) -> Any:
        return self.run(op, (*self.arguments[:DTYPE], getattr(torch, scores.work), *own))


def each_tensor(op: Op, arguments: Arguments, change: Callable[[str, Tensor, Rule], Any]) -> list[Any]:
    """The arguments, with `change(name, tensor, rule)` in place of each tensor."""
    rules = op.rules(*arguments[OWN:])
    return [
        change(name, value, rules[name]) if isinstance(value, Tensor) and name in rules else value
        for name, value in zip(op.names, arguments, strict=True)
    ]
