"""Merging the states of many programs within one launch, in an order that does not depend on their timing.

The states are the leaves of a tree. A program stores its own, and counts itself in at the parent node. If it
is the last child to arrive, it merges all the children and goes on up in the same way. Nobody waits.

A node is a counter, which starts at 0, and then each field's value for each slice of a tile, all in 8 bytes.
A tree has its leaves first and its root last.
"""

from __future__ import annotations

import triton
import triton.language as tl

from idealmax.gpu.call import Call, State, Value
from idealmax.gpu.theta import Theta


@triton.constexpr_function
def _fan(threads: int, lanes: int) -> int:
    """The children of a node. With fewer values than threads, Triton would have each thread load all."""
    return max(threads // lanes, 16)


def tree_size(leaves: int, threads: int, lanes: int, fields: int) -> int:
    """In 8-byte words."""
    nodes = leaves
    while leaves > 1:
        leaves = -(-leaves // _fan(threads, lanes))
        nodes += leaves
    return nodes * (1 + fields * lanes)


@triton.jit
def _counter(node: Value) -> Value:
    return node.to(tl.pointer_type(tl.int32))


@triton.jit
def merge_up(
    call: Call, theta: Theta, level: Value, index: Value, count: Value, state: State, merge: tl.constexpr
) -> tuple[Value, State]:
    """Put `state` at leaf `index` of `count`. Returns whether it reached the root, and the root's state."""
    axis: tl.constexpr = call.layout.axis
    lanes: tl.constexpr = state[0].shape[1 - axis]
    fan: tl.constexpr = _fan(call.layout.threads, lanes)
    size: tl.constexpr = 1 + len(state) * lanes
    cells, children = (
        1 + tl.expand_dims(tl.arange(0, lanes), axis),
        tl.expand_dims(tl.arange(0, fan), 1 - axis),
    )
    index, count = index.to(tl.int64), count.to(tl.int64)
    last, state = count > 0, _in_float64(state)
    while last & (count > 1):
        for field in tl.static_range(len(state)):
            tl.store(level + index * size + field * lanes + cells, state[field])
        tl.debug_barrier()  # one thread counts for all, so their stores must come before it
        parent, parents = index // fan, level + count * size
        siblings = tl.minimum(count - parent * fan, fan).to(tl.int32)
        last = tl.atomic_add(_counter(parents + parent * size), 1, sem="acq_rel") == siblings - 1
        if last:
            pieces, inside = (), children < siblings
            for field in tl.static_range(len(state)):
                stored = level + (parent * fan + children) * size + field * lanes + cells
                pieces += (tl.load(stored, inside, 0.0, cache_modifier=".cg"),)  # type: ignore[assignment]
            state = _in_float64(merge(call, theta, inside, pieces))
        level, index, count = parents, parent, tl.cdiv(count, fan)
    return last, state


@triton.jit
def _in_float64(state: State) -> State:
    converted = ()
    for field in tl.static_range(len(state)):
        converted += (state[field].to(tl.float64),)  # type: ignore[assignment]
    return converted


@triton.jit
def announce(tree: Value) -> None:
    """Tell other programs that what this one has stored is ready. The first leaf's counter is free for it."""
    tl.debug_barrier()
    tl.atomic_xchg(_counter(tree), 1, sem="release")


@triton.jit
def await_announcement(tree: Value) -> None:
    while tl.atomic_add(_counter(tree), 0, sem="acquire") == 0:
        pass
