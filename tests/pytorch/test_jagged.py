"""Jagged nested tensors give what each of their sequences gives alone."""

import numpy as np
import pytest
import torch
from pytorch.calls import normal
from torch.testing import assert_close

import idealmax

LENGTHS = (4, 2, 4, 3)


def jagged(values, lengths=LENGTHS):
    return torch.nested.nested_tensor_from_jagged(values, torch.tensor((0, *lengths)).cumsum(0))


CALLS = {
    "softmax": idealmax.softmax,
    "log_softmax": lambda x, axis, **o: idealmax.log_softmax(x, axis, return_logsumexp=True, **o)[0],
    "logsumexp": idealmax.logsumexp,
    "logsumexp, keepdims": lambda x, axis, **o: idealmax.logsumexp(x, axis, keepdims=True, **o),
    "top_k": lambda x, axis, **o: idealmax.top_k(x, 2, axis, **o).values,
    "log_prob": lambda x, axis, **o: idealmax.log_prob(x, 1, axis, **o),
    "kl_divergence": lambda x, axis, **o: idealmax.kl_divergence(x, x.sin(), axis, **o),
    "cross_entropy": lambda x, axis, **o: idealmax.cross_entropy(x, x.sigmoid(), axis, reduction="none", **o),
    "logcumsumexp": idealmax.logcumsumexp,
    "sparsemax": idealmax.sparsemax,
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(("axis", "transposed"), [(1, False), (2, False), (1, True), (2, True)])
def test_values_and_gradients(name, axis, transposed, portable):
    values, theta, bias = (v.requires_grad_() for v in (normal(13, 3), normal(4, 1, 1), normal(1, 3, seed=1)))
    x, each, shaped = jagged(values), values.split(LENGTHS), bias
    if transposed:
        x, each, shaped = x.transpose(1, 2), [v.T for v in each], bias.T
    got = CALLS[name](x, axis, theta=theta, bias=shaped)
    wanted = [CALLS[name](v, axis - 1, theta=t, bias=shaped) for v, t in zip(each, theta, strict=True)]
    assert_close(list(got.unbind()), wanted)
    assert got.is_nested == (axis != 1 + transposed or wanted[0].shape == each[0].shape)
    got = got.values() if got.is_nested else got
    losses = got.square().sum(), sum(y.square().sum() for y in wanted)
    assert_close(*(torch.autograd.grad(loss, (values, theta, bias)) for loss in losses))


@pytest.mark.parametrize("axis", [1, 2])
def test_a_module_gives_what_its_namesake_does(axis):
    x = jagged(normal(13, 3))
    got, wanted = idealmax.nn.Softmax(axis)(x), torch.nn.Softmax(axis)(x)
    assert got.shape == wanted.shape
    assert_close(got.values(), wanted.values())


def test_which_names_the_kernels_of_the_values():
    values = normal(13, 3)
    assert idealmax.which(idealmax.softmax, jagged(values)) == idealmax.which(idealmax.softmax, values)


def test_a_mean_loss_over_tokens():
    values, target = normal(13, 3).requires_grad_(), torch.arange(13) % 3
    got = idealmax.cross_entropy(jagged(values), jagged(target), ignore_index=1)
    wanted = torch.nn.functional.cross_entropy(values, target, ignore_index=1)
    assert_close((got, *torch.autograd.grad(got, values)), (wanted, *torch.autograd.grad(wanted, values)))


def test_the_output_layer():
    h, w, target = normal(13, 3), normal(5, 3), torch.arange(13) % 5
    assert_close(
        idealmax.linear_cross_entropy(jagged(h), w, jagged(target)),
        idealmax.linear_cross_entropy(h, w, target),
    )


@pytest.mark.parametrize("axis", [1, 2])
def test_several_indices(axis):
    x, index = jagged(normal(13, 3)), torch.tensor([1, 0, 1]).reshape((1, 3, 1) if axis == 1 else (1, 1, 3))
    wanted = [idealmax.log_prob(v, index[0], axis - 1) for v in x.unbind()]
    assert_close(list(idealmax.log_prob(x, index, axis).unbind()), wanted)


def test_a_mean_loss_over_sequences():
    values, target = normal(13).requires_grad_(), torch.tensor([3, 0, -100, 2])
    padded = torch.nn.utils.rnn.pad_sequence(values.split(LENGTHS), True, -torch.inf)
    wanted = torch.nn.functional.cross_entropy(padded, target)
    (dx,) = torch.autograd.grad(wanted, values)
    got = idealmax.cross_entropy(jagged(values), target)
    assert_close((got, *torch.autograd.grad(got, values)), (wanted, dx))
    loss, explicit = idealmax.grad.cross_entropy(jagged(values.detach()), target)
    assert_close((loss, explicit.values()), (wanted, dx))
    with pytest.raises(IndexError, match="target holds 2"):
        idealmax.cross_entropy(jagged(values), [0, 2, 0, 0])


@pytest.mark.parametrize("axis", [1, 2])
def test_holes_and_empty_sequences(axis):
    dense, starts, lengths = normal(3, 5, 2), torch.tensor([1, 0, 2]), torch.tensor([3, 0, 2])
    dense[1] = torch.nan
    x = torch.nested.narrow(dense, 1, starts, lengths, layout=torch.jagged)
    got = idealmax.softmax(x, axis)
    assert got.shape == x.shape
    assert_close(got.unbind(), [v.softmax(axis - 1) for v in x.unbind()])
    assert idealmax.cross_entropy(x, got, axis).isfinite()


def test_an_option_per_token():
    values, temperature = normal(13, 3), normal(13).exp()
    x = jagged(values)
    got = idealmax.softmax(x, temperature=torch.nested.nested_tensor_from_jagged(temperature, x.offsets()))
    assert_close(got.values(), idealmax.softmax(values, temperature=temperature))


def test_sequences_of_different_lengths_draw_apart():
    x = jagged(torch.tensor([0.0, 0.0, 0.0, 0.0, -torch.inf]).double(), (2, 3))
    first, second = idealmax.sample(x, size=50, rng=0)
    assert first.unique().tolist() == second.unique().tolist() == [0, 1]
    assert (first != second).any()
    generators = [np.random.default_rng(0), np.random.default_rng(0)]
    draws = idealmax.sample(x, size=50, rng=generators, return_log_prob=True)
    assert_close(*draws.indices)
    assert_close(draws.log_prob.exp(), torch.full((2, 50), 0.5).double())
    assert (
        idealmax.sample(jagged(normal(13, 3)), top_k=1).values().tolist() == normal(13, 3).argmax(1).tolist()
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: idealmax.softmax(x, 0), "the batch axis"),
        (lambda x: idealmax.softmax(x, None), "the batch axis"),
        (lambda x: idealmax.softmax(x, bias=normal(13, 3)), "bias has shape"),
        (lambda x: idealmax.softmax(x, 1, bias=normal(2, 1, 3)), "bias has shape"),
        (lambda x: idealmax.softmax(x, bias=jagged(normal(13, 3), (3, 4, 2, 4))), "x's lengths"),
        (lambda x: idealmax.grad.jacobian(x, 1), "two ragged axes"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(jagged(normal(13, 3)))


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # the compiler looks at it
@pytest.mark.parametrize(("axis", "fullgraph"), [(2, True), (1, False)])
def test_compile(axis, fullgraph):
    values = normal(13, 3).requires_grad_()

    def function(x):
        return idealmax.log_softmax(x * 2, axis, temperature=0.5).exp()

    compiled = torch.compile(function, fullgraph=fullgraph, backend="aot_eager")
    got, wanted = (f(jagged(values)).values() for f in (compiled, function))
    assert_close(got, wanted)
    assert_close(*(torch.autograd.grad(y.square().sum(), values) for y in (got, wanted)))
