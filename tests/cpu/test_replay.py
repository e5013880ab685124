"""A repeated call skips its checks. It must still give what a first call gives, errors included."""

import gc
import pickle
import sys
import weakref

import numpy as np
import pytest

import idealmax
from idealmax import grad
from idealmax.arrays import replay

SWAPPED = np.dtype(">i2")
CALLS = {
    "softmax": lambda x, y, t: idealmax.softmax(x),
    "permuted": lambda x, y, t: idealmax.softmax(np.stack([x, y]).transpose(1, 0, 2), 0),
    "two axes": lambda x, y, t: idealmax.log_softmax(np.stack([x, y]), (0, 2)),
    "whole": lambda x, y, t: idealmax.logsumexp(x, None),
    "one number": lambda x, y, t: idealmax.softmax(x[0, 0, ...]),
    "swapped integers": lambda x, y, t: idealmax.log_softmax(x.astype(SWAPPED)[::-1]),
    "transposed": lambda x, y, t: idealmax.softmax(x.T, temperature=t),
    "scalar": lambda x, y, t: idealmax.logsumexp(x, None, theta=t),
    "keepdims": lambda x, y, t: idealmax.logsumexp(x[0], keepdims=True),
    "0-d": lambda x, y, t: idealmax.softmax(x[0, 0, ...], return_logsumexp=True),
    "pair": lambda x, y, t: idealmax.log_softmax(x[0], bias=y[0], where=y[1] > 0, return_logsumexp=True),
    "out": lambda x, y, t: idealmax.softmax(x, out=y),
    "entropy": lambda x, y, t: idealmax.entropy(x[0], theta=t),
    "top_k": lambda x, y, t: idealmax.top_k(x, 2, log=True),
    "kl": lambda x, y, t: idealmax.kl_divergence(x, y),
    "kl stretched": lambda x, y, t: idealmax.kl_divergence(x, y[0]),
    "dy": lambda x, y, t: grad.softmax(y, abs(x), theta=t),
    "dy per slice": lambda x, y, t: grad.logsumexp(y[:, 0], x),
    "dy converted": lambda x, y, t: grad.logsumexp(y[:, 0].astype(np.int8), x),
    "dy 0-d": lambda x, y, t: grad.logsumexp(y[0, 0, ...].astype(np.int8), x[0]),
    "loss": lambda x, y, t: idealmax.cross_entropy(x, y.argmax(1)),
    "log_prob": lambda x, y, t: idealmax.log_prob(x, y.argmax(1), temperature=t),
}


def forget():
    idealmax.softmax(np.zeros(1, np.float32))  # the very first call is not recorded
    replay.known.clear()


def arguments(seed):
    return *(np.random.default_rng(seed).standard_normal((2, 3, 5), np.float32) * 9), 0.5 + seed


def parts(result):
    return [
        (type(part), part.dtype, part.strides, part.tolist())
        for part in (result if isinstance(result, tuple) else [result])
    ]


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_repeat_gives_what_a_first_call_gives(call):
    forget()
    first = call(*arguments(1))
    forget()
    earlier = call(*arguments(0))
    kept = parts(earlier)
    repeat = call(*arguments(1))
    assert (type(repeat), parts(repeat)) == (type(first), parts(first))
    assert parts(earlier) == kept


def test_one_array_given_twice_is_not_remembered_as_one():
    x, y, _ = arguments(0)
    forget()
    assert not idealmax.kl_divergence(x, x).any()
    assert idealmax.kl_divergence(x, y).all()
    z = x.copy()
    assert idealmax.softmax(z, out=z) is z
    assert idealmax.softmax(x, out=y) is y
    assert (y == z).all()
    assert (x == arguments(0)[0]).all()


def test_what_a_layout_does_not_tell_is_checked_again():
    x, out, _ = arguments(0)
    target = np.array([0, 1, 2])
    for _ in range(2):
        idealmax.softmax(x, out=out), idealmax.softmax(x, temperature=1.0), idealmax.cross_entropy(x, target)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        idealmax.softmax(x, out=out)
    with pytest.raises(ValueError, match="temperature"):
        idealmax.softmax(x, temperature=-1.0)
    with pytest.raises(ValueError, match="both"):
        idealmax.softmax(x, theta=1.0, temperature=1.0)
    with pytest.raises(TypeError, match="axis"):
        idealmax.softmax(x, -1.0)
    idealmax.softmax(x, (0, 1))
    with pytest.raises(TypeError, match="axis"):
        idealmax.softmax(x, (0, 1.0))
    with pytest.raises(IndexError, match="target"):
        idealmax.cross_entropy(x, target + 3)


def test_changing_shapes_are_forgotten():
    x = np.zeros(3 * replay.MOST, np.float32)
    for n in range(200, len(x)):
        idealmax.logsumexp(x[:n])
    assert 0 < len(replay.known) <= replay.MOST


def test_the_compiled_front_leaks_no_reference_and_passes_errors_on():
    x = np.zeros((2, 7), np.float32)
    for _ in range(3):
        y, total = idealmax.softmax(x), idealmax.logsumexp(x, None)
    gc.collect()
    counts = [sys.getrefcount(value) for value in (x, x.dtype, y, total)]
    for _ in range(100):
        y, total = idealmax.softmax(x), idealmax.logsumexp(x, None)
        with pytest.raises(np.exceptions.AxisError):
            idealmax.softmax(x, 2)
    gc.collect()
    assert [sys.getrefcount(value) for value in (x, x.dtype, y, total)] == counts
    assert y.flags.owndata
    dropped = weakref.ref(idealmax.softmax(x))
    assert dropped() is None

    forget()
    wide = np.zeros((100, 1000), np.float32)
    idealmax.softmax(wide)
    ((key, record),) = replay.known.items()
    replay.known[key] = record._replace(run=lambda operands: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        idealmax.softmax(wide)
    forget()


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_repeat_keeps_no_argument_and_no_result(call):
    for _ in range(3):
        x, y, t = arguments(0)
        x, y = x.copy(), y.copy()
        result = call(x, y, t)
        parts = result if isinstance(result, tuple) else (result,)
        watched = [weakref.ref(array) for array in (x, y, *parts) if isinstance(array, np.ndarray)]
        del x, y, result, parts
        assert all(reference() is None for reference in watched)


def test_equal_arguments_share_a_record_and_others_do_not():
    x = arguments(0)[0]
    forget()
    for theta in (0.5, 2.0):
        idealmax.softmax(pickle.loads(pickle.dumps(x)), theta=theta, dtype="".join(["float", "32"]))
    assert len(replay.known) == 1
    wanted = idealmax.softmax(x, theta=2.0)
    for theta in (2, np.float64(2), np.float32(2), np.array(2.0)) * 2:
        assert (idealmax.softmax(x, theta=theta) == wanted).all()
    for other in (x.view(np.int32), x.view(">f4"), x.view(np.uint32)):
        assert not np.array_equal(idealmax.softmax(other, theta=2.0), wanted)
    assert (idealmax.softmax(x, theta=2**70) == (x == x.max(1, keepdims=True))).all()
    with pytest.raises(OverflowError):  # as NumPy has it; wrapped, it would be −1
        idealmax.softmax(x, 2**64 - 1, theta=2.0)
