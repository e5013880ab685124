"""Each library's worst error, in ULPs, over every entry of the result.

The reference and the measure are the tests' own. NaN or infinity in the wrong place counts as inf.
"""

from itertools import product
from pathlib import Path

import numpy as np

from benchmarks import report
from benchmarks.harness import to_numpy
from benchmarks.logits import logits
from benchmarks.peers import PEERS, Call, peers_of, with_idealmax
from tests import reference

LIBRARIES = ("idealmax", *PEERS)

# Kind of input, shape, axis and θ.
INPUTS = {
    "short rows": ("normal", (10_000, 10), -1, None),
    "rows": ("normal", (100, 1000), -1, None),
    "vocabulary": ("peaked", (4, 50_257), -1, None),
    "vocabulary T=0.7": ("peaked", (4, 50_257), -1, 1 / 0.7),
    "a million": ("normal", (1_000_000,), -1, None),
    "first axis": ("normal", (100_000, 4), 0, None),
}


def worst_errors(call, right):
    runs = {"idealmax": with_idealmax(call)} | peers_of(call)
    return {
        library: float(right.ulps(call.function, to_numpy(run()).astype(call.x.dtype)).max())
        for library, run in runs.items()
    }


def inputs(arguments):
    """Each case's name, with a function that makes its array, and its axis and θ."""
    if path := arguments.input:
        return {
            f"{path.name}{label}": (lambda: np.load(path), -1, theta)
            for label, theta in (("", None), (" T=0.7", 1 / 0.7))
        }
    return {
        f"{dtype} {label}": (lambda given=(kind, shape, dtype, axis): logits(*given), axis, theta)
        for dtype, (label, (kind, shape, axis, theta)) in product(reference.DTYPES[::-1], INPUTS.items())
    }


def main():
    parser = report.parser(__doc__)
    parser.add_argument("--input", type=Path, metavar="FILE.npy", help="measure on this array's last axis")
    arguments = parser.parse_args()
    cases = {
        f"{f} {label}": (f, *case) for f in reference.FUNCTIONS for label, case in inputs(arguments).items()
    }
    names, rows = report.chosen(cases, arguments), []
    width = max(map(len, names))

    def show(label, errors):
        cells = (f"{errors[library]:10.3g}" if library in errors else f"{'-':>10}" for library in LIBRARIES)
        print(f"{label:{width}}", *cells, flush=True)

    print(f"{'Worst error in ULPs':{width}}", *(f"{library:>10}" for library in LIBRARIES))
    for name in names:
        function, make, axis, theta = cases[name]
        x = make()
        errors = worst_errors(Call(function, x, axis, theta), reference.answers(x, axis, theta=theta))
        show(name, errors)
        rows.append({"case": name, "ulps": errors})
    measured = {
        library: [row["ulps"][library] for row in rows if library in row["ulps"]] for library in LIBRARIES
    }
    show("worst", {library: max(errors) for library, errors in measured.items() if errors})
    for row in rows:  # JSON has no infinity
        row["ulps"] = {library: error if error < np.inf else "inf" for library, error in row["ulps"].items()}
    report.save(arguments, cases=rows)


if __name__ == "__main__":
    main()
