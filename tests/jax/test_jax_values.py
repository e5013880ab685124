"""Values and errors on JAX arrays: eager, compiled and mapped."""

import numpy as np
import pytest
import reference
from portable import public_calls

import idealmax
from idealmax.adapters.jax.library import with_64_bits

jax = pytest.importorskip("jax")
jnp = jax.numpy


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.usefixtures("in_xla")
def test_edge_table(dtype):
    with with_64_bits(dtype == "float64"):
        public_calls.check_edge_table(jnp.asarray, np.asarray, dtype, reads_subnormals=False)


@pytest.mark.parametrize(
    "name",
    ["sample", "cross_entropy", "grad.cross_entropy", "grad.kl_divergence_y", "grad.segment_logsumexp"],
)
@pytest.mark.usefixtures("quick_compiler", "in_xla")
def test_eager_agrees_with_numpy(name):
    public_calls.check_agrees_with_numpy(public_calls.CALLS[name], jnp.asarray, np.asarray, jax.Array)


@pytest.mark.usefixtures("in_xla")
def test_a_new_temperature_is_used_whole_and_compiles_nothing(caplog):
    x = np.random.default_rng(0).normal(size=(4, 9)).astype(np.float32) * 3
    idealmax.softmax(held := jnp.asarray(x), temperature=2.0)
    with jax.log_compiles():
        reference.check("softmax", idealmax.softmax(held, temperature=0.07), x, temperature=0.07, bound=8)
    assert not caplog.records


@pytest.mark.usefixtures("quick_compiler")
def test_vmap_over_entries_and_theta():
    x, theta = np.random.default_rng(0).normal(size=(2, 4, 9)).astype(np.float32)
    y = jax.vmap(lambda row, theta: idealmax.softmax(row, theta=theta))(x, theta[:, 0])
    reference.check("softmax", y, x, theta=theta[:, :1], bound=8)


@pytest.mark.parametrize("path", ["quick_compiler", "in_xla"])
def test_types(request, path):
    request.getfixturevalue(path)
    assert idealmax.softmax(jnp.array([3, 5, 4], "uint8"))[1] == pytest.approx(0.6652409558)
    assert idealmax.logsumexp(jnp.zeros(3), dtype=jnp.bfloat16).dtype == jnp.bfloat16
    loss = idealmax.cross_entropy(jnp.zeros((20_000, 64), "float16"), jnp.zeros(20_000, int))
    assert (loss.dtype, loss) == ("float16", np.float16(np.log(64)))


@pytest.mark.usefixtures("quick_compiler", "in_xla")
def test_draws_reach_the_tail_and_the_upper_half():
    weights = jnp.log(jnp.full(200_000, 2e-8).at[0].set(1))
    assert 320 < np.count_nonzero(idealmax.sample(weights, size=100_000, rng=0)) < 480
    assert (
        0.47
        < np.mean(np.asarray(idealmax.sample(jnp.zeros(1000, "bfloat16"), size=4000, rng=0)) >= 500)
        < 0.53
    )


@pytest.mark.usefixtures("quick_compiler")
def test_a_sample_can_be_drawn_under_grad():
    dx = jax.grad(lambda x: idealmax.log_prob(x, idealmax.sample(x, rng=0)))(jnp.zeros(2))
    assert sorted(dx.tolist()) == [-0.5, 0.5]


@pytest.mark.parametrize(
    ("call", "good", "bad"),
    [
        (idealmax.log_prob, [0, 2], [[0, -1], [0, 3]]),
        (lambda x, t: idealmax.cross_entropy(x, t, reduction="none"), [0, -100], [[0, -1], [0, 3]]),
        (lambda x, t: idealmax.segment_logsumexp(x, t, num_segments=2), [0, 1], [[1, -1], [1, 2]]),
        (
            lambda x, t: idealmax.softmax(x, temperature=t),
            [[1.0], [2.0]],
            [[[1.0], [-2.0]], [[1.0], [np.nan]]],
        ),
    ],
    ids=["index", "target", "segment_ids", "temperature"],
)
@pytest.mark.usefixtures("quick_compiler")
def test_what_cannot_be_checked_under_jit_gives_nan(call, good, bad):
    @jax.jit
    def value_and_gradient(x, argument):
        y, back = jax.vjp(lambda x: call(x, argument), x)
        return y, back(jnp.ones_like(y))[0]

    x = jnp.zeros((2, 3))
    assert all(np.isfinite(result).all() for result in value_and_gradient(x, jnp.array(good)))
    for argument in map(jnp.array, bad):
        assert all(np.isnan(result[1]).all() for result in value_and_gradient(x, argument))
        with pytest.raises((IndexError, ValueError)):
            call(x, argument)


def test_constant_indices_are_read_under_jit():
    ids, target = jnp.array([1, 0, 1]), jnp.array([0, -100, 7])
    assert jax.eval_shape(lambda x: idealmax.segment_logsumexp(x, ids), jnp.zeros(3)).shape == (2,)
    with pytest.raises(IndexError, match="target holds 7"):
        jax.jit(lambda x: idealmax.cross_entropy(x, target))(jnp.zeros((3, 3)))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (jax.jit(idealmax.sample), TypeError, "sample cannot run under"),
        (jax.vmap(idealmax.sample), TypeError, "sample cannot run under"),
        (lambda x: jax.jit(lambda: idealmax.sample(x))(), TypeError, "sample cannot run under"),
        (lambda x: idealmax.softmax(x, out=x), TypeError, "immutable"),
        (lambda x: idealmax.softmax(x, dtype="float64"), TypeError, "jax_enable_x64"),
        (lambda x: idealmax.softmax(x + 1j), TypeError, "complex64"),
        (lambda x: idealmax.log_prob(x, np.array([0, 2**32 + 1])), IndexError, "4294967297"),
        (lambda x: jax.jit(idealmax.segment_softmax)(x, jnp.array([0, 1])), ValueError, "num_segments"),
        (jax.grad(lambda x: idealmax.grad.entropy(1.0, x).sum()), TypeError, "apply jax.grad twice"),
    ],
)
@pytest.mark.usefixtures("quick_compiler")
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        call(jnp.zeros((2, 3)))
