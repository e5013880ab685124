"""cross_entropy and its gradient: a loss per slice, then the reduction over all blocks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import dask.array as da
import numpy as np

from idealmax.arrays.calls.operands import wide
from idealmax.arrays.chunks import wide_type
from idealmax.arrays.lazy import spanning, whole
from idealmax.arrays.lazy.blocks import Blocks
from idealmax.arrays.lazy.summaries import times
from idealmax.arrays.ndarray import refuse_mask
from idealmax.arrays.roles import Call, Role
from idealmax.portable.space import quiet
from idealmax.rules.numpy_types import named


def cross_entropy(blocks: Blocks, call: Call) -> Any:
    given, result, is_gradient = call.arguments, named(blocks.scores.result), "dy" in call.arguments
    if blocks.spans and is_gradient:
        raise spanning.refusal(blocks, call)
    blocks.scores = blocks.scores._replace(result=blocks.scores.work)  # round to a half type once, at the end
    dtype = wide(blocks.scores)
    classes = amounts = None
    if call.roles["target"] is Role.SLICES:
        classes = spanning.indices(blocks, "target", given["target"], int(given["ignore_index"]))
        amounts = _amounts(blocks, classes, given["weight"], dtype)

    divisor: Any = 1.0
    if given["reduction"] == "mean":
        slices = float(prod(Role.SLICES.pick(blocks.x.shape, blocks.axes)))
        divisor = slices if amounts is None else amounts.sum()
    if blocks.spans:
        losses = _across_chunks(blocks, given, classes, amounts, dtype)
    else:
        dy = (
            {"dy": _each(_ratio, dtype, da.asarray(given["dy"], dtype=dtype), divisor)} if is_gradient else {}
        )
        results = whole.run(blocks, call.given(reduction="none", **dy))
        losses = blocks.take(results, 0, Role.SLICES, dtype)
    if given["reduction"] != "none":
        losses = _each(_ratio, dtype, losses, divisor).sum()
    loss = _each(np.asarray, result, losses)
    return (loss, blocks.take(results, 1, Role.ENTRIES, result)) if is_gradient else loss


def _across_chunks(blocks: Blocks, given: dict[str, Any], classes: Any, amounts: Any, dtype: str) -> Any:
    """Smoothing's factors are applied before the sums, which then overflow only if the loss does."""
    weight, smoothing = given["weight"], float(given["label_smoothing"])
    if classes is None:
        soft = spanning.surprise(blocks, given["target"], weight, 1 - smoothing)
        losses = spanning.per_slice(blocks, soft, "value", dtype)
    else:
        logp = spanning.log_prob(blocks, classes, wide_type(blocks.scores.work))
        losses = _each(times, dtype, (1 - smoothing) * amounts, 0 - logp)
    if smoothing:
        n = max(blocks.x.shape[blocks.axes[0]], 1)
        over_live = spanning.surprise(blocks, None, weight, smoothing / n)
        spread = (spanning.per_slice(blocks, over_live, name, dtype) for name in ("value", "count"))
        losses = _each(partial(_smoothed, n), dtype, losses, *spread)
    return losses if classes is None else da.where(classes >= 0, losses, 0)


def _smoothed(n: int, losses: Any, spread: Any, live: Any) -> Any:
    return losses + _ratio(spread, live / n)


def _amounts(blocks: Blocks, classes: Any, weight: Any, dtype: str) -> Any:
    """What each slice counts for: its class's weight, or 0 if it is ignored."""
    if weight is None or not blocks.x.shape[blocks.axes[0]]:
        return (classes >= 0).astype(dtype)
    operands = (blocks.operand(classes, Role.SLICES), blocks.operand(weight, Role.POSITIONS), blocks.starts())
    return da.blockwise(
        partial(_weights_in_chunk, blocks.axes, dtype),
        blocks.all_axes,
        *(part for operand in operands for part in operand),
        adjust_chunks={blocks.axes[0]: 1},
        align_arrays=False,
        meta=np.empty((0,) * blocks.x.ndim, dtype),
    ).sum(blocks.axes)


def _weights_in_chunk(axes: tuple[int, ...], dtype: str, classes: Any, weight: Any, start: Any) -> Any:
    refuse_mask("weight", weight)
    local = np.expand_dims(classes - start.item(), axes)
    return np.append(weight.astype(dtype), 0)[np.where((local >= 0) & (local < len(weight)), local, -1)]


def _ratio(values: Any, divisor: Any) -> Any:
    return np.where(divisor == 0, 0, values / divisor)


def _each(function: Callable[..., Any], dtype: Any, first: Any, *others: Any) -> Any:
    """`function` of arrays with the same chunks, or with no axes, in silence."""
    meta = np.empty((0,) * first.ndim, dtype)
    return da.map_blocks(partial(_cast, function, dtype), first, *others, token="idealmax-loss", meta=meta)


@quiet
def _cast(function: Callable[..., Any], dtype: Any, *blocks: Any) -> Any:
    return np.asarray(function(*blocks), dtype)
