"""The core on sparse matrices of 500,000 float32 entries, beside `torch.sparse`, which takes only COO.

A case is named by the function, our input, the axis and the mean number of entries in a slice.
"""

import warnings
from functools import partial

import numpy as np
import torch
from scipy import sparse

import idealmax
from benchmarks import harness, report

ENTRIES = 500_000
INPUTS = {
    "torch COO": lambda csr, coo: coo,
    "torch CSR": lambda csr, coo: coo.to_sparse_csr(),
    "SciPy CSR": lambda csr, coo: csr,
}


def values(y):
    return y.data if sparse.issparse(y) else y.values()


def forward(function, x, axis):
    return values(function(x, axis))


def with_backward(function, x, axis, dy):
    return values(torch.autograd.grad(function(x, axis), x, dy)[0])


def make(name, kind, axis, length):
    rng, size = np.random.default_rng(0), ENTRIES // length if length < 100 else 4 * length
    shape = (ENTRIES // length, size)[:: 1 if axis else -1]
    places = tuple(rng.integers(side, size=ENTRIES) for side in shape)
    csr = sparse.csr_array((rng.standard_normal(ENTRIES, np.float32), places), shape)
    coordinates = np.stack(csr.tocoo().coords)
    coo = torch.sparse_coo_tensor(coordinates, csr.data, shape, check_invariants=True).coalesce()
    x = INPUTS[kind](csr, coo)
    if name == "with backward":
        ours, theirs = (
            partial(with_backward, module.softmax, given.clone().requires_grad_(), axis, given)
            for module, given in ((idealmax, x), (torch.sparse, coo))
        )
    else:
        ours = partial(forward, getattr(idealmax, name), x, axis)
        theirs = partial(forward, getattr(torch.sparse, name), coo, axis)
    return harness.Race(ours, {"PyTorch": theirs}, {})


def in_family(inputs):
    """For `benchmarks.family`: every other entry is stored."""
    csr = sparse.csr_array(inputs.x * (np.arange(inputs.x.shape[1]) % 2 == 0))
    coo = torch.sparse_coo_tensor(np.stack(csr.tocoo().coords), csr.data, csr.shape, check_invariants=True)
    theirs = partial(forward, torch.sparse.softmax, coo.coalesce(), 1)
    return partial(forward, idealmax.softmax, csr, 1), {"PyTorch": theirs}


def main():
    warnings.filterwarnings("ignore", "Sparse ")
    arguments = report.parser(__doc__).parse_args()
    cases = {
        f"{name}, {kind}, axis {axis}, {length} long": partial(make, name, kind, axis, length)
        for name in ("softmax", "log_softmax", "with backward")
        for kind in INPUTS
        for axis in (1, 0)
        for length in (5, 500)
        if name != "with backward" or "torch" in kind
    }
    harness.require_agreement(harness.run(cases, arguments, seconds=0.025))


if __name__ == "__main__":
    main()
