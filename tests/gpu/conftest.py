"""These tests go through the public functions: on a GPU if there is one, else under Triton's interpreter."""

import pytest
import torch
from gpu import without_gpu
from gpu.work import DEVICE, WORKS

from idealmax.arrays.torch import device
from idealmax.gpu import launch, plan


@pytest.fixture
def on_device(monkeypatch):
    """Have CPU tensors take the path of CUDA tensors."""
    monkeypatch.setattr(torch.Tensor, "is_cpu", property(lambda _: False))
    monkeypatch.setattr(device, "TRITON_DEVICES", ("cpu", "cuda"))


@pytest.fixture
def plans(request, monkeypatch):
    """Make the kernels run, and list the plan of each call that reaches them."""
    seen, plan_for = [], launch.plan_for

    def record(*arguments):
        seen.append(plan_for(*arguments))
        return seen[-1]

    monkeypatch.setattr(launch, "plan_for", record)
    if DEVICE == "cuda":
        yield seen
        torch.cuda.synchronize()
    else:
        request.getfixturevalue("on_device")
        with without_gpu.interpreting():
            yield seen


@pytest.fixture(params=WORKS)
def work(request, plans, monkeypatch):
    """Each shape of work. Split slices get small pieces, many side by side, to spare the interpreter."""
    work = WORKS[request.param]
    if work.split:
        monkeypatch.setattr(plan, "_row_tile", lambda *_: (128, 16))
        monkeypatch.setattr(plan, "_panel_tile", lambda *_: (128, 16))
    if work.axis == 1:  # rows merge as they write, columns in a launch of its own
        monkeypatch.setattr(launch, "STATES_PER_WRITE", 512)
    plan.plan_for.cache_clear()
    yield work
    plan.plan_for.cache_clear()
    assert {(seen.layout.axis.value, seen.pieces > 1) for seen in plans} == {(work.axis, work.split)}
