"""The compiled binding takes plain calls at any shape. It must agree with the checks in Python."""

import gc
import sys
import weakref

import numpy as np
import pytest

import idealmax
from idealmax import grad
from idealmax.cpu import signature

CALLS = {
    "softmax": lambda x, y, t: idealmax.softmax(x),
    "two axes": lambda x, y, t: idealmax.log_softmax(x[None], (0, 2)),
    "whole": lambda x, y, t: idealmax.logsumexp(x, None, theta=t),
    "swapped integers": lambda x, y, t: idealmax.log_softmax(x.astype(">i2")[::-1]),
    "transposed": lambda x, y, t: idealmax.softmax(x.T, temperature=t),
    "keepdims": lambda x, y, t: idealmax.logsumexp(x[0], keepdims=True, dtype="float64"),
    "pair": lambda x, y, t: idealmax.log_softmax(x[0], bias=y[0], where=y[1] > 0, return_logsumexp=True),
    "out": lambda x, y, t: idealmax.softmax(x, out=y),
    "entropy": lambda x, y, t: idealmax.entropy(x[0], theta=t),
    "sparsemax": lambda x, y, t: idealmax.sparsemax(x, 0, where=y[0] > 0),
    "top_k": lambda x, y, t: idealmax.top_k(x, 2, log=True),
    "kl": lambda x, y, t: idealmax.kl_divergence(x, y[0]),
    "dy": lambda x, y, t: grad.softmax(y, abs(x), theta=t),
    "dy per slice": lambda x, y, t: grad.logsumexp(y[:, 0], x),
    "loss": lambda x, y, t: idealmax.cross_entropy(x, y.argmax(1)),
    "loss and gradient": lambda x, y, t: grad.cross_entropy(x, y.argmax(1)),
    "ignoring": lambda x, y, t: grad.cross_entropy(x, y.argmax(1) - 1, ignore_index=-1, dy=t),
    "log_prob's gradient": lambda x, y, t: grad.log_prob(y[:, 0], x, y.argmax(1)),
    "top_k's gradient": lambda x, y, t: grad.top_k(y[:, :2], x, 2),
    "log_prob": lambda x, y, t: idealmax.log_prob(x, y.argmax(1), temperature=t),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


class Subclass(np.ndarray):
    """The binding declines it."""


def arguments(shape=(3, 5)):
    x, y = np.random.default_rng(0).standard_normal((2, *shape), np.float32) * 9
    return x.copy(), y.copy(), 0.7


def parts(result):
    return result if isinstance(result, tuple) else (result,)


def python_calls(call):
    """The names of idealmax's Python functions that `call` runs."""
    seen = []

    def note(frame, event, _):
        if event == "call" and frame.f_globals["__name__"].startswith("idealmax"):
            seen.append(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        call()
    finally:
        sys.setprofile(None)
    return seen


@each_call
def test_a_new_shape_needs_no_more_python_than_a_repeated_one(call):
    first, second = arguments((3, 5)), arguments((2, 7))
    call(*first)
    repeated = python_calls(lambda: call(*first))
    assert python_calls(lambda: call(*second)) == repeated
    assert "launch" not in repeated


@each_call
def test_it_gives_what_the_checks_in_python_give(call):
    x, y, t = arguments()
    direct = call(x, y.copy(), t)
    assert "launch" in python_calls(lambda: call(x.view(Subclass), y.copy(), t))
    checked = call(x.view(Subclass), y, t)
    assert type(direct) is type(checked)
    for ours, theirs in zip(parts(direct), parts(checked), strict=True):
        assert (type(ours), ours.dtype, ours.shape) == (type(theirs), theirs.dtype, theirs.shape)
        assert ours.flags.c_contiguous == theirs.flags.c_contiguous
        assert ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize(
    ("good", "bad", "error"),
    [
        ({"temperature": 1.0}, {"temperature": -1.0}, "temperature"),
        ({"theta": 1.0}, {"theta": np.nan}, "theta"),
        ({"axis": 1}, {"axis": 2}, "axis"),
        ({"axis": 1}, {"axis": -3}, "axis"),
        ({"axis": 1}, {"axis": 2**64 - 1}, "out of bounds"),
        ({"axis": (0, 1)}, {"axis": (0, 1.0)}, "axis"),
        ({"axis": (0, 1)}, {"axis": (1, -1)}, "repeated"),
        ({"bias": np.ones(5)}, {"bias": np.ones(4)}, "bias"),
        ({"bias": np.ones(5)}, {"bias": np.ones((1, 3, 5))}, "bias"),
        ({"out": np.ones((3, 5), "f4")}, {"out": np.ones(5, "f4")}, "out has shape"),
        ({"out": np.ones((3, 5), "f4")}, {"out": np.broadcast_to(np.float32(1), (3, 5))}, "read-only"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_types_do_not_tell_is_checked_each_time(good, bad, error):
    x = arguments()[0]
    idealmax.softmax(x, **good)
    with pytest.raises((ValueError, TypeError, OverflowError), match=error):
        idealmax.softmax(x, **bad)


@pytest.mark.parametrize("target", [[0, 1, 5], [0, -1, 2]])
def test_indices_are_checked_each_time(target):
    x = arguments()[0]
    idealmax.cross_entropy(x, np.arange(3))
    with pytest.raises(IndexError, match="target"):
        idealmax.cross_entropy(x, np.array(target))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("slices", [1, 7, 8, 100, 129, 1003, 8000])
def test_a_total_has_the_bits_of_python_s(slices, dtype):
    rng = np.random.default_rng(slices)
    x, target = rng.standard_normal((slices, 3), dtype), rng.choice([0, 1, 2, -100], slices)
    for reduction in ("mean", "sum"):
        direct, checked = (
            idealmax.cross_entropy(given, target, reduction=reduction) for given in (x, x.view(Subclass))
        )
        assert (type(direct), direct) == (type(checked), checked)


def test_totals_at_the_edges():
    x, target = np.array([[0, -1.5e308]] * 3), np.ones(3, np.int64)
    assert idealmax.cross_entropy(x, target) == 1.5e308
    assert idealmax.cross_entropy(x, target, reduction="sum") == np.inf
    loss, dx = grad.cross_entropy(x, target - 101)
    assert (loss, dx.any()) == (0, False)


def test_a_loss_s_options_count_each_time():
    x, target = np.log([[1.0, 3.0], [1.0, 1.0]]), np.array([0, 1])
    for options, wanted in (
        ({}, np.log(8) / 2),
        ({"reduction": "sum"}, np.log(8)),
        ({"ignore_index": 1}, np.log(4)),
        ({"label_smoothing": 1.0}, np.log(4 * 4 / 3 * 4) / 4),
        ({"label_smoothing": 0.0}, np.log(8) / 2),
    ):
        assert idealmax.cross_entropy(x, target, **options) == pytest.approx(wanted, rel=1e-14)
    with pytest.raises(IndexError, match="target"):
        idealmax.cross_entropy(x, target - 1, ignore_index=-2)


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("shift", [-300, -299, -1, 0, 1, 299, 300])
def test_an_out_that_overlaps_an_input(shift, step):
    for overlapping in ("x", "bias"):
        memory = np.random.default_rng(1).standard_normal(900, np.float32)
        inputs = {"x": np.ones(300, "f4"), "bias": np.ones(300, "f4"), overlapping: memory[300:600]}
        wanted = idealmax.softmax(**inputs)
        assert (idealmax.softmax(**inputs, out=memory[300 + shift :][:300][::step]) == wanted).all()


@each_call
def test_it_keeps_no_argument_and_no_result(call):
    for _ in range(2):
        x, y, t = arguments()
        result = call(x, y, t)
        watched = [weakref.ref(array) for array in (x, y, *parts(result)) if isinstance(array, np.ndarray)]
        del x, y, result
        assert all(reference() is None for reference in watched)


def test_it_leaks_no_reference():
    x = np.zeros((2, 7), np.float32)

    def calls():
        idealmax.softmax(x), idealmax.logsumexp(x, None), idealmax.softmax(x.view(Subclass))
        idealmax.top_k(x, 2), idealmax.softmax(x, theta=0.0), idealmax.softmax(x[:, :6:2], None)
        with pytest.raises(np.exceptions.AxisError):
            idealmax.softmax(x, 2)

    def counts():
        gc.collect()
        return np.array([sys.getrefcount(value) for value in (x, x.dtype, None)])

    calls()
    before = counts()
    for _ in range(300):
        calls()
    assert (abs(counts() - before) <= [0, 0, 50]).all()  # all of Python uses None


def test_an_error_in_compiling_reaches_the_caller(variants_of, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(signature, "compiled", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            variants_of(lambda: idealmax.softmax(np.zeros(2)))
    assert idealmax.softmax(np.zeros(2)).tolist() == [0.5, 0.5]
