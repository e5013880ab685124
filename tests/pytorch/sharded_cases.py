"""What each process of `test_distributed` runs: `python -m pytorch.sharded_cases FOLDER RANK WORLD_SIZE`.

Every case compares DTensors with the same call on whole tensors, or with the reference.
"""

import json
import sys
import traceback
import warnings
from datetime import timedelta
from functools import partial
from math import prod
from pathlib import Path

import every_call
import numpy as np
import pytest
import reference
import torch
from edge_table import CASES as EDGES
from exact_gradients import LIKELY, assert_digits
from pytorch.calls import CALLS, KEPT, finite, normal, to_array, to_tensor
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

import idealmax
from idealmax.adapters import numpy

CASES = {}
PLACEMENTS = {"replicated": Replicate(), "rows": Shard(0), "columns": Shard(1)}
EXCHANGING = ["softmax", "log_softmax", "logsumexp", "log_prob", "cross_entropy", "smoothed cross_entropy"]
mesh = None


def case(*variants, kernels=False):
    """Where only the lining up of shards is at stake, the formulas spare compiling a kernel per function."""

    def run(function, *given):
        with pytest.MonkeyPatch.context() as patch:
            if not kernels:
                patch.setattr(numpy, "_kernels", dict)
            function(*given)

    def register(function):
        for variant in variants or [()]:
            given = variant if isinstance(variant, tuple) else (variant,)
            CASES["-".join(map(str, (function.__name__, *given)))] = partial(run, function, *given)

    return register


def spread(tensor, placement):
    return distribute_tensor(tensor.detach(), mesh, [placement] * mesh.ndim).requires_grad_(
        tensor.requires_grad
    )


def whole(result):
    assert isinstance(result, DTensor)
    return result.full_tensor()


@case(("replicated", 1), ("rows", 1), ("columns", 1), ("rows", 0))
def every_function(name, axis):
    """The other operands are sharded too, and not as x is."""
    placement = PLACEMENTS[name]

    def convert(name, array, names):
        tensor = torch.tensor(np.expand_dims(array, axis) if name == "theta" else array)
        return spread(tensor, placement if name in ("x", "probabilities") else Shard(tensor.ndim - 1))

    a = every_call.operands(convert, axis, "float64")
    b = every_call.operands(lambda name, array, _: torch.tensor(array), axis, "float64")
    for label, call in every_call.CALLS.items():
        results = every_call.listed(call(a, axis, theta=a.theta, where=a.where, bias=a.bias))
        wanted = every_call.listed(call(b, axis, theta=b.theta, where=b.where, bias=b.bias))
        for got, right in zip(results, wanted, strict=True):
            assert_close(whole(got), right, rtol=1e-12, atol=1e-14, msg=lambda text, s=label: f"{s}: {text}")
            if got.shape == a.x.shape and not label.startswith("top_k"):
                assert got.placements == a.x.placements, label
            elif got.shape == (every_call.SLICES,):
                assert got.placements[0] == (Shard(0) if placement == Shard(1 - axis) else Replicate()), label


@case(*PLACEMENTS)
def gradients(name):
    """The bias is a DTensor and the temperature a plain tensor."""
    inputs = [v.requires_grad_() for v in (normal(3, 5), normal(5, seed=4), normal(3, 1).exp())]
    x, bias = spread(inputs[0], PLACEMENTS[name]), spread(inputs[1], Replicate())
    for label, call in CALLS.items():
        y = finite(call)(inputs[0], bias=inputs[1], temperature=inputs[2], where=KEPT)
        dy = normal(*y.shape, seed=5) * (y != 0)
        got = call(x, bias=bias, temperature=inputs[2], where=KEPT)
        dx, dbias, dtemperature = torch.autograd.grad(whole(got), (x, bias, inputs[2]), dy)
        assert (dx.placements, dbias.placements) == (x.placements, bias.placements), label
        found = whole(dx), whole(dbias), dtemperature
        assert_close(found, torch.autograd.grad(y, inputs, dy), msg=lambda text, s=label: f"{s}: {text}")


@case(*EXCHANGING)
def only_the_state_is_exchanged(name):
    slices, n = 3, 40_000
    x, weight = spread(normal(slices, n).requires_grad_(), Shard(1)), normal(n).abs()
    call = CALLS[name]
    if name.startswith("smoothed"):
        call = partial(idealmax.cross_entropy, target=[1, n - 1, 0], weight=weight, label_smoothing=0.1)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as seen:
        y = call(x)
        y.backward(torch.ones_like(y))
    sent = [prod(event.input_shapes[0]) for event in seen.events() if event.name.startswith("gloo:")]
    assert 0 < sum(sent) < 2000, sent
    assert x.grad.placements == x.placements


