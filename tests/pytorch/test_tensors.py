"""Values, memory, threads and errors for tensors that need no gradient, and other devices."""

import threading

import numpy as np
import pytest
import reference
import torch
from edge_table import RUNS
from pytorch.calls import CALLS, INDEX, KEPT, OTHER, normal, to_array, to_tensor
from torch.testing import assert_close

import idealmax
from idealmax.adapters.torch import views
from idealmax.core import thread_count

each_call = pytest.mark.parametrize("name", CALLS)


@pytest.mark.parametrize("dtype", reference.DTYPES)
def test_edge_table(dtype):
    """Every case gets all three options and five entries, so that one kernel serves most of them."""
    for case in (case for case, wanted in RUNS if wanted == dtype):
        n, padding = len(case.x), 5 - len(case.x) if case.x else 0
        x = to_tensor(np.array(case.x + [-np.inf] * padding, dtype))
        scale = "temperature" if "temperature" in case.options else "theta"
        options = {
            scale: torch.tensor([case.options.get(scale, 1.0)], dtype=torch.float64),
            "where": torch.tensor(case.options.get("where", [True] * n) + [True] * padding, dtype=torch.bool),
            "bias": to_tensor(np.array(case.options.get("bias", [0] * n) + [0] * padding, dtype)),
        }
        try:
            for name in reference.FUNCTIONS:
                y = getattr(idealmax, name)(x, **options)
                assert y.dtype == x.dtype
                reference.check_digits(to_array(y[:n] if y.ndim else y), getattr(case, name))
        except AssertionError as error:
            error.add_note(case.name)
            raise


@each_call
def test_a_tensor_gives_its_array_s_bits(name):
    x = normal(3, 5)
    assert torch.equal(CALLS[name](x), torch.as_tensor(CALLS[name](x.numpy())))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("theta", [None, torch.tensor(2.0)], ids=["by the binding", "through views"])
def test_nothing_is_copied(dtype, theta):
    x = normal(1000, 1000, dtype=dtype).T
    idealmax.softmax(x, 0, theta=theta)
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        y = idealmax.softmax(x, 0, theta=theta)
    assert sum(max(event.self_cpu_memory_usage, 0) for event in profile.events()) == y.nbytes
    assert y.stride() == x.stride()
    assert views.as_array(x).ctypes.data == x.data_ptr()


@each_call
def test_inputs_and_results_can_be_resized(name):
    y = CALLS[name](x := normal(3, 5))
    assert (x.resize_(100).shape, y.resize_(100).shape) == ((100,), (100,))


def test_out_and_large_results_can_be_resized():
    x, theta = normal(100, 1000), torch.tensor(2.0)
    for y in (idealmax.softmax(x, theta=theta), idealmax.softmax(x, theta=theta, out=torch.empty_like(x))):
        assert_close(y.resize_(101, 1000)[:100], (2 * x).softmax(-1))


def test_views_whose_memory_is_not_their_values():
    x = normal(3, 5)
    assert_close(idealmax.softmax(torch.complex(x, x).conj().imag), (-x).softmax(-1))
    assert_close(idealmax.softmax(x[0].expand(3, 5)), x[0].expand(3, 5).softmax(-1))


def test_types_of_results():
    x = normal(3, 5)
    assert idealmax.softmax(torch.arange(5)).dtype == torch.float64
    assert idealmax.logsumexp(x[0]).shape == ()
    assert idealmax.softmax(torch.empty(2, 0)).shape == (2, 0)
    assert idealmax.top_k(x, 2).indices.tolist() == x.topk(2).indices.tolist()
    assert_close(idealmax.softmax(x, return_logsumexp=True), (x.softmax(-1), x.logsumexp(-1)))
    with torch.inference_mode():
        assert_close(idealmax.softmax(torch.nn.Parameter(x)), x.softmax(-1))


def test_out():
    x, wanted = normal(3, 5), normal(3, 5).softmax(-1)
    assert idealmax.softmax(x, out=x) is x
    assert_close(x, wanted)
    for out, error, message in (
        (np.empty((3, 5)), TypeError, "out must be a tensor"),
        (torch.empty(3, 5), TypeError, "out has type"),
        (x[:2], ValueError, "out has shape"),
        (x[0].expand(3, 5), ValueError, "out is expanded"),
        (x.to("meta"), ValueError, "device meta"),
    ):
        with pytest.raises(error, match=message):
            idealmax.softmax(x, out=out)


@pytest.mark.parametrize("theta", [None, torch.tensor(1.0)])
def test_out_may_be_an_inference_tensor_only_in_inference_mode(theta):
    x = normal(3, 5)
    with torch.inference_mode():
        out = torch.zeros_like(x)
    with pytest.raises(RuntimeError, match="inference"):
        idealmax.softmax(x, theta=theta, out=out)
    assert not out.any()
    with torch.inference_mode():
        assert_close(idealmax.softmax(x, theta=theta, out=out), x.softmax(-1))


