"""A masked entry of `where` or `bias` is excluded. A mask on θ means nothing, and is refused."""

import array_api_strict
import numpy as np
import pandas as pd
import pytest

import idealmax

MASK = [False, False, True, False]
KINDS = {"numpy": np.asarray, "array api": array_api_strict.asarray, "pandas": pd.Series}


@pytest.fixture(params=KINDS.values(), ids=KINDS)
def x(request):
    return request.param(np.array([1.0, 1.0, np.inf, 1.0]))


@pytest.mark.parametrize(
    "options",
    [
        {"where": np.ma.array([True, True, True, False], mask=MASK)},
        {"bias": np.ma.array([0, 0, np.nan, -np.inf], mask=MASK)},
        {"bias": np.ma.array([0.0] * 4, mask=MASK), "where": [True, True, True, False]},
    ],
)
def test_masked_entries_are_excluded(x, options):
    for _ in range(3):  # a repeated call takes a shorter way
        assert np.asarray(idealmax.softmax(x, **options)).tolist() == [0.5, 0.5, 0, 0]
        assert float(idealmax.entropy(x, **options)) == pytest.approx(np.log(2))


@pytest.mark.parametrize("name", ["theta", "temperature"])
@pytest.mark.parametrize("value", [np.ma.masked, np.ma.array([1.0], mask=True)], ids=["number", "array"])
def test_a_masked_scale_is_refused(x, name, value):
    with pytest.raises(ValueError, match=f"{name} has masked entries"):
        idealmax.softmax(x, **{name: value})
