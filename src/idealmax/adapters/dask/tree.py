"""Slices that span chunks: the op summarises each chunk, the summaries merge in a tree, and it concludes."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from idealmax.adapters.dask.blocks import Blocks, Operand, each_block
from idealmax.core.chunks import Chunk, Summary, merged, wide_theta
from idealmax.core.op import Op, Result, Rule
from idealmax.core.scores import Array, Scores
from idealmax.core.space import quiet

_FAN_IN = 32  # summaries per merging task


class _Part(NamedTuple):
    """A summary, with the arguments of `wide_theta` for its slices."""

    summary: Summary
    scale: tuple[Any, bool, str]


def reduce(blocks: Blocks, op: Op, operands: list[Any], wanted: list[Result]) -> list[Array]:
    if not hasattr(op, "summarise"):
        raise _refusal(blocks, op)
    axis, settings = blocks.axes[0], [None if isinstance(value, Operand) else value for value in operands]
    starts = Operand(da.from_array(np.cumsum((0, *blocks.x.chunks[axis][:-1])), 1), (axis,))
    parts = blocks.map(partial(_summarise, op, blocks.x.shape[axis]), starts, *operands)
    whole = da.reduction(
        parts,
        _unchanged,
        partial(_combine, op, settings),
        blocks.axes,
        keepdims=True,
        dtype=parts.dtype,
        split_every=_FAN_IN,
        name="idealmax-merge",
        concatenate=False,
        meta=parts._meta,
    )

    def array(item: int, result: Result) -> Array:
        if result.rule is Rule.ENTRIES:
            return blocks.take(
                blocks.map(partial(_normalise, op), Operand(whole, blocks.all_axes)), 0, result
            )
        concluded = each_block(partial(_conclude, op, settings), whole.dtype, whole)
        return blocks.take(concluded, item, result)

    return [array(item, result) for item, result in enumerate(wanted)]


def _refusal(blocks: Blocks, op: Op) -> ValueError:
    spread = {a: blocks.x.numblocks[a] for a in blocks.axes if blocks.x.numblocks[a] > 1}
    mend = {a: -1 if a in blocks.axes else "auto" for a in blocks.all_axes}
    return ValueError(
        f"{op.name.replace('grad_', 'grad.')} needs each slice in one chunk, but the array has "
        f"{' and '.join(f'{count} along axis {a}' for a, count in spread.items())}; "
        f"pass it as x.rechunk({mend})"
    )


def _summarise(op: Op, n: int, scores: Scores, start: Array, *own: Any) -> _Part:
    summary = op.summarise(scores, Chunk(start.item(), n), *own)
    return _Part(summary, (scores.scale, scores.reciprocal, scores.work))


def _unchanged(part: _Part, **_: Any) -> _Part:
    return part


@quiet
def _combine(op: Op, settings: Any, nested: Any, axis: Any, computing_meta: bool = False, **_: Any) -> Any:
    if computing_meta:
        return nested
    listed = nested if isinstance(nested, list) else [nested]
    while isinstance(listed[0], list):
        listed = [part for inner in listed for part in inner]
    scale = listed[0].scale
    return _Part(merged(op, [part.summary for part in listed], axis, wide_theta(*scale), settings), scale)


@quiet
def _conclude(op: Op, settings: Any, part: _Part) -> Any:
    return op.conclude(part.summary, wide_theta(*part.scale), *settings)


def _normalise(op: Op, scores: Scores, part: _Part) -> Array:
    return op.normalise(scores, part.summary)
