"""The public functions on the standard's own strict implementation."""

import array_api_strict as xp
import numpy as np
import pytest
import reference
from portable import public_calls

import idealmax

pytest.importorskip("numpy", minversion="2", reason="array-api-strict's devices need it")

DEVICE = xp.Device("device1")
ARRAY = type(xp.asarray(0))


def put(array):
    return xp.asarray(array, device=DEVICE)


def get(array):
    assert array.device == DEVICE
    return np.from_dlpack(array.to_device(xp.Device("CPU_DEVICE")))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_edge_table(dtype):
    public_calls.check_edge_table(put, get, dtype)


@pytest.mark.parametrize("name", public_calls.CALLS)
def test_agrees_with_numpy(name):
    public_calls.check_agrees_with_numpy(public_calls.CALLS[name], put, get, ARRAY)


def test_integers_lists_dtype_and_out():
    x = np.array([[3, 5, 4], [0, 200, 1]], np.uint8)
    options = {"where": [True, True, False], "temperature": np.array([[0.07], [30]]), "bias": 2}
    assert idealmax.softmax(put(x)).dtype == xp.float64
    out = put(np.zeros((2, 3), np.float32))
    assert idealmax.softmax(put(x), dtype=xp.float32, out=out, **options) is out
    reference.check("softmax", get(out), x, **options)


def test_nothing_to_reduce():
    x = put(np.zeros((0, 3)))
    assert get(idealmax.cross_entropy(x, put(np.zeros(0, int)))) == 0
    assert get(idealmax.log_prob(x, put(np.zeros(0, int)))).shape == (0,)
    assert get(idealmax.logsumexp(x, 0)).tolist() == [-np.inf] * 3


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: idealmax.softmax(x, bias=xp.zeros(3)), ValueError, "move one"),
        (lambda x: idealmax.softmax(x, out=xp.zeros((2, 3))), ValueError, "move one"),
        (lambda x: idealmax.softmax(x, out=np.zeros((2, 3))), TypeError, "out must be"),
        (lambda x: idealmax.softmax(x, out=x[0, :]), ValueError, "out has shape"),
        (lambda x: idealmax.softmax(x, out=xp.astype(x, xp.float32)), TypeError, "out has type"),
        (lambda x: idealmax.softmax(x, where=x), TypeError, "where must be boolean"),
        (lambda x: idealmax.softmax(x, bias="a"), TypeError, "bias has type"),
        (lambda x: idealmax.softmax(x, temperature=x[:, :1] - 1), ValueError, "must not be negative"),
        (lambda x: idealmax.softmax(x, dtype=xp.int32), TypeError, "dtype must be"),
        (lambda x: idealmax.softmax(xp.astype(x, xp.complex64)), TypeError, "complex64"),
        (lambda x: idealmax.log_prob(x, [0, 3]), IndexError, "index holds 3"),
        (lambda x: idealmax.sample(x, where=[[True], [False]]), ValueError, r"x\[1, :\]"),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        call(put(np.zeros((2, 3))))
