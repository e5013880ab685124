"""z_loss, log_prob's indices, entropy and the output layer on the GPU's kernels."""

import numpy as np
import pytest
import reference
import torch
from gpu.work import DEVICE, N, array, tensor, tensors
from losses import plain

import idealmax
from idealmax import grad

INF, NAN = np.inf, np.nan


def logits():
    """The first slice has a nearly certain entry, and the second a dead one."""
    x = 3 * np.random.default_rng(0).standard_normal((6, N), np.float32)
    x[0, 20], x[1, 3] = 40, -INF
    return x


def assert_gradient(got, exact):
    assert (np.abs(got - exact) <= 32 * 2.0**-23 * np.abs(exact).max(1, keepdims=True)).all()


def test_z_loss(work):
    x, target = logits(), np.array([20, 0, -100, 40, 1, 2])
    loss, dx = work.call(grad.cross_entropy, x, target, z_loss=0.03, theta=0.7, reduction="none")
    right, hot = reference.answers(x, theta=0.7), np.arange(N) == target[:, None]
    wanted = (0.03 * right.logsumexp**2 - np.where(hot, right.log_softmax, 0).sum(1)) * (target >= 0)
    assert reference.ulps(loss, wanted).max() <= 16
    assert_gradient(
        dx, 0.7 * (right.softmax * (1 + 0.06 * right.logsumexp[:, None]) - hot) * (target >= 0)[:, None]
    )


def test_entropy(work):
    x = logits()
    for theta in (-0.7, 1.0):
        p, logp, *_ = reference.answers(x, theta=theta)
        logp = np.where(p == 0, 0, logp)
        entropy = -(p * logp).sum(1)
        np.testing.assert_allclose(
            work.call(idealmax.entropy, x, theta=theta), entropy.astype(float), rtol=2e-6
        )
        dx = work.call(grad.entropy, np.full(6, 2, np.float32), x, theta=theta)
        assert_gradient(dx, -2 * theta * p * (logp + entropy[:, None]))


def test_entropy_at_the_edges(work):
    x = np.full((4, N), -INF, np.float32)
    x[1, [0, 40]], x[2, 30], x[3, :2] = INF, NAN, (3e38, -3e38)
    np.testing.assert_allclose(work.call(idealmax.entropy, x), [0, np.log(2), NAN, 0], rtol=1e-6)
    wanted = np.where(np.isnan(x).any(1, keepdims=True), NAN, np.zeros_like(x))
    np.testing.assert_allclose(work.call(grad.entropy, np.ones(4, np.float32), x), wanted, atol=1e-7)


@pytest.mark.parametrize("several", [False, True])
def test_log_prob_ignores_an_index_and_takes_several(launches, several):
    x, index = logits(), np.array([[20, 20, 7], [3, 1, 2], [7, 7, 7], [7, 0, 5], [1, 2, 3], [40, 0, 7]])
    x[2, 0], index = NAN, index if several else index[:, 0]
    given = tensor(x).requires_grad_()
    y = idealmax.log_prob(given, tensor(index), ignore_index=7)
    y.backward(torch.ones_like(y))
    assert launches
    x = x.astype(np.float64)
    assert reference.ulps(array(y), idealmax.log_prob(x, index, ignore_index=7)).max() <= 4
    assert_gradient(array(given.grad), grad.log_prob(1.0, x, index, ignore_index=7))


def learning(dtype):
    given = tensors(plain.problem(dtype))
    return given, [given[name].requires_grad_() for name in plain.LEARNED]


@pytest.mark.parametrize("name", ["plain", "everything"])
def test_the_output_layer_launches_once_for_each_block(launches, name):
    (given, learned), options = learning("float32"), plain.OPTIONS[name]
    loss = idealmax.linear_cross_entropy(**given, **tensors(options), block_size=5)
    found = loss, *torch.autograd.grad(1.5 * loss, learned)
    plain.check(found, plain.plain(plain.problem("float32"), options, 1.5), "float32")
    assert len(launches) == 3


def test_the_output_layer_with_entropy(launches):
    (given, learned), dy = (
        learning("float32"),
        np.random.default_rng(1).random((2, *plain.TOKENS), np.float32),
    )
    y = idealmax.linear_log_prob(index=given.pop("target"), **given, ignore_index=-100, return_entropy=True)
    found = *y, *torch.autograd.grad(y, learned, list(tensor(dy)))
    plain.check(found, plain.plain(plain.problem("float32"), {}, *dy), "float32")
    assert len(launches) == 4


def test_the_output_layer_under_autocast(launches):
    given, learned = learning("float32")
    with torch.autocast(DEVICE, torch.bfloat16):
        loss = idealmax.linear_cross_entropy(**given, block_size=8)
    wanted = plain.plain(plain.problem("float32"), {}, 1.0)
    for got, right in zip((loss, *torch.autograd.grad(loss, learned)), wanted, strict=True):
        torch.testing.assert_close(got.cpu(), right.float(), rtol=0.02, atol=0.01)
