"""cross_entropy has PyTorch's meanings."""

import numpy as np
import pytest
from reference import assert_alike

import idealmax

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("label_smoothing", [0.0, 0.2, 1.0])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", ["classes", "ignoring -100", "ignoring 2", "probabilities"])
@pytest.mark.parametrize("shape", [(23, 5), (3, 5, 4, 6)])
def test_loss_and_gradient(shape, kind, weighted, label_smoothing, reduction):
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=shape) * 3, rng.random(5) if weighted else None
    settings = {"label_smoothing": label_smoothing, "reduction": reduction}
    target = rng.random(shape) if kind == "probabilities" else rng.integers(5, size=shape[:1] + shape[2:])
    if kind.startswith("ignoring"):
        settings["ignore_index"] = target.flat[::3] = int(kind.split()[1])

    tensor, weights = torch.tensor(x, requires_grad=True), torch.tensor(weight) if weighted else None
    wanted = torch.nn.functional.cross_entropy(tensor, torch.tensor(target), weights, **settings)
    wanted.sum().backward()

    loss, dx = idealmax.grad.cross_entropy(x, target, 1, weight=weight, **settings)
    for got in (loss, idealmax.cross_entropy(x, target, 1, weight=weight, **settings)):
        assert_alike(got, wanted.detach().numpy(), rtol=1e-12)
    assert_alike(dx, tensor.grad.numpy(), rtol=1e-12, atol=1e-14)
