"""The family where each slice lies in one chunk, so that a block is a call of its own."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import dask.array as da
import numpy as np

from idealmax.arrays.calls import selection
from idealmax.arrays.lazy.blocks import Blocks, Operand
from idealmax.arrays.numpy_library import NUMPY
from idealmax.arrays.roles import Call, Role
from idealmax.rules.scores import Scores


def family(blocks: Blocks, call: Call) -> Any:
    results = run(blocks, call)
    types = {"top_k": (None, "int64"), "sample": ("int64",)}.get(call.name, (None,) * len(call.results))
    return call.packed(
        [
            blocks.take(results, item, role, dtype, _length(blocks, call, role))
            for item, (role, dtype) in enumerate(zip(call.results, types, strict=True))
        ]
    )


def run(blocks: Blocks, call: Call) -> Any:
    """The call's results for each block, for `Blocks.take`."""
    given = call.arguments | {n: blocks.operand(call.arguments[n], role) for n, role in call.roles.items()}
    if call.name != "sample":
        return blocks.map(_block, call=call.function, order=tuple(given), **given)
    # The seed is fixed now, so that a block that is computed again gives the same draws.
    seed = np.random.default_rng(given.pop("rng")).integers(2**63, size=2).tolist()
    numbers = da.from_array(np.arange(prod(blocks.x.numblocks)).reshape(blocks.x.numblocks), 1)
    return blocks.map(_sample_block, seed=seed, number=Operand(numbers, blocks.all_axes), **given)


def _block(scores: Scores, call: Callable[..., Any], order: tuple[str, ...], **given: Any) -> Any:
    return call(NUMPY, scores, *(given[name] for name in order))


def _sample_block(scores: Scores, seed: list[int], number: Any, **given: Any) -> Any:
    rng = np.random.SeedSequence(seed, spawn_key=(number.item(),))
    try:
        return selection.sample(NUMPY, scores, rng=rng, **given)
    except ValueError as error:
        raise ValueError(f"in chunk {number.item()} of x, counted in C order: {error}") from None


def _length(blocks: Blocks, call: Call, role: Role) -> int:
    """The length of the result's axis that x does not have."""
    if role is Role.MATRIX:
        return blocks.x.shape[blocks.axes[0]]
    for name in ("k", "size", "num_segments"):
        if call.arguments.get(name) is not None:
            return int(call.arguments[name])
    if role is not Role.RESIZED:
        return 1
    ids = np.asarray(call.arguments["segment_ids"])
    return int(ids.max()) + 1 if ids.size else 0
