"""entmax for any α, against a bisection in mpmath. Long slices repeat a few values, which keeps it quick."""

from math import inf, nan

import jax
import mpmath
import numpy as np
import pytest
import torch

import idealmax
from idealmax import entmax, grad
from idealmax.core.scores import Scores
from idealmax.ops.entmax import ENTMAX

ALPHAS = (1 + 1e-12, 1.1, 1.7, 2 - 1e-9, 2 + 1e-9, 3, 8)


def exact(row, alpha, theta=1.0):
    values, places, counts = np.unique(row, return_inverse=True, return_counts=True)
    bits = int(70 * max(1, alpha - 1) + 60 * (alpha < 1.01))
    with mpmath.workprec(bits + 20):
        beta = mpmath.mpf(alpha) - 1
        z = [beta * theta * (mpmath.mpf(float(v)) - float(values[-1])) for v in values]

        def at(tau):
            return [(v - tau) ** (1 / beta) if v > tau else 0 for v in z]

        low = mpmath.mpf(-1)
        for bit in range(1, bits):
            low += 2 ** mpmath.mpf(-bit) * (
                mpmath.fdot(at(low + 2 ** mpmath.mpf(-bit)), counts.tolist()) >= 1
            )
        return np.array(at(low), float)[places]


def formula(x, alpha, theta=None):
    return ENTMAX.formula(Scores(x, (1,), theta, False, None, None, x.dtype.name, x.dtype.name), alpha)


@pytest.mark.parametrize("alpha", ALPHAS)
@pytest.mark.parametrize("n", [5, 3000])
def test_bound(n, alpha):
    """Flat and peaked slices, and a crowd that stands just inside the support of one peak."""
    rng = np.random.default_rng(n)
    values = rng.standard_normal((4, 5)) * np.array([[float(n) ** (1 - alpha)], [0.05], [3], [1e-3]])
    x = values[:, rng.permutation(n) % 5].astype(np.float32)
    x[3, 0] = min(0.9 / (alpha - 1), 9)
    wanted = np.array([exact(row, alpha, 0.7) for row in x])
    for dtype in (np.float32, np.float64):
        size = np.ones((4, 1)) if alpha > 2 and dtype is np.float64 else wanted.max(1, keepdims=True)
        for y in (entmax(x.astype(dtype), alpha, theta=0.7), formula(x.astype(dtype), alpha, 0.7)):
            assert (abs(y - wanted) / np.spacing(size.astype(dtype))).max() <= (
                16 if dtype is np.float32 else 64
            )


def test_it_meets_its_special_cases():
    x = np.random.default_rng(0).standard_normal((6, 200))
    for alpha, function in ((1, idealmax.softmax), (1.5, idealmax.entmax15), (2, idealmax.sparsemax)):
        np.testing.assert_array_equal(entmax(x, alpha), y := function(x))
        np.testing.assert_allclose(entmax(x, np.nextafter(alpha, 3)), y, rtol=0, atol=1e-14)


@pytest.mark.parametrize("alpha", [1.3, 4, 1e300])
def test_edges(alpha):
    x = np.array([[1, 1, -inf], [-inf] * 3, [inf, 0, inf], [nan, 0, -inf], [1e308, -1e308, 0], [2, 1, 2]])
    wanted = [[0.5, 0.5, 0], [0] * 3, [0.5, 0, 0.5], [nan] * 3, [1, 0, 0]]
    for function in (entmax, formula):
        np.testing.assert_allclose(function(x, alpha)[:5], wanted, rtol=1e-15)
        limits = function(x[[0, 5, 5]], alpha, theta=np.array([[0], [inf], [-inf]]))
        np.testing.assert_allclose(limits, [[0.5, 0.5, 0], [0.5, 0, 0.5], [0, 1, 0]], rtol=1e-15)
    dx = grad.entmax([[1, 1, inf], [nan] * 3, [2, 9, 2], [1, 2, 3], [1, 2, 3]], wanted, alpha)
    np.testing.assert_array_equal(dx, np.multiply(wanted, 0))
    assert entmax(np.zeros((2, 0)), alpha).shape == grad.entmax(1.0, np.zeros((2, 0)), alpha).shape == (2, 0)


@pytest.mark.parametrize("alpha", [1.2, 2.5, 12])
def test_gradient_keeps_its_digits(alpha):
    """One weight g dwarfs the others: the nearly certain entry's below α = 2, and the least likely above."""
    y, dy = np.array([1 - 1e-9, 1e-9 - 1e-20, 1e-20, 0]), np.array([1.0, -2.0, 0.5, 7.0])
    with mpmath.workdps(300):
        g = [mpmath.mpf(p) ** (2 - alpha) if p else 0 for p in y]
        wanted = [
            float(w * (d - mpmath.fdot(g, dy.tolist()) / sum(g))) for w, d in zip(g, dy.tolist(), strict=True)
        ]
    scores = Scores(y, (0,), None, False, None, None, "float64", "float64")
    for dx in (grad.entmax(dy, y, alpha), ENTMAX.gradient(scores, dy, alpha)):
        np.testing.assert_allclose(dx, wanted, rtol=32 * 2.0**-52)


@pytest.mark.parametrize("alpha", [1.3, 2.6])
def test_autograd(alpha):
    x = np.random.default_rng(0).standard_normal((2, 6)) / 4
    leaves = torch.tensor(x, requires_grad=True), torch.tensor(0.8, dtype=torch.float64, requires_grad=True)
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda x, theta: entmax(x, alpha, theta=theta), leaves)
    dx = jax.jit(jax.grad(lambda x: entmax(x, alpha)[:, 2].sum()))(x.astype("f4"))
    np.testing.assert_allclose(dx, grad.entmax(np.eye(6)[[2, 2]], entmax(x, alpha), alpha), atol=1e-5)


@pytest.mark.parametrize("alpha", [0.99, inf, nan, "2", np.ones(2)], ids=repr)
def test_a_wrong_alpha(alpha):
    with pytest.raises(ValueError if isinstance(alpha, float) else TypeError, match="alpha must be"):
        entmax([1.0], alpha)
