"""Several indices and `ignore_index` in log_prob, `z_loss`, and js_divergence, on kernels and formulas."""

import array_api_strict
import dask.array as da
import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import reference
import torch

import idealmax
from idealmax import grad

INF, NAN = np.inf, np.nan
PATHS = {"kernel": np.asarray, "formula": array_api_strict.asarray}
each_path = pytest.mark.parametrize("put", PATHS.values(), ids=PATHS)


def get(result):
    return (
        np.from_dlpack(result)
        if isinstance(result, type(array_api_strict.asarray(0)))
        else np.asarray(result)
    )


def logits(shape, dtype="float32", spread=4, seed=0):
    return (spread * np.random.default_rng(seed).normal(size=shape)).astype(dtype)


def assert_gradient(got, exact, least=1):
    """Within 32 epsilons of the slice's largest entry, or of `least`."""
    scale = np.maximum(np.abs(exact).max(-1, keepdims=True), least)
    assert (np.abs(got - exact) <= 32 * np.finfo(got.dtype).eps * scale).all()


@pytest.mark.parametrize(
    ("path", "n", "axis"), [("kernel", 7, 1), ("kernel", 300, 0), ("kernel", 20_000, 1), ("formula", 7, 0)]
)
def test_several_indices(path, n, axis):
    x, dy, put = logits((20, n)), logits((20, 9), seed=1), PATHS[path]
    index = np.random.default_rng(2).integers(n, size=(20, 9))
    index[:, 1], index[:, 2], index[3] = index[:, 0], -100, -100
    counted, right = index >= 0, reference.answers(x, temperature=0.7)

    def call(function, *arrays):
        laid = (put(np.ascontiguousarray(np.moveaxis(array, 1, axis))) for array in arrays)
        return np.moveaxis(get(function(*laid, axis, ignore_index=-100, temperature=0.7)), axis, 1)

    wanted = np.take_along_axis(right.log_softmax, index * counted, 1) * counted
    assert reference.ulps(call(idealmax.log_prob, x, index), wanted).max() <= 4
    g = np.zeros(x.shape)
    np.add.at(g, (np.arange(20)[:, None], index * counted), dy * counted)
    exact = (g - right.softmax * g.sum(1, keepdims=True)) / 0.7
    assert_gradient(call(grad.log_prob, dy, x, index), exact, np.abs(dy).max(1, keepdims=True))


@each_path
@pytest.mark.parametrize("several", [False, True])
def test_an_ignored_index_gives_nothing_even_in_a_nan_slice(put, several):
    x = put(np.float32([[NAN, 0, 0], [NAN, 0, 0], [0, -INF, 0], [40, 0, -INF]]))
    index = np.array([2, 0, 1, 0])[:, None] if several else np.array([2, 0, 1, 0])
    y = get(idealmax.log_prob(x, index, ignore_index=2))
    np.testing.assert_allclose(y.ravel(), [0, NAN, -INF, -np.exp(-40)], rtol=1e-6)
    wanted = [[0, 0, 0], [NAN] * 3, [-0.5, 0, -0.5], [np.exp(-40), -np.exp(-40), 0]]
    np.testing.assert_allclose(get(grad.log_prob(1.0, x, index, ignore_index=2)), wanted, rtol=1e-6)


@each_path
def test_the_shapes_of_several_indices(put):
    x = put(logits((4, 3)))
    np.testing.assert_array_equal(get(idealmax.log_prob(x, [[2, 0]]))[:, 1], get(idealmax.log_prob(x, 0)))
    none = np.zeros((4, 0), int)
    assert idealmax.log_prob(x, none).shape == (4, 0)
    assert not get(grad.log_prob(1.0, x, none)).any()
    with pytest.raises(ValueError, match="must match except along axis"):
        idealmax.log_prob(x, [[0], [1]])
    with pytest.raises(IndexError, match="must be below 3"):
        idealmax.log_prob(x, [[-100, 3]], ignore_index=-100)
    with pytest.raises(TypeError, match="ignore_index must be an int"):
        idealmax.log_prob(x, 0, ignore_index=0.5)


