"""DTensors. Each process runs the op on its own shard, with every argument sharded to match.

Where slices span processes, `exchange` merges their summaries. An op that has no summary is first sharded
along another axis. A placement says how a tensor lies along one dimension of the device mesh.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from idealmax.adapters.torch import exchange, parts
from idealmax.adapters.torch.device import Tensors
from idealmax.adapters.torch.tensors import widest
from idealmax.core.op import AXIS, OWN, Arguments, Op, Rule, X, packed, unpacked

Layout = list[int | None]
"""For each dimension of the mesh, the axis of x that it shards, or None."""


def apply(op: Op, arguments: Arguments) -> Any:
    values = parts.as_tensors(op, arguments)
    x, axes = values[X], values[AXIS]
    _check(op, values)
    given = [p.dim % x.ndim if type(p) is Shard else None for p in x.placements]
    layout = given if x.is_cpu and exchange.serves(op) else _with_whole_slices(x, given, axes)
    if op.random:
        values[-1] = _from_first_process(parts.uniforms(op, values), x.device_mesh)
    shards = parts.each_tensor(op, values, partial(_argument, x, axes, layout))
    spans = any(a in axes for a in layout)
    run = _span(x, axes, layout).run if spans else parts.run
    batches = [Replicate() if a is None or a in axes else Partial() for a in layout]
    if parts.has_total(op, values) and (spans or Partial() in batches):
        ys = _Totals(run, shards, x.device_mesh, batches).total(op, x)
    else:
        ys = run(op, shards)
    results = zip(unpacked(ys), op.results(*values[OWN:]), strict=True)
    return packed([_result(y, result.rule, x, axes, layout, given) for y, result in results])


def product(function: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> DTensor:
    """A `function` with `matmul`'s shapes. A shard of the stack, a's rows or b's columns stays where it is.

    Here a `Layout` names the axes of the result, counted from its end. The inner axis is gathered.
    """
    if not (a.ndim and b.ndim and a.shape[-1] == b.shape[-min(b.ndim, 2)]):
        raise ValueError(f"a has shape {tuple(a.shape)} and b {tuple(b.shape)}, which cannot be multiplied")
    stack = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    sizes = dict(zip(range(-2 - len(stack), -2), stack, strict=True))
    sizes |= ({-2: a.shape[-2]} if a.ndim > 1 else {}) | ({-1: b.shape[-1]} if b.ndim > 1 else {})

    def along(value: Tensor, inner: int) -> list[int | None]:
        return [None if at == inner or value.shape[at] == 1 else at for at in range(-value.ndim, 0)]

    operands = (a, along(a, -1)), (b, along(b, -min(b.ndim, 2)))
    sharded = [(value, axes) for value, axes in operands if isinstance(value, DTensor)]
    mesh, layout = sharded[0][0].device_mesh, []
    for dimension in range(mesh.ndim):
        cuts = [axes[p.dim] for value, axes in sharded if type(p := value.placements[dimension]) is Shard]
        layout.append(next((axis for axis in cuts if axis is not None), None))
    y = function(*(_shard(value, mesh, layout, axes) for value, axes in operands))
    return _assembled(y, mesh, _placements(layout, list(sizes)), list(sizes.values()))


def _check(op: Op, arguments: Arguments) -> None:
    """Check the whole shapes, so that every process raises the same error before any waits for another."""
    x, values = arguments[X], list(arguments)
    for at, value in enumerate(arguments):
        if isinstance(value, DTensor) and value.device_mesh != x.device_mesh:
            raise ValueError(f"{op.names[at]} is on {value.device_mesh}, but x is on {x.device_mesh}")
        if isinstance(value, Tensor):
            if any(type(size) is not int for size in value.shape):
                return  # `torch.compile` has made a length symbolic
            values[at] = torch.empty(value.shape, dtype=value.dtype, device="meta")
    if op.random:
        values[-1] = partial(torch.empty, device="meta")
    grouped = getattr(op, "forward", op).grouped  # then the check must read the ids, which every process gets
    Tensors().check(op, values[:OWN] if grouped else values)


def _with_whole_slices(x: DTensor, given: Layout, axes: Sequence[int]) -> Layout:
    """Each mesh dimension that cuts the slices moves to the longest free axis, if that is long enough."""
    layout = [None if a in axes else a for a in given]
    for dimension, axis in enumerate(given):
        free = [a for a in range(x.ndim) if a not in axes and a not in layout]
        if axis in axes and free:
            longest = max(free, key=lambda a: x.shape[a])
            layout[dimension] = longest if x.shape[longest] >= x.device_mesh.size(dimension) else None
    return layout


def _placements(layout: Layout, along: Sequence[int | None]) -> list[Placement]:
    """For a tensor whose axes run `along` those of x."""
    return [Shard(along.index(a)) if a is not None and a in along else Replicate() for a in layout]


def _argument(
    x: DTensor, axes: Sequence[int], layout: Layout, name: str, value: Tensor, rule: Rule
) -> Tensor:
    """An argument with a value per position stays whole, and so does an axis that broadcasts."""
    along = parts.axes_of(rule, x.ndim, axes, value.ndim)
    for at, (axis, size) in enumerate(zip(along, value.shape, strict=True)):
        if rule is Rule.POSITIONS or (
            size == 1 and axis is not None and (rule is Rule.BROADCAST or x.shape[axis] != 1)
        ):
            along[at] = None
    return _shard(value, x.device_mesh, layout, along)


def _shard(value: Tensor, mesh: Any, layout: Layout, along: Sequence[int | None]) -> Tensor:
    """This process's part. A plain tensor is taken to be the same on every process."""
    if not isinstance(value, DTensor):
        if not value.ndim and not value.requires_grad:
            return value
        value = DTensor.from_local(value, mesh, [Replicate()] * mesh.ndim)
    placements = _placements(layout, along)
    # Where processes hold the same values but work on different entries, their gradients add up.
    gradients = [
        Partial() if a is not None and p.is_replicate() else p
        for a, p in zip(layout, placements, strict=True)
    ]
    if list(value.placements) != placements or gradients != placements:
        value = value.redistribute(mesh, placements)
    return _waited(value.to_local(grad_placements=gradients))


