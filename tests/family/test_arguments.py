"""What the family accepts, what it returns, and what it says about bad input."""

import numpy as np
import pytest
import reference

import idealmax as im
from idealmax import grad

X = np.arange(6, dtype=np.float32).reshape(2, 3)
HUGE = np.array([0, 2**64 - 100], np.uint64)

# fmt: off
MISTAKES = [
    (IndexError, "index holds -1", lambda: im.log_prob(X, [0, -1])),
    (IndexError, "index holds 3, but must be below 3", lambda: im.log_prob(X, [0, 3])),
    (IndexError, "index holds 1000", lambda: im.log_prob(X, 10**30)),
    (IndexError, "index holds 1844", lambda: im.log_prob(X, HUGE)),
    (IndexError, "index holds 0", lambda: im.log_prob(X[:, :0], 0)),
    (IndexError, "index holds 3", lambda: im.log_prob(np.zeros((99, 3)), np.r_[[0] * 98, 3])),
    (IndexError, "index holds 3", lambda: grad.log_prob(1.0, X, [3, 0])),
    (TypeError, "index has type float64", lambda: im.log_prob(X, [0.0, 1.0])),
    (TypeError, "index has type bool", lambda: im.log_prob(X, [True, False])),
    (ValueError, r"index has shape \(1,\)", lambda: im.log_prob(X, [0])),
    (ValueError, "index has masked", lambda: im.log_prob(X, np.ma.array([0, 1], mask=[0, 1]))),
    (IndexError, "target holds -1", lambda: im.cross_entropy(X, [-100, -1])),
    (IndexError, "target holds -100", lambda: im.cross_entropy(X, [-100, 0], ignore_index=0)),
    (IndexError, "target holds 3", lambda: im.cross_entropy(X, [-100, 3])),
    (IndexError, "target holds 1844", lambda: im.cross_entropy(X, HUGE)),
    (IndexError, "target holds 3", lambda: grad.cross_entropy(X, [0, 3])),
    (ValueError, "indices must be integers", lambda: im.cross_entropy(X, [0.0, 1.0])),
    (ValueError, "probabilities must be floats", lambda: im.cross_entropy(X, [[1, 0, 0], [0, 1, 0]])),
    (ValueError, "weight has shape", lambda: im.cross_entropy(X, [0, 1], weight=[1, 2])),
    (ValueError, "label_smoothing .* 1.5", lambda: im.cross_entropy(X, [0, 1], label_smoothing=1.5)),
    (ValueError, "reduction .* 'avg'", lambda: im.cross_entropy(X, [0, 1], reduction="avg")),
    (ValueError, "dy has shape", lambda: grad.cross_entropy(X, [0, 1], dy=[1, 2])),
    (IndexError, "segment_ids holds -1", lambda: im.segment_softmax(X, [0, -1])),
    (IndexError, "segment_ids holds -2", lambda: im.segment_softmax(X, [-2, -2])),
    (IndexError, "segment_ids holds 2", lambda: im.segment_logsumexp(X, [0, 2], num_segments=2)),
    (IndexError, "segment_ids holds 1844", lambda: im.segment_log_softmax(X, HUGE)),
    (IndexError, "segment_ids holds 2", lambda: grad.segment_softmax(X, X, [0, 2], num_segments=2)),
    (ValueError, "segment_ids has shape", lambda: im.segment_softmax(X, [0, 1, 1])),
    (ValueError, "dy has shape", lambda: grad.segment_logsumexp(X, X, [0, 2])),
    (ValueError, "k is 4", lambda: im.top_k(X, 4)),
    (ValueError, "k must not be negative", lambda: im.top_k(X, -1)),
    (TypeError, "k must be an int", lambda: im.top_k(X, 1.5)),
    (ValueError, "dy has shape", lambda: grad.top_k(X, X, 2)),
    (ValueError, "exactly one axis", lambda: im.top_k(X, 1, None)),
    (ValueError, "exactly one axis", lambda: im.logcumsumexp(X, (0, 1))),
    (np.exceptions.AxisError, "axis 2", lambda: im.entropy(X, 2)),
    (ValueError, "top_k must not be negative", lambda: im.sample(X, top_k=[1, -1])),
    (TypeError, "top_k has type float64", lambda: im.sample(X, top_k=0.5)),
    (ValueError, "top_p .* 90", lambda: im.sample(X, top_p=90)),
    (ValueError, "top_p .* nan", lambda: im.sample(X, top_p=[0.5, np.nan])),
    (ValueError, "min_p .* -0.1", lambda: im.sample(X, min_p=-0.1)),
    (ValueError, "min_p has shape", lambda: im.sample(X, min_p=[0.1] * 3)),
    (ValueError, "size must not be negative", lambda: im.sample(X, size=-1)),
    (ValueError, "y has shape", lambda: im.kl_divergence(X, X.T)),
    (TypeError, "y has type complex", lambda: im.kl_divergence(X, X + 1j)),
    (ValueError, "wrt", lambda: grad.kl_divergence(1.0, X, X, wrt="q")),
    (ValueError, "y has shape", lambda: grad.kl_divergence(1.0, X, X[0], wrt="y")),
    (ValueError, "dy has shape", lambda: grad.softmax(X[0], X)),
    (ValueError, "dy has shape", lambda: grad.logsumexp(X[0], X)),
    (TypeError, "bias", lambda: im.sparsemax(X, where=X)),
]
# fmt: on