@pytest.mark.parametrize(
    ("path", "n", "kind"),
    [
        ("kernel", 7, "plain"),
        ("kernel", 20_000, "plain"),
        ("kernel", 7, "smoothed"),
        ("formula", 7, "smoothed"),
    ],
)
def test_z_loss(path, n, kind):
    x, rng, put = logits((20, n)), np.random.default_rng(1), PATHS[path]
    target, weight, share = rng.integers(n, size=20), rng.random(n), 0.1 * (kind == "smoothed")
    target[0], right = -100, reference.answers(x, theta=0.7)
    options = {"weight": weight, "label_smoothing": share, "z_loss": 0.03, "theta": 0.7}
    q = weight * ((1 - share) * (np.arange(n) == target[:, None]) + share / n)
    wanted = (0.03 * right.logsumexp**2 - (q * right.log_softmax).sum(1)) * (target >= 0)
    assert (
        reference.ulps(get(idealmax.cross_entropy(put(x), target, reduction="none", **options)), wanted).max()
        <= 16
    )
    (loss, dx), divisor = map(get, grad.cross_entropy(put(x), target, **options)), weight[target[1:]].sum()
    assert reference.ulps(loss, wanted.sum() / divisor) <= 16
    exact = (right.softmax * (q.sum(1) + 0.06 * right.logsumexp)[:, None] - q) * (target >= 0)[:, None]
    assert_gradient(dx, 0.7 * exact / divisor, 0.7 / divisor)


@each_path
def test_z_loss_at_the_edges(put):
    x = put(np.float32([[NAN, 0, 0], [NAN, 0, 0], [-INF] * 3, [INF, 0, -INF], [1e20, 0, -INF]]))
    loss, dx = map(get, grad.cross_entropy(x, [-100, 0, 0, 0, 0], z_loss=1e-4, reduction="none"))
    np.testing.assert_allclose(loss, [0, NAN, INF, INF, 1e36], rtol=1e-6)
    np.testing.assert_allclose(dx, [[0] * 3, [NAN] * 3, [0] * 3, [INF, 0, 0], [2e16, 0, 0]], rtol=1e-6)


def test_the_largest_state_fits_where_slices_are_split():
    x, target = logits((1, 20_000), "float64"), np.full((1, 20_000), 1 / 20_000)
    dx = grad.cross_entropy(x, target, label_smoothing=0.1)[1]
    assert_gradient(dx, reference.softmax(x) - target)


def exact_js(x, y, beta):
    """The divergence of one slice and its gradients for x and y, from mpmath."""
    with mpmath.workdps(60):
        p, q = (np.array([mpmath.exp(float(v)) for v in z]) for z in (x, y))
        p, q, shares = p / p.sum(), q / q.sum(), (mpmath.mpf(beta), 1 - mpmath.mpf(beta))
        m, total, gradients = p * shares[0] + q * shares[1], 0, []
        for own, share in zip((p, q), shares, strict=True):
            ratio = np.array([mpmath.log(a / b) if a else 0 for a, b in zip(own, m, strict=True)])
            total += share * (own @ ratio)
            gradients.append((own * (ratio - own @ ratio) * share).astype(float))
        return float(total), *gradients


@each_path
@pytest.mark.parametrize(
    ("dtype", "relative", "absolute"), [("float32", 1e-5, 1e-8), ("float64", 1e-13, 1e-16)]
)
def test_js_divergence_from_equal_to_disjoint(put, dtype, relative, absolute):
    rng = np.random.default_rng(0)
    spreads, distances = (a.reshape(-1, 1) for a in np.meshgrid([0.1, 3, 60], [0, 1e-6, 1e-3, 0.05, 1, 300]))
    x = (spreads * rng.normal(size=(len(spreads), 6))).astype(dtype)
    y = (x + distances * rng.normal(size=x.shape)).astype(dtype)
    x[::5, 0] = y[::4, 1] = -INF
    for beta in (0.5, 1e-6, 0.9):
        value, *gradients = map(
            np.array, zip(*(exact_js(a, b, beta) for a, b in zip(x, y, strict=True)), strict=True)
        )
        got = get(idealmax.js_divergence(put(x), put(y), beta=beta))
        assert (got >= 0).all()
        np.testing.assert_allclose(got, value, rtol=relative, atol=absolute)
        for wrt, exact in zip("xy", gradients, strict=True):
            assert_gradient(get(grad.js_divergence(1.0, put(x), put(y), beta=beta, wrt=wrt)), exact)


