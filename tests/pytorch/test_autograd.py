"""Derivatives of every order and kind, against finite differences and worked values."""

from math import inf, log, nan

import pytest
import torch
from pytorch.calls import CALLS, INDEX, KEPT, OTHER, SOFT, WEIGHT, finite, normal
from torch.autograd import grad, gradcheck, gradgradcheck
from torch.testing import assert_close

import idealmax

# PyTorch's forward mode scripts its own decompositions when it is first used, and 2.6's gradcheck warns of
# its own way of batching.
pytestmark = pytest.mark.filterwarnings("ignore:Please use `torch.vmap`:FutureWarning")
each_call = pytest.mark.parametrize("name", CALLS)
THETA = torch.tensor([[0.7], [-1.3], [2.0]], dtype=torch.float64)


def leaf(values, dtype=torch.float32):
    return torch.as_tensor(values, dtype=dtype).clone().requires_grad_()


def check_all_orders(function, *inputs, batched=True):
    inputs = [leaf(value, torch.float64) for value in inputs]
    assert gradcheck(function, inputs, fast_mode=True, check_forward_ad=True, check_batched_grad=batched)
    assert gradgradcheck(function, inputs, fast_mode=True, check_fwd_over_rev=True)


@each_call
def test_gradient_for_x(name):
    check_all_orders(finite(CALLS[name]), normal(3, 5), batched=name != "logcumsumexp")


@each_call
def test_gradients_for_the_options(name, portable):
    def function(x, theta, bias):
        return finite(CALLS[name])(x, where=KEPT, bias=bias, theta=theta)

    check_all_orders(function, normal(3, 5), THETA, normal(5, seed=4), batched=name != "logcumsumexp")
    inputs = leaf(normal(3, 5), torch.float64), leaf(normal(5, seed=4), torch.float64)
    assert gradcheck(lambda x, bias: function(x, THETA, bias), inputs, fast_mode=True)  # by the backend


@pytest.mark.parametrize("name", ["softmax", "logsumexp"])
def test_gradient_for_the_temperature(name):
    def function(x, temperature):
        return CALLS[name](x, temperature=temperature)

    check_all_orders(function, normal(3, 5), THETA.abs())
    assert gradcheck(lambda x: function(x, THETA.abs()), [leaf(normal(3, 5), torch.float64)])


@pytest.mark.parametrize("name", [name for name in CALLS if name != "top_k"])  # which has a corner there
def test_gradient_for_theta_at_zero(name, portable):
    x, theta = normal(3, 5), leaf(0.0, torch.float64)
    assert gradcheck(lambda theta: finite(CALLS[name])(x, theta=theta), [theta], fast_mode=True)


def test_gradients_for_second_inputs(portable):
    check_all_orders(idealmax.kl_divergence, normal(3, 5), OTHER)
    check_all_orders(idealmax.kl_divergence, normal(3, 5), OTHER[0])
    for reduction in ("mean", "sum", "none"):
        settings = {"weight": WEIGHT, "label_smoothing": 0.1, "reduction": reduction}
        check_all_orders(lambda x, t, s=settings: idealmax.cross_entropy(x, t, **s), normal(3, 5), SOFT)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: idealmax.softmax(x, (0, 2)),
        lambda x: idealmax.log_softmax(x, None),
        lambda x: idealmax.logsumexp(x, (0, 2), keepdims=True),
        lambda x: idealmax.entropy(x, 0),
        lambda x: idealmax.softmax(x, 1, return_logsumexp=True),
        lambda x: idealmax.softmax(x[0, 0, 0]) + idealmax.logsumexp(x[0, 0, 1]),
        lambda x: idealmax.log_prob(x, 1, 1),
        lambda x: idealmax.top_k(x, 2, 1, log=True).values,
        lambda x: idealmax.cross_entropy(x, [[0, 1], [2, -100]], 1, reduction="none"),
        lambda x: idealmax.segment_softmax(x, [1, 0, 1], 1, num_segments=2),
        lambda x: idealmax.logcumsumexp(x, 1),
    ],
)
def test_other_axes(function, portable):
    check_all_orders(function, normal(2, 3, 2), batched=False)


