"""Eager calls on the CPU run the kernels."""

import numpy as np
import pytest
from core.layouts import assert_same_bits
from portable import public_calls

import idealmax
from idealmax.adapters.jax.library import with_64_bits

jax = pytest.importorskip("jax")
jnp = jax.numpy


@pytest.mark.parametrize("name", public_calls.CALLS)
def test_every_function_agrees_with_numpy(name):
    call, given = public_calls.CALLS[name], public_calls.arrays()
    got, wanted = call(jax.tree.map(jnp.asarray, given), theta=0.7), call(given, theta=0.7)
    assert jax.tree.structure(got) == jax.tree.structure(wanted)
    for ours, theirs in zip(*map(jax.tree.leaves, (got, wanted)), strict=True):
        assert isinstance(ours, jax.Array)
        assert ours.dtype == {"int64": "int32", "bool": "bool"}.get(theirs.dtype.name, "float32")
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("rows", [3, 1000])
def test_small_and_large_results_have_numpys_bits(rows, dtype):
    x = np.random.default_rng(0).normal(size=(rows, 333)).astype(dtype)
    got = idealmax.softmax(jnp.asarray(x), temperature=0.7, return_logsumexp=True)
    for ours, wanted in zip(got, idealmax.softmax(x, temperature=0.7, return_logsumexp=True), strict=True):
        assert isinstance(ours, jax.Array)
        assert_same_bits(ours, wanted)


@pytest.mark.parametrize("n", [4, 2**18])
def test_integers_give_jaxs_default_float(n):
    assert idealmax.softmax(jnp.zeros(n, "int32")).dtype == "float32"
    with with_64_bits():
        assert idealmax.softmax(jnp.zeros(n, "int32")).dtype == "float64"


@pytest.mark.parametrize("n", [4, 2**18])
def test_a_transfer_guard_does_not_object_and_both_arrays_can_be_donated(n):
    x = jnp.zeros(n)
    with jax.transfer_guard("disallow"):
        y = idealmax.softmax(x)
    assert (jax.jit(jnp.add, donate_argnums=1)(jax.jit(jnp.abs, donate_argnums=0)(x), y) == 1 / n).all()


def test_with_several_devices_a_result_stays_on_its_own(python):
    script = """
        import jax, idealmax
        second = jax.devices()[1]
        print(idealmax.logsumexp(jax.numpy.zeros(3, device=second)).device == second)
    """
    assert python(script, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu") == "True"