def test_js_divergence_of_long_slices():
    x, y = logits((2, 20_000)), logits((2, 20_000), seed=1)
    p, q = (reference.softmax(z, theta=-0.5).astype(float) for z in (x, y))
    m = 0.25 * p + 0.75 * q
    wanted = (0.25 * p * np.log(p / m) + 0.75 * q * np.log(q / m)).sum(1)
    np.testing.assert_allclose(idealmax.js_divergence(x, y, beta=0.25, theta=-0.5), wanted, rtol=1e-6)


def test_js_divergence_in_a_half_type():
    x = logits((2000, 5), "bfloat16", 1)
    y = (x + logits(x.shape, spread=0.02, seed=1)).astype(x.dtype)
    wanted = idealmax.js_divergence(x.astype("f8"), y.astype("f8"))
    assert reference.ulps(idealmax.js_divergence(x, y), wanted, 1e-6).max() <= 1


@each_path
def test_js_divergence_at_the_edges(put):
    x = put(np.float32([[0, -INF], [-INF, -INF], [-INF, -INF], [INF, 0], [0, 0], [40, 0]]))
    y = put(np.float32([[-INF, 0], [-INF, -INF], [0, 0], [INF, 5], [NAN, 0], [0, 0]]))
    value, certain, _ = exact_js([40, 0], [0, 0], 0.5)
    wanted = [np.log(2), 0, np.log(2) / 2, 0, NAN, value]
    np.testing.assert_allclose(get(idealmax.js_divergence(x, y)), wanted, rtol=1e-6)
    wanted = [[0, 0]] * 4 + [[NAN, NAN], certain]
    np.testing.assert_allclose(get(grad.js_divergence(1.0, x, y)), wanted, rtol=1e-5)


@pytest.mark.parametrize(
    ("function", "name", "values"),
    [(idealmax.js_divergence, "beta", [0, 1, NAN]), (idealmax.cross_entropy, "z_loss", [-1e-4, INF, NAN])],
)
def test_bad_numbers(function, name, values):
    for value in [*values, "0.5"]:
        with pytest.raises(TypeError if value == "0.5" else ValueError, match=name):
            function([0.0, 1.0], [1.0, 0.0], **{name: value})


SEVERAL = np.array([[0, 3, 3, 1], [-100, 2, 0, 0], [-100] * 4])
CALLS = {
    "several": lambda x, y, **o: idealmax.log_prob(x, SEVERAL, ignore_index=-100, **o),
    "ignoring": lambda x, y, **o: idealmax.log_prob(x, SEVERAL[:, 0], ignore_index=-100, **o),
    "z_loss": lambda x, y, **o: idealmax.cross_entropy(x, SEVERAL[:, 1], z_loss=0.1, **o),
    "soft z_loss": lambda x, y, **o: idealmax.cross_entropy(x, abs(y), z_loss=0.1, reduction="none", **o),
    "js": lambda x, y, **o: idealmax.js_divergence(x, y, beta=0.3, **o),
}


@pytest.mark.parametrize("name", CALLS)
def test_autograd_agrees_with_differences_and_with_jax(name):
    x, y = logits((3, 4), "float64", 1), logits((3, 4), "float64", 1, seed=1)

    def function(x, y, theta):
        return CALLS[name](x, y, theta=theta)

    tensors = [torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in (x, y, 0.8)]
    assert torch.autograd.gradcheck(function, tensors, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, tensors, fast_mode=True)
    wanted = torch.autograd.grad(function(*tensors).sum(), tensors, materialize_grads=True)
    found = jax.jit(jax.grad(lambda *a: function(*a).sum(), (0, 1, 2)))(*map(jnp.asarray, (x, y, 0.8)))
    for got, right in zip(found, wanted, strict=True):
        np.testing.assert_allclose(got, right.detach(), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", [name for name in CALLS if name != "js"])
def test_slices_that_span_chunks(name):
    x, y = logits((3, 4), "float64"), logits((3, 4), "float64", seed=1)
    np.testing.assert_allclose(
        CALLS[name](da.from_array(x, (2, 3)), y).compute(), CALLS[name](x, y), rtol=1e-14
    )


def test_a_traced_index_out_of_range_spoils_its_slice():
    y = jax.jit(idealmax.log_prob)(jnp.zeros((2, 4)), jnp.array([[0, 4], [1, 2]]))
    np.testing.assert_allclose(y, [[NAN, NAN], [-np.log(4)] * 2], rtol=1e-6)
