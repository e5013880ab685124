"""`idealmax.special` beside `scipy.special`, on 100 entries and on large arrays."""

from functools import partial

import numpy as np
import scipy.special

from benchmarks import harness, report
from benchmarks.logits import logits
from idealmax import special

LAYOUTS = (((100,), None), ((10, 10), None), ((1_000_000,), None), ((1000, 1000), 1), ((1000, 1000), 0))
CALLS = ("logsumexp", "logsumexp b", "logsumexp b return_sign", "softmax", "log_softmax")


def make(call, shape, axis, dtype):
    name, *given = call.split()
    a = logits("normal", shape, dtype)
    options = {"b": np.abs(logits("normal", shape, dtype, seed=1)), "return_sign": True}
    ours, theirs = (
        partial(getattr(module, name), a, axis, **{option: options[option] for option in given})
        for module in (special, scipy.special)
    )
    return harness.Race(ours, {"scipy": theirs}, {})


def main():
    cases = {
        f"{call} {'x'.join(map(str, shape))} axis {axis} {dtype}": partial(make, call, shape, axis, dtype)
        for call in CALLS
        for shape, axis in LAYOUTS
        for dtype in ("float64", "float32")
    }
    harness.require_agreement(harness.run(cases, report.parser(__doc__).parse_args(), seconds=0.03))


if __name__ == "__main__":
    main()
