"""The output layer on each library, beside the plain formula, which PyTorch differentiates in float64."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from losses.plain import LEARNED, OPTIONS, TOKENS, V, check, plain, problem

import idealmax
from idealmax import grad


def with_numpy(given, options, dy):
    return grad.linear_cross_entropy(**given, **options, dy=dy)


def tensors(given):
    return {
        name: torch.tensor(v, requires_grad=name in LEARNED) if isinstance(v, np.ndarray) else v
        for name, v in given.items()
    }


def with_torch(given, options, dy, function=idealmax.linear_cross_entropy):
    given = tensors(given)
    y = function(**given, **tensors(options))
    return y, *torch.autograd.grad(y, [given[name] for name in LEARNED], torch.tensor(dy, dtype=y.dtype))


def with_jax(given, options, dy):
    @jax.jit
    def run(learned, target):
        y, pullback = jax.vjp(lambda a: idealmax.linear_cross_entropy(**a, target=target, **options), learned)
        return y, *map(pullback(jnp.asarray(dy, y.dtype))[0].get, LEARNED)

    return run({name: given[name] for name in LEARNED}, given["target"])


CASES = [(run, name, "float64") for run in (with_numpy, with_torch) for name in OPTIONS]
CASES += [(run, "everything", "float32") for run in (with_numpy, with_torch, with_jax)]


@pytest.mark.parametrize(("run", "name", "dtype"), [*CASES, (with_jax, "per token", "float32")])
def test_values_and_gradients(run, name, dtype):
    given, options = problem(dtype), OPTIONS[name]
    dy = np.linspace(-1, 2, 14).reshape(TOKENS) if options.get("reduction") == "none" else 1.5
    check(run(given, options | {"block_size": 4}, dy), plain(given, options, dy), dtype)


@pytest.mark.parametrize("shape", [(), (1,), (*TOKENS, V), (2, 1, V), (7, 1)])
@pytest.mark.parametrize("run", [with_numpy, with_torch])
def test_a_bias_of_any_shape(run, shape):
    given = problem("float64") | {"bias": np.random.default_rng(1).normal(size=shape)}
    check(run(given, {"z_loss": 0.1, "block_size": 4}, 1.0), plain(given, {"z_loss": 0.1}, 1.0), "float64")


@pytest.mark.parametrize("library", ["numpy", "torch", "jax"])
def test_log_prob_and_entropy_both_carry_gradients(library):
    dtype = "float32" if library == "jax" else "float64"
    given, dy = problem(dtype), np.random.default_rng(2).normal(size=(2, *TOKENS)).astype(dtype)
    given["h"][0, 1] = np.nan  # an ignored token
    wanted = plain(given | {"h": np.nan_to_num(given["h"])}, {"softcap": 3.0, "theta": 2.0}, *dy)
    options = {
        "index": given.pop("target"),
        "softcap": 3.0,
        "theta": 2.0,
        "ignore_index": -100,
        "block_size": 7,
    }

    def function(h, w, bias):
        return idealmax.linear_log_prob(h, w, bias=bias, return_entropy=True, **options)

    if library == "numpy":
        y, gradients = function(**given), grad.linear_log_prob(dy[0], d_entropy=dy[1], **given, **options)
    elif library == "torch":
        y = function(**(given := tensors(given)))
        gradients = torch.autograd.grad(y, list(given.values()), list(torch.tensor(dy)))
    else:
        y, pullback = jax.vjp(function, *given.values())
        gradients = pullback(tuple(dy))
    check((*y, *gradients), wanted, dtype)


def test_long_rows_become_their_gradient_in_place(set_threads):
    """Threads share each row, and the target's entry is written over by one while another needs it."""
    set_threads(2)
    rng = np.random.default_rng(3)
    h, w = rng.normal(size=(3, 4)).astype("f4"), rng.normal(size=(40_001, 4)).astype("f4")
    given = {"h": h, "w": w, "bias": np.zeros(len(w), "f4"), "target": np.array([0, 20_000, 40_000])}
    for options in ({}, {"label_smoothing": 0.1}):
        check(with_numpy(given, options, 1.0), plain(given, options, 1.0), "float32")


