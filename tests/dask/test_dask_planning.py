"""Dask's query planning. It brings another array class, and must be switched on before Dask is imported."""

import pytest

SCRIPT = """
import dask, numpy as np
from every_call import ACROSS_CHUNKS, CALLS, expected, listed, operands

try:
    import dask.array as da

    da.ones(1).expr
except (ImportError, AttributeError):  # early releases want a separate package for it
    raise SystemExit(print("off"))


def convert(name, array, names):
    if name == "theta":
        return da.from_array(array[:, None], 2)
    sizes = {"slice": 2, "position": positions} if name in ("x", "probabilities") else {}
    return array if name in eager else da.from_array(array, [sizes.get(n, 3) for n in names])


losses = [name for name in ACROSS_CHUNKS if "cross_entropy" in name]
for names, positions, eager in [(CALLS, -1, ()), (ACROSS_CHUNKS, 5, ()), (losses, 5, ("index", "weight"))]:
    a = operands(convert, 1, "float64")
    for name in names:
        results = listed(CALLS[name](a, 1, theta=a.theta, where=a.where, bias=a.bias))
        results = dask.compute(*results, scheduler="sync")
        for got, right in zip(results, expected(name, 1, "float64"), strict=True):
            np.testing.assert_allclose(got, right, 1e-13, err_msg=name)
"""


def test_every_function_works_without_a_warning(python):
    settings = {"DASK_ARRAY__QUERY_PLANNING": "True", "PYTHONWARNINGS": "error", "IDEALMAX_DISABLE_JIT": "1"}
    if python(SCRIPT, **settings) == "off":
        pytest.skip("this Dask plans no queries on arrays")
