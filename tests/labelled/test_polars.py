from decimal import Decimal

import numpy as np
import pytest
import reference
from edge_table import CASES
from every_call import CALLS, expected, listed, operands

import idealmax

pl = pytest.importorskip("polars")


def labelled(name, array, names):
    """Every DataFrame but x has its columns in reverse."""
    if array.ndim == 1:
        return pl.Series(name, array)
    table = pl.DataFrame(array, [f"{names[1]}{i}" for i in range(array.shape[1])], orient="row")
    return table if name in ("x", "probabilities") else table[:, ::-1]


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("axis", [0, 1])
def test_every_call_aligns_columns_by_name(name, axis, monkeypatch):
    monkeypatch.setattr("idealmax.adapters.numpy._readable", lambda *_: False)  # so that nothing is compiled
    a = operands(labelled, axis, "float64")
    results = listed(CALLS[name](a, ("index", "columns")[axis], theta=a.theta, where=a.where, bias=a.bias))
    for got, right in zip(results, expected(name, axis, "float64"), strict=True):
        assert isinstance(got, pl.Series | pl.DataFrame) == (right.ndim > 0)
        np.testing.assert_allclose(np.reshape(np.asarray(got), right.shape), right, rtol=1e-14)
        if right.shape == a.x.shape and not name.startswith("top_k"):
            assert got.columns == a.x.columns


def test_the_edge_table():
    for case in (case for case in CASES if "float32" in case.dtypes):
        y, total = idealmax.softmax(pl.Series("s", np.float32(case.x)), return_logsumexp=True, **case.options)
        assert (y.name, y.dtype) == ("s", pl.Float32)
        reference.check_digits(y.to_numpy(), case.softmax)
        reference.check("logsumexp", total, np.float32(case.x), **case.options)


@pytest.mark.parametrize("column", [[1, None], [1.0, None], [True, None], [Decimal(1), None]], ids=str)
def test_nulls_count_as_nan(column):
    x = pl.DataFrame({"a": column, "b": [1, 2]})
    np.testing.assert_array_equal(idealmax.softmax(x), [[0.5, 0.5], [np.nan, np.nan]])
    assert idealmax.softmax(x, where=x.select(pl.all().is_not_null())).rows() == [(0.5, 0.5), (0, 1)]


def test_a_value_per_column_keeps_the_names():
    x = pl.DataFrame({"a": [1.0], "b": [2.0]})
    assert idealmax.logsumexp(x, 0, theta=pl.DataFrame({"b": 3, "a": 2})).to_dicts() == [{"a": 2, "b": 6}]
    assert idealmax.which(idealmax.softmax, x).library == "polars"


def test_a_series_as_an_option_goes_along_the_axis_of_its_length():
    x = pl.DataFrame(np.zeros((2, 3)))
    assert idealmax.softmax(x, 0, where=pl.Series([False, True])).rows() == [(0, 0, 0), (1, 1, 1)]
    assert idealmax.softmax(x, 1, where=pl.Series([False, True, False])).rows() == [(0, 1, 0)] * 2


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"x": pl.DataFrame({"a": [1], "name": ["u"]})}, TypeError, "type String in column 'name'"),
        ({"x": pl.LazyFrame({"a": [1]})}, TypeError, r"polars's LazyFrame.*collect\(\)"),
        ({"x": pl.col("a")}, TypeError, "polars's Expr"),
        ({"bias": pl.DataFrame({"a": [1, 1], "c": [2, 2]})}, ValueError, "lacks the column 'b'"),
        ({"bias": pl.DataFrame({"a": 1, "b": 2, "c": 2})}, ValueError, "has 3 columns"),
        ({"bias": pl.Series([1, 2])}, ValueError, "rows or the columns of a square x"),
        ({"where": pl.Series([True, None])}, ValueError, "where has missing values"),
        ({"axis": "rows"}, ValueError, "x has only 'index'"),
        ({"out": np.empty(2)}, TypeError, "assign the result"),
    ],
)
def test_errors(options, error, message):
    with pytest.raises(error, match=message):
        idealmax.softmax(**{"x": pl.DataFrame({"a": [1.0, 2], "b": [2.0, 3]})} | options)
