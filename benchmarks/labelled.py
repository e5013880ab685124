"""Time each function through Dask, xarray, pandas and Polars, beside the same call on NumPy arrays.

    python -m benchmarks.labelled [FILTER]

Dask's times include building the graph and computing it on threads. "Dask" has four chunks of whole slices;
"Dask, split" has four chunks along each slice.
"""

import dask
import dask.array as da
import pandas as pd
import polars as pl
import xarray as xr

from benchmarks import report
from benchmarks.harness import burst
from tests.every_call import ACROSS_CHUNKS, CALLS, listed, operands, plain

SIZES = {"small": (8, 12), "large": (512, 8192)}
JACOBIAN_LARGE = (256, 128)  # its result has as many entries as the others' large input


def in_quarters(along):
    return lambda name, array, names: da.from_array(
        array, [size // 4 if own == along else -1 for own, size in zip(names, array.shape, strict=True)]
    )


KINDS = {
    "NumPy": plain,
    "xarray": lambda name, array, names: xr.DataArray(
        array, [(own, range(size)) for own, size in zip(names, array.shape, strict=True)]
    ),
    "pandas": lambda name, array, names: (pd.Series, pd.DataFrame)[array.ndim - 1](array, copy=False),
    "Polars": lambda name, array, names: (
        pl.Series(array) if array.ndim == 1 else pl.from_numpy(array, orient="row")
    ),
    "Dask": in_quarters("slice"),
    "Dask, split": in_quarters("position"),
}


def microseconds(call, kind, given):
    def run():
        result = call(given, 1)
        return dask.compute(*listed(result)) if "Dask" in kind else result

    run()  # compiles
    return 1e6 * burst(run, 0.03)


def main():
    arguments = report.parser(__doc__).parse_args()
    names, made, rows = report.chosen(CALLS, arguments), {}, []
    print("Microseconds per call, on float32.")
    print("| call | shape |", " | ".join(KINDS), "|\n" + "|---" * (2 + len(KINDS)) + "|")
    for size, usual in SIZES.items():
        for name in names:
            shape, times = JACOBIAN_LARGE if (size, name) == ("large", "grad.jacobian") else usual, {}
            for kind, convert in KINDS.items():
                if (kind, shape) not in made:
                    made[kind, shape] = operands(convert, 1, "float32", *shape)
                if kind != "Dask, split" or name in ACROSS_CHUNKS:
                    times[kind] = microseconds(CALLS[name], kind, made[kind, shape])
            cells = (f"{times[kind]:,.1f}" if kind in times else "" for kind in KINDS)
            print(f"| {name} | {shape} |", " | ".join(cells), "|", flush=True)
            rows.append({"case": name, "shape": shape, "microseconds": times})
    report.save(arguments, cases=rows)


if __name__ == "__main__":
    main()
