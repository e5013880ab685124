"""`idealmax.special` beside SciPy and against exact values."""

import inspect
from itertools import product
from math import inf, nan

import mpmath
import numpy as np
import pytest
import reference
import scipy.special
from edge_table import RUNS
from reference import assert_alike

from idealmax import special

NAMES = ("softmax", "log_softmax", "logsumexp")
A = np.random.default_rng(0).normal(size=(3, 4))


def same_as_scipy(name, *arguments, **options):
    with np.errstate(all="ignore"):
        wanted = getattr(scipy.special, name)(*arguments, **options)
    got = getattr(special, name)(*arguments, **options)
    for ours, theirs in zip(*(r if isinstance(r, tuple) else (r,) for r in (got, wanted)), strict=True):
        assert type(ours) is type(theirs)
        assert_alike(ours, theirs, rtol=100 * np.finfo(theirs.dtype).eps)


@pytest.mark.parametrize("name", NAMES)
def test_signature(name):
    ours, theirs = (inspect.signature(getattr(m, name)).parameters.values() for m in (special, scipy.special))
    assert [(p.name, p.default, p.kind) for p in ours] == [(p.name, p.default, p.kind) for p in theirs]


@pytest.mark.parametrize("name", NAMES)
def test_kinds_of_input(name):
    frame = pytest.importorskip("pandas").DataFrame(A)
    for x in (A, A.T, A[:, ::2], A.astype(">f8"), A.tolist(), frame, A + 3j * A[::-1]):
        for axis in (None, 0, (1, 0)):
            same_as_scipy(name, x, axis)
    for x in (2.0, np.float32(2), np.array(2.0), A[0], [1, 2], A.astype(np.longdouble)):
        same_as_scipy(name, x)


def test_shapes_and_types_with_b():
    single = A.astype(np.float32)
    pairs = [(A, A), (A, 2), (single, 2.0), (single, A), (A[0], A), (2.0, single), (A, A > 0), (A, 1j * A)]
    for (a, b), keepdims in product([*pairs, (A, None), (2.0, None), (2.0, 3.0)], (False, True)):
        same_as_scipy("logsumexp", a, b=b, keepdims=keepdims, return_sign=True)
    with pytest.raises(ValueError, match="b has shape"):
        special.logsumexp(A, b=[1, 2])


@pytest.mark.parametrize("dtype", ["float64", "longdouble"])
def test_special_values_with_b(dtype):
    values, weights = (-inf, 0.5, 2, inf, nan), (-3, 0, 1, inf, -inf, nan)
    rows = np.array(list(product(values, values, weights, weights)), dtype)
    rows = rows[(rows[:, 0] != inf) | (rows[:, 1] != inf)]  # these count as equal, where the formula is NaN
    rows = rows[~((rows[:, :2] == inf) & np.isinf(rows[:, :1:-1])).any(1)]  # inf·0 beside an infinite entry
    a, b = rows[:, :2], rows[:, 2:]
    with np.errstate(all="ignore"):
        total = np.where(b == 0, 0, b * np.exp(a)).sum(1)
        wanted = np.log(np.abs(total)), np.sign(total), np.log(total)
    got = *special.logsumexp(a, 1, b, return_sign=True), special.logsumexp(a, 1, b)
    for ours, right in zip(got, wanted, strict=True):
        wrong = ~np.isclose(ours, right, rtol=1e-14, equal_nan=True)
        assert not wrong.any(), np.column_stack([rows, ours, right])[wrong]


def test_edge_table():
    for case in (case for case, dtype in RUNS if dtype == "float64" and not case.options):
        for name in NAMES:
            reference.check_digits(getattr(special, name)(case.x), getattr(case, name))
        reference.check_digits(special.logsumexp(case.x, b=1.0), case.logsumexp)


@pytest.mark.parametrize(("dtype", "n"), [("float64", 3), ("float32", 100), ("float64", 40_000)])
def test_bound_with_positive_weights(dtype, n):
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=(4, n)) * 5).astype(dtype), rng.uniform(0.5, 9, (4, n)).astype(dtype)
    exact = np.log((reference.widen(b) * np.exp(reference.widen(a))).sum(1))
    assert reference.ulps(special.logsumexp(a, 1, b), exact, a.max(1)).max() <= 4


def test_a_negative_weight():
    reference.check_digits(special.logsumexp([1.0, 2, 3], b=[3, 4, -1]), 2.869348587)


def test_infinite_entries_count_as_equal():
    a = [[inf, inf], [inf, inf], [inf, 1000], [inf, -inf]]
    b = [[2, -1], [1, -1], [1, -1], [0, 1]]
    np.testing.assert_equal(special.logsumexp(a, 1, b), [inf, nan, inf, -inf])


def test_a_tiny_complex_remainder():
    with mpmath.workdps(50):
        exact = complex(mpmath.log(1 + mpmath.exp(mpmath.mpc(-45, 1))))
    assert special.logsumexp([0, -45 + 1j]) == pytest.approx(exact, rel=1e-15, abs=0)


def test_masks_exclude():
    a = np.ma.array([0.0, nan, 0.0], mask=[0, 1, 0])
    assert special.softmax(a).tolist() == [0.5, 0, 0.5]
    assert special.logsumexp(a) == special.logsumexp([0, 9, 0], b=a + 1) == pytest.approx(np.log(2))
    assert special.logsumexp(a.astype("f4"), b=2).dtype == np.float32


@pytest.mark.parametrize("library", ["array_api_strict", "jax.numpy", "torch", "dask.array"])
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_other_arrays_keep_their_kind(library, dtype):
    xp, a = pytest.importorskip(library), A.astype(dtype)
    x = xp.asarray(a)
    for name, options in (("softmax", {}), ("logsumexp", {}), ("logsumexp", {"b": abs(a[0])})):
        got = getattr(special, name)(x, 1, **options)
        assert type(got) is type(x)
        wanted = getattr(scipy.special, name)(a, 1, **options)
        assert_alike(np.asarray(got), wanted, rtol=1e-5)


def test_gradients_with_b_in_pytorch():
    torch = pytest.importorskip("torch")
    a, b = (torch.tensor(v, requires_grad=True) for v in (A, np.array([2.0, 0.0, -3.0, 0.5])))
    assert torch.autograd.gradcheck(lambda a, b: special.logsumexp(a, 1, b, return_sign=True)[0], (a, b))


@pytest.mark.parametrize("library", ["array_api_strict", "dask.array"])
def test_signs_and_edges_in_other_arrays(library):
    xp = pytest.importorskip(library)
    a = np.array([[1, 2], [1, 1], [1, 1e4], [nan, 1], [nan, 1], [-inf, -inf], [inf, 1]])
    b = np.array([[1.0, -1], [1, -1], [1, 0], [0, 2], [1, 2], [1, 1], [-2, 1]])
    for weights in (b, None):
        got = special.logsumexp(xp.asarray(a), 1, weights, keepdims=True, return_sign=True)
        wanted = special.logsumexp(a, 1, weights, keepdims=True, return_sign=True)
        np.testing.assert_allclose([np.asarray(part) for part in got], wanted, rtol=1e-14)
