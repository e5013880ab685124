"""Dask arrays. A call is checked at once and stays lazy; each block then goes the way of a NumPy array.

Values in a lazy argument are checked block by block, when they are computed.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import isnan, prod
from typing import Any

import dask.array as da
import numpy as np
from dask.base import is_dask_collection

from idealmax.adapters.dask import tree
from idealmax.adapters.dask.blocks import Blocks, Operand, each_block
from idealmax.adapters.numpy import NUMPY, NumPy
from idealmax.core.axes import Shape
from idealmax.core.library import Decision, Library
from idealmax.core.op import OWN, Arguments, Op, packed
from idealmax.core.scores import Array, Scores, refuse_mask
from idealmax.core.space import quiet

_elemwise = getattr(da, "elemwise", da.core.elemwise)  # query planning brings its own


def apply(op: Op, arguments: Arguments, out: Any = None) -> Any:
    if out is not None:
        raise TypeError("out cannot receive a lazy result; write it with dask.array.store(result, out)")
    scores, own = _DASK.check(op, arguments)
    return op.run(_DASK, scores, *own) if op.reduces else _DASK.compute(op, scores, *own)


def decide(op: Op, arguments: Arguments) -> Decision:
    return _DASK.decide(op, arguments)


class _Namespace:
    """NumPy's functions. Under query planning, a Dask array takes part in none of them but the ufuncs."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def where(self, *arrays: Any) -> Array:
        if not any(isinstance(array, da.Array) for array in arrays):
            return np.where(*arrays)
        dtype = np.result_type(*(getattr(array, "dtype", array) for array in arrays[1:]))
        return _elemwise(np.where, *arrays, dtype=dtype)

    def squeeze(self, array: Array, axis: tuple[int, ...]) -> Array:
        return array[tuple(0 if a in axis else slice(None) for a in range(array.ndim))]


class _Dask(NumPy):
    """Arguments in memory are checked as NumPy's are. Nothing is expanded to a value per slice."""

    name, defers = "dask", True
    xp: Any = _Namespace()
    unwrap, dense = Library.unwrap, Library.dense

    def check(self, op: Op, arguments: Arguments) -> tuple[Scores, tuple[Any, ...]]:
        for name, value in zip(op.names, arguments, strict=False):
            if is_dask_collection(value):
                _check_lazy(name, value)
        return super().check(op, arguments)

    def adopt(self, value: Any, like: Any) -> tuple[Array, str, Array | None]:
        return (value, value.dtype.name, None) if isinstance(value, da.Array) else super().adopt(value, like)

    def extremes(self, array: Array) -> tuple[float, float] | None:
        return None if isinstance(array, da.Array) else super().extremes(array)

    def broadcast(self, array: Array, shape: Shape) -> Array:
        return array

    def indices(
        self, name: str, array: Array, shape: Shape, n: int, ignored: int | None
    ) -> tuple[Array, int]:
        check = partial(_checked_indices, name, n, ignored)
        return _each(check, np.int64, array) if isinstance(array, da.Array) else check(array), -1

    def uniforms(self, rng: Any, shape: Shape, like: Array) -> Any:
        """A seed, or the numbers of a generator per slice. A block that is computed again gives the same
        draws.
        """
        if callable(rng):
            return np.asarray(rng(shape))
        return np.random.default_rng(rng).integers(2**63, size=2).tolist()

    def take(self, table: Array, indices: Array) -> Array:
        indices, table = da.asarray(indices), da.asarray(table)
        axes, meta = tuple(range(indices.ndim)), np.empty((0,) * indices.ndim, table.dtype)
        return da.blockwise(np.take, axes, table, (indices.ndim,), indices, axes, concatenate=True, meta=meta)

    def sum(self, array: Array, divisor: Any = 1.0) -> Array:
        wide = np.result_type(
            np.float64, getattr(divisor, "dtype", "f8"), array.dtype if array.dtype.itemsize > 8 else "f8"
        )
        return _each(_ratio, wide, _each(np.asarray, wide, da.asarray(array)), divisor).sum()

    def rounded(self, array: Array, type_name: str) -> Array:
        return array if array.dtype == type_name else _each(np.asarray, type_name, da.asarray(array))

    def compute(self, op: Op, scores: Scores, *own: Any) -> Any:
        wanted, rules = list(op.results(*own)), op.rules(*own)
        wanted = [result._replace(dtype=result.dtype or scores.result) for result in wanted]
        if op.reduces:  # `run` rounds to a half type once, at the end
            scores, wanted[0] = scores._replace(result=scores.work), wanted[0]._replace(dtype=scores.work)
        blocks, names = Blocks(scores), op.names[OWN:]
        operands = [
            blocks.operand(value, rules[name]) if name in rules and hasattr(value, "ndim") else value
            for name, value in zip(names, own, strict=True)
        ]
        if blocks.spans:
            return packed(tree.reduce(blocks, op, operands, wanted))
        if op.random:
            numbers = da.from_array(np.arange(prod(scores.x.numblocks)).reshape(scores.x.numblocks), 1)
            results = blocks.map(partial(_random_block, op), Operand(numbers, blocks.all_axes), *operands)
        else:
            results = blocks.map(partial(_block, op), *operands)
        return packed([blocks.take(results, item, result) for item, result in enumerate(wanted)])


_DASK = _Dask()


def _check_lazy(name: str, value: Any) -> None:
    if not isinstance(value, da.Array):
        raise TypeError(
            f"{name} is a lazy {type(value).__name__}, not a Dask array; "
            "convert a table with .to_dask_array(lengths=True)"
        )
    if not isinstance(value._meta, np.ndarray | np.generic):
        raise TypeError(f"{name} has chunks of type {type(value._meta).__name__}; they must be NumPy arrays")
    if any(map(isnan, value.shape)):
        raise ValueError(f"{name} has shape {value.shape}; call {name}.compute_chunk_sizes() first")


def _block(op: Op, scores: Scores, *own: Any) -> Any:
    scores, own = NUMPY.check_own(op, scores, own)
    return op.run(NUMPY, scores, *own)


def _random_block(op: Op, scores: Scores, number: Array, *own: Any) -> Any:
    *others, seed = own
    rng: Any = lambda shape: np.moveaxis(seed, scores.axes[0], -1)  # noqa: E731
    if not isinstance(seed, np.ndarray):
        rng = np.random.SeedSequence(seed, spawn_key=(number.item(),))
    try:
        return _block(op, scores, *others, rng)
    except ValueError as error:
        raise ValueError(f"in chunk {number.item()} of x, counted in C order: {error}") from None


def _checked_indices(name: str, n: int, ignored: int | None, index: Array) -> Array:
    refuse_mask(name, index)
    index = np.asarray(index)
    return NUMPY.indices(name, index, index.shape, n, ignored)[0]


def _ratio(values: Array, divisor: Any) -> Array:
    return np.where(divisor == 0, 0, values / divisor)


def _each(function: Callable[..., Any], dtype: Any, first: Array, *others: Any) -> Array:
    """`each_block`, in silence and with the results in `dtype`."""
    return each_block(partial(_cast, function, dtype), dtype, first, *others)


@quiet
def _cast(function: Callable[..., Any], dtype: Any, *blocks: Any) -> Array:
    return np.asarray(function(*blocks), dtype)
