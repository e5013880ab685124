"""What a call costs the host, counted in launches and tensor operations; and what happens without Triton."""

import sys

import numpy as np
import pytest
import reference
import torch
import triton
from gpu.work import DEVICE, array

import idealmax
from idealmax.gpu import card


def operations(run):
    """PyTorch's own operations in `run`, without those that they call in turn."""
    with torch.autograd.profiler.profile() as profile:
        run()
    events = [event for event in profile.function_events if event.name.startswith("aten::")]
    return [event.name for event in events if event.cpu_parent not in events]


@pytest.mark.parametrize("n", [10, 5001])
@pytest.mark.parametrize("name", ["weighted", "log_prob"])
def test_the_other_losses_launch_twice_and_only_allocate(launches, name, n):
    x, weight = torch.randn(2, n, device=DEVICE, requires_grad=True), torch.rand(n, device=DEVICE)
    index, dy = (
        torch.tensor([1, 0], device=DEVICE),
        torch.ones(() if name == "weighted" else 2, device=DEVICE),
    )

    def gradient(cross_entropy, log_prob):
        y = cross_entropy(x, index, weight=weight) if name == "weighted" else log_prob(x, index)
        return torch.autograd.grad(y, x, dy)

    made = operations(lambda: gradient(idealmax.cross_entropy, idealmax.log_prob))
    assert len(launches) == 2
    assert set(made) <= {"aten::empty_strided", "aten::zeros", "aten::empty"}
    wanted = gradient(torch.nn.functional.cross_entropy, lambda x, i: x.log_softmax(-1)[[0, 1], i])
    torch.testing.assert_close(gradient(idealmax.cross_entropy, idealmax.log_prob), wanted)


@pytest.mark.parametrize("n", [10, 5001])
def test_cross_entropy_forward_and_backward(launches, n):
    x = torch.randn(2, n, device=DEVICE, requires_grad=True)
    target, dy = torch.tensor([1, -100], device=DEVICE), torch.ones((), device=DEVICE)
    made = operations(lambda: torch.autograd.grad(idealmax.cross_entropy(x, target), x, dy))
    assert len(launches) == 2
    assert made == ["aten::empty_strided", "aten::zeros", "aten::empty_strided"]


def test_softmax_only_allocates_and_launches(launches):
    x = torch.randn(2, 10, device=DEVICE)
    assert operations(lambda: idealmax.softmax(x, temperature=0.5)) == ["aten::empty_strided"]
    assert len(launches) == 1


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda patch: patch.setitem(sys.modules, "triton", None), "cannot be imported"),
        (lambda patch: patch.setattr(triton, "__version__", "3.5.1"), "3.5.1 is too old"),
        (lambda patch: patch.setenv("CC", "no-such-compiler"), "needs a C compiler"),
        (lambda patch: patch.setattr(triton.runtime, "driver", None), "does not start"),
    ],
)
def test_a_triton_that_cannot_work(on_device, monkeypatch, spoil, reason):
    monkeypatch.setattr(card, "obstacle", lambda _: card.triton_obstacle())
    spoil(monkeypatch)
    x = torch.tensor([1.0, -np.inf, 3.0], device=DEVICE)
    method = idealmax.which(idealmax.softmax, x)
    assert method.path == "portable"
    assert reason in method.reason
    assert reason in repr(method)
    reference.check("softmax", array(idealmax.softmax(x)), array(x), bound=8)


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
def test_a_captured_graph_replays_on_new_values():
    x, target = torch.zeros(40, 50_257, device="cuda"), torch.arange(40, device="cuda")

    def run():
        return idealmax.softmax(x), *idealmax.grad.cross_entropy(x, target)

    run()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = run()
    for _ in range(20):
        x.normal_()
        graph.replay()
        assert all(map(torch.equal, captured, run()))
