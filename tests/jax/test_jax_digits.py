"""Under JAX's transformations too, gradients keep their digits and see the forward call's arguments."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact_gradients import LIKELY, assert_digits, overflowing

import idealmax

pytestmark = pytest.mark.usefixtures("quick_compiler")
# Each case is a program to compile, so those that take the same operations as another are left out.
REPEATS = (
    "softmax",
    "log_softmax",
    "top_k",
    "kl_divergence",
    "smoothing",
    "smoothing, low target",
    "kl, a large sum",
)
CASES = {name: case for name, case in (LIKELY | overflowing("float32")).items() if name not in REPEATS}


@pytest.mark.parametrize("path", ["quick_compiler", "in_xla"], ids=["kernels", "formulas"])
@pytest.mark.parametrize("name", CASES)
def test_relative_error(request, name, path):
    request.getfixturevalue(path)
    case = CASES[name]
    function = jax.value_and_grad(lambda x: case.scalar(x, jnp.array(case.second)))
    (value, dx), exact = jax.jit(function)(jnp.array(case.x)), case.exact("float32")
    assert_digits(dx, exact[1], "float32")
    if name not in LIKELY:
        assert_digits(value, exact[0], "float32", 8)


@pytest.mark.parametrize("name", ["log_softmax", "segment_log_softmax"])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_an_entry_that_overflows_is_not_dead(name, dtype):
    def loss(x):
        return -getattr(idealmax, name)(x, *[[0, 0, 0]] * (name != "log_softmax"), theta=2)[1:].sum()

    x = jnp.array([20, np.finfo(dtype).min, -np.inf], dtype)
    assert jax.jit(jax.grad(loss))(x).tolist() == [2, -2, 0]


def test_a_numpy_argument_may_be_refilled_before_the_backward_pass():
    space = np.zeros(67, bool)
    kept = space[-space.ctypes.data % 64 :][:3]  # aligned, so that JAX need not copy it
    kept[:] = [True, True, False]
    _, backward = jax.vjp(lambda x: idealmax.logsumexp(x, where=kept), jnp.zeros(3))
    kept[:] = [False, True, True]
    assert backward(1.0)[0].tolist() == [0.5, 0.5, 0]


@pytest.mark.parametrize(("option", "values"), [("where", [True] * 3), ("bias", [0, 0, np.nan])])
def test_masked_entries_are_excluded(option, values):
    options = {option: np.ma.array(values, mask=[0, 0, 1])}
    assert jax.jit(lambda x: idealmax.softmax(x, **options))(jnp.zeros(3)).tolist() == [0.5, 0.5, 0]
