"""sample and top_mask on tensors: generators, gradients, transformations and the formula."""

import numpy as np
import pytest
from filtering import kept, language_like

import idealmax

torch = pytest.importorskip("torch")

X = torch.from_numpy(language_like(3, 300))


def generators(*seeds):
    return [torch.Generator().manual_seed(seed) for seed in seeds]


def test_a_generator_per_slice():
    options = {"size": 9, "temperature": 3.0}
    alone = [
        idealmax.sample(x, rng=g, **options).tolist() for x, g in zip(X, generators(4, 5, 6), strict=True)
    ]
    assert idealmax.sample(X, rng=generators(4, 5, 6), **options).tolist() == alone
    mixed = idealmax.sample(X.numpy(), rng=[*generators(4, 5), np.random.default_rng(0)], **options)
    assert mixed.tolist() == [*alone[:2], idealmax.sample(X[2].numpy(), rng=0, **options).tolist()]


def step(x):
    drawn, log_prob = idealmax.sample(x, top_p=0.9, temperature=2.0, return_log_prob=True)
    mask = idealmax.top_mask(x, top_p=0.9, temperature=2.0)
    return log_prob, idealmax.log_prob(x, drawn, where=mask, temperature=2.0)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: f,
        lambda f: torch.compile(f, backend="eager", fullgraph=True),
        lambda f: torch.vmap(f, randomness="different"),
    ],
    ids=["eager", "compile", "vmap"],
)
def test_the_mask_gives_the_log_prob_a_gradient(transform):
    constant, differentiable = transform(step)(X.clone().requires_grad_())
    assert (constant.requires_grad, differentiable.requires_grad) == (False, True)
    torch.testing.assert_close(constant, differentiable)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forward_mode_takes_both_as_constants():
    _, (constant, differentiable) = torch.func.jvp(step, (X,), (X,))
    assert (constant.any().item(), differentiable.any().item()) == (False, True)


def test_the_formula_breaks_ties_as_the_kernels_do():
    from idealmax.adapters.torch.device import Tensors
    from idealmax.ops.filters import TOP_MASK
    from idealmax.ops.top_k import TOP_K

    x, common = (X / 3).round(), (-1, *[None] * 5)
    assert torch.equal(Tensors().apply(TOP_K, (x, *common, 20, False))[1], idealmax.top_k(x, 20).indices)
    for top_k in (20, torch.tensor(20)):
        mask = Tensors().apply(TOP_MASK, (x, *common, top_k, 0.9, None))
        np.testing.assert_array_equal(mask, [kept(row, 20, 0.9) for row in x.numpy()])