def test_the_logits_are_never_held_whole():
    rng = np.random.default_rng(4)
    h, w = rng.normal(size=(1536, 4)).astype("f4"), rng.normal(size=(40_001, 4)).astype("f4")
    grad.linear_cross_entropy(h[:2], w, [0, 1])
    tracemalloc.start()
    try:
        grad.linear_cross_entropy(h, w, np.arange(len(h)))
        assert tracemalloc.get_traced_memory()[1] < 100 * 2**20  # the logits would take 234 MiB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("run", [with_numpy, with_torch])
@pytest.mark.parametrize("tokens", [0, 3])
def test_no_token_counts(run, tokens):
    given = problem("float64") | {"h": np.full((tokens, 5), np.nan), "target": np.full(tokens, -100)}
    for result, like in zip(run(given, {}, 1.0), [0, *map(given.get, LEARNED)], strict=True):
        np.testing.assert_array_equal(torch.as_tensor(result).detach(), np.zeros_like(like), strict=False)


def test_one_token_and_integers():
    wanted = idealmax.log_prob([2.0, 3.0], 1)
    assert idealmax.linear_log_prob([1, 1], [[2, 0], [0, 3]], 1) == wanted
    assert idealmax.linear_cross_entropy([1, 1], [[2, 0], [0, 3]], 1, reduction="none") == -wanted


def test_a_second_backward_and_a_frozen_matrix():
    given = tensors(problem("float64"))
    loss = idealmax.linear_cross_entropy(**given | {"w": given["w"].detach()})
    wanted = plain(problem("float64"), {}, 3.0)[1]
    for _ in range(2):
        check(torch.autograd.grad(3 * loss, given["h"], retain_graph=True), [wanted], "float64")


@pytest.mark.parametrize("name", ["plain", "per token"])
def test_torch_compile(name):
    given, options = problem("float64"), OPTIONS[name]
    dy = np.ones(TOKENS) if options else 2.0
    compiled = torch.compile(idealmax.linear_cross_entropy, fullgraph=True, backend="aot_eager")
    check(with_torch(given, options, dy, compiled), plain(given, options, dy), "float64")


def test_the_operator_describes_its_results():
    h, w, bias, target = tensors(problem("float32")).values()
    settings = (False, False, -100, 0.0, 0.0, "mean", None, None, "bfloat16", "float32")
    arguments = (h, w, bias, target, *[None] * 6, [True] * 3, *settings)
    checks = ("test_schema", "test_faketensor", "test_autograd_registration")
    torch.library.opcheck(torch.ops.idealmax.output_layer, arguments, test_utils=checks)


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_autocast_sums_in_float32_and_lets_loss_scaling_through(half):
    """In a half type the second token would vanish from the sum, and in float16 the unscaled gradient."""
    h = torch.tensor([[1.0, 1.0], [1.0, 2.0**-12]], requires_grad=True)
    w, p = torch.tensor([[0.0, 0.0], [-18.0, 0.0]], requires_grad=True), 1 / (1 + np.exp(18))
    with torch.autocast("cpu", half):
        loss = idealmax.linear_cross_entropy(h, w, torch.tensor([0, 0]), block_size=1)
    (2.0**30 * loss).backward()
    assert loss.dtype == w.grad.dtype == torch.float32
    assert loss.item() == pytest.approx(-np.log1p(-p), rel=1e-6)
    np.testing.assert_allclose(w.grad[:, 0], np.array([-p, p]) * 2.0**30, rtol=2**-8)
    np.testing.assert_allclose(w.grad[:, 1] / w.grad[:, 0], 0.5 + 2.0**-13, rtol=2**-20)
    np.testing.assert_allclose(h.grad[:, 0], -18 * p * 2.0**29, rtol=2**-7)