@case("bfloat16", "float32", "float64", kernels=True)
def within_the_bound(dtype):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(300, 101)) * 2.0 ** rng.uniform(-3, 5, (300, 1))).astype(dtype)
    sharded, right, best = spread(to_tensor(x), Shard(1)), reference.answers(x), x.argmax(1)
    for name in reference.FUNCTIONS:
        right.check(name, to_array(whole(getattr(idealmax, name)(sharded))))
    logs, bound = right.log_softmax[np.arange(300), best], reference.BOUND[dtype]
    assert reference.ulps(to_array(whole(idealmax.log_prob(sharded, best))), logs).max() <= bound
    assert reference.ulps(to_array(whole(idealmax.cross_entropy(sharded, best))), -logs.mean()) <= bound


@case("float32")
def gradients_keep_their_digits(dtype):
    for hard in LIKELY.values():
        x, second = (spread(torch.tensor(v, dtype=getattr(torch, dtype)), Shard(0)) for v in hard[1:3])
        if hard.function == "top_k":
            second = second.redistribute(mesh, [Replicate()] * mesh.ndim)
        (dx,) = torch.autograd.grad(whole(hard.scalar(x.requires_grad_(), second)), x)
        assert_digits(whole(dx), hard.exact(dtype)[1], dtype)


@case()
def edge_table():
    """A slice of one entry leaves a process with none."""
    for edge in EDGES:
        if "float64" in edge.dtypes:
            x = spread(torch.tensor(edge.x, dtype=torch.float64), Shard(0))
            results = idealmax.softmax(x, **edge.options), idealmax.logsumexp(x, **edge.options)
            for name, got in zip(("softmax", "logsumexp"), map(whole, results), strict=True):
                reference.check_digits(got.numpy(), getattr(edge, name))


@case(0, 1)
def a_process_with_no_entries(axis):
    x = normal(1, 1).requires_grad_()
    sharded = spread(x, Shard(axis))
    for call in (
        partial(idealmax.cross_entropy, target=[0]),
        partial(idealmax.logsumexp, theta=[[2.0]]),
        idealmax.sparsemax,
    ):
        got, wanted = whole(call(sharded)).sum(), call(x).sum()
        assert_close(got, wanted)
        assert_close(whole(torch.autograd.grad(got, sharded)[0]), torch.autograd.grad(wanted, x)[0])


def check_sharded(function, inputs, placements):
    """The result and the gradients of DTensors, against those of whole tensors."""
    sharded = [spread(v.requires_grad_(), p) for v, p in zip(inputs, placements, strict=True)]
    got, wanted = function(*sharded), function(*inputs)
    assert_close(whole(got), wanted)
    found = torch.autograd.grad(whole(got).square().sum(), sharded)
    assert_close([*map(whole, found)], [*torch.autograd.grad(wanted.square().sum(), inputs)])
    return got


@case()
def loss_options_along_a_sharded_axis():
    several = torch.tensor([[0, 4, 4, 1, 2], [3, -1, 0, 0, 1], [2, 2, -1, 4, 3]])
    for function in (
        partial(idealmax.cross_entropy, target=[1, -100, 4], z_loss=0.3, label_smoothing=0.1),
        partial(idealmax.log_prob, index=[1, -1, 4], ignore_index=-1),
        partial(idealmax.log_prob, index=several, ignore_index=-1),
        partial(idealmax.logmeanexp, where=KEPT),
        lambda x: idealmax.js_divergence(x, x.sin()),
    ):
        check_sharded(function, [normal(3, 5)], [Shard(1)])


@case()
def products():
    for shapes, placements, wanted in [
        (((5, 4), (4, 3)), (Shard(0), Shard(0)), Shard(0)),
        (((5, 4), (4, 3)), (Shard(1), Shard(1)), Shard(1)),
        (((4,), (3, 4, 2)), (Shard(0), Shard(0)), Shard(0)),
        (((1, 5, 4), (4,)), (Shard(0), Replicate()), Replicate()),
    ]:
        y = check_sharded(idealmax.logmatmulexp, [normal(*shape) for shape in shapes], placements)
        assert y.placements == (wanted,)