@pytest.mark.parametrize(("kind", "message", "call"), MISTAKES, ids=[m[1] for m in MISTAKES])
def test_mistakes(kind, message, call):
    with pytest.raises(kind, match=message):
        call()


@pytest.mark.parametrize("dtype", ["uint8", "int16", ">i4", "uint64"])
def test_indices_of_any_integer_type_and_stride(dtype):
    index = np.array([2, 9, 1, 9], dtype)[::2]
    np.testing.assert_array_equal(im.log_prob(X, index), im.log_prob(X, [2, 1]))
    assert im.cross_entropy(X, index) == im.cross_entropy(X, [2, 1])
    assert im.cross_entropy(X, index, ignore_index=2) == im.cross_entropy(X, [-100, 1])
    np.testing.assert_array_equal(im.segment_logsumexp(X, index), im.segment_logsumexp(X, [2, 1]))


def test_result_types():
    assert type(im.entropy([1, 2])) is np.float64
    assert type(im.log_prob(X[0], 1)) is type(im.cross_entropy(X, [0, 1])) is np.float32
    assert im.cross_entropy(X, [0, 1], dtype="float16").dtype == np.float16
    assert im.kl_divergence(X, X.astype(np.float64)).dtype == np.float64
    assert im.top_k(X.astype(np.longdouble), 1).values.dtype == np.longdouble
    assert grad.softmax(X.astype(np.longdouble), X).dtype == np.float32
    assert im.sparsemax(np.float32(3)).shape == ()


def test_several_axes_make_one_slice():
    x = np.random.default_rng(0).normal(size=(3, 4, 5)).astype(np.float32)
    rows = x.transpose(1, 0, 2).reshape(4, 15)
    np.testing.assert_allclose(im.entropy(x, (0, 2)), im.entropy(rows), rtol=2e-5)
    for function in (im.sparsemax, lambda *a: grad.logsumexp([1, 2, 3, 4], *a)):
        got = function(x, (0, 2)).transpose(1, 0, 2).reshape(4, 15)
        np.testing.assert_allclose(got, function(rows), atol=1e-6)


def test_odd_layouts_give_the_same_values_and_stay_unchanged():
    x = np.random.default_rng(0).normal(size=(4, 5, 6)).astype(np.float32)
    index = x.argmin(-1)
    exact = np.take_along_axis(reference.log_softmax(x), index[..., None], -1)[..., 0]
    for odd in (np.asfortranarray(x), x.astype(">f4"), np.repeat(x[::-1], 2, -1)[::-1, :, ::2]):
        odd.flags.writeable = False
        assert reference.ulps(im.log_prob(odd, index), exact).max() <= 4
        np.testing.assert_array_equal(im.top_k(odd, 2).indices, np.argsort(-x)[..., :2])
        np.testing.assert_allclose(im.kl_divergence(x, odd), 0, atol=1e-7)
        np.testing.assert_allclose(
            grad.softmax(odd, im.softmax(x)), grad.softmax(x, im.softmax(x)), atol=1e-6
        )
        np.testing.assert_array_equal(odd, x)


def test_masks_and_broadcasting_in_kl_divergence():
    masked = np.ma.array(X[0], mask=[0, 1, 0])
    other = np.array([2, 9, 0], np.float32)
    for pair in ((other, masked), (masked, other)):  # either mask is `where` for both
        assert im.kl_divergence(*pair) == pytest.approx(2 * np.tanh(1), 1e-5)
    np.testing.assert_allclose(im.kl_divergence(X, X[0]), [0, 0], atol=1e-7)
