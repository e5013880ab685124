"""`idealmax.nn` beside `torch.nn`."""

import inspect
import pickle

import pytest
import torch
from pytorch.calls import INDEX, SOFT, WEIGHT, normal
from torch.testing import assert_close

import idealmax.nn


@pytest.mark.parametrize("name", idealmax.nn.__all__)
def test_signatures_and_pickling(name):
    ours = getattr(idealmax.nn, name)
    own, theirs = (
        inspect.signature(module).parameters.values() for module in (ours, getattr(torch.nn, name))
    )
    assert [(p.name, p.default) for p in own if p.name != "z_loss"] == [(p.name, p.default) for p in theirs]
    assert type(pickle.loads(pickle.dumps(ours()))) is ours


@pytest.mark.filterwarnings("ignore:Implicit dimension")
@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize(("shape", "dim"), [((3, 5), -1), ((3, 5), None), ((2, 3, 2), None), ((5,), None)])
def test_maps(name, shape, dim):
    x = normal(*shape)
    assert_close(getattr(idealmax.nn, name)(dim)(x), getattr(torch.nn, name)(dim)(x))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    ("shape", "target"),
    [((3, 5), INDEX), ((3, 5), SOFT), ((5,), INDEX[1]), ((2, 5, 3), INDEX.expand(2, 3))],
)
def test_loss(reduction, shape, target):
    settings = {"weight": WEIGHT, "label_smoothing": 0.2, "reduction": reduction}
    if not target.is_floating_point():
        settings["ignore_index"] = 0
    x = normal(*shape)
    assert_close(*(nn.CrossEntropyLoss(**settings)(x, target) for nn in (idealmax.nn, torch.nn)))


def test_one_slice_takes_a_target_of_one_entry():
    wanted = torch.nn.CrossEntropyLoss()(normal(5), INDEX[0])  # only newer releases take `INDEX[:1]`
    assert_close(idealmax.nn.CrossEntropyLoss()(normal(5), INDEX[:1]), wanted)


def test_a_classifier_follows_pytorch_s_loss_curve():
    points = normal(300, 8, dtype=torch.float32)
    labels = (points @ normal(8, 5, seed=1, dtype=torch.float32)).argmax(1)

    def curve(criterion):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 5))
        optimiser, losses = torch.optim.SGD(model.parameters(), lr=0.5), []
        for _ in range(60):
            optimiser.zero_grad()
            (loss := criterion(model(points), labels)).backward()
            optimiser.step()
            losses.append(loss.item())
        return losses

    ours = curve(idealmax.nn.CrossEntropyLoss())
    assert ours == pytest.approx(curve(torch.nn.CrossEntropyLoss()), rel=1e-5)
    assert ours[-1] < ours[0] / 3


@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax", "CrossEntropyLoss"])
@pytest.mark.parametrize(
    "x",
    [
        normal(2, 5, 3, 4).contiguous(memory_format=torch.channels_last),
        normal(5, 3).T,
        normal(3, 1, 5).permute(1, 2, 0),
        normal(100, 90, 2).permute(1, 2, 0),
    ],
    ids=["channels last", "transposed", "an axis of 1", "many slices"],
)
def test_a_result_has_pytorch_s_strides(name, x):
    loss = name == "CrossEntropyLoss"
    arguments = (x, x.argmin(1)) if loss else (x,)
    settings = {"reduction": "none"} if loss else {"dim": 1}
    ours, theirs = (getattr(nn, name)(**settings)(*arguments) for nn in (idealmax.nn, torch.nn))
    assert_close(ours, theirs, check_stride=True)
    assert_close(ours.view(-1), theirs.view(-1))
