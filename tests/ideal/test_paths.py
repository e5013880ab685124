"""`methods` and `which`."""

import array_api_strict
import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from reference import HAS_LONG_DOUBLE

import idealmax
from idealmax import cli
from idealmax.cpu.simd.target import TARGET

X = np.zeros((2, 3), np.float32)
LONG_DOUBLE_PATH = "portable" if HAS_LONG_DOUBLE else TARGET.name


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (X, ("numpy", "float32", TARGET.name)),
        ([1, 2], ("numpy", "float64", TARGET.name)),
        (X.astype(np.longdouble), ("numpy", np.dtype(np.longdouble).name, LONG_DOUBLE_PATH)),
        (torch.zeros(3, dtype=torch.bfloat16), ("torch", "bfloat16", TARGET.name)),
        (da.from_array(X), ("dask", "float32", TARGET.name)),
        (xr.DataArray(X), ("xarray", "float32", TARGET.name)),
        (pd.DataFrame(X), ("pandas", "float32", TARGET.name)),
        (pd.Series([1, None], dtype="Int64"), ("pandas", "float64", TARGET.name)),
        (array_api_strict.asarray(X), ("Array API", "float32", "portable")),
    ],
    ids=lambda value: type(value).__name__,
)
def test_which_names_an_entry_of_methods(x, expected):
    method = idealmax.which(idealmax.softmax, x)
    assert method == ("softmax", *expected)
    assert method in idealmax.methods()


def test_which_follows_the_other_arguments():
    assert idealmax.which("entropy", X, dtype=np.float64).dtype == "float64"
    assert idealmax.which(idealmax.softmax, X, 0, bias=np.zeros(3, np.longdouble)).path == LONG_DOUBLE_PATH
    assert idealmax.which(idealmax.grad.softmax, 1.0, X) == ("grad.softmax", "numpy", "float32", TARGET.name)
    assert idealmax.which(idealmax.top_k, jnp.zeros(3), 1) == ("top_k", "jax", "float32", TARGET.name)
    traced = []
    jax.make_jaxpr(lambda x: traced.append(idealmax.which(idealmax.softmax, x)))(X)
    assert traced == [("softmax", "jax", "float32", TARGET.name)]
    assert traced[0] in idealmax.methods()
    assert idealmax.which(idealmax.softmax, torch.zeros(3, device="meta")).path == "portable"


def test_which_is_the_dispatcher_s_own_decision(monkeypatch):
    assert idealmax.which(idealmax.cross_entropy, X, X.astype(np.longdouble)).path == LONG_DOUBLE_PATH
    assert idealmax.which(idealmax.kl_divergence, X, X.astype(np.float64)).dtype == "float64"
    assert idealmax.which(idealmax.top_k, X).path == TARGET.name
    rng = np.random.default_rng(0)
    assert idealmax.which(idealmax.sample, X, rng=rng).path == TARGET.name
    assert rng.random() == np.random.default_rng(0).random()
    monkeypatch.setattr("idealmax.adapters.numpy.NUMPY.kernel", lambda *_: None)
    assert idealmax.which(idealmax.softmax, X).path == "portable"


def test_which_refuses_other_functions():
    with pytest.raises(ValueError, match="fn must be one of"):
        idealmax.which(np.exp, X)


def test_without_the_compiler_all_is_portable(python):
    script = "import idealmax; print({m.path for m in idealmax.methods() if 'cuda' not in m.library})"
    assert python(script, IDEALMAX_DISABLE_JIT="1") == "{'portable'}"


def test_the_command_prints_the_table(capsys):
    assert not cli.main(["methods"])
    lines = capsys.readouterr().out.splitlines()
    assert any("numpy" in line and "float32" in line and TARGET.name in line for line in lines)