@each_call
def test_kernels_and_formulas_agree_at_the_edges(name):
    for rows in (
        [[1, -inf, 0, 2, -inf], [-inf] * 5, [0, 1, nan, 2, 3]],
        [[inf, 1, inf, 0, 0], [-inf, -inf, 1, 1, 0], [3e8, 3e8, 3e8, 0, -3e8]],
    ):
        x = leaf(rows, torch.float64)
        y = CALLS[name](x)
        dy = normal(*y.shape, seed=5)
        by_kernels, by_formulas = (
            grad(y, x, dy, retain_graph=True, create_graph=c)[0] for c in (False, True)
        )
        assert_close(by_formulas, by_kernels, equal_nan=True)


@each_call
def test_dead_entries_leave_every_derivative_finite(name, portable):
    x, temperature = leaf(normal(3, 5).masked_fill(~KEPT, -inf), torch.float64), leaf(0.5, torch.float64)
    first = grad(
        finite(CALLS[name])(x, temperature=temperature).square().sum(), (x, temperature), create_graph=True
    )
    second = grad(first[0].square().sum() + first[1], (x, temperature))
    for dx, by_temperature in (first, second):
        assert dx.isfinite().all()
        assert by_temperature.isfinite()
        assert (dx[:, 2] == 0).all()


@pytest.mark.parametrize("create_graph", [False, True])
def test_worked_cases(create_graph):
    def gradient(y, x):
        return grad(y, x, create_graph=create_graph)[0].detach()

    x = leaf([3e8] * 3)
    assert_close(gradient(idealmax.logsumexp(x), x), torch.full((3,), 1 / 3))
    assert idealmax.entropy(x).item() == pytest.approx(log(3), rel=3e-7)
    assert idealmax.cross_entropy(x, 0).item() == pytest.approx(log(3), rel=3e-7)

    x = leaf([2, -inf, 0])
    assert idealmax.cross_entropy(x, [0.75, 0, 0.25]).item() == pytest.approx(0.626928011, rel=3e-7)
    assert (entropy := idealmax.entropy(x)).item() == pytest.approx(0.3653338551, rel=3e-7)
    assert gradient(entropy, x).tolist() == pytest.approx([-0.209987171, 0, 0.209987171], rel=1e-6)

    x = leaf([[2, 0], [-inf, -inf]])
    assert (loss := idealmax.cross_entropy(x, torch.tensor([0, -100]))).item() == pytest.approx(0.126928011)
    assert gradient(loss, x).flatten().tolist() == pytest.approx([-0.119202922, 0.119202922, 0, 0], rel=1e-6)

    for offset in (0, 1e6):
        theta = leaf(2.0)
        y = idealmax.softmax(torch.tensor([1, -inf, 0]) + offset, theta=theta)
        assert gradient(y[0], theta).item() == pytest.approx(0.1049935854, rel=1e-6)

    x = leaf([25, 2])
    assert gradient(idealmax.cross_entropy(x, 0), x)[0].item() == pytest.approx(
        -1.026187963e-10, rel=1e-6, abs=0
    )


@pytest.mark.parametrize("name", ["softmax", "logsumexp"])
def test_a_temperature_that_is_a_number(name):
    check_all_orders(lambda x: CALLS[name](x, temperature=0.7), normal(3, 5))


@each_call
@pytest.mark.parametrize("option", ["theta", "temperature"])
def test_both_ways_to_a_scale_s_gradient_agree(name, option, portable):
    x, scale = normal(3, 5), leaf(THETA.abs(), torch.float64)
    x[1, 2], x[2, 1] = 1e30, nan
    if name != "soft cross_entropy":  # whose loss would be infinite
        x[0, 3] = -inf
    y = CALLS[name](x, where=KEPT, bias=normal(5, seed=4), **{option: scale})
    dy = normal(*y.shape, seed=5)
    assert_close(
        *(grad(y, scale, dy, retain_graph=True, create_graph=c) for c in (False, True)), equal_nan=True
    )


def test_a_loss_per_slice():
    check_all_orders(lambda x: idealmax.cross_entropy(x, INDEX, reduction="none"), normal(3, 5))


