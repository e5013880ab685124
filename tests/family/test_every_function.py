"""What every function takes alike: `dim`, per-slice options with or without the axes, and a 0-d input."""

import inspect
import subprocess
import sys

import array_api_strict
import dask.array as da
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import xarray as xr
from portable import public_calls

import idealmax
from idealmax import grad

FUNCTIONS = [getattr(idealmax, name) for name in idealmax.__all__ if name not in ("grad", "methods", "which")]
FUNCTIONS += [getattr(grad, name) for name in grad.__all__]
FUNCTIONS = [f for f in FUNCTIONS if "axis" in inspect.signature(f).parameters]
each_function = pytest.mark.parametrize("function", FUNCTIONS, ids=lambda f: f"{f.__module__}.{f.__name__}")
LIBRARIES = {
    "numpy": (np.asarray, np.asarray),
    "torch": (torch.as_tensor, np.asarray),
    "jax": (jnp.asarray, np.asarray),
    "dask": (da.asarray, np.asarray),
    "xarray": (xr.DataArray, np.asarray),
    "Array API": (array_api_strict.asarray, np.from_dlpack),
}
each_library = pytest.mark.parametrize(("put", "get"), LIBRARIES.values(), ids=LIBRARIES)
X = np.random.default_rng(0).random((3, 3)).astype(np.longdouble)  # which needs no kernel compiled


def arguments(function, x, index, ids):
    given = {"x": x, "y": x, "dy": 1.0, "k": 1, "index": index, "target": index, "segment_ids": ids, "rng": 0}
    given["alpha"] = 1.3
    return {name: given[name] for name in inspect.signature(function).parameters if name in given}


def parts(result):
    return result if isinstance(result, tuple) else (result,)


@each_function
@pytest.mark.parametrize("axis", [0, -1])
def test_dim_is_another_name_for_axis(function, axis):
    given = arguments(function, X, [0, 2, 1], [1, 0, 1])
    np.testing.assert_equal(function(**given, dim=axis), function(**given, axis=axis))
    with pytest.raises(TypeError, match="both given"):
        function(**given, axis=axis, dim=axis)


def test_dim_may_be_none_or_a_name():
    assert idealmax.logsumexp(X, dim=None) == idealmax.logsumexp(X, None)
    assert idealmax.logsumexp(xr.DataArray(X, dims=("a", "b")), dim="a").dims == ("b",)


@pytest.mark.parametrize("name", public_calls.CALLS)
def test_a_scale_without_the_axes(name):
    given, call = public_calls.arrays(np.longdouble), public_calls.CALLS[name]
    np.testing.assert_equal(call(given, theta=[1.0, 2.0, 3.0]), call(given, theta=[[1.0, 2.0, 3.0]]))


@each_library
@pytest.mark.parametrize("axis", [-1, 1, (1, 2), (0, 2)])
def test_a_scale_without_the_axes_in_any_library(put, get, axis):
    x = np.random.default_rng(0).random((3, 3, 3), np.float32)
    scale = x.sum(axis, keepdims=True)
    wanted = get(idealmax.softmax(put(x), axis, temperature=scale))
    np.testing.assert_array_equal(
        get(idealmax.softmax(put(x), axis, temperature=scale.squeeze(axis))), wanted
    )


def test_a_scale_that_broadcasts_keeps_that_meaning():
    x, theta = np.random.default_rng(0).random((3, 3, 3)).astype(np.longdouble), np.array([1.0, 2.0, 3.0])
    np.testing.assert_array_equal(
        idealmax.softmax(x, 1, theta=theta), idealmax.softmax(x, 1, theta=[[theta]])
    )
    with pytest.raises(ValueError, match=r"must broadcast to \(3, 3, 1\), or have shape \(3, 3\)"):
        idealmax.softmax(x, theta=theta)


def test_a_scale_without_the_axes_has_a_gradient_and_compiles():
    def loss(x, theta):
        return idealmax.logsumexp(x, theta=theta).sum()

    x, theta = (
        torch.tensor(X.astype("f8")),
        torch.tensor([1.0, 2.0, 3.0], dtype=torch.float64).requires_grad_(),
    )
    wanted = torch.autograd.grad(torch.logsumexp(x * theta[:, None], -1).sum(), theta)
    for function in (loss, torch.compile(loss, fullgraph=True, backend="aot_eager")):
        torch.testing.assert_close(torch.autograd.grad(function(x, theta), theta), wanted)


@each_library
@pytest.mark.parametrize(
    ("name", "values"), [("top_k", [1, 2, 3]), ("top_p", [0.1, 0.5, 1]), ("min_p", [1, 0.9, 0])]
)
def test_a_filter_with_the_axes(put, get, name, values):
    x, values = put(X.astype("f4")), np.array(values)
    draws = (idealmax.sample(x, size=9, rng=0, **{name: v}) for v in (values, values[:, None]))
    np.testing.assert_array_equal(*map(get, draws))


@each_function
@pytest.mark.parametrize("x", [0.5, np.longdouble(0.5), np.array(0.5, np.longdouble)], ids=repr)
def test_a_scalar_is_one_slice_of_one_entry(function, x):
    wanted = function(**arguments(function, np.reshape(x, 1), 0, [0]))
    new_axes = function.__name__ in ("jacobian", "segment_logsumexp", "top_k")
    new_axes = new_axes and function not in (grad.segment_logsumexp, grad.top_k)
    for got, right in zip(parts(function(**arguments(function, x, 0, 0))), parts(wanted), strict=True):
        assert got.shape == (right.shape if new_axes else ())
        assert (got.dtype, got.item()) == (right.dtype, right.item())


@each_library
def test_a_scalar_in_any_library(put, get):
    x = put(np.array(2, np.float32))
    assert get(idealmax.logcumsumexp(x)).tolist() == 2
    assert get(idealmax.cross_entropy(x, 0)).tolist() == get(idealmax.sample(x, rng=0)).tolist() == 0
    assert get(idealmax.top_k(x, 1).values).tolist() == [1]


def test_a_plain_call_imports_little():
    script = """if True:
        import sys, numpy
        heavy = {"array_api_compat", "numpy.ma", "numpy.random", "llvmlite"} - sys.modules.keys()
        import idealmax
        assert not heavy & sys.modules.keys()
        idealmax.softmax([1.0]), idealmax.cross_entropy(numpy.zeros((2, 3)), [0, 1], weight=[1, 2, 3])
        assert heavy & sys.modules.keys() == {"llvmlite"}
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
