"""`idealmax.jit` inside a user's Numba function."""

import numba
import numpy as np
import pytest
from edge_table import CASES
from reference import answers, check

from idealmax import jit


@numba.njit
def all_three(x):
    return jit.softmax(x), jit.log_softmax(x), jit.logsumexp(x)


@numba.njit
def all_three_scaled(x, theta):
    return jit.softmax(x, theta=theta), jit.log_softmax(x, theta=theta), jit.logsumexp(x, theta)


@numba.njit
def into(x, out):
    return jit.softmax(x, out)


def check_all(results, x, **options):
    right = answers(x, **options)
    for name, got in zip(("softmax", "log_softmax", "logsumexp"), results, strict=True):
        right.check(name, np.asarray(got, results[0].dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_length_meets_the_bound(dtype):
    rng = np.random.default_rng(0)
    for n in [*range(70), 1000, 300_001]:
        x = rng.normal(0, 5, n).astype(dtype)
        check_all(all_three(x), x)


def test_a_long_sum_of_equal_terms_meets_the_bound():
    x = np.full(4_000_000, -17, np.float32)
    x[0] = 0
    check_all(all_three(x), x)


def test_strided_integers_give_float64():
    for n in (3, 50):
        x = np.arange(2 * n, dtype=np.uint8)[::-2]
        results = all_three(x)
        assert results[0].dtype == np.float64
        check_all(results, x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_edge_table(dtype):
    rows = [case for case in CASES if dtype in case.dtypes and set(case.options) <= {"theta"}]
    assert len(rows) > 20
    for case in rows:
        x, theta = np.array(case.x, dtype), float(case.options.get("theta", 1))
        check_all(all_three_scaled(x, theta), x, theta=theta)


@pytest.mark.parametrize("shift", [0, 1, 100])
def test_out_may_overlap_x(shift):
    memory = np.random.default_rng(0).normal(size=200)
    x = memory[:77].copy()
    got = into(memory[:77], memory[shift : shift + 77])
    assert np.shares_memory(got, memory)
    check("softmax", got, x)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="out must have the length"):
        into(np.zeros(3), np.zeros(4))
    with pytest.raises(ValueError, match="theta is NaN"):
        all_three_scaled(np.zeros(3), np.nan)
    with pytest.raises(numba.TypingError, match="x must be a 1-D array"):
        all_three(np.zeros((2, 2)))
    with pytest.raises(numba.TypingError, match="out must be a writeable 1-D array of float64"):
        into(np.zeros(3), np.zeros(3, np.float32))


def test_python_can_call_them_too():
    x = np.array([1.0, 2.0, 3.0])
    check_all((jit.softmax(x), jit.log_softmax(x), jit.logsumexp(x)), x)