def _waited(tensor: Tensor) -> Tensor:
    """A collective's result is a subclass until its first use, and would not reach the kernels directly."""
    return tensor.clone() if hasattr(tensor, "trigger_wait") else tensor


def _result(y: Tensor, rule: Rule, x: DTensor, axes: Sequence[int], layout: Layout, given: Layout) -> DTensor:
    """The DTensor of which `y` is this process's part, sharded along the axes that x was `given` with."""
    along = parts.axes_of(rule, x.ndim, axes, y.ndim)
    shape = [size if a is None else x.shape[a] for a, size in zip(along, y.shape, strict=True)]
    placements, wanted = _placements(layout, along), _placements(given, along)
    whole = _assembled(y, x.device_mesh, placements, shape)
    return whole if wanted == placements else whole.redistribute(x.device_mesh, wanted)


def _assembled(part: Tensor, mesh: Any, placements: Sequence[Placement], shape: Sequence[int]) -> DTensor:
    stride = tuple(prod(shape[a + 1 :]) for a in range(len(shape)))
    return DTensor.from_local(part.contiguous(), mesh, placements, shape=torch.Size(shape), stride=stride)


def _span(x: DTensor, axes: Sequence[int], layout: Layout) -> exchange.Span:
    """Each mesh dimension in turn cuts what the last one left, as `torch.chunk` does."""
    mesh, start, length = x.device_mesh, 0, x.shape[axes[0]]
    for dimension, axis in enumerate(layout):
        if axis == axes[0]:
            step = -(-length // mesh.size(dimension))
            offset = min(step * mesh.get_local_rank(dimension), length)
            start, length = start + offset, min(step, length - offset)
    groups = [mesh.get_group(dimension).group_name for dimension, a in enumerate(layout) if a in axes]
    return exchange.Span(" ".join(reversed(groups)), start, x.shape[axes[0]])


def _from_first_process(values: Tensor, mesh: Any) -> Tensor:
    """Processes that hold the same slice must draw the same, however each is seeded."""
    own = torch.zeros_like(values) if any(mesh.get_coordinate()) else values
    return _waited(DTensor.from_local(own, mesh, [Partial()] * mesh.ndim).full_tensor())


class _Totals(parts.Totals):
    """`batches` is `Partial` for the mesh dimensions along which processes hold different slices."""

    def __init__(self, run: Any, arguments: Arguments, mesh: Any, batches: Sequence[Placement]) -> None:
        super().__init__(run, arguments)
        self.mesh, self.batches = mesh, batches

    def sum(self, terms: Tensor, divisor: Any = 1) -> Tensor:
        if terms.ndim:
            terms = DTensor.from_local(terms.sum(dtype=widest(terms)), self.mesh, self.batches).full_tensor()
        return super().sum(terms, divisor)
