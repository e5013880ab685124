"""logmatmulexp in PyTorch and JAX, against their own logsumexp over the broadcast terms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from reference import assert_alike

import idealmax
from idealmax import logmatmulexp

RNG = np.random.default_rng(0)
A, B = RNG.standard_normal((2, 5, 6)), RNG.standard_normal((1, 6, 4))
A[0, 0, 0], B[0, 0], A[..., 1] = 1000, -3000, -np.inf  # one row's peak meets none of the columns'


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    """These few terms then take the product's own kernels, and its formulas take them in blocks."""
    monkeypatch.setattr("idealmax.ops.logmatmulexp.FEW_TERMS", 0)
    monkeypatch.setattr("idealmax.ops.logmatmulexp.BLOCK_TERMS", 100)


def by_torch(a, b):
    return torch.logsumexp(a[..., None] + b[..., None, :, :], -2)


def by_jax(a, b):
    return jax.nn.logsumexp(a[..., None] + b[..., None, :, :], -2)


def loss(product):
    return lambda a, b: (product(a, b) ** 2).sum()


def backward(function):
    return lambda *leaves: torch.autograd.grad(function(*leaves), leaves)


def twice(function):
    def squared_gradients(*leaves):
        return sum((g**2).sum() for g in torch.autograd.grad(function(*leaves), leaves, create_graph=True))

    return backward(squared_gradients)


TORCH_MODES = {
    "value": lambda f: f,
    "backward": lambda f: backward(loss(f)),
    "twice": lambda f: twice(loss(f)),
    "jacfwd": lambda f: torch.func.jacfwd(f, (0, 1)),
    "hessian": lambda f: torch.func.hessian(loss(f), 1),
    "vectorized": lambda f: lambda *leaves: torch.autograd.functional.jacobian(f, leaves, vectorize=True),
    "vmap of grad": lambda f: lambda a, b: torch.func.vmap(torch.func.grad(loss(f), 1), (0, None))(a, b[0]),
    "compiled": lambda f: backward(torch.compile(loss(f), fullgraph=True, backend="aot_eager")),
    "vector": lambda f: backward(lambda a, b: f(a[0, :1], b[0]).sum()),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # PyTorch's own, as it loads forward mode
@pytest.mark.parametrize("mode", TORCH_MODES)
def test_pytorch(mode):
    leaves = [torch.tensor(v, requires_grad=True) for v in (A, B)]
    torch.testing.assert_close(*(TORCH_MODES[mode](f)(*leaves) for f in (logmatmulexp, by_torch)))


def test_vmap_shares_a_matrix_among_several_bands(set_threads):
    set_threads(4)
    a, b = torch.tensor(A).repeat(1, 8, 1), torch.tensor(B[0])
    torch.testing.assert_close(torch.func.vmap(logmatmulexp, (0, None))(a, b), by_torch(a, b))
    with pytest.raises(ValueError, match="they must be"):
        torch.ops.idealmax.logmatmulexp(a, [2], None, None, None, None, None, b.T)


JAX_MODES = {
    "value": lambda f: f,
    "grad": lambda f: jax.jit(jax.value_and_grad(loss(f), (0, 1))),
    "jacfwd": lambda f: jax.jit(jax.jacfwd(f, 1)),
    "hessian": lambda f: jax.jit(jax.hessian(loss(f), 1)),
    "grad of vmap": lambda f: jax.jit(
        jax.grad(lambda a, b: jax.vmap(loss(f), (0, None))(a[:, None], b).sum(), (0, 1))
    ),
}


@pytest.fixture
def quick_compiler():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.mark.parametrize("mode", JAX_MODES)
def test_jax(mode, quick_compiler):
    arrays = jnp.asarray(A, "float32"), jnp.asarray(B, "float32")
    ours, theirs = (jax.tree.leaves(JAX_MODES[mode](f)(*arrays)) for f in (logmatmulexp, by_jax))
    for got, wanted in zip(ours, theirs, strict=True):
        assert isinstance(got, jax.Array)
        assert_alike(got, wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jit_gives_numpys_bits(dtype):
    a, b, dy = A.astype(dtype), np.r_[B, B].astype(dtype), np.ones((2, 5, 4), dtype)

    def both(a, b):
        y, pullback = jax.vjp(logmatmulexp, a, b)
        return y, *pullback(dy)

    wanted = logmatmulexp(a, b), *idealmax.grad.logmatmulexp(dy, a, b)
    np.testing.assert_equal([*map(np.asarray, jax.jit(both)(a, b))], [*wanted])


def test_an_exported_program_takes_the_formula(quick_compiler):
    a, b = A.astype("f4"), B.astype("f4")
    exported = jax.export.export(jax.jit(logmatmulexp))(a, b)
    np.testing.assert_allclose(exported.call(a, b), logmatmulexp(a, b), rtol=1e-6)


def test_a_wholly_dead_row_has_no_gradient():
    a, b = np.where(np.arange(5)[:, None] == 3, -np.inf, A).astype("f4"), B.astype("f4")
    wanted = idealmax.grad.logmatmulexp(1.0, a, b)
    assert not wanted[0][:, 3].any()
    leaves = [torch.tensor(v, requires_grad=True) for v in (a, b)]
    for found in (
        torch.autograd.grad(logmatmulexp(*leaves).sum(), leaves),
        idealmax.grad.logmatmulexp(1.0, torch.tensor(a), b),
        idealmax.grad.logmatmulexp(1.0, a, jnp.asarray(b)),
    ):
        for got, right in zip(found, wanted, strict=True):
            assert_alike(got, right, atol=1e-6)


def test_other_devices_and_mixed_libraries():
    a, b = (torch.tensor(v, dtype=torch.bfloat16, device="meta", requires_grad=True) for v in (A, B))
    y = logmatmulexp(a, b.float())
    assert (y.shape, y.dtype, y.device.type) == ((2, 5, 4), torch.float32, "meta")
    assert [g.shape for g in torch.autograd.grad(y.sum(), (a, b))] == [A.shape, B.shape]
    with pytest.raises(TypeError, match="b is a jax array"):
        logmatmulexp(torch.tensor(A), jnp.asarray(B))
