"""logmatmulexp on NumPy arrays, against its terms summed one by one."""

import tracemalloc
from math import fsum, inf, nan

import ml_dtypes
import numpy as np
import pytest
from reference import assert_alike

import idealmax
from idealmax import grad, logmatmulexp
from idealmax.core.scores import Scores
from idealmax.ops.logmatmulexp import LOGMATMULEXP

BOUND = {"float16": 1, "bfloat16": 1, "float32": 4, "float64": 32}
KERNEL_SHAPES = [(37, 45, 29), (5, 70, 130), (300, 3, 41)]
each_type = pytest.mark.parametrize("dtype", ["float32", "float64"])


@np.errstate(all="ignore")
def exact(a, b):
    """The result within 2 ULP of float64, the highest terms, and each term's share."""
    a, b = a.astype(np.float64)[..., None], b.astype(np.float64)[..., None, :, :]
    terms = a + b
    lost = np.nan_to_num((a - (terms - (terms - a))) + (b - (terms - a)))
    top = terms.max(-2, keepdims=True, initial=-inf)
    weights = np.where(
        terms == -inf, 0 * np.isnan(top), np.exp(np.where(terms == top, 0, terms - top) + lost)
    )
    total = np.apply_along_axis(fsum, -2, weights)[..., None, :]
    return (top + np.log(total))[..., 0, :], top[..., 0, :], weights / np.where(total == 0, 1, total)


def check(y, a, b):
    wanted, top, _ = exact(a, b)
    finite, wide = np.isfinite(wanted), y.astype(np.float64)
    np.testing.assert_array_equal(wide[~finite], wanted[~finite])
    size = np.maximum(1, np.maximum(abs(wanted), abs(top)))[finite]
    spacing = 2.0 ** np.floor(np.log2(size)) * float(ml_dtypes.finfo(y.dtype).eps)
    assert (abs(wide[finite] - wanted[finite]) / spacing).max(initial=0) <= BOUND[y.dtype.name]


@np.errstate(all="ignore")
def check_gradients(found, dy, a, b):
    """Within 32 epsilons of the sum of the |dy| that an entry has a share of, times the terms' size."""
    _, top, p = exact(a, b)
    shares = np.where(p == 0, 0, p * dy[..., None, :])
    size = np.nan_to_num(abs(dy) * np.maximum(1, abs(top)), posinf=0)[..., None, :] * (p + 1e-20)
    for got, axis in zip(found, (-1, -3), strict=True):
        wanted, finite = shares.sum(axis), np.isfinite(shares.sum(axis))
        np.testing.assert_array_equal(got[~finite], wanted[~finite])
        assert (abs(got - wanted) <= 32 * np.finfo(got.dtype).eps * size.sum(axis))[finite].all()


def matrices(m, k, n, dtype, spread=1.0, stack=()):
    rng = np.random.default_rng(m * n)
    a, b, dy = (rng.standard_normal((*stack, *shape)) for shape in ((m, k), (k, n), (m, n)))
    return (a * spread).astype(dtype), (b * spread).astype(dtype), dy.astype(dtype)


@each_type
@pytest.mark.parametrize("shape", [*KERNEL_SHAPES, (3, 4, 5), (1, 300, 200), (200, 300, 1)], ids=str)
def test_any_spread_with_dead_entries(shape, dtype):
    for spread in (1, 30, 100, 1000, 10_000):
        a, b, dy = matrices(*shape, dtype, spread)
        for dead in (False, True):
            if dead:
                a[a < -spread / 2], b[b < spread / 2], a[-1] = -inf, -inf, -inf
            check(logmatmulexp(a, b), a, b)
            check_gradients(found := grad.logmatmulexp(dy, a, b), dy, a, b)
            assert not found[0][a == -inf].any()
            assert not found[1][b == -inf].any()


@each_type
def test_peaks_that_do_not_meet(dtype):
    """The gaps straddle those at which a sum is trusted and an entry flushed. The results are near 0."""
    a, b, dy = matrices(120, 20, 24, dtype)
    gaps = np.r_[np.linspace(250, 380, 100), np.geomspace(1, 1e30, 20)]
    a[:, 0], b[0], a[:, 1], b[1] = gaps, -2e30, -2e30, np.linspace(0, 30, 24)
    check(logmatmulexp(a, b), a, b)
    check_gradients(grad.logmatmulexp(dy, a, b), dy, a, b)


def test_many_terms_that_each_round_the_same_way():
    """A plain sum would lose all of the small ones."""
    a, b = np.zeros((16, 1000)), np.zeros((1000, 16))
    a[:, 1:] = np.log(2.0**-53 * np.linspace(0.5, 3, 16))[:, None]
    check(logmatmulexp(a, b), a, b)