@pytest.mark.parametrize("put", [np.asarray, torch.as_tensor, jnp.asarray])
@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        ({"w": np.ones((5, V), "f4")}, ValueError, r"\(classes, width\); pass w.T"),
        ({"w": np.ones(5, "f4")}, ValueError, "must be a matrix"),
        ({"w": np.ones((V, 5), "c8")}, TypeError, "w has type complex64"),
        ({"target": np.zeros(14, int)}, ValueError, r"target has shape \(14,\).*each row of h"),
        ({"target": np.zeros((*TOKENS, V))}, TypeError, "must hold class indices"),
        ({"target": np.full(TOKENS, V)}, IndexError, "must be below 11.*x is the logits"),
        ({"bias": np.ones(5)}, ValueError, "bias has shape.*the logits' shape"),
        ({"where": np.ones(V)}, TypeError, "where must be boolean"),
        ({"weight": np.ones(3)}, ValueError, "one value per class"),
        ({"theta": np.ones(V)}, ValueError, "one value per slice"),
        ({"temperature": -1}, ValueError, "temperature must not be negative"),
        ({"softcap": 0}, ValueError, "softcap must be positive"),
        ({"softcap": "30"}, TypeError, "softcap must be a number"),
        ({"z_loss": -1}, ValueError, "z_loss must be finite and not negative"),
        ({"label_smoothing": 2}, ValueError, "label_smoothing must be between"),
        ({"reduction": "avg"}, ValueError, "reduction must be one of"),
        ({"block_size": 0}, ValueError, "block_size"),
    ],
)
def test_bad_input(put, wrong, error, message):
    given = problem("float32")
    with pytest.raises(error, match=message):
        idealmax.linear_cross_entropy(**given | {"h": put(given["h"])} | wrong)


def test_jax_on_several_devices(python):
    """Within `shard_map`, the replicated matrix's gradient must be summed over the devices."""
    script = """
        import jax, numpy as np, idealmax
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
        jax.config.update("jax_num_cpu_devices", 2)
        rng = np.random.default_rng(0)
        h, w, target = rng.random((12, 4), "f4"), rng.random((6, 4), "f4"), rng.integers(6, size=12)
        mesh, specs = jax.make_mesh((2,), ("d",), axis_types=(AxisType.Explicit,)), (P("d"), P(), P("d"))
        loss = lambda *arrays: idealmax.linear_cross_entropy(*arrays, reduction="sum", block_size=4)
        summed = lambda *arrays: jax.lax.psum(loss(*arrays), "d")
        mapped = jax.shard_map(summed, mesh=mesh, in_specs=specs, out_specs=P())
        sharded = [jax.device_put(a, NamedSharding(mesh, spec)) for a, spec in zip((h, w, target), specs)]
        wanted = idealmax.grad.linear_cross_entropy(h, w, target, reduction="sum")[2]
        for function in (loss, mapped):
            with (getattr(jax, "set_mesh", None) or jax.sharding.use_mesh)(mesh):
                print(np.allclose(jax.jit(jax.grad(function, 1))(*sharded), wanted, atol=1e-5))
    """
    assert python(script).split() == ["True", "True"]


def test_jax_sums_a_large_matrix_in_parts(monkeypatch):
    monkeypatch.setattr("idealmax.adapters.jax.layer.PART_ENTRIES", 10)
    given = problem("float32")
    found = grad.linear_cross_entropy(**given | {"h": jnp.asarray(given["h"])}, block_size=5)
    check(found, plain(given, {}, 1.0), "float32")


def test_no_gradient_is_lost_in_silence():
    arrays = problem("float64")
    given = tensors(arrays)
    with pytest.raises(RuntimeError, match="not for temperature"):
        idealmax.linear_cross_entropy(**given, temperature=torch.ones((), requires_grad=True))
    with pytest.raises(NotImplementedError, match="create_graph"):
        torch.autograd.grad(idealmax.linear_cross_entropy(**given), given["h"], create_graph=True)
    with pytest.raises(RuntimeError, match="no gradient of their own"):
        grad.linear_cross_entropy(**given)
    with pytest.raises(TypeError, match="not for theta"):
        jax.grad(lambda t: idealmax.linear_cross_entropy(**arrays | {"h": jnp.ones((*TOKENS, 5))}, theta=t))(
            1.0
        )
