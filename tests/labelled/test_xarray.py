import numpy as np
import pytest
import reference
from edge_table import CASES
from every_call import ACROSS_CHUNKS, CALLS, expected, listed, operands

import idealmax

xr = pytest.importorskip("xarray")
dask = pytest.importorskip("dask")

PORTABLE = np.longdouble  # needs no kernel compiled, where only the labels are at stake


def labelled(name, array, names):
    """Every operand but x has its dimensions and its labels in reverse."""
    array = xr.DataArray(
        array, [(n, [f"{n}{i}" for i in range(size)]) for n, size in zip(names, array.shape, strict=True)]
    )
    return (
        array if name in ("x", "probabilities") else array.T.isel(dict.fromkeys(names, slice(None, None, -1)))
    )


def refuse(*args, **kwargs):
    raise AssertionError("a lazy array was computed")


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(("axis", "lazy"), [(0, False), (1, False), (1, True)])
def test_every_call_aligns_by_name(name, axis, lazy):
    a = operands(labelled, axis, PORTABLE)
    if lazy:
        pieces = {"slice": 2, "position": 5 if name in ACROSS_CHUNKS else -1}
        a.x, a.probabilities, a.bias = (array.chunk(pieces) for array in (a.x, a.probabilities, a.bias))
    with dask.config.set(scheduler=refuse):
        results = listed(CALLS[name](a, "position", theta=a.theta, where=a.where, bias=a.bias))
    for got, right in zip(results, expected(name, axis, PORTABLE), strict=True):
        assert (got.chunks is not None, got.name, got.dtype) == (lazy, None, right.dtype)
        np.testing.assert_allclose(got.compute(scheduler="sync"), right, rtol=1e-15)
        assert not got.ndim or got.indexes["slice"].equals(a.x.indexes["slice"])


@pytest.mark.parametrize("pieces", [None, 2])
def test_the_edge_table(pieces):
    for case in (case for case in CASES if "float32" in case.dtypes):
        x = xr.DataArray(np.float32(case.x), dims="class")
        options = {
            name: xr.DataArray(np.array(v, bool if name == "where" else "f4"), dims="class")
            if np.ndim(v)
            else v
            for name, v in case.options.items()
        }
        y, total = idealmax.softmax(
            x.chunk(pieces) if pieces else x, "class", return_logsumexp=True, **options
        )
        reference.check_digits(y.values, case.softmax)
        reference.check("logsumexp", total.values, x.values, **case.options)


@pytest.fixture
def x():
    coords = {"time": [10, 20], "class": ["a", "b", "c"], "kind": ("class", [0, 0, 1]), "run": 7}
    return xr.DataArray(PORTABLE([[1, 2, 4], [3, 3, 0]]), coords, ("time", "class"), "score", {"units": "dB"})


def test_labels(x):
    xr.testing.assert_identical(idealmax.softmax(x), x.copy(data=idealmax.softmax(x.values)).drop_attrs())
    assert set(idealmax.logsumexp(x).coords) == set(idealmax.top_k(x, 3).values.coords) == {"time", "run"}
    assert idealmax.logsumexp(x, ["class", 0]).dims == ()
    assert idealmax.sample(x, size=4).dims == ("time", "draw")
    assert idealmax.grad.jacobian(x).sel({"class": "a", "class_in": "b"}).dims == ("time",)


def test_options_broadcast_by_name(x):
    bias = xr.DataArray([0, 5], {"time": [20, 10]})
    np.testing.assert_array_equal(idealmax.softmax(x, "time", bias=bias), idealmax.softmax(x + bias, "time"))
    assert idealmax.softmax(x, bias=bias.chunk()).chunks == ((2,), (3,))


def test_out(x):
    out = xr.zeros_like(x).T
    assert idealmax.softmax(x, out=out) is out
    np.testing.assert_array_equal(out.T, idealmax.softmax(x))
    with pytest.raises(ValueError, match="x's labels in x's order"):
        idealmax.softmax(x, out=out[::-1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"axis": "klass"}, "x has only 'time', 'class'"),
        ({"bias": xr.DataArray([1], dims="depth")}, "bias has the dimension 'depth'"),
        ({"bias": xr.DataArray([1], dims="time")}, "1 entries along 'time', but x has 2"),
        ({"bias": xr.DataArray([1, 2], {"time": [10, 30]})}, "lacks x's label 20"),
        ({"bias": xr.DataArray([1, 2, 3], {"time": [10, 20, 30]})}, "label 30 along 'time', which x lacks"),
        ({"theta": xr.DataArray([1, 2, 3], dims="class")}, "cannot vary along axis"),
    ],
)
def test_what_does_not_align(x, options, message):
    with pytest.raises(ValueError, match=message):
        idealmax.softmax(x, **options)


def test_a_dataset(x):
    with pytest.raises(TypeError, match=r"Dataset\.map"):
        idealmax.softmax(x.to_dataset())
    np.testing.assert_array_equal(
        x.to_dataset().map(idealmax.softmax, axis="class").score, idealmax.softmax(x)
    )
