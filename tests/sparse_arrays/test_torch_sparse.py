"""The core on sparse tensors: values against the reference, and gradients against PyTorch's dense ones."""

import numpy as np
import pytest
import reference

import idealmax

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* (beta state|implicitly disabled)")

LAYOUTS = {
    "coo": lambda x: x.to_sparse(),
    "hybrid": lambda x: x.to_sparse(x.ndim - 1),
    "csr": lambda x: x.to_sparse_csr(),
    "csc": lambda x: x.to_sparse_csc(),
    "bsr": lambda x: x.to_sparse_bsr((2, 3)),
    "bsc": lambda x: x.to_sparse_bsc((2, 3)),
    "hybrid csr": lambda x: x.to_sparse_csr(dense_dim=x.ndim - 2),
}


def example(layout, shape=(4, 6)):
    """A sparse tensor, the dense one, and which entries are stored. Each matrix of a batch has as many."""
    rng = np.random.default_rng(0)
    pattern = rng.random(shape[-2:]) < 0.5
    pattern[1] = False
    dense = torch.tensor(3 * rng.standard_normal(shape) * pattern)
    x, ones = LAYOUTS[layout](dense), LAYOUTS[layout](dense.clone())
    ones.values().fill_(1)
    return x, dense, ones.to_dense() > 0


def densely(name, y, stored):
    return (
        y if name == "logsumexp" else torch.where(stored, y.to_dense(), 0 if name == "softmax" else -np.inf)
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(4, 6), (2, 4, 6)])
def test_every_layout_and_axis(layout, shape):
    x, dense, stored = example(layout, shape)
    for axis in (*range(len(shape)), (0, -1), None):
        for name in reference.FUNCTIONS:
            y = getattr(idealmax, name)(x, axis)
            assert y.layout == (torch.strided if name == "logsumexp" else x.layout)
            reference.check(name, densely(name, y, stored).numpy(), dense.numpy(), axis, where=stored.numpy())


@pytest.mark.parametrize("axis", [0, 1])
def test_it_agrees_with_pytorch_and_sums_duplicates(axis):
    x = torch.sparse_coo_tensor([[1, 0, 1, 1], [2, 2, 0, 2]], [1.0, 3, 2, -1], (3, 3), check_invariants=True)
    for name in ("softmax", "log_softmax"):
        torch.testing.assert_close(getattr(idealmax, name)(x, axis), getattr(torch.sparse, name)(x, axis))


@pytest.mark.parametrize("name", reference.FUNCTIONS)
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("layout", "scales"), [("coo", ()), ("csr", ()), ("csc", None), ("csr", "each")])
def test_gradients(name, axis, layout, scales):
    x, dense, stored = example(layout)
    torch.manual_seed(0)
    shape = [1 if a == axis else size for a, size in enumerate(x.shape)] if scales else ()
    options = {"bias": torch.randn(6).double(), "temperature": 0.5 + torch.rand(shape).double()}
    options = {} if scales is None else options
    leaves = [leaf.requires_grad_() for leaf in options.values()]
    scores = (dense.requires_grad_() + options.get("bias", 0)) / options.get("temperature", 1)
    right = getattr(torch, name)(torch.where(stored, scores, -1e9), axis)
    dy = torch.randn_like(right) * (stored.any(axis) if name == "logsumexp" else stored)
    y = getattr(idealmax, name)(x.requires_grad_(), axis, **options)
    given = dy if name == "logsumexp" else LAYOUTS[layout](dy)
    dx, *others = torch.autograd.grad(y, [x, *leaves], given)
    assert dx.layout == x.layout
    torch.testing.assert_close([dx.to_dense(), *others], torch.autograd.grad(right, [dense, *leaves], dy))


def test_a_gradient_may_come_back_dense_or_with_another_pattern():
    x, dense, stored = example("coo")
    dy = torch.arange(24.0).double().reshape(4, 6).triu()
    right = torch.where(stored, dense.requires_grad_(), -1e9).softmax(1)
    (right,) = torch.autograd.grad(right, dense, dy * stored)
    for given in (dy, dy.to_sparse()):
        (dx,) = torch.autograd.grad(idealmax.softmax(x.requires_grad_()), x, given)
        torch.testing.assert_close(dx.to_dense(), right)


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_second_derivatives(layout):
    x, dense, stored = example(layout)
    dy, direction = torch.arange(24.0).double().reshape(4, 6) * stored, dense.cos() * stored
    right = torch.where(stored, dense.requires_grad_(), -1e9).softmax(1)
    found = []
    for leaf, y in ((x.requires_grad_(), idealmax.softmax(x)), (dense, right)):
        (dx,) = torch.autograd.grad(y, leaf, dy if leaf is dense else LAYOUTS[layout](dy), create_graph=True)
        given = direction if leaf is dense else LAYOUTS[layout](direction)
        found.append(torch.autograd.grad(dx, leaf, given)[0].to_dense())
    torch.testing.assert_close(*found)


def test_a_huge_matrix_stays_sparse_both_ways():
    values, size = torch.zeros(4, requires_grad=True), 10**9
    places = [[0, 0, size - 1, size - 1], [0, size - 1, 5, 0]]
    x = torch.sparse_coo_tensor(places, values, (size, size), check_invariants=True)
    idealmax.softmax(x).values()[0].backward()
    assert values.grad.tolist() == [0.25, -0.25, 0, 0]


def test_half_precision_and_which():
    x = example("csr")[0].to(torch.bfloat16)
    assert idealmax.softmax(x).dtype == torch.bfloat16
    assert idealmax.logsumexp(x, dtype=torch.float32, keepdims=True).shape == (4, 1)
    assert idealmax.which(idealmax.softmax, x) == idealmax.which(idealmax.softmax, x.values())


@pytest.mark.filterwarnings("ignore")  # the compiler's own
def test_torch_compile_leaves_the_call_out_of_its_graph():
    x = example("coo")[0]
    torch.testing.assert_close(
        torch.compile(lambda x: idealmax.softmax(x), backend="eager")(x), torch.sparse.softmax(x, 1)
    )


def test_errors():
    x = example("coo")[0]
    with pytest.raises(TypeError, match=r"torch\.sparse_coo tensor, which top_k does not take"):
        idealmax.top_k(x, 1)
    with pytest.raises(TypeError, match=r"an argument is a torch\.sparse_coo tensor"):
        idealmax.softmax(x.to_dense(), bias=x)
    with pytest.raises(TypeError, match="out cannot"):
        idealmax.softmax(x, out=x)
    if torch.backends.mkldnn.is_available():
        with pytest.raises(TypeError, match=r"layout torch\._mkldnn"):
            idealmax.softmax(torch.ones(2).to_mkldnn())
