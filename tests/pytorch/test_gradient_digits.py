"""Gradients keep their digits on every route, and `backward()` reads only what the forward call read."""

from math import inf

import numpy as np
import pytest
import torch
from exact_gradients import LIKELY, assert_digits, overflowing
from torch.utils.flop_counter import FlopCounterMode

import idealmax


def by_backward(function, x):
    function(x := x.clone().requires_grad_()).backward()
    return x.grad


def with_graph(function, x):
    return torch.autograd.grad(function(x := x.clone().requires_grad_()), x, create_graph=True)[0].detach()


def by_operators(function, x):
    """Under a dispatch mode, as under a tracer, the registered operators run."""
    with FlopCounterMode(display=False):
        return by_backward(function, x)


ROUTES = {
    "backward": by_backward,
    "create_graph": with_graph,
    "operators": by_operators,
    "func.grad": lambda function, x: torch.func.grad(function)(x),
    "forward mode": lambda function, x: torch.func.jacfwd(function)(x),
}
each_route = pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
CASES = LIKELY | overflowing("float32")


@pytest.mark.parametrize("name", CASES)
@each_route
def test_relative_error(name, route):
    case = CASES[name]
    dx = route(lambda x: case.scalar(x, torch.tensor(case.second)), torch.tensor(case.x))
    assert_digits(dx, case.exact("float32")[1], "float32")


@each_route
@pytest.mark.parametrize("name", ["log_softmax", "segment_log_softmax", "top_k"])
@pytest.mark.parametrize(
    ("x", "options", "wanted"),
    [
        ([20, -65504, -inf], {}, [1, -1, 0]),
        ([40, -40, -inf], {"temperature": 1e-3}, [1000, -1000, 0]),
        ([-40, 40, inf], {"theta": -1e3}, [-1000, 1000, 0]),
        ([20, 0, 0], {"bias": [0, -1e5, 0], "where": [True, True, False]}, [1, -1, 0]),
    ],
)
def test_an_entry_that_overflows_is_not_dead(name, x, options, wanted, route):
    def loss(x):
        if name == "top_k":
            return -idealmax.top_k(x, 3, log=True, **options).values[1:].sum()
        return -getattr(idealmax, name)(x, *[[0, 0, 0]] * (name != "log_softmax"), **options)[1:].sum()

    assert route(loss, torch.tensor(x, dtype=torch.float16)).tolist() == wanted


X = torch.tensor([[1.0, 2.0, 3.0], [0.0, 2.0, 1.0], [5.0, 1.0, 2.0]])
MUTABLE = {
    "where": (lambda x, v: idealmax.logsumexp(x, where=v), [True, True, False], [False, True, True]),
    "bias": (lambda x, v: idealmax.log_softmax(x, bias=v), [0.0, 1.0, 2.0], [5.0, 0.0, 0.0]),
    "theta": (lambda x, v: idealmax.softmax(x, theta=v), [2.0], [3.0]),
    "axis": (lambda x, v: idealmax.softmax(x, v if isinstance(v, list) else v.reshape(())), [0], [1]),
    "index": (idealmax.log_prob, [0, 1, 2], [1, 2, 0]),
    "target": (idealmax.cross_entropy, [0, 1, 2], [1, 2, 0]),
    "weight": (lambda x, v: idealmax.cross_entropy(x, [0, 1, 2], weight=v), [1.0, 2.0, 3.0], [3.0, 1.0, 1.0]),
    "y": (idealmax.kl_divergence, [0.0, 1.0, 2.0], [5.0, 0.0, 0.0]),
    "segment_ids": (idealmax.segment_softmax, [0, 0, 1], [0, 1, 1]),
}


@pytest.mark.parametrize("name", MUTABLE)
@pytest.mark.parametrize("kind", [list, np.array])
@pytest.mark.parametrize("create_graph", [False, True])
def test_an_argument_may_be_refilled_before_backward(name, kind, create_graph):
    function, first, later = MUTABLE[name]

    def gradient(refill):
        x, value = X.clone().requires_grad_(), kind(first)
        loss = function(x, value).square().sum()
        value[:] = refill
        return torch.autograd.grad(loss, x, create_graph=create_graph)[0]

    assert torch.equal(gradient(later), gradient(first))


@each_route
@pytest.mark.parametrize("option", ["where", "bias", "y"])
def test_masked_entries_are_excluded(option, route):
    def loss(x):
        if option == "y":
            return idealmax.kl_divergence(x, np.ma.array([1.0, 0.0, 9.0], mask=[0, 0, 1]))
        values = [True] * 3 if option == "where" else [0, 0, np.nan]
        return idealmax.logsumexp(x, **{option: np.ma.array(values, mask=[0, 0, 1])})

    wanted = [-0.25, 0.25, 0] if option == "y" else [0.5, 0.5, 0]
    assert route(loss, torch.zeros(3)).tolist() == pytest.approx(wanted)


@each_route
def test_a_masked_target_is_refused(route):
    with pytest.raises(ValueError, match="target has masked entries"):
        route(lambda x: idealmax.cross_entropy(x, np.ma.array([0, 1, 2], mask=[0, 0, 1])), X)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"rng": 0}, TypeError, "rng must be None or a torch.Generator"),
        ({"rng": np.random.default_rng(0)}, TypeError, "rng must be None or a torch.Generator"),
        ({"size": -1}, ValueError, "size"),
    ],
)
def test_a_compiled_sample_raises_its_own_errors(options, error, message):
    torch.compiler.reset()
    with pytest.raises(error, match=message):
        torch.compile(lambda x: idealmax.sample(x, **options), backend="eager")(X)
    torch.compiler.reset()


def test_a_numpy_argument_may_be_refilled_after_a_compiled_call():
    x, kept = torch.zeros(3, requires_grad=True), np.array([True, True, False])
    loss = torch.compile(lambda x, m: idealmax.logsumexp(x, where=m), backend="aot_eager")(x, kept)
    kept[:] = [False, True, True]
    assert torch.autograd.grad(loss, x)[0].tolist() == [0.5, 0.5, 0]
