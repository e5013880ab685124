"""JAX's derivatives against differences of the NumPy results in long double, and at the edges."""

from math import inf, log, nan

import numpy as np
import pytest
from portable import public_calls

import idealmax
from idealmax import special
from idealmax.adapters.jax.library import with_64_bits

jax = pytest.importorskip("jax")
jnp = jax.numpy
pytestmark = pytest.mark.usefixtures("quick_compiler")

STEP = np.longdouble(2.0**-16)
CALLS = public_calls.FORWARD | {
    "weighted": lambda a, theta, bias, where: special.logsumexp(a["x"], 0, a["full"] - 0.6, return_sign=True)
}


@pytest.mark.parametrize("name", CALLS)
def test_value_first_and_second_order_in_every_operand(name):
    """Along random directions in x, θ, bias and the real arguments at once; with ties, a mask and −inf."""
    rng = np.random.default_rng(1)
    given = public_calls.arrays("float64")
    given["x"][0, 2] = 1.0
    given["x"][3, 2] = 0.9 if name == "top_k" else 1.0  # a tie among its picks is a kink
    where = np.arange(15).reshape(5, 3) != 6
    point = {key: given[key] for key in ("x", "full", "weight")}
    point |= {"theta": np.array([[0.7, -1.3, 2.0]]), "bias": np.full((5, 1), 0.25)}
    u, v = ({key: rng.normal(size=a.shape) for key, a in point.items()} for _ in range(2))
    if name == "soft_cross_entropy":
        given["x"][1, 1], where = 0.5, None  # a dead target's loss is infinite

    def loss(point, xp):
        y = CALLS[name](given | point, theta=point["theta"], bias=point["bias"], where=where)
        y = y[0] if isinstance(y, tuple) else y
        return xp.sum(xp.where(xp.isfinite(y), y, 0) * np.cos(np.arange(y.size)).reshape(y.shape))

    def moved(a, b):
        return loss({key: point[key] + STEP * (a * u[key] + b * v[key]) for key in point}, np)

    def along(direction, gradient):
        return sum(np.vdot(direction[key], gradient[key]) for key in point)

    with with_64_bits():
        both = jax.jit(lambda point, v: jax.jvp(jax.value_and_grad(lambda p: loss(p, jnp)), (point,), (v,)))
        (value, gradient), (_, curvature) = jax.tree.map(np.asarray, both(point, v))
    assert value == pytest.approx(float(moved(0, 0)), rel=1e-12)
    second = (moved(1, 1) - moved(1, -1) - moved(-1, 1) + moved(-1, -1)) / (4 * STEP**2)
    assert along(u, gradient) == pytest.approx(float((moved(1, 0) - moved(-1, 0)) / (2 * STEP)), rel=1e-6)
    assert along(u, curvature) == pytest.approx(float(second), rel=1e-5, abs=1e-7)
    assert name == "soft_cross_entropy" or gradient["x"][1, 1] == curvature["x"][1, 1] == 0


def close(got, wanted):
    np.testing.assert_allclose(got, wanted, rtol=1e-6)


def test_large_ties():
    x = jnp.full(3, 3e8)
    close(jax.grad(idealmax.logsumexp)(x), [1 / 3] * 3)
    close([idealmax.entropy(x), idealmax.cross_entropy(x, 0)], log(3))


def test_dead_entries():
    x = jnp.array([2, -inf, 0])
    close(idealmax.cross_entropy(x, [0.75, 0, 0.25]), 0.626928011)
    value, dx = jax.value_and_grad(idealmax.entropy)(x)
    close(value, 0.3653338551)
    close(dx, [-0.209987171, 0, 0.209987171])


@pytest.mark.parametrize("ignored", [-inf, nan])
def test_an_ignored_row(ignored):
    loss = jax.value_and_grad(lambda x, t: idealmax.cross_entropy(x, [0, -100], temperature=t), (0, 1))
    value, (dx, dt) = loss(jnp.array([[2, 0], [ignored, ignored]]), 1.0)
    close([value, dt], [0.126928011, 0.238405844])
    close(dx, [[-0.119202922, 0.119202922], [0, 0]])


@pytest.mark.parametrize("offset", [0, 1e6])
def test_gradient_to_theta(offset):
    x = jnp.array([1, -inf, 0]) + offset
    close(jax.grad(lambda theta: idealmax.softmax(x, theta=theta)[0])(2.0), 0.1049935854)


def test_edges_of_the_maps():
    x = jnp.array([[25, 2, -inf], [-inf, -inf, -inf], [1, nan, -inf], [-3, inf, 4]])
    dy = jnp.array([[1, 0, nan]] * 2 + [[1, 0, 0]] * 2)
    tiny = 1.026187963e-10
    # An entry beside +inf is live, so its log-probability has a gradient, as in `log_prob`.
    for function, beside_inf in ((idealmax.softmax, [0, 0, 0]), (idealmax.log_softmax, [1, -1, 0])):
        close(jax.vjp(function, x)[1](dy)[0], [[tiny, -tiny, 0], [0] * 3, [nan] * 3, beside_inf])
    close(jax.grad(lambda x: idealmax.softmax(x, temperature=0.0)[0])(x[0]), 0)


def test_forward_mode_reverse_twice_and_vmap():
    x = np.array([[0, 0, -inf], [1, 2, 4]], np.float32)
    p = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    wanted = p[:, :, None] * (np.eye(3) - p[:, None, :])
    for matrix in (jax.jacfwd(idealmax.softmax), jax.jacrev(jax.grad(idealmax.logsumexp))):
        np.testing.assert_allclose(jax.jit(jax.vmap(matrix))(x), wanted, rtol=1e-5)


def test_a_gradient_keeps_its_operands_type():
    dx = jax.grad(lambda x: idealmax.log_softmax(x, theta=2)[0])(jnp.zeros(2, "bfloat16"))
    assert (dx.dtype, dx.tolist()) == ("bfloat16", [1, -1])
