"""`logmatmulexp` beside a logsumexp over the broadcast sum, in PyTorch and jitted JAX.

The last column is NumPy's plain product of the same matrices in float64. On "wide" input the product of
exponentials underflows nearly everywhere, on "apart" everywhere and with every term counting, and "banded"
input is mostly −inf.
"""

from functools import partial

import jax
import numpy as np
import torch

import idealmax
from benchmarks import harness, report
from benchmarks.peers import jitted, tensor

CUBE = ((256, 256), (256, 256))
SHAPES = (
    ((8,), (8, 8)),
    ((64,), (64, 64)),
    ((1000,), (1000, 1000)),
    ((1000, 1000), (1000,)),
    ((4, 4), (4, 4)),
    ((30, 30), (30, 30)),
    ((5000, 6), (6, 6)),
    ((5, 900), (900, 700)),
    ((700, 2), (2, 700)),
    ((9, 20_000), (20_000, 9)),
    ((10_000, 3, 3), (10_000, 3, 3)),
    ((2000, 8, 8), (2000, 8, 8)),
    ((32, 50, 50), (32, 50, 50)),
    CUBE,
)


def matrices(kind, shapes, dtype):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(dtype) * (10_000 if kind == "wide" else 3) for shape in shapes)
    if kind == "apart":
        a[..., 0] += 1000
        b[..., 0, :] -= 2000
        a[..., 1] -= 2000
        b[..., 1, :] += 1000
    if kind == "banded":
        a, b = (np.where(np.triu(np.tril(np.ones(v.shape, bool), 2), -2), v, -np.inf) for v in (a, b))
    return a, b


def broadcast(logsumexp, a, b):
    if b.ndim == 1:
        return logsumexp(a + b, -1)
    return logsumexp(a[..., None] + (b if a.ndim == 1 else b[..., None, :, :]), -2)


def forward(kind, shapes, dtype):
    a, b = matrices(kind, shapes, dtype)
    peers = {
        "PyTorch": partial(broadcast, torch.logsumexp, tensor(a), tensor(b)),
        "JAX": jitted(partial(broadcast, jax.nn.logsumexp), a, b),
    }
    plain = partial(np.matmul, *(np.ones(shape) for shape in shapes))
    return harness.Race(partial(idealmax.logmatmulexp, a, b), peers, {"matmul": plain})


def with_backward(kind, shapes, dtype):
    """Ours is on tensors here."""
    a, b = matrices(kind, shapes, dtype)
    leaves = [tensor(v).requires_grad_() for v in (a, b)]

    def by_autograd(function):
        return torch.autograd.grad(function(*leaves).sum(), leaves)

    peers = {
        "PyTorch": partial(by_autograd, partial(broadcast, torch.logsumexp)),
        "JAX": jitted(jax.grad(lambda a, b: broadcast(jax.nn.logsumexp, a, b).sum(), (0, 1)), a, b),
    }
    return harness.Race(partial(by_autograd, idealmax.logmatmulexp), peers, {})


def main():
    runs = [(forward, "normal", shapes, "float32") for shapes in SHAPES]
    runs += [(forward, "wide", shapes, "float32") for shapes in SHAPES[5:8] + SHAPES[-3:]]
    runs += [(forward, kind, CUBE, "float32") for kind in ("apart", "banded")]
    runs += [(forward, "apart", shapes, "float32") for shapes in (SHAPES[5], SHAPES[-3])]
    runs += [(forward, kind, CUBE, "float64") for kind in ("normal", "apart")]
    runs += [(with_backward, kind, CUBE, "float32") for kind in ("normal", "apart")]
    cases = {}
    for make, kind, shapes, dtype in runs:
        name = " @ ".join("x".join(map(str, shape)) for shape in shapes)
        cases[f"{name} {kind} {dtype} {make.__name__}"] = partial(make, kind, shapes, dtype)
    harness.require_agreement(harness.run(cases, report.parser(__doc__).parse_args(), seconds=0.02))


if __name__ == "__main__":
    main()
