"""Gradients and cross-entropy beside their formulas in long double.

A gradient is a difference, so its error is measured in ULPs of the terms that may cancel.
"""

import numpy as np
import pytest
import reference
import torch
from gpu.work import DEVICE, DTYPES, N, array, tensor
from reference import widen

import idealmax
from idealmax import grad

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


def test_autograd_reaches_the_kernels(launches):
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
        launches.clear()
        single, double = tensor(x).requires_grad_(), tensor(x).double().requires_grad_()
        ours(single).square().sum().backward()
        theirs(double).square().sum().backward()
        assert len(launches) == 2
        torch.testing.assert_close(single.grad, double.grad.float(), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("bad", [N, 2**40, -(2**40)])
def test_a_bad_target_stops_the_device(launches, python, bad):
    if DEVICE == "cpu":
        with pytest.raises(Exception, match="out of range"):
            idealmax.cross_entropy(torch.zeros(2, N), torch.tensor([0, bad]))
        return
    script = f"""
        import idealmax, torch
        try:
            idealmax.cross_entropy(torch.zeros(2, {N}).cuda(), torch.tensor([0, {bad}]).cuda()).item()
        except RuntimeError as error:
            print(error)
    """
    assert "device-side assert" in python(script)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize(("shape", "axis"), [((300, 7), 1), ((3, 600), 1), ((2, 5001), 1), ((3, 5, 70), 1)])
def test_reduced_losses(launches, reduction, shape, axis):
    rng = np.random.default_rng(5)
    x, weight = tensor(rng.standard_normal(shape, np.float32)), tensor(rng.random(shape[axis], np.float32))
    target = tensor(rng.integers(shape[axis], size=np.delete(shape, axis)))
    target[0] = -100
    for options in ({}, {"weight": weight, "label_smoothing": 0.125}):
        single, double = x.clone().requires_grad_(), x.double().requires_grad_()
        theirs = options | {"weight": weight.double()} if options else {}
        exact = torch.nn.functional.cross_entropy(double, target, reduction=reduction, **theirs)
        loss = idealmax.cross_entropy(single, target, axis, reduction=reduction, **options)
        (3 * exact + 3 * loss).backward()
        both = grad.cross_entropy(x, target, axis, reduction=reduction, dy=3.0, **options)
        for value, dx in ((loss, single.grad), both):
            check(array(value), array(exact))
            check(array(dx), array(double.grad), array(double.grad.abs().max()))


def test_a_mean_over_no_targets(launches):
    loss, dx = grad.cross_entropy(tensor(np.ones((2, N), np.float32)), tensor(np.array([-100, -100])))
    assert loss == 0
    assert not dx.any()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_gap_past_the_range_whose_share_of_the_loss_fits(work, dtype):
    x = np.full((2, N), -(2.0**127), dtype)
    x[:, 0] = 0
    loss = work.call(idealmax.cross_entropy, x, np.array([0, 0]), label_smoothing=0.125, temperature=0.25)
    check(loss, np.array(2.0**126 * (N - 1) / N))


def test_a_nearly_certain_entry_keeps_its_digits(work):
    x = np.random.default_rng(6).uniform(-1, 1, (2, N)).astype(np.float32)
    x[:, 20] = 30
    dy, right = (0.7 * (x == 30)).astype(np.float32), reference.answers(x)
    miss = -np.expm1(right.log_softmax[:, 20]) * widen(dy[:, 20])
    check(work.call(grad.softmax, dy, idealmax.softmax(x))[:, 20], miss * right.softmax[:, 20])
    from_log = work.call(grad.log_softmax, dy, idealmax.log_softmax(x))[:, 20]
    np.testing.assert_allclose(from_log, miss.astype(float), rtol=2e-6)  # y itself is rounded at about 30
