"""The family in float32, beside the fastest way to write each in PyTorch, JAX, NumPy/SciPy or `entmax`.

The last two columns are a plain copy and idealmax's own softmax of the same logits.
"""

from functools import partial

import numpy as np

import idealmax
from benchmarks import family_peers as calls
from benchmarks import harness, report, sparse
from benchmarks.logits import logits

SHAPES = ((1, 128_000), (16, 50_257), (1000, 300), (30_000, 10))

# These take a time that depends on the values, so they also run on nearly flat rows, which defeat filters.
SELECTING = {
    "top_k": calls.top_k,
    "sample": calls.sample,
    "sample top_k": partial(calls.sample, top_k=50),
    "sample top_p": partial(calls.sample, top_p=0.9),
    "sample min_p": partial(calls.sample, min_p=0.05),
    "sparsemax": partial(calls.sparse, function="sparsemax"),
    "entmax15": partial(calls.sparse, function="entmax15"),
    "entmax 1.25": partial(calls.any_entmax, alpha=1.25),
    "entmax 3": partial(calls.any_entmax, alpha=3.0),
}
OTHERS = {
    "logmeanexp": calls.logmeanexp,
    "logmatmulexp": calls.logmatmulexp,
    "log_prob": calls.log_prob,
    "cross_entropy": calls.cross_entropy,
    "entropy": calls.entropy,
    "kl_divergence": calls.kl_divergence,
    "segment_softmax": partial(calls.segments, function="softmax"),
    "segment_log_softmax shuffled": partial(calls.segments, function="log_softmax", shuffled=True),
    "segment_logsumexp": partial(calls.segments, function="logsumexp"),
    "softmax of CSR": sparse.in_family,
    "logcumsumexp": calls.logcumsumexp,
    "grad.softmax": partial(calls.grad_of_map, function="softmax"),
    "grad.log_softmax": partial(calls.grad_of_map, function="log_softmax"),
    "grad.logsumexp": calls.grad_logsumexp,
    "grad.cross_entropy": calls.grad_cross_entropy,
}


def make(name, prepare, shape, kind):
    x, target = logits(kind, shape), np.random.default_rng(0).integers(shape[1], size=shape[0])
    ours, peers = prepare(calls.Inputs(x, logits("normal", shape, seed=1), target))
    yardsticks = {"copy": harness.copier(x), "softmax": partial(idealmax.softmax, x)}
    return harness.Race(ours, peers, yardsticks, None if name.startswith("sample") else np.asarray)


def main():
    arguments = report.parser(__doc__).parse_args()
    cases = {
        f"{name} {shape[0]}x{shape[1]} {kind}": partial(make, name, prepare, shape, kind)
        for name, prepare in (SELECTING | OTHERS).items()
        for shape in SHAPES
        for kind in (("peaked", "flat") if name in SELECTING else ("peaked",))
    }
    harness.require_agreement(harness.run(cases, arguments, seconds=0.025))


if __name__ == "__main__":
    main()
