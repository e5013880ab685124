"""Run a function of NumPy scores on each block of a Dask array."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from idealmax.adapters.numpy import unwrap
from idealmax.core.op import Result, Rule, unpacked
from idealmax.core.scores import Array, Options, Scores
from idealmax.core.thread_count import at_most


class Operand(NamedTuple):
    """A Dask array, and the axes of x along which its blocks go with x's."""

    array: Any
    axes: tuple[int, ...]


class Blocks:
    """Checked scores whose x is lazy."""

    def __init__(self, scores: Scores) -> None:
        self.scores, self.x, self.axes = scores, scores.x, scores.axes
        self.all_axes = tuple(range(self.x.ndim))
        self.spans = any(self.x.numblocks[a] > 1 for a in self.axes)

    def operand(self, value: Any, rule: Rule) -> Any:
        """A checked argument, in chunks that match x's. None and plain numbers stay as they are."""
        if value is None or isinstance(value, float):
            return value
        if rule is Rule.DRAWS:  # the draws take the place of x's axis
            value, rule = np.moveaxis(value, -1, self.axes[0]), Rule.BROADCAST
        axes = rule.pick(self.all_axes, self.axes)
        axes = axes[len(axes) - value.ndim :]
        resized = self.axes if rule is Rule.RESIZED else ()  # along these, every block needs all of it
        chunks = tuple(
            self.x.chunks[a] if size == self.x.shape[a] and a not in resized else (size,)
            for a, size in zip(axes, value.shape, strict=True)
        )
        array = (
            value.rechunk(chunks) if isinstance(value, da.Array) else da.from_array(np.asarray(value), chunks)
        )
        return Operand(array, tuple(axes))

    def map(self, function: Callable[..., Any], *arguments: Any) -> Array:
        """`function(scores, *arguments)` for each block, which gets its own part of each `Operand`.

        The blocks of the result hold whatever `function` returns; `take` makes arrays of them.
        """
        scores = self.scores
        options = (self.operand(value, Rule.BROADCAST) for value in (scores.scale, scores.where, scores.bias))
        given = (Operand(self.x, self.all_axes), *options, *arguments)
        lazy = {place: value for place, value in enumerate(given) if isinstance(value, Operand)}
        fixed = [None if place in lazy else value for place, value in enumerate(given)]
        settings = (scores.axes, scores.reciprocal, scores.work, scores.result)
        task = partial(_run, function, settings, fixed, tuple(lazy))
        return da.blockwise(
            task,
            self.all_axes,
            *(part for operand in lazy.values() for part in operand),
            token="idealmax",
            align_arrays=False,
            meta=np.empty((0,) * self.x.ndim),
        )

    def take(self, results: Array, item: int, result: Result) -> Array:
        """Item `item` of each block of `results`.

        Where slices span chunks, a result per slice comes from a merge, with the axes kept at length 1.
        """
        rule, dtype, new = result.rule, np.dtype(result.dtype), {}
        if rule in (Rule.DRAWS, Rule.MATRIX):
            new = {self.x.ndim: result.shape(self.x.shape, self.axes)[-1]}
        axes = (*rule.pick(self.all_axes, self.axes), *new)
        return da.blockwise(
            partial(_item, item, dtype, self.axes if rule is Rule.SLICES and self.spans else ()),
            axes,
            results,
            self.all_axes,
            token="idealmax",
            new_axes=new,
            adjust_chunks=dict.fromkeys(self.axes, result.length) if rule is Rule.RESIZED else None,
            align_arrays=False,
            meta=np.empty((0,) * len(axes), dtype),
        )


def each_block(function: Callable[..., Any], dtype: Any, first: Array, *others: Any) -> Array:
    """`function` of arrays with the same chunks. The `others` may also have no axes, or be numbers."""
    axes = tuple(range(first.ndim))
    indexed = [(value, axes[: value.ndim] if isinstance(value, da.Array) else None) for value in others]
    return da.blockwise(
        function,
        axes,
        first,
        axes,
        *(part for pair in indexed for part in pair),
        token="idealmax",
        meta=np.empty((0,) * first.ndim, dtype),
    )


def _run(function: Callable[..., Any], settings: Any, fixed: list[Any], places: Any, *blocks: Any) -> Any:
    axes, reciprocal, work, result = settings
    x, scale, where, bias, *arguments = (
        dict(enumerate(fixed)) | dict(zip(places, blocks, strict=True))
    ).values()
    options = Options(None if reciprocal else scale, scale if reciprocal else None, where, bias)
    scores = unwrap(x, axes, options)._replace(work=work, result=result)
    with at_most(1), np.errstate(all="ignore"):  # Dask already runs a task on each core
        return function(scores, *arguments)


def _item(item: int, dtype: np.dtype[Any], spare_axes: tuple[int, ...], block: Any) -> Any:
    while isinstance(block, list):  # Dask lists the blocks along each axis that a result drops
        (block,) = block
    with np.errstate(all="ignore"):
        return np.asarray(unpacked(block)[item], dtype).squeeze(spare_axes)