@case()
def the_output_layer():
    def loss(h, w, bias):
        logp, entropy = idealmax.linear_log_prob(h, w, [0, 4, 2], return_entropy=True)
        capped = idealmax.linear_cross_entropy(h, w, [4, -100, 1], bias=bias, softcap=2.0, z_loss=0.1)
        return capped + logp + entropy

    for placements in ((Replicate(), Shard(0), Shard(0)), (Shard(0), Replicate(), Replicate())):
        check_sharded(loss, [normal(3, 4), normal(5, 4, seed=1), normal(5)], placements)


@case()
def partial_sums_are_added_first():
    x = normal(3, 5)
    y = idealmax.softmax(DTensor.from_local(x / mesh.size(), mesh, [Partial()] * mesh.ndim))
    assert y.placements[0] == Replicate()
    assert_close(y.to_local(), x.softmax(-1))


@case(*PLACEMENTS)
def draws_are_those_of_the_first_process(name):
    x = torch.zeros(40, 5, dtype=torch.float64)
    torch.manual_seed(distributed.get_rank())
    got = whole(idealmax.sample(spread(x, PLACEMENTS[name])))
    torch.manual_seed(0)
    assert_close(got, idealmax.sample(x))


@case()
def a_generator_per_slice():
    x, seeded = normal(3, 5), lambda: [np.random.default_rng(seed) for seed in range(3)]
    draws = (idealmax.sample(v, rng=seeded(), size=9, return_log_prob=True) for v in (spread(x, Shard(0)), x))
    assert_close([*map(whole, next(draws))], [*next(draws)])
    assert_close(whole(idealmax.top_mask(spread(x, Shard(1)), top_k=2)), idealmax.top_mask(x, top_k=2))


@case()
def every_process_raises():
    x = spread(normal(4, 6).requires_grad_(), Shard(1))
    with pytest.raises(IndexError, match="target holds 6"):
        idealmax.cross_entropy(x, [0, 1, 5, 6])
    with pytest.raises(ValueError, match=r"bias has shape \(3,\).*\(4, 6\)"):
        idealmax.softmax(x, bias=normal(3))
    with pytest.raises(NotImplementedError, match="no second derivative"):
        torch.autograd.grad(idealmax.logsumexp(x).sum(), x, create_graph=True)


@case()
def modules_autocast_and_out():
    x, target = normal(4, 6, dtype=torch.bfloat16), torch.tensor([0, 5, -100, 3])
    sharded = spread(x, Shard(1))
    with torch.autocast("cpu"):
        loss = idealmax.nn.CrossEntropyLoss()(sharded, spread(target, Shard(0)))
    assert_close(whole(loss), torch.nn.functional.cross_entropy(x.float(), target))
    assert idealmax.nn.Softmax(1)(sharded).placements == sharded.placements
    assert idealmax.softmax(sharded, out=sharded) is sharded
    assert_close(whole(sharded), x.softmax(1))


@case()
def which_names_the_kernels_of_a_shard():
    x = normal(4, 6)
    assert idealmax.which(idealmax.softmax, spread(x, Shard(0))) == idealmax.which(idealmax.softmax, x)


@case("rows", "columns")
def compiled(name):
    def step(x, target):
        return idealmax.cross_entropy(idealmax.log_softmax(x, temperature=0.5), target)

    x, target = spread(normal(4, 6).requires_grad_(), PLACEMENTS[name]), torch.tensor([0, 5, -100, 3])
    got, wanted = (
        torch.compile(step, fullgraph=True, backend="aot_eager", dynamic=False)(x, target),
        step(x, target),
    )
    assert_close(whole(got), whole(wanted))
    assert_close(*(whole(torch.autograd.grad(y, x)[0]) for y in (got, wanted)))


def main(folder, rank, size):
    global mesh
    torch.set_num_threads(1)
    store = distributed.FileStore(str(folder / "store"), size)
    distributed.init_process_group(
        "gloo", timeout=timedelta(seconds=200), store=store, rank=rank, world_size=size
    )
    mesh, failures = init_device_mesh("cpu", (size,)), {}
    warnings.filterwarnings("error", module="idealmax")
    for name, run in CASES.items():
        try:
            run()
            failures[name] = None
        except BaseException:
            failures[name] = traceback.format_exc()
    (folder / f"{rank}.json").write_text(json.dumps(failures))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
