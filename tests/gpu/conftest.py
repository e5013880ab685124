"""These tests go through the public functions: on a GPU if there is one, else under Triton's interpreter."""

import pytest
import torch
from gpu import without_gpu
from gpu.work import DEVICE, WORKS

from idealmax.gpu import card, job, plan


@pytest.fixture
def on_device(monkeypatch):
    """Have CPU tensors take the path of CUDA tensors."""
    monkeypatch.setattr(torch.Tensor, "is_cpu", property(lambda _: False))
    monkeypatch.setattr(card, "obstacle", lambda _: None)


@pytest.fixture
def launches(request, monkeypatch):
    """Make the kernels run, and list the layout of each launch."""
    seen, prepare = [], job.prepare

    def recording(kernel, call):
        launch, spills = prepare(kernel, call)
        return lambda *arguments: (seen.append(call.layout), launch(*arguments)), spills

    monkeypatch.setattr(job, "prepare", recording)
    if DEVICE == "cuda":
        yield seen
        torch.cuda.synchronize()
        job.job_for.cache_clear()
    else:
        request.getfixturevalue("on_device")
        with without_gpu.interpreting():
            yield seen


@pytest.fixture(params=WORKS)
def work(request, launches, monkeypatch):
    """Each shape of work. Split slices get small pieces, many side by side, to spare the interpreter."""
    work = WORKS[request.param]
    if work.split:
        monkeypatch.setattr(plan, "_row_tile", lambda *_: plan._Tile(64, 16, 8))
        monkeypatch.setattr(plan, "_panel_tile", lambda *_: plan._Tile(64, 16, 8))
    else:
        monkeypatch.setattr(plan, "_panel_tile", lambda *_: plan._Tile(64, 64, 16))
        if DEVICE == "cpu":
            monkeypatch.setattr(plan, "_row_tile", lambda *_: plan._Tile(128, 64, 32))
    yield work
    assert {(seen.axis.value, seen.pieces > 1) for seen in launches} == {(work.axis, work.split)}