@each_type
@pytest.mark.parametrize("shape", [(40, 30, 40), (8, 8, 8)], ids=str)
def test_infinities_nan_and_huge_entries(shape, dtype):
    a, b, dy = matrices(*shape, dtype)
    largest = np.finfo(dtype).max
    a[0, :2], a[1], a[2], a[3, 3], b[:, 0], b[:4, 1] = (
        inf,
        -inf,
        -largest / 2,
        largest / 2,
        -inf,
        -largest / 2,
    )
    b[:2, 0], dy[1], dy[4, 4] = 0, nan, largest / 4
    check(logmatmulexp(a, b), a, b)
    da, _ = grad.logmatmulexp(dy, a, b)
    np.testing.assert_allclose(da[0], np.r_[dy[0].sum() / 2, dy[0].sum() / 2, np.zeros(shape[1] - 2)], 1e-5)
    assert not da[1].any()
    np.testing.assert_allclose(da[4].sum(), largest / 4, 1e-5)
    a[5, 5], b[0, 2] = nan, -inf  # and the term a[0, 0] + b[0, 2] is inf − inf
    y, (da, _) = logmatmulexp(a, b), grad.logmatmulexp(1.0, a, b)
    assert np.argwhere(np.isnan(y)).tolist() == [[0, 2], *([5, j] for j in range(shape[2]))]
    assert np.isnan(da).all(1).nonzero()[0].tolist() == np.isnan(da).any(1).nonzero()[0].tolist() == [0, 5]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *[((7,), (7,)), ((7,), (7, 3)), ((2, 3, 7), (7,)), ((7,), (2, 7, 3)), ((3, 1), (1, 4))],
        *[((2, 1, 3, 7), (4, 7, 5)), ((3, 1, 35, 30), (2, 30, 20)), ((20, 30), (3, 30, 50))],
        *[((4, 20, 30), (30, 20)), ((3, 0), (0, 2)), ((0, 3), (3, 2)), ((0, 4, 3), (1, 3, 2))],
        ((3, 2**14 + 1), (2**14 + 1, 4)),
    ],
    ids=str,
)
def test_matmuls_shapes(first, second):
    rng = np.random.default_rng(0)
    a, b = rng.random(first), rng.random(second)
    with np.errstate(divide="ignore"):
        wanted = np.log(np.exp(a) @ np.exp(b))
    y = logmatmulexp(a, b)
    assert type(y) is type(wanted)
    assert_alike(y, wanted, rtol=1e-13)
    dy, changes = rng.random(wanted.shape), (rng.random(first), rng.random(second))
    da, db = grad.logmatmulexp(dy, a, b)
    assert (da.shape, db.shape) == (first, second)
    if a.size and b.size:  # by a complex step
        stepped = np.log(np.exp(a + 1e-30j * changes[0]) @ np.exp(b + 1e-30j * changes[1])).imag * 1e30
        assert (da * changes[0]).sum() + (db * changes[1]).sum() == pytest.approx((dy * stepped).sum(), 1e-12)


def test_types_and_strides():
    a, b, _ = matrices(40, 30, 40, "float32", 10)
    for half in ("float16", "bfloat16"):
        y = logmatmulexp(a.astype(half), b.astype(half))
        assert y.dtype == half
        check(y, a.astype(half), b.astype(half))
    wide = logmatmulexp(a.astype(float), b.astype(float))
    for y in (logmatmulexp(a, b.astype(">f8")), logmatmulexp(a.tolist(), b), logmatmulexp(a, b, dtype=float)):
        np.testing.assert_array_equal(y, wide, strict=True)
    np.testing.assert_array_equal(logmatmulexp(np.asfortranarray(a)[::-1], b), logmatmulexp(a, b)[::-1])
    assert logmatmulexp([1, 2], [[True], [False]]) == np.log(2) + 2


@each_type
def test_the_formula_in_blocks(dtype, monkeypatch):
    monkeypatch.setattr("idealmax.ops.logmatmulexp.BLOCK_TERMS", 1000)
    a, b, dy = matrices(11, 20, 9, dtype, 500, (2,))
    check(LOGMATMULEXP.formula(Scores(a, (2,), None, False, None, None, dtype, dtype), b), a, b)
    check_gradients([LOGMATMULEXP.plain_gradient(wrt, dy, a, b) for wrt in "ab"], dy, a, b)


def test_threads_change_no_bit(set_threads):
    a, b, dy = matrices(150, 100, 140, "float64", 200)
    results = []
    for count in (1, 3):
        set_threads(count)
        results.append((logmatmulexp(a, b), *grad.logmatmulexp(dy, a, b)))
    np.testing.assert_equal(*results)


def test_the_terms_are_never_held():
    a, b, dy = matrices(200, 200, 200, "float32", 10_000)
    logmatmulexp(a, b), grad.logmatmulexp(dy, a, b)
    tracemalloc.start()
    logmatmulexp(a, b), grad.logmatmulexp(dy, a, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * a.nbytes  # the terms would be 200 times a
    assert idealmax.which(logmatmulexp, a, b).path != "portable"


@pytest.mark.parametrize(
    ("a", "b", "error", "message"),
    [
        (
            np.ones((2, 3)),
            np.ones((2, 3)),
            ValueError,
            r"\(2, 3\) and b \(2, 3\), which cannot be multiplied",
        ),
        (np.ones(1), np.ones((2, 3)), ValueError, "cannot be multiplied"),
        (1.0, np.ones(1), ValueError, "cannot be multiplied"),
        (np.ones((2, 3, 3)), np.ones((4, 3, 3)), ValueError, "stacks do not broadcast"),
        (np.ones(2), np.ones(2, complex), TypeError, "b has type complex128"),
        (np.ma.masked_less([1.0, 2.0], 2), np.ones(2), ValueError, "a has masked entries"),
        ({1.0}, np.ones(1), TypeError, "a is a set"),
    ],
)
def test_errors(a, b, error, message):
    with pytest.raises(error, match=message):
        logmatmulexp(a, b)
    with pytest.raises(error, match=message):
        grad.logmatmulexp(1.0, a, b)


def test_dy_has_the_results_shape():
    with pytest.raises(ValueError, match=r"dy has shape \(3,\)"):
        grad.logmatmulexp(np.ones(3), np.ones((3, 2)), np.ones((2, 3)))
