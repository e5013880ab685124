"""Gradients and cross-entropy beside their formulas in long double.

A gradient is a difference, so its error is measured in ULPs of the terms that may cancel.
"""

import numpy as np
import pytest
import reference
import torch
from gpu.work import DTYPES, N, array, tensor
from reference import widen

import idealmax
from idealmax import gpu, grad
from idealmax.rules.scores import Scores

COUNT = 12


def problem(dtype):
    """`x`, `dy`, targets and options. The targets are live, and the first is nearly certain."""
    rng = np.random.default_rng(4)
    x, dy = (3 * rng.standard_normal((2, COUNT, N))).astype(dtype)
    target, where = rng.integers(N, size=COUNT), rng.random((COUNT, N)) < 0.8
    where[np.arange(COUNT), target] = True
    theta = rng.uniform(0.5, 2, (COUNT, 1)) * rng.choice([-1, 1], (COUNT, 1))
    x[0, target[0]], theta[0] = 25, 1.25
    return x, dy, target, {"theta": theta, "where": where}


def check(got, exact, terms=0):
    assert reference.ulps(got, exact, terms).max() <= (6 if got.dtype == np.float32 else 1)


def total(terms):
    return terms.sum(1, keepdims=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_softmax(work, dtype):
    x, dy, _, options = problem(dtype)
    y = idealmax.softmax(x, **options)
    dx = work.call(grad.softmax, dy, y, **options)
    y, dy, theta = widen(y), widen(dy), options["theta"]
    check(dx, theta * y * (dy - total(y * dy) / total(y)), theta * y * (abs(dy) + total(y * abs(dy))))


@pytest.mark.parametrize("dtype", DTYPES)
def test_log_softmax(work, dtype):
    x, dy, _, options = problem(dtype)
    y = idealmax.log_softmax(x, **options)
    dx = work.call(grad.log_softmax, dy, y, **options)
    p, dy, theta = np.exp(widen(y)), widen(dy) * options["where"], options["theta"]
    check(dx, theta * (dy - p * total(dy)), theta * (abs(dy) + p * abs(total(dy))))


@pytest.mark.parametrize("dtype", DTYPES)
def test_logsumexp(work, dtype):
    x, dy, _, options = problem(dtype)
    dx = work.call(grad.logsumexp, dy[:, 0], x, **options)
    check(dx, options["theta"] * widen(dy[:, :1]) * reference.softmax(x, **options))


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("dtype", DTYPES)
def test_cross_entropy(work, dtype, smoothing):
    x, _, target, options = problem(dtype)
    target[1], weight = -100, np.linspace(0, 2, N)
    loss, dx = work.call(
        grad.cross_entropy, x, target, weight=weight, label_smoothing=smoothing, reduction="none", **options
    )
    right, live, theta = reference.answers(x, **options), options["where"], options["theta"]
    hot = np.arange(N) == target[:, None]
    q = weight * ((1 - smoothing) * hot + smoothing * live / total(live)) * (target >= 0)[:, None]
    check(loss, -total(q * np.where(live, right.log_softmax, 0))[:, 0])
    exact = theta * (right.softmax * (total(q) - q) + q * np.expm1(right.log_softmax))
    check(dx, exact, theta * (right.softmax * total(q) + q) if smoothing else 0)


def test_autograd_reaches_the_kernels(plans):
    x, _, target, _ = problem("float32")
    functions = [
        (lambda x: idealmax.softmax(x), lambda x: x.softmax(-1)),
        (lambda x: idealmax.log_softmax(x, temperature=2), lambda x: (x / 2).log_softmax(-1)),
        (lambda x: idealmax.logsumexp(x, 0), lambda x: x.logsumexp(0)),
        (lambda x: idealmax.log_prob(x, tensor(target)), lambda x: x.log_softmax(-1)[range(COUNT), target]),
        (
            lambda x: idealmax.cross_entropy(x, tensor(target)),
            lambda x: torch.nn.functional.cross_entropy(x, tensor(target)),
        ),
    ]
    for ours, theirs in functions:
        plans.clear()
        single, double = tensor(x).requires_grad_(), tensor(x).double().requires_grad_()
        ours(single).square().sum().backward()
        theirs(double).square().sum().backward()
        assert len(plans) == 2
        torch.testing.assert_close(single.grad, double.grad.float(), rtol=1e-5, atol=1e-5)


def test_a_bad_target_is_not_read(plans):
    """The public functions stop the device on such a target, but the kernel may have started by then."""
    x, _, _, _ = problem("float32")
    scores = Scores(tensor(x[:4]), (1,), None, False, None, None, "float32", "float32")
    target, ones = tensor(np.array([N, 2**40, -(2**40), 0])), tensor(np.ones(N))
    loss, dx = map(array, gpu.grad_cross_entropy(scores, ones[:4], target, ones, 0.0))
    assert np.isnan(loss[:2]).all()
    assert np.isnan(dx[:2]).all()
    assert loss[2] == 0
    assert not dx[2].any()
    check(loss[3], -reference.log_softmax(x[3])[0])
