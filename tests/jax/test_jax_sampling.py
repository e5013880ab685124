"""sample with JAX's keys, on the kernels and in the formula."""

from functools import partial

import numpy as np
import pytest
from filtering import check_fit, filtered, kept, language_like

import idealmax
from idealmax.core.draws import as_words

jax = pytest.importorskip("jax")
jnp = jax.numpy

X = language_like(3, 300)
FILTERS = {"top_k": 40, "top_p": 0.9}


@pytest.fixture(params=["kernels", "formula"])
def path(request):
    if request.param == "formula":
        request.getfixturevalue("in_xla")


def test_jitted_draws_fit(path):
    def step(x, key):
        return idealmax.sample(x, size=5000, rng=key, return_log_prob=True, **FILTERS), idealmax.top_mask(
            x, **FILTERS
        )

    (drawn, log_prob), mask = jax.jit(step)(X, jax.random.key(0))
    for row, x in enumerate(X):
        np.testing.assert_array_equal(mask[row], kept(x, **FILTERS))
        check_fit(np.asarray(drawn[row]), p := filtered(x, **FILTERS))
        np.testing.assert_allclose(log_prob[row], np.log(p[drawn[row]]), 1e-6)


def test_a_key_draws_the_same_under_every_transformation(quick_compiler):
    keys, x = jax.random.split(jax.random.key(1), 3), jnp.asarray(X)
    draw = lambda x, key: idealmax.sample(x, size=9, temperature=2.0, rng=key)  # noqa: E731
    alone = np.stack([draw(row, key) for row, key in zip(x, keys, strict=True)])
    assert len(np.unique(alone)) > 9
    np.testing.assert_array_equal(jax.vmap(draw)(x, keys), alone)
    np.testing.assert_array_equal(
        jax.lax.scan(lambda _, pair: (None, draw(*pair)), None, (x, keys))[1], alone
    )
    np.testing.assert_array_equal(draw(x, keys), alone)
    np.testing.assert_array_equal(jax.jit(partial(draw, x[0], jax.random.key_data(keys[0])))(), alone[0])


def test_a_rare_entry_has_its_share_of_the_numbers(path, monkeypatch):
    """Between two likely entries, where float32 can tell neither the numbers nor the running sums apart."""
    x = jnp.log(jnp.array([1, 0, 2.0**-36, 2.0**-36, 0, 1], jnp.float32))
    uniforms = 0.5 + np.linspace(-4, 4, 8000) * 2.0**-37
    monkeypatch.setattr("idealmax.adapters.jax.keys.words", lambda *_: as_words(uniforms))
    drawn = idealmax.sample(x, size=8000, rng=jax.random.key(0))
    np.testing.assert_allclose(np.bincount(drawn), [3000, 0, 1000, 1000, 0, 3000], 0.01)


def test_numpys_generators_give_numpys_draws(path):
    x = language_like(3, 5000)
    results = (idealmax.sample(a, size=500, temperature=2.0, rng=0) for a in (x, jnp.asarray(x)))
    assert np.mean(np.equal(*results)) > 0.995


def test_a_bad_slice_or_setting_under_jit_draws_minus_one(path, quick_compiler):
    x = jnp.array([[0, jnp.nan], [-jnp.inf, -jnp.inf], [0, 1], [0, 1]])
    draw = jax.jit(
        lambda x, top_p: idealmax.sample(x, top_p=top_p, rng=jax.random.key(0), return_log_prob=True)
    )
    drawn, log_prob = draw(x, jnp.array([1, 1, 7, 0.5]))
    assert drawn.tolist() == [-1, -1, -1, 1]
    np.testing.assert_array_equal(log_prob, [np.nan, np.nan, np.nan, 0])


def test_neither_the_mask_nor_the_log_prob_has_a_gradient(quick_compiler):
    def loss(x):
        drawn, log_prob = idealmax.sample(x, top_k=2, rng=jax.random.key(0), return_log_prob=True)
        return log_prob + idealmax.log_prob(x, drawn, where=idealmax.top_mask(x, top_k=2))

    assert sorted(jax.jit(jax.grad(loss))(jnp.array([1.0, 0.0, 1.0])).tolist()) == [-0.5, 0, 0.5]


def test_keys_of_another_shape_are_named():
    with pytest.raises(ValueError, match=r"rng has keys of shape \(2,\)"):
        idealmax.sample(jnp.asarray(X), rng=jax.random.split(jax.random.key(0)))