def test_an_out_that_is_negated_or_overlaps():
    x, wanted = normal(3, 5), normal(3, 5).softmax(-1)
    assert_close(idealmax.softmax(x, out=torch.complex(x, x).conj().imag), wanted)
    memory = torch.cat([x, x[:1]])
    assert_close(idealmax.softmax(memory[:3], out=memory[1:]), wanted)


def test_a_scalar_is_a_slice_of_one_entry():
    x = torch.tensor(3.0, requires_grad=True)
    assert_close(y := idealmax.logcumsumexp(x, 0), torch.logcumsumexp(x, 0))
    assert torch.autograd.grad(y, x)[0] == 1


def test_errors():
    x = normal(3, 5)
    with pytest.raises(TypeError, match="complex128"):
        idealmax.softmax(torch.complex(x, x))
    with pytest.raises(TypeError, match="float8"):
        idealmax.softmax(x.to(torch.float8_e5m2))
    with pytest.raises(TypeError, match="dtype must be a floating type"):
        idealmax.softmax(x, dtype=torch.int32)
    with pytest.raises(ValueError, match="temperature must not be negative"):
        idealmax.softmax(x, temperature=torch.tensor(-1.0))
    with pytest.raises(IndexError, match="target holds 5"):
        idealmax.cross_entropy(x, INDEX + 1)
    for logits, bias in ((x, x.to("meta")), (x.to("meta"), x)):
        with pytest.raises(ValueError, match=r"move it with \.to"):
            idealmax.softmax(logits, bias=bias)


def test_sampling_follows_pytorch_s_seed_or_numpy_s():
    x = normal(3, 5)

    def seeded():
        torch.manual_seed(0)
        return idealmax.sample(x, size=50)

    assert torch.equal(seeded(), seeded())
    assert not torch.equal(seeded(), idealmax.sample(x, size=50))
    assert torch.equal(seeded(), idealmax.sample(x, size=50, rng=torch.Generator().manual_seed(0)))
    assert idealmax.sample(x, size=50, rng=7).tolist() == idealmax.sample(x.numpy(), size=50, rng=7).tolist()


def test_a_cap_belongs_to_its_thread(set_threads):
    set_threads(3)
    seen = []
    with thread_count.at_most(2), thread_count.at_most(5):
        other = threading.Thread(target=lambda: seen.append(thread_count.allowed_threads()))
        other.start()
        other.join()
        assert (thread_count.allowed_threads(), idealmax.get_num_threads(), seen) == (2, 3, [3])


@each_call
def test_another_device_is_never_read(name):
    """A meta tensor has no values, so that anything which would wait for a device raises."""
    x = torch.empty(3, 5, dtype=torch.bfloat16, device="meta", requires_grad=True)
    theta = torch.empty(3, 1, device="meta")
    y = CALLS[name](x, theta=theta, where=KEPT.tolist())
    (dx,) = torch.autograd.grad(y, x, torch.empty_like(y))
    assert (y.device, y.shape) == (x.device, CALLS[name](normal(3, 5)).shape)
    assert (dx.device, dx.dtype) == (x.device, x.dtype)


@each_call
def test_the_way_for_other_devices_gives_the_same_values(name, request):
    def both():
        y = CALLS[name](x := normal(3, 5).requires_grad_())
        return y, torch.autograd.grad(y, x, normal(*y.shape))

    wanted = both()
    request.getfixturevalue("portable")
    assert_close(both(), wanted)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: idealmax.log_prob(x, INDEX - 1), "index is out of range"),
        (lambda x: idealmax.cross_entropy(x, INDEX + 1), "target is out of range"),
        (
            lambda x: idealmax.segment_softmax(x, torch.arange(5), -1, num_segments=4),
            "segment_ids is out of range",
        ),
        (lambda x: idealmax.sample(x, top_p=torch.tensor(1.5), rng=0), "between 0 and 1"),
        (lambda x: idealmax.sample(x * torch.nan), "cannot sample from a slice"),
    ],
)
def test_other_devices_check_ranges_themselves(call, message, portable):
    with pytest.raises(RuntimeError, match=message):
        call(OTHER)


def test_a_reduction_of_a_permuted_tensor_is_contiguous():
    x = torch.randn(3, 100, 90, generator=torch.Generator().manual_seed(0)).permute(2, 1, 0)
    for total in (idealmax.logsumexp(x), idealmax.softmax(x, return_logsumexp=True)[1]):
        torch.testing.assert_close(total.view(-1), torch.logsumexp(x, -1).view(-1))
