"""Dask arrays. Results stay lazy and keep x's chunks; each block goes to the NumPy path."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from idealmax.arrays import ndarray
from idealmax.arrays.lazy import losses, spanning, whole
from idealmax.arrays.lazy.blocks import Blocks
from idealmax.arrays.lazy.checks import check_call
from idealmax.arrays.roles import Call, core_results, packed
from idealmax.rules.axes import Axis
from idealmax.rules.scores import Options, Scores


def core(name: str, x: Any, axis: Axis, options: Options, out: Any, flag: bool) -> Any:
    if out is not None:
        raise TypeError("out cannot receive a lazy result; write it with dask.array.store(result, out)")
    blocks = Blocks(x, axis, options)
    if blocks.spans:
        return spanning.core(blocks, name, bool(flag))
    results = blocks.map(_core_block, name=name, flag=flag)
    return packed([blocks.take(results, i, role) for i, role in enumerate(core_results(name, flag))])


def _core_block(scores: Scores, name: str, flag: bool) -> Any:
    return getattr(ndarray.backend(scores), name)(scores, flag)


def family(function: Callable[..., Any], x: Any, axis: Axis, options: Options, *arguments: Any) -> Any:
    blocks, call = Blocks(x, axis, options), Call.of(function, arguments)
    blocks.scores = check_call(blocks.scores, call)
    if "target" in call.arguments:
        return losses.cross_entropy(blocks, call)
    return spanning.family(blocks, call) if blocks.spans else whole.family(blocks, call)