def test_temperature_zero_has_gradient_zero():
    x, temperature = leaf([1, 3, 2]), leaf(0.0)
    dx, by_temperature = grad(idealmax.softmax(x, temperature=temperature)[1], (x, temperature))
    assert (dx.tolist(), by_temperature.item()) == ([0, 0, 0], 0)


def test_mean_of_many_float16_losses():
    x = torch.zeros(20000, 64, dtype=torch.float16)
    assert idealmax.cross_entropy(x, torch.zeros(20000, dtype=torch.int64)) == torch.tensor(log(64)).half()


@pytest.mark.parametrize(("own", "result"), [(torch.bfloat16, None), (torch.float32, torch.float64)])
def test_gradient_has_the_type_of_its_input(own, result):
    x, dy = leaf(normal(3, 5), own), normal(3, 5, seed=1, dtype=result or own)
    (dx,) = grad(idealmax.softmax(x, dtype=result), x, dy)
    assert_close(dx, grad(x.double().softmax(-1), x, dy.double())[0], atol=torch.finfo(own).eps / 2, rtol=0)


def test_integer_logits_pass_a_gradient_to_the_bias():
    x, bias = torch.arange(5), leaf(normal(5), torch.float64)
    assert_close(grad(idealmax.logsumexp(x, bias=bias), bias)[0], (x + bias).softmax(-1))


def test_changing_a_saved_tensor_is_noticed_but_a_loss_may_change():
    x = leaf(normal(3, 5))
    y = idealmax.softmax(x)
    with torch.no_grad():
        idealmax.softmax(y, out=y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
    loss = idealmax.cross_entropy(x, INDEX)
    loss /= 4
    assert_close(grad(loss, x), grad(torch.nn.functional.cross_entropy(x, INDEX) / 4, x))


def test_a_bfloat16_loss_may_change_too():
    x = leaf([0, 0], torch.bfloat16)
    loss = idealmax.cross_entropy(x, 0)
    loss /= 4
    assert grad(loss, x)[0].tolist() == [-0.125, 0.125]


def test_checkpointing():
    x = leaf(normal(3, 5))
    y = torch.utils.checkpoint.checkpoint(lambda x: idealmax.log_softmax(x * 2)[0, 0], x, use_reentrant=False)
    assert_close(grad(y, x), grad((x * 2).log_softmax(-1)[0, 0], x))


def test_no_gradient_is_dropped_in_silence():
    x = leaf(normal(3, 5))
    with pytest.raises(RuntimeError, match="out cannot carry a gradient"):
        idealmax.softmax(x, out=torch.empty(3, 5))
    with pytest.raises(RuntimeError, match="no gradient for weight"):
        idealmax.cross_entropy(x, INDEX, weight=leaf(WEIGHT)).backward()
    with pytest.raises(RuntimeError, match=r"grad\.entropy has no gradient"):
        idealmax.grad.entropy(1.0, x)
    with pytest.raises(NotImplementedError, match="cannot be nested"):
        torch.func.jacfwd(torch.func.jacfwd(idealmax.logsumexp))(normal(5))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.uint32, torch.uint64])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, kind: idealmax.cross_entropy(x, INDEX.to(kind), weight=WEIGHT),
        lambda x, kind: idealmax.log_prob(x, INDEX.to(kind)).sum(),
        lambda x, kind: idealmax.segment_logsumexp(x.T, (INDEX // 3).to(kind), 1, num_segments=2).sum(),
    ],
    ids=["cross_entropy", "log_prob", "segments"],
)
def test_unsigned_indices_under_torch_func(function, dtype):
    x = leaf(normal(3, 5), torch.float64)
    assert_close(torch.func.grad(function)(x, dtype), grad(function(x, torch.int64), x)[0])


def test_a_gradient_of_zeros_that_have_no_memory():
    """`sgn` gives those, and `cat` passes on a view of them."""
    x = leaf(normal(3, 5))
    for _ in range(2):
        assert not grad(torch.cat([x, idealmax.softmax(x)]).sgn().sum(), x)[0].any()
