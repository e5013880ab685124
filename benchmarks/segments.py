"""The segment functions and their gradients in float32, beside PyTorch, jitted JAX and NumPy.

A case is named by x's shape, with the segments' axis starred, then their number and the order of the ids.
Every peer computes from the logits, as we do, and is told the number of segments and whether they are sorted.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch

import idealmax
from benchmarks import harness, report
from benchmarks.peers import jitted, tensor

PROBLEMS = (  # the shape, the axis and the number of segments
    ((40,), 0, 6),
    ((2000,), 0, 300),
    ((300_000,), 0, 60_000),
    ((300_000,), 0, 600),
    ((50_000, 8), 0, 10_000),
    ((2000, 64), 0, 100),
    ((3000, 12), 1, 3),
)
FUNCTIONS = ("softmax", "log_softmax", "logsumexp")


def formula(name, xp, largest, total, spread, x, dy):
    peaks = largest(x)
    shifted = x - spread(peaks)
    terms = xp.exp(shifted)
    sums = total(terms)
    if name == "logsumexp":
        return peaks + xp.log(sums)
    if name == "log_softmax":
        return shifted - spread(xp.log(sums))
    if name == "grad.logsumexp":
        return terms * spread(dy / sums)
    if name == "grad.log_softmax":
        return dy - terms * spread(total(dy) / sums)
    p = terms / spread(sums)
    return p if name == "softmax" else p * (dy - spread(total(p * dy)))


def by_torch(name, x, dy, ids, axis, count):
    shape = [count if a == axis else size for a, size in enumerate(x.shape)]
    x, dy, ids = map(tensor, (x, dy, ids))
    index = ids.reshape(-1, *[1] * (x.ndim - 1 - axis)).expand(x.shape)
    return partial(
        formula,
        name,
        torch,
        lambda x: torch.full(shape, -np.inf).scatter_reduce_(axis, index, x, "amax"),
        lambda x: torch.zeros(shape).scatter_add_(axis, index, x),
        lambda values: values.index_select(axis, ids),
        x,
        dy,
    )


def by_jax(name, x, dy, ids, axis, count, ordered):
    def function(x, dy, ids):
        known = {"segment_ids": ids, "num_segments": count, "indices_are_sorted": ordered}
        reductions = (partial(reduce, **known) for reduce in (jax.ops.segment_max, jax.ops.segment_sum))
        x, dy = x.swapaxes(0, axis), dy.swapaxes(0, axis)
        return formula(name, jnp, *reductions, lambda values: values[ids], x, dy).swapaxes(0, axis)

    return jitted(function, x, dy, ids)


def make(name, shape, axis, count, ordered):
    rng, n = np.random.default_rng(0), shape[axis]
    ids = rng.permutation(np.concatenate([np.arange(count), rng.integers(count, size=n - count)]))
    ids = np.sort(ids) if ordered else ids
    x, dy = rng.standard_normal((2, *shape), np.float32)
    dy = dy.take(range(count), axis) if name == "grad.logsumexp" else dy
    peers = {
        "PyTorch": by_torch(name, x, dy, ids, axis, count),
        "JAX": by_jax(name, x, dy, ids, axis, count, ordered),
    }
    if ordered:
        starts = ids.searchsorted(np.arange(count))
        reductions = (partial(ufunc.reduceat, indices=starts, axis=axis) for ufunc in (np.maximum, np.add))
        peers["NumPy"] = partial(formula, name, np, *reductions, lambda values: values.take(ids, axis), x, dy)
    module, given = (idealmax.grad, [dy, x]) if "grad" in name else (idealmax, [x])
    ours = getattr(module, f"segment_{name.removeprefix('grad.')}")
    return harness.Race(partial(ours, *given, ids, axis, num_segments=count), peers, {})


def main():
    arguments, cases = report.parser(__doc__).parse_args(), {}
    for name in (*FUNCTIONS, *(f"grad.{name}" for name in FUNCTIONS)):
        for shape, axis, count in PROBLEMS:
            sizes = "x".join(f"{size}{'*' * (a == axis)}" for a, size in enumerate(shape))
            for order in ("sorted", "shuffled"):
                cases[f"{name} {sizes} in {count} {order}"] = partial(
                    make, name, shape, axis, count, order == "sorted"
                )
    harness.require_agreement(harness.run(cases, arguments, seconds=0.01))


if __name__ == "__main__":
    main()
