"""The compiled binding takes plain tensors as they are, and their tasks run on PyTorch's threads."""

import gc
import sys
import weakref

import numpy as np
import pytest
import torch
from pytorch.calls import IGNORING, INDEX, KEPT, normal, to_array
from torch.testing import assert_close

import idealmax
from idealmax import grad
from idealmax.adapters import numpy
from idealmax.adapters.torch import host, team

CALLS = {
    "softmax": lambda x: idealmax.softmax(x),
    "options": lambda x: idealmax.log_softmax(x, temperature=0.7, where=like(x, KEPT), bias=x[0]),
    "a NumPy mask": lambda x: idealmax.softmax(x, where=KEPT.numpy()),
    "pair": lambda x: idealmax.softmax(x, return_logsumexp=True),
    "whole": lambda x: idealmax.logsumexp(x[0], None),
    "keepdims": lambda x: idealmax.logsumexp(x, keepdims=True),
    "top_k": lambda x: idealmax.top_k(x, 2),
    "log_prob": lambda x: idealmax.log_prob(x, like(x, INDEX)),
    "loss": lambda x: idealmax.cross_entropy(x, like(x, IGNORING)),
    "losses": lambda x: idealmax.cross_entropy(x, like(x, INDEX), reduction="none"),
    "loss and gradient": lambda x: grad.cross_entropy(x, like(x, IGNORING), reduction="sum"),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def like(x, tensor):
    return tensor if torch.is_tensor(x) else tensor.numpy()


def parts(result):
    return result if isinstance(result, tuple) else (result,)


@pytest.fixture(params=["DLPack's exchange API", "Python's interface"])
def only_the_binding(request, monkeypatch):
    """New bindings that read tensors in one way, and nothing to fall back on."""
    if request.param == "Python's interface":
        monkeypatch.setattr(torch.Tensor, "__dlpack_c_exchange_api__", None, raising=False)
    monkeypatch.setattr(host, "BINDINGS", numpy.Bindings(host.BINDINGS.guest))
    monkeypatch.setattr(host, "numpy", None)


@each_call
def test_it_gives_an_array_s_bits(call, only_the_binding):
    wide = normal(4, 12)
    for x in (normal(3, 5), wide[1:, 2:7], torch.nn.Parameter(normal(3, 5), False), wide[1, :5].expand(3, 5)):
        for ours, wanted in zip(parts(call(x)), parts(call(to_array(x))), strict=True):
            assert type(ours) is torch.Tensor
            assert ours.is_contiguous()
            np.testing.assert_array_equal(to_array(ours), wanted, strict=True)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp", "top_k", "cross_entropy"])
@pytest.mark.parametrize("n", [5, 3000])
def test_it_takes_the_backward_pass(name, n, only_the_binding):
    x, own = normal(3, n).requires_grad_(), {"top_k": (2,), "cross_entropy": (IGNORING,)}.get(name, ())
    peers = {"top_k": lambda x, k: x.softmax(-1).topk(k), "cross_entropy": torch.nn.functional.cross_entropy}
    y = parts(getattr(idealmax, name)(x, *own))[0]
    wanted = parts(peers[name](x, *own) if own else getattr(torch, name)(x, -1))[0]
    dy = normal(*y.shape, seed=1)
    assert_close(*((z, torch.autograd.grad(z, x, dy)) for z in (y, wanted)), atol=1e-14, rtol=1e-11)


def test_each_dtype_has_its_own_recipe(only_the_binding):
    x = normal(3, 5, dtype=torch.float32)
    for dtype in (torch.float32, torch.float64, torch.float32):
        assert_close(idealmax.softmax(x, dtype=dtype), x.softmax(-1, dtype=dtype))


def test_a_result_follows_x_s_order_in_memory(only_the_binding):
    for order in ((0, 1, 2, 3), (0, 3, 1, 2), (3, 2, 1, 0), (1, 0, 3, 2)):
        x = normal(3, 4, 5, 6).permute(order)
        assert idealmax.softmax(x, 1).stride() == x.stride()
        part = x[::2, ::2, ::2, ::2]
        wanted = torch.empty_like(part).copy_(part.softmax(1))
        assert_close(idealmax.softmax(part, 1), wanted, check_stride=True)


def test_it_declines_what_is_not_plain_memory_or_needs_autograd(only_the_binding):
    x, binding = normal(3, 5), host.BINDINGS[idealmax.ops.softmax.SOFTMAX]

    def call(x, bias):
        return binding(x, -1, None, None, None, bias, None)

    assert_close(call(x, x), (2 * x).softmax(-1))
    negated, tracked, freed = torch.complex(x, x).conj().imag, x.clone().requires_grad_(), normal(4, 5)[1:]
    freed.untyped_storage().resize_(0)
    for odd in (x.to("meta"), x.to_sparse(), negated, tracked, freed, x[:0]):
        declined = call(odd, x) is None and call(x, odd) is None
        assert declined


def test_it_ignores_the_default_device():
    x = normal(3, 5)
    with torch.device("meta"):
        y = idealmax.softmax(x), idealmax.softmax(x, theta=x[0, 0] * 0 + 1)
    assert_close(y, (x.softmax(-1),) * 2)


@each_call
def test_it_keeps_no_tensor_and_leaks_no_reference(call):
    def counts():
        gc.collect(0)
        return np.array([sys.getrefcount(torch.float64), sys.getrefcount(False), sys.getallocatedblocks()])

    result = call(x := normal(3, 5))
    watched = [weakref.ref(tensor) for tensor in (x, *parts(result))]
    del x, result
    assert all(reference() is None for reference in watched)
    x, before = normal(3, 5), counts()
    for _ in range(1000):
        call(x)
    assert (counts() - before < 500).all()


def test_calls_stay_within_both_thread_counts(set_threads):
    for ours, theirs in ((3, 1), (1, 2), (3, 2)):
        set_threads(ours), torch.set_num_threads(theirs)
        assert abs(team.threads()) == min(ours, theirs)


@pytest.mark.parametrize(("ours", "theirs"), [(2, 2), (2, 3), (3, 3)])
def test_the_team_changes_no_bit(set_threads, ours, theirs):
    for x in (normal(300, 1000), normal(1, 100_000)):
        set_threads(1)
        wanted = idealmax.softmax(x)
        set_threads(ours), torch.set_num_threads(theirs)
        assert torch.equal(idealmax.softmax(x), wanted)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork, and PyTorch's build with GNU's OpenMP")
def test_whose_threads_work_before_and_after_a_fork(python):
    script = """
        import os, signal, torch

        def threads():
            return len(os.listdir("/proc/self/task"))

        def in_child(call):
            if (child := os.fork()) == 0:
                signal.alarm(100)
                os._exit(0 if call() else 1)
            return os.waitpid(child, 0)[1]

        def call(**options):
            import idealmax
            return (idealmax.softmax(x, **options).numpy() == 2**-10).all()

        torch.set_num_threads(2)
        x = torch.zeros(1000, 1024)
        x.exp()
        print(in_child(call))  # idealmax is first imported in the child
        before = threads()
        print(call(), call(theta=torch.tensor(2.0)), threads() - before)
        print(in_child(call), call())
        from idealmax.adapters.torch import team
        print(in_child(lambda: x.exp().all()) if hasattr(team._openmp(), "omp_pause_resource_all") else 0)
    """
    assert python(script, IDEALMAX_NUM_THREADS="2").splitlines() == ["0", "True True 0", "0 True", "0"]
