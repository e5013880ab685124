"""Run a function of NumPy scores on each block of a Dask array."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import tokenize

from idealmax.arrays import ndarray
from idealmax.arrays.lazy.checks import check_scores
from idealmax.arrays.roles import OPTIONS, Role, unpacked
from idealmax.rules.axes import Axis
from idealmax.rules.numpy_types import named
from idealmax.rules.scores import Options
from idealmax.rules.thread_count import at_most


class Operand(NamedTuple):
    """A Dask array, and the axes of x along which its blocks go with x's."""

    array: Any
    axes: tuple[int, ...]


class Blocks:
    """x and its score options. `scores` describes the whole, with stand-ins for the arrays."""

    def __init__(self, x: Any, axis: Axis, options: Options) -> None:
        self.scores = check_scores(x, axis, options)
        self.x, self.axes, self.all_axes = x, self.scores.axes, tuple(range(x.ndim))
        self.spans = any(x.numblocks[a] > 1 for a in self.axes)
        self.options = {name: self.operand(getattr(options, name), role) for name, role in OPTIONS.items()}

    def operand(self, value: Any, role: Role) -> Any:
        """A checked argument, in chunks that match x's. None and plain numbers stay as they are."""
        if not isinstance(value, da.Array):
            if value is None or np.isscalar(value):
                return value
            value = np.asanyarray(value)
        axes = role.pick(self.all_axes, self.axes)
        axes = axes[len(axes) - value.ndim :]
        chunks = tuple(
            self.x.chunks[a] if size == self.x.shape[a] else (size,)
            for a, size in zip(axes, value.shape, strict=True)
        )
        array = value.rechunk(chunks) if isinstance(value, da.Array) else da.from_array(value, chunks)
        return Operand(array, tuple(axes))

    def starts(self) -> Operand:
        """Where along the one axis each block starts."""
        return Operand(da.from_array(np.cumsum((0, *self.x.chunks[self.axes[0]][:-1])), 1), self.axes)

    def map(self, function: Callable[..., Any], **arguments: Any) -> Any:
        """`function(scores, **arguments)` for each block, which gets its own part of each `Operand`.

        The blocks of the result hold whatever `function` returns; `take` makes arrays of them.
        """
        given = {"x": Operand(self.x, self.all_axes)} | self.options | arguments
        lazy = {name: value for name, value in given.items() if isinstance(value, Operand)}
        fixed = {name: value for name, value in given.items() if name not in lazy}
        types = {"work": self.scores.work, "result": self.scores.result}
        task = partial(_run, function, self.axes, types, fixed, tuple(lazy))
        return da.blockwise(
            task,
            self.all_axes,
            *(part for operand in lazy.values() for part in operand),
            name=f"idealmax-{tokenize(task, list(lazy.values()))}",
            align_arrays=False,
            meta=np.empty((0,) * self.x.ndim),
        )

    def take(self, results: Any, item: int, role: Role, dtype: Any = None, length: int = 1) -> Any:
        """Item `item` of each block of `results`. `length` is that of an axis that x does not have.

        Where slices span chunks, a result per slice comes from a merge, with the axes kept at length 1.
        """
        dtype = named(self.scores.result) if dtype is None else np.dtype(dtype)
        new = {self.x.ndim: length} if role in (Role.DRAWS, Role.MATRIX) else {}
        axes = (*role.pick(self.all_axes, self.axes), *new)
        return da.blockwise(
            partial(_item, item, dtype, self.axes if role is Role.SLICES and self.spans else ()),
            axes,
            results,
            self.all_axes,
            token="idealmax",
            new_axes=new,
            adjust_chunks=dict.fromkeys(self.axes, length) if role is Role.RESIZED else None,
            align_arrays=False,
            meta=np.empty((0,) * len(axes), dtype),
        )


def _run(
    function: Callable[..., Any],
    axes: tuple[int, ...],
    types: dict[str, Any],
    fixed: dict[str, Any],
    names: tuple[str, ...],
    *blocks: Any,
) -> Any:
    given = fixed | dict(zip(names, blocks, strict=True))
    options = Options(**{name: given.pop(name) for name in OPTIONS})
    scores = ndarray.unwrap(given.pop("x"), axes, options)._replace(**types)
    with at_most(1), np.errstate(all="ignore"):  # Dask already runs a task on each core
        return function(scores, **given)


def _item(item: int, dtype: np.dtype[Any], spare_axes: tuple[int, ...], block: Any) -> Any:
    while isinstance(block, list):  # Dask lists the blocks along each axis that a result drops
        (block,) = block
    with np.errstate(all="ignore"):
        return np.asarray(unpacked(block)[item], dtype).squeeze(spare_axes)
