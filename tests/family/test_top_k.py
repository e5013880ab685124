"""top_k's order against a stable sort, on each side of the thresholds of its ranking."""

import numpy as np
import pytest

import idealmax
from idealmax.adapters.numpy import NUMPY
from idealmax.ops.top_k import TOP_K


def rows(n, dtype):
    """Random; tied at a few levels, signed zeros among them; all tied; rising; with few live; with
    infinities.
    """
    x = np.random.default_rng(n).standard_normal(n)
    kinds = [x, x.round(), 0 * x, np.sort(x), np.where(x > 2, x, -np.inf), np.where(x > 1, np.inf, x)]
    return np.array([*kinds, -np.sort(x), x - np.inf], dtype)


@pytest.mark.parametrize(
    ("n", "dtype"), [(129, "f4"), (512, "f4"), (513, "f4"), (8193, "f4"), (20_000, "f4"), (600, "f8")]
)
def test_the_order_is_a_stable_sorts(n, dtype):
    x = rows(n, dtype)
    order, p = np.argsort(-x, kind="stable"), idealmax.softmax(x)
    for k in (k for k in (1, 2, 3, 10, 11, 20, 21, 42, 43, 129, 384, 385, 512, 768, 769) if k <= n):
        for values, indices in (
            idealmax.top_k(x, k),
            TOP_K.formula(NUMPY.unwrap(x, -1, [None] * 5), k, False),
        ):
            np.testing.assert_array_equal(indices, order[:, :k], f"k = {k}")
            np.testing.assert_allclose(values, np.take_along_axis(p, indices, -1), 1e-6)


@pytest.mark.parametrize("n", [300, 3000])
def test_each_row_of_a_tile_has_its_own_theta_and_nans(n):
    x, theta = np.random.default_rng(0).standard_normal((19, n), np.float32), np.linspace(-2, 2, 19)
    x[4, 7] = np.nan
    values, indices = idealmax.top_k(x, 5, theta=theta, log=True)
    wanted = np.argsort(-x * theta[:, None], kind="stable")[:, :5]
    wanted[4] = np.arange(5)
    np.testing.assert_array_equal(indices, wanted)
    np.testing.assert_allclose(
        values, np.take_along_axis(idealmax.log_softmax(x, theta=theta), wanted, -1), 1e-6
    )


@pytest.mark.parametrize(("n", "axis"), [(9, 1), (200, 0), (200, 1), (700, 0)])
@pytest.mark.parametrize("log", [False, True])
def test_the_gradient_is_the_formulas(n, axis, log):
    x = np.moveaxis(rows(n, "f4"), 1, axis).copy()
    x[0, 0] = np.nan
    for k in (0, 1, 7):
        dy = np.random.default_rng(k).standard_normal((k, 8) if axis == 0 else (8, k))
        wanted = TOP_K.gradient(NUMPY.unwrap(x, axis, [0.7, *[None] * 4]), dy, k, log)
        got = idealmax.grad.top_k(dy, x, k, axis, log=log, theta=0.7)
        np.testing.assert_allclose(got, wanted, 1e-5, 1e-7)
