import numpy as np
import pytest
import reference
from edge_table import CASES
from every_call import CALLS, expected, listed, operands

import idealmax

pd = pytest.importorskip("pandas")

PORTABLE = np.longdouble  # needs no kernel compiled, where only the labels are at stake


def labelled(name, array, names):
    """Every operand but x has its labels in reverse."""
    labels = [[f"{n}{i}" for i in range(size)] for n, size in zip(names, array.shape, strict=True)]
    if name not in ("x", "probabilities"):
        array, labels = np.flip(array), [own[::-1] for own in labels]
    return (pd.Series, pd.DataFrame)[array.ndim - 1](array, *labels)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("axis", [0, 1])
def test_every_call_aligns_by_label(name, axis):
    a = operands(labelled, axis, PORTABLE)
    results = listed(CALLS[name](a, ("index", "columns")[axis], theta=a.theta, where=a.where, bias=a.bias))
    for got, right in zip(results, expected(name, axis, PORTABLE), strict=True):
        np.testing.assert_allclose(np.reshape(np.asarray(got), right.shape), right, rtol=1e-15)
        if right.ndim in (1, 2):
            assert any(labels.equals(a.x.axes[1 - axis]) for labels in got.axes)


@pytest.mark.parametrize("dtype", ["float32", "Float32"])
def test_the_edge_table(dtype):
    for case in (case for case in CASES if "float32" in case.dtypes):
        x = pd.Series(np.float32(case.x), dtype=dtype)
        options = {
            name: pd.Series(v, dtype=bool if name == "where" else dtype)[::-1] if np.ndim(v) else v
            for name, v in case.options.items()
        }
        y, total = idealmax.softmax(x, return_logsumexp=True, **options)
        reference.check_digits(y.to_numpy(), case.softmax)
        reference.check("logsumexp", total, np.float32(case.x), **case.options)


def test_a_series():
    x = pd.Series(PORTABLE([1, 3, 2]), list("abc"), name="score")
    pd.testing.assert_series_equal(
        idealmax.softmax(x), pd.Series(idealmax.softmax(x.values), x.index, name="score")
    )
    assert idealmax.logsumexp(x) == idealmax.logsumexp(x.values)
    assert x.index[idealmax.top_k(x, 2).indices].tolist() == ["b", "c"]
    assert idealmax.sample(x, size=3, top_k=1).tolist() == [1, 1, 1]
    assert idealmax.grad.jacobian(x).loc["a", "b"] == -3


@pytest.mark.parametrize("dtype", ["Int64", "Float64", object])
def test_missing_values_count_as_nan(dtype):
    x = pd.DataFrame({"a": pd.Series([1, pd.NA], dtype=dtype), "b": [1, 2]})
    np.testing.assert_array_equal(idealmax.softmax(x), [[0.5, 0.5], [np.nan, np.nan]])
    np.testing.assert_array_equal(idealmax.softmax(x, where=x.notna()), [[0.5, 0.5], [0, 1]])


def test_a_series_as_an_option_goes_along_the_axis_that_has_its_labels():
    x = pd.DataFrame(np.zeros((2, 2), PORTABLE), ["r", "s"], ["a", "b"])
    by_row, by_column = pd.Series({"s": True, "r": False}), pd.Series({"b": True, "a": False})
    assert idealmax.softmax(x, 0, where=by_row).values.tolist() == [[0, 0], [1, 1]]
    assert idealmax.softmax(x, 1, where=by_column).values.tolist() == [[0, 1], [0, 1]]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"x": pd.DataFrame({"a": [1], "name": ["u"]})}, TypeError, "in column 'name'"),
        ({"x": pd.Series(["1", "2"], dtype=object)}, TypeError, "must hold real numbers"),
        ({"x": pd.Series(pd.to_datetime(["2020-01-01"]))}, TypeError, "datetime"),
        ({"bias": pd.Series({"a": 1, "c": 2})}, ValueError, "lacks x's label 'b'"),
        ({"bias": pd.Series([1, 2], ["a", "a"])}, ValueError, "labels repeat"),
        (
            {"where": pd.Series({"a": True, "b": None}, dtype="boolean")},
            ValueError,
            "where has missing values",
        ),
        ({"axis": "columns"}, ValueError, "x has only 'index'"),
        ({"out": np.empty(2)}, TypeError, "assign the result"),
    ],
)
def test_errors(options, error, message):
    with pytest.raises(error, match=message):
        idealmax.softmax(**{"x": pd.Series({"a": 1.0, "b": 2.0})} | options)
