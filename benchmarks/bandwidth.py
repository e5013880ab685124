"""softmax with `out=` beyond the cache, as a share of the speed of a copy on as many threads.

Each shape comes at two sizes, the second ten times the first.
"""

from functools import partial

import numpy as np

import idealmax
from benchmarks import harness, report
from benchmarks.logits import logits

ENTRIES = (2 * 10**7, 2 * 10**8)
# -1 takes up the rest of the entries. The axis is the second, or the only one.
SHAPES = (
    (-1, 2),
    (-1, 10),
    (-1, 100),
    (-1, 1000),
    (-1, 100_000),
    (-1,),
    (-1, 20, 10_000),
    (-1, 500, 1000),
    (-1, 10_000, 100),
)


def make(shape, entries):
    x = np.resize(logits("normal", (10**6 + 3,)), entries).reshape(shape)
    ours = partial(idealmax.softmax, x, min(1, x.ndim - 1), out=np.zeros_like(x))
    return harness.Race(ours, {"copy": harness.copier(x)}, {}, view=None)


def main():
    cases = {
        f"{'x'.join(map(str, shape)).replace('-1', 'N')}, {entries:.0e} entries": partial(
            make, shape, entries
        )
        for shape in SHAPES
        for entries in ENTRIES
    }
    harness.run(cases, report.parser(__doc__).parse_args(), seconds=0.2)


if __name__ == "__main__":
    main()
