"""A call's allocations and launches, worked out once for each layout of its tensors. Nothing here waits."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import torch
import triton.language as tl
from torch import Tensor
from triton.runtime import driver

from idealmax.core.axes import Shape, per_slice_shape
from idealmax.core.backend import ORDINARY_SCALES
from idealmax.core.scores import Scores
from idealmax.gpu.call import PER_ENTRY, PER_SLICE, Call, Classes, Layout, Stream
from idealmax.gpu.launch import Launch, Region, prepare
from idealmax.gpu.plan import Needs, Operand, Plan, plan_for
from idealmax.gpu.program import Kernel
from idealmax.gpu.tree import tree_size


class Settings(NamedTuple):
    """What a job needs of its `Scores`, apart from the tensors."""

    device: torch.device
    axes: tuple[int, ...]
    result: str
    scaled: bool
    odd: bool
    reciprocal: bool


def run(
    describe: Callable[..., None], scores: Scores, own: tuple[Tensor | None, ...], *constants: Any
) -> list[Tensor]:
    """Run the job that `describe(job, *own, *constants)` lays out, where `own` has become `Region`s.

    Returns the tensors that the job allocated, in order. The scratch comes last, if there is any.
    """
    x, axes, scale, reciprocal, where, bias, _, result, _ = scores
    number, scales = (1.0, scale) if scale is None or isinstance(scale, Tensor) else (scale, None)
    tensors, addresses, layouts = [], [], []
    for tensor in (x, where, bias, scales, *own):
        address, layout = 0, None
        if tensor is not None:
            if tensor.is_neg() or tensor._is_zerotensor():  # its memory does not hold its values
                tensors.append(tensor := tensor.clone())
            address = tensor.data_ptr()
            layout = tensor.shape, tensor.stride(), tensor.dtype, address % 16 == 0
        addresses.append(address)
        layouts.append(layout)
    odd = scales is not None or not ORDINARY_SCALES[0] <= number <= ORDINARY_SCALES[1]
    settings = x.device, axes, result, scale is not None, odd, reciprocal
    if x.is_cuda and x.get_device() != torch.cuda.current_device():
        with torch.cuda.device_of(x):
            return job_for(describe, settings, tuple(layouts), constants).run(addresses, number)
    return job_for(describe, settings, tuple(layouts), constants).run(addresses, number)


@lru_cache(maxsize=1024)
def job_for(describe: Callable[..., None], settings: Any, layouts: tuple[Any, ...], constants: Any) -> Job:
    inputs: list[Any] = [
        layout and Region(i, tuple(layout[0]), *layout[1:]) for i, layout in enumerate(layouts)
    ]
    x, where, bias, scale, *own = inputs
    job = Job(Settings(*settings), x, {"where": where, "bias": bias, "scale": scale}, len(inputs))
    describe(job, *own, *constants)
    return job


class Job:
    """Its tensors are numbered: the inputs, then the results, and last the scratch, which starts as zeros."""

    def __init__(self, settings: Settings, x: Region, options: dict[str, Region | None], inputs: int) -> None:
        self.settings, self.x, self.options, self.inputs = settings, x, options, inputs
        self.results: list[Region] = []
        self.scratch_words = 0
        self.launches: list[Launch] = []

    def run(self, addresses: list[int], scale: float) -> list[Tensor]:
        device = self.settings.device
        tensors = [
            torch.empty_strided(r.shape, r.strides, dtype=r.dtype, device=device) for r in self.results
        ]
        if self.scratch_words:
            tensors.append(torch.zeros(self.scratch_words, dtype=torch.float64, device=device))
        addresses += map(Tensor.data_ptr, tensors)
        cuda_stream = driver.active.get_current_stream(device.index)
        for launch in self.launches:
            launch(addresses, scale, cuda_stream)
        return tensors

    def slices(self, keepdims: bool = False) -> Shape:
        return per_slice_shape(self.x.shape, self.settings.axes, keepdims)

    def result(self, shape: Shape, strides: Shape | None = None, dtype: torch.dtype | None = None) -> Region:
        """A new tensor, by default contiguous and of the call's result type."""
        number, dtype = self.inputs + len(self.results), dtype or getattr(torch, self.settings.result)
        self.results.append(Region(number, shape, strides or _dense(shape), dtype, True))
        return self.results[-1]

    def like_x(self, dtype: torch.dtype | None = None) -> Region:
        """A new tensor in x's memory order. Axes along which x does not step stay in place."""
        shape, strides = self.x.shape, self.x.strides
        stepping = [a for a in range(len(shape)) if strides[a] and shape[a] > 1]
        ranked = iter(sorted(stepping, key=lambda a: -strides[a]))
        order = [next(ranked) if a in stepping else a for a in range(len(shape))]
        dense = _dense(tuple(shape[a] for a in order))
        return self.result(shape, tuple(dense[order.index(a)] for a in range(len(shape))), dtype)

    def scratch(self, shape: Shape, fields: int = 1) -> Region:
        """Room for `fields` float64s at each index of `shape`."""
        region = scratch_at(-1, self.scratch_words, shape, fields)
        self.scratch_words += prod(shape) * fields
        return region

    def launch(
        self,
        kernel: Kernel,
        classes: Classes | None = None,
        from_result: bool = False,
        **regions: Region | None,
    ) -> None:
        """Add a launch of `kernel` over x, under the score options. `regions` are named as in `Call`."""
        self.launch_over(self.x, self.settings.axes, kernel, classes, from_result, **self.options, **regions)

    def launch_over(
        self,
        x: Region,
        axes: tuple[int, ...],
        kernel: Kernel,
        classes: Classes | None,
        from_result: bool = False,
        **regions: Region | None,
    ) -> None:
        given = {"x": x} | {name: region for name, region in regions.items() if region is not None}
        fine, apart = self.settings.result == "float32", kernel.apart or "slice_y" in given
        flags = fine, apart, self.settings.scaled, self.settings.odd, self.settings.reciprocal, from_result
        constants: list[Any] = [*map(tl.constexpr, flags), classes]
        held = kernel.held * (2 if "where" in given or "bias" in given else 1)
        heavy = "slice_dy" in given or (fine and (apart or self.settings.odd))
        reads_twice, used = "y" in given and kernel.reduce is not None, self.scratch_words
        for caution in (1, 2):  # a tile that spills registers, as some do under some compilers, is halved
            self.scratch_words = used
            needs = Needs(min(16 // x.dtype.itemsize, 8), caution * held, heavy, reads_twice)
            layout, pointers = self._lay_out(kernel, dict(given), axes, needs)
            launch, spills = prepare(kernel, Call(layout, *constants, **pointers))
            if not spills:
                break
        self.launches.append(launch)

    def _lay_out(
        self, kernel: Kernel, given: dict[str, Any], axes: tuple[int, ...], needs: Needs
    ) -> tuple[Layout, dict[str, Any]]:
        """The tiles, and `Call`'s streams and pointers, with the scratch that they need."""
        plan = _plan(given, axes, needs)
        if plan.layout.pieces > 1 and needs.reads_twice:  # the second read finds the merged states there
            given["states"] = self.scratch(per_slice_shape(given["x"].shape, axes), kernel.fields)
            plan = _plan(given, axes, needs)
        layout, threads = plan.layout, plan.layout.threads.value
        if layout.pieces > 1 and kernel.reduce is not None:
            words = tree_size(layout.pieces, threads, layout.lanes.value, kernel.fields)
            given["piece_tree"] = self.scratch((layout.groups,), words)
        if "loss" in given:
            given["loss_tree"] = self.scratch((), tree_size(layout.groups, threads, 1, 2))
        for name, stream in zip(_streams(given), plan.streams, strict=True):
            given[name] = Stream(given[name], *stream)
        return layout, given


def scratch_at(tensor: int, word: int, shape: Shape, fields: int = 1) -> Region:
    return Region(tensor, shape, tuple(fields * s for s in _dense(shape)), torch.float64, False, 8 * word)


def _dense(shape: Shape) -> tuple[int, ...]:
    return tuple(prod(shape[a + 1 :]) for a in range(len(shape)))


def _streams(given: dict[str, Region]) -> list[str]:
    return [name for name in (*PER_ENTRY, *PER_SLICE) if name in given]


def _plan(given: dict[str, Region], axes: tuple[int, ...], needs: Needs) -> Plan:
    shape, operands = given["x"].shape, []
    for name in _streams(given):
        strides = _broadcast_strides(given[name], name in PER_SLICE and name != "scale", len(shape), axes)
        operands.append(Operand(strides, name in PER_ENTRY, given[name].aligned))
    return plan_for(shape, axes, operands, needs)


def _broadcast_strides(region: Region, per_slice: bool, ndim: int, axes: tuple[int, ...]) -> tuple[int, ...]:
    """An array with a value per slice may lack the reduced axes."""
    strides = [0 if size == 1 else stride for size, stride in zip(region.shape, region.strides, strict=True)]
    if per_slice and len(strides) == ndim - len(axes):
        for axis in axes:
            strides.insert(axis, 0)
    return (*(0,) * (ndim - len(strides)), *strides)
