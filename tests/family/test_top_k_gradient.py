"""top_k's gradient by each of its kernels and layouts, against that of the whole softmax in float64."""

import numpy as np
import pytest

import idealmax
from idealmax import grad

EPSILON = np.finfo(np.float32).eps
SHAPES = {
    "short": (40, 10, 4, -1),
    "rows": (20, 300, 30, -1),
    "columns": (40, 200, 5, 0),
    "heap": (5, 3000, 7, -1),
    "a long heap": (4, 70_000, 900, -1),
}


def reference(dy, x, k, log, theta):
    """With the size of the terms that make each entry. 1 − p is summed from the other entries."""
    scores = theta * x.astype(np.float64)
    order = np.argsort(-scores, -1, kind="stable")
    e = np.exp(scores - scores.max(-1, keepdims=True))
    p, g = e / e.sum(-1, keepdims=True), np.zeros(x.shape)
    np.put_along_axis(g, order[:, :k], dy, -1)
    g, first = np.where(x > -np.inf, g if log else g * p, 0), np.arange(x.shape[-1]) == order[:, :1]
    rest, later, sizes = ((values * ~first).sum(-1, keepdims=True) for values in (p, g, abs(g)))
    dx = np.where(first, g * rest - p * later, g - p * g.sum(-1, keepdims=True))
    size = np.where(first, abs(g) * rest + sizes, abs(g) + p * abs(g).sum(-1, keepdims=True))
    return theta * dx, theta * size


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(("slices", "n", "k", "axis"), SHAPES.values(), ids=SHAPES)
def test_each_entry_keeps_its_digits(slices, n, k, axis, log):
    rng = np.random.default_rng(n)
    x, dy = rng.standard_normal((slices, n), np.float32) * 3, rng.standard_normal((slices, k), np.float32)
    x[0, 3], x[1, 2:], x[2] = 45, -np.inf, x[2].round()  # a nearly certain entry, dead ones, and ties
    wanted, size = reference(dy, x, k, log, 0.7)
    x[-1, 1], wanted[-1], dy[1, 2:] = np.nan, np.nan, np.inf
    laid_out = (np.ascontiguousarray(np.moveaxis(array, -1, axis)) for array in (dy, x))
    dx = np.moveaxis(grad.top_k(*laid_out, k, axis, log=log, theta=0.7), axis, -1)
    assert np.isnan(dx[-1]).all()
    assert (abs(dx - wanted) <= 8 * EPSILON * size)[:-1].all()


@pytest.mark.parametrize("n", [5, 3000])
def test_with_nothing_chosen_or_nothing_live(n):
    x = np.zeros((2, n), np.float32)
    assert idealmax.top_k(x, 0).values.shape == (2, 0)
    assert not grad.top_k(np.zeros((2, 0), np.float32), x, 0).any()
    assert not grad.top_k(np.ones((2, 3), np.float32), x - np.inf, 3).any()
