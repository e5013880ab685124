"""The time along axis 0 or a middle axis, as a multiple of the same array's time along its last axis.

Both calls write into memory that is already there. They alternate, and each one's time is its best round's.
"""

from functools import partial
from statistics import geometric_mean

import numpy as np

import idealmax
from benchmarks import harness, report

FUNCTIONS = ("softmax", "log_softmax", "logsumexp")
DTYPES = ("float32", "float64")

# The shapes are float32's. In float64 the first side is half as long, so that the bytes are the same.
CASES = {
    "in the cache": [
        ((256, 200), 0),
        ((1024, 1024), 0),
        ((1000, 1000), 0),
        ((1500, 1696), 0),
        ((10_000, 112), 0),
        ((100_000, 16), 0),
        ((50, 20_000), 0),
        ((64, 256, 100), 1),
        ((8, 21, 16_384), 1),
        ((16, 300, 500), 1),
    ],
    "beyond it": [
        ((10_000, 2000), 0),
        ((4096, 8192), 0),
        ((10_000, 2001), 0),
        ((400_000, 70), 0),
        ((100, 20, 10_000), 1),
        ((40, 500, 1000), 1),
    ],
}


def measure(function, x, axis):
    """Microseconds along `axis`, and along rows."""
    calls = [partial(function, x, a) for a in (axis, -1)]
    calls = [partial(call, out=call()) for call in calls]
    rounds = [[harness.burst(call, 0.02) for call in calls] for _ in range(harness.ROUNDS)]
    return 1e6 * np.min(rounds, axis=0)


def main():
    arguments = report.parser(__doc__).parse_args()
    cases = {
        f"{kind}: {dtype} {'x'.join(map(str, sides))} axis={axis}": (kind, dtype, sides, axis)
        for kind in CASES
        for (first, *others), axis in CASES[kind]
        for dtype, sides in zip(DTYPES, [(first, *others), (first // 2, *others)], strict=True)
    }
    print(
        f"Microseconds along the axis and along rows, and the ratio. Threads: {idealmax.get_num_threads()}."
    )
    print(" " * 42, *(f"{name:>21}" for name in FUNCTIONS))
    rows = []
    for case in report.chosen(cases, arguments):
        kind, dtype, shape, axis = cases[case]
        x = 3 * np.random.default_rng(0).standard_normal(shape, dtype)
        times = {name: measure(getattr(idealmax, name), x, axis) for name in FUNCTIONS}
        print(f"{case:42}", *(f"{a:8,.0f}{b:7,.0f}{a / b:6.2f}" for a, b in times.values()), flush=True)
        rows += [
            {"case": f"{name} {case}", "kind": kind, "microseconds": [a, b], "ratio": a / b}
            for name, (a, b) in times.items()
        ]
    for kind in CASES:
        if ratios := {row["case"]: row["ratio"] for row in rows if row["kind"] == kind}:
            worst = max(ratios, key=ratios.get)
            print(
                f"Geometric mean {geometric_mean(ratios.values()):.2f}, highest {ratios[worst]:.2f}: {worst}."
            )
    report.save(arguments, cases=rows)


if __name__ == "__main__":
    main()
