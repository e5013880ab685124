"""Gradients are right entry by entry in relative terms, and a loss overflows only if its exact value does."""

from collections import defaultdict

import numpy as np
import pytest
import reference
from exact_gradients import LIKELY, assert_digits, overflowing

import idealmax
from idealmax import grad
from idealmax.adapters import dispatch
from idealmax.adapters.numpy import NUMPY

LAYOUTS = {"short": (0, -1), "split rows": (40_000, -1), "split columns": (9000, 0)}
"""A slice's length, which dead entries fill up, and its axis."""


@pytest.fixture(
    params=[
        ("float32", "short"),
        ("float32", "split columns"),
        ("float64", "split rows"),
        ("float64", "portable"),
    ],
    ids=" ".join,
)
def setting(request, monkeypatch):
    dtype, layout = request.param
    if layout == "portable":
        monkeypatch.setattr(NUMPY, "kernel", lambda *_: None)
        monkeypatch.setattr(dispatch, "BINDINGS", defaultdict(lambda: lambda *_: None))
    return dtype, *LAYOUTS.get(layout, LAYOUTS["short"])


class Spread:
    """A case's entries, far apart in two equal slices."""

    def __init__(self, case, dtype, n, axis):
        self.case, self.dtype, self.axis, self.n = case, dtype, axis, max(n, len(case.x))
        self.places = np.linspace(0, self.n - 1, len(case.x)).astype(int)
        self.x = self.lay(case.x, -np.inf)
        self.second = self.lay(case.second, -np.inf if case.function == "kl_divergence" else 0)
        self.options = dict(case.settings) | case.options
        if case.function == "cross_entropy":
            index = self.options.get("target")
            self.options["target"] = self.second if index is None else self.places[[index, index]]

    def lay(self, values, filler):
        rows = np.full((2, self.n), filler, self.dtype)
        rows[:, self.places] = values
        return np.ascontiguousarray(np.moveaxis(rows, -1, self.axis))

    def gradient(self):
        name, x, second, options = self.case.function, self.x, self.second, self.options | {"axis": self.axis}
        function = getattr(grad, name)
        if name == "cross_entropy":
            dx = function(x, reduction="sum", **options)[1]
        elif name == "kl_divergence":
            dx = function(1.0, *((second, x) if "wrt" in options else (x, second)), **options)
        elif name == "entropy":
            dx = function(1.0, x, **options)
        elif name == "top_k":
            dx = function(second.take(self.places[:2], self.axis), x, 2, **options)
        elif name.startswith("segment"):
            dx = function(second, x, np.ones(self.n, int), **options)
        else:
            dx = function(
                second, x if name == "logcumsumexp" else getattr(idealmax, name)(x, **options), **options
            )
        return np.moveaxis(dx, self.axis, -1)[:, self.places]


@pytest.mark.parametrize("name", LIKELY)
def test_a_likely_entry_keeps_its_digits(name, setting):
    case, dtype = LIKELY[name], setting[0]
    assert_digits(Spread(case, *setting).gradient(), case.exact(dtype)[1], dtype)


def test_entmax15_keeps_the_digits_that_its_result_has(setting):
    g = np.sqrt(np.array([1, 1e-12], setting[0]).astype(float))
    dx = grad.entmax15(np.array([1, 0], setting[0]), (g * g).astype(setting[0]))
    assert_digits(dx, np.array([1, -1]) * g.prod() / g.sum(), setting[0])


def test_the_jacobian_keeps_its_digits(setting):
    y = idealmax.softmax(np.array([20, 0], setting[0]))
    assert_digits(grad.jacobian(y), np.array([[1, -1], [-1, 1]]) / (2 + 2 * np.cosh(20)), setting[0])


@pytest.mark.parametrize("name", overflowing("float32"))
def test_a_loss_in_range_does_not_overflow(name, setting):
    dtype = setting[0]
    case = overflowing(dtype)[name]
    spread, (loss, dx) = Spread(case, *setting), case.exact(dtype)
    more = {"y": spread.second} if case.function == "kl_divergence" else {"reduction": "none"}
    function = getattr(idealmax, case.function)
    assert_digits(function(spread.x, axis=spread.axis, **spread.options, **more), loss, dtype, 8)
    assert_digits(spread.gradient(), dx, dtype)


def test_kl_gradient_where_the_other_peak_is_dead(setting):
    x, y = np.array([0, 1, -np.inf], setting[0]), np.array([-1e6, -1e6 + 0.3, 0], setting[0])
    slope = (1 - (float(y[1]) - float(y[0]))) / (2 + 2 * np.cosh(1))
    assert_digits(grad.kl_divergence(1, x, y), np.array([-slope, slope, 0]), setting[0])


def through_log(g, p):
    """`Σ g[j]·∂logp[j]/∂x`, and the sum of those terms' magnitudes, with no subtraction but of one term."""

    def others(terms):
        before = np.cumsum(np.pad(terms, ((0, 0), (1, 0))), -1)[:, :-1]
        return before + np.cumsum(np.pad(terms, ((0, 0), (0, 1)))[:, ::-1], -1)[:, -2::-1]

    return g * others(p) - p * others(g), abs(g) * others(p) + p * others(abs(g))


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "segment_softmax", "segment_log_softmax", "loss"])
def test_every_entry_is_within_the_bound(name, setting):
    """Leads from none to near certainty, with a `dy` that is dense, or large at the leader alone."""
    (dtype, n, axis), rng = setting, np.random.default_rng(0)
    x, dy = rng.standard_normal((2, 12, n := max(n, 7))).astype(dtype)
    x[:, 3] = np.log(n) + np.repeat([-9, 0.5, 1, 1.5, 8, 25], 2)
    dy[1::2] *= np.where(np.arange(n) == 3, 1, 1e-15)
    p = reference.softmax(x)
    laid_x, laid_dy = (np.ascontiguousarray(np.moveaxis(a, -1, axis)) for a in (x, dy))
    if name == "loss":
        dx, dy = grad.cross_entropy(laid_x, abs(laid_dy), axis, reduction="sum")[1], -abs(dy)
    elif name.startswith("segment"):
        dx = getattr(grad, name)(laid_dy, laid_x, np.ones(n, int), axis)
    else:
        dx = getattr(grad, name)(laid_dy, getattr(idealmax, name)(laid_x, axis), axis)
    exact, size = through_log(reference.widen(dy) * (1 if "lo" in name else p), p)
    if name == "log_softmax":  # rounding y has already moved exp(y) by so much
        size = size * np.maximum(1, -np.log(np.minimum(p, 1 - p + 1e-11)) / 16)
    assert (abs(np.moveaxis(dx, axis, -1) - exact) <= 32 * np.finfo(dtype).eps * size).all()
