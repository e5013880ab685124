"""The kernels as Triton compiles them for real cards, which needs none. Each is built at its largest tile."""

import re

import pytest
import torch
from gpu import without_gpu

import idealmax
from idealmax import grad

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16


def per_slice(x, axis):
    return x.select(axis, 0).zero_().contiguous()


def with_options(x, axis):
    temperature = per_slice(x, axis).unsqueeze(axis).double()
    return idealmax.softmax(
        x, axis, temperature=temperature, where=torch.empty_like(x, dtype=torch.bool), bias=x
    )


CALLS = {
    "softmax": idealmax.softmax,
    "options": with_options,
    "log_softmax": lambda x, axis: idealmax.log_softmax(x, axis, temperature=0.7),
    "logsumexp": idealmax.logsumexp,
    "cross_entropy": lambda x, axis: idealmax.cross_entropy(x, per_slice(x, axis).long(), axis),
    "entropy": idealmax.entropy,
    "grad entropy": lambda x, axis: grad.entropy(per_slice(x, axis), x, axis),
    "output layer": lambda x, axis: grad.linear_cross_entropy(
        x[:, :2], x[:2].T, per_slice(x, axis).long(), z_loss=1e-4
    ),
    "grad softmax": lambda x, axis: grad.softmax(x, x, axis),
    "grad log_softmax": lambda x, axis: grad.log_softmax(x, x, axis),
    "grad logsumexp": lambda x, axis: grad.logsumexp(per_slice(x, axis), x, axis),
    "grad cross_entropy": lambda x, axis: grad.cross_entropy(x, per_slice(x, axis).long(), axis),
    "grad smoothed": lambda x, axis: grad.cross_entropy(
        x, per_slice(x, axis).long(), axis, label_smoothing=0.1
    ),
}

# The call, type, shape and axis.
BUILDS = [
    ("softmax", F32, (128, 32768), 1),
    ("softmax", BF16, (128, 32768), 1),
    ("softmax", F16, (64, 1001), 1),
    ("softmax", BF16, (128, 50_257), 1),
    ("options", F32, (2, 8192), 1),
    ("log_softmax", F32, (2, 16384), 1),
    ("log_softmax", BF16, (2, 32001), 1),
    ("log_softmax", F32, (4096, 64), 0),
    ("logsumexp", F16, (256, 64), 0),
    ("cross_entropy", BF16, (2, 50_257), 1),
    ("entropy", F32, (2, 50_257), 1),
    ("grad entropy", BF16, (2, 50_257), 1),
    ("output layer", BF16, (4, 50_257), 1),
    ("grad softmax", F32, (2, 16384), 1),
    ("grad log_softmax", BF16, (4, 128_256), 1),
    ("grad logsumexp", F32, (64, 32), 1),
    ("grad cross_entropy", BF16, (2, 8192), 1),
    ("grad smoothed", BF16, (4, 128_256), 1),
]


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize(
    ("call", "dtype", "shape", "axis"),
    BUILDS,
    ids=[f"{call} {dtype} {shape}" for call, dtype, shape, *_ in BUILDS],
)
def test_builds(on_device, capability, call, dtype, shape, axis):
    with without_gpu.compiling(capability) as (launched, _):
        CALLS[call](torch.empty(shape, dtype=dtype), axis)
    build = launched[-1]
    assert capability != 90 or build.stack_bytes == 0, "it spills registers"
    assert build.shared_bytes <= 4096, "it passes entries through shared memory"
    assert not re.search(r"\b(add|sub|mul|max|min)[.\w]*\.ftz", build.ptx), "subnormal inputs would be lost"
    if dtype == F32:
        assert not re.search(r"(ex2|lg2)\.approx", build.ptx)
    if axis == 1:
        assert re.search(r"ld\.global\S*\.v4\.b32", build.ptx), "it has no 128-bit load"
    assert len(re.findall(r"ld\.global\S*\.b16", build.ptx)) <= 2  # a target's entry


@pytest.mark.parametrize(("batch", "dtype"), [(1, BF16), (256, F32)])
def test_growing_rows_need_few_compilations(on_device, batch, dtype):
    memory = torch.empty(batch * 2048, dtype=dtype)
    with without_gpu.compiling(90) as (launched, compiled):
        for n in range(1, 2049):
            idealmax.softmax(memory[: batch * n].view(batch, n))
    assert len(launched) == 2048
    assert len(compiled) <= 8
