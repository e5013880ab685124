"""softmax, log_softmax and logsumexp beside SciPy, PyTorch, jitted JAX, ONNX Runtime and a plain copy.

ONNX Runtime reuses its output memory. So from 32 MiB up, in the cases marked `out=`, idealmax and PyTorch
are called with `out=`, and JAX is given its last result to overwrite.
"""

from functools import partial
from math import prod
from statistics import geometric_mean

import numpy as np

from benchmarks import harness, report
from benchmarks.logits import logits
from benchmarks.peers import PEERS, REUSE_FROM, Call, race

# Kind of shape, then function, dtype, shape, axis and options. Each kind has as many cases as the others.
CASES = {
    "tiny": [
        ("softmax", "float32", (4,), -1, ""),
        ("softmax", "float64", (4,), -1, ""),
        ("log_softmax", "float32", (8, 10), -1, ""),
        ("logsumexp", "float64", (100,), -1, ""),
    ],
    "short rows": [
        ("softmax", "float32", (500_000, 2), -1, ""),
        ("softmax", "float32", (100_000, 10), -1, ""),
        ("log_softmax", "float32", (10_000, 100), -1, ""),
        ("logsumexp", "float64", (30_000, 32), -1, ""),
    ],
    "rows": [
        ("softmax", "float32", (256, 1000), -1, ""),
        ("softmax", "float32", (16_384, 1024), -1, ""),
        ("log_softmax", "float64", (1024, 1000), -1, ""),
        ("logsumexp", "float32", (1024, 1000), -1, ""),
    ],
    "vocabulary": [
        ("softmax", "float32", (1, 50_257), -1, ""),
        ("softmax", "float64", (16, 50_257), -1, ""),
        ("log_softmax", "float32", (32, 128_256), -1, ""),
        ("logsumexp", "float32", (16, 50_257), -1, ""),
    ],
    "one slice": [
        ("softmax", "float32", (4_000_000,), -1, ""),
        ("softmax", "float32", (20_000_000,), -1, ""),
        ("log_softmax", "float64", (5_000_000,), -1, ""),
        ("logsumexp", "float32", (10_000_000,), -1, ""),
    ],
    "other axes": [
        ("softmax", "float32", (8, 21, 128, 128), 1, ""),
        ("softmax", "float64", (1000, 1000), 0, ""),
        ("log_softmax", "float32", (100_000, 16), 0, ""),
        ("logsumexp", "float32", (64, 256, 100), 1, ""),
    ],
    "transposed": [
        ("softmax", "float32", (1000, 1024), -1, "transposed"),
        ("softmax", "float32", (1000, 1024), 0, "transposed"),
        ("log_softmax", "float64", (50_000, 10), -1, "transposed"),
        ("logsumexp", "float64", (300, 2000), -1, "transposed"),
    ],
    "half types": [
        ("softmax", "float16", (1024, 1000), -1, ""),
        ("softmax", "bfloat16", (16, 50_257), -1, ""),
        ("log_softmax", "bfloat16", (8192, 128), -1, ""),
        ("logsumexp", "float16", (1024, 1000), -1, ""),
    ],
    "options": [
        ("softmax", "float32", (16, 50_257), -1, "theta"),
        ("softmax", "float32", (12, 512, 512), -1, "theta where"),
        ("log_softmax", "float32", (1024, 1000), -1, "bias"),
        ("logsumexp", "float64", (1024, 1000), -1, "where"),
    ],
}


def make(function, dtype, shape, axis, extras):
    x = logits("normal", shape[::-1], dtype).T if "transposed" in extras else logits("normal", shape, dtype)
    theta = 1 / 0.7 if "theta" in extras else None
    where = np.tri(*shape[-2:], dtype=bool) if "where" in extras else None  # a causal mask
    bias = logits("normal", shape[-1:], dtype, seed=1) if "bias" in extras else None
    return race(Call(function, x, axis, theta, where, bias))


def describe(function, dtype, shape, axis, extras):
    reuses = function != "logsumexp" and prod(shape) * np.dtype(dtype).itemsize >= REUSE_FROM
    words = [
        function,
        dtype,
        "x".join(map(str, shape)),
        f"axis={axis}" * (axis != -1),
        extras,
        "out=" * reuses,
    ]
    return " ".join(filter(None, words))


def main():
    arguments = report.parser(__doc__).parse_args()
    cases = {f"{kind}: {describe(*case)}": partial(make, *case) for kind in CASES for case in CASES[kind]}
    rows = harness.run(cases, arguments)
    for peer in PEERS:
        times = {row["case"]: row["microseconds"] for row in rows if peer in row["microseconds"]}
        if leads := {case: t[peer] / t["idealmax"] for case, t in times.items()}:
            least = min(leads, key=leads.get)
            print(
                f"Over {peer}: mean {geometric_mean(leads.values()):.2f}, lowest {leads[least]:.2f}, {least}."
            )
    print("out=: every library that can writes into memory that it already has, as ONNX Runtime always does.")
    harness.require_agreement(rows)


if __name__ == "__main__":
    main()
