import numpy as np
import pytest
from mpmath import mp

from idealmax.ideal import exact, naive

inf, nan = np.inf, np.nan
LOG2 = np.log(2)


@pytest.mark.parametrize(
    ("x", "options", "probabilities", "logsumexp"),
    [
        ([0, 1, 2, 3], {}, [0.03205860328, 0.08714431874, 0.2368828181, 0.6439142599], np.log(31.19287485)),
        ([0, -45], {}, [1, 2.862518581e-20], 2.862518581e-20),
        ([], {}, [], -inf),
        ([2, nan, -inf], {}, [nan] * 3, nan),
        ([0, nan, 0], {"where": [True, False, True]}, [0.5, 0, 0.5], LOG2),
        ([-inf, -inf], {}, [0, 0], -inf),
        ([1, -inf, inf], {"theta": 0}, [0.5, 0, 0.5], LOG2),
        ([1, 3], {"temperature": inf}, [0.5, 0.5], LOG2),
        ([inf, 3, inf], {}, [0.5, 0, 0.5], inf),
        ([0, -1, 0], {"temperature": 0}, [0.5, 0, 0.5], LOG2),
        ([-1, -2], {"theta": inf}, [1, 0], -inf),
        ([-1, -2], {"theta": -inf}, [0, 1], inf),
        ([1, -inf, 3, inf], {"theta": -1}, [0.880797078, 0, 0.119202922, 0], -0.873071989),
        ([1000, 1000.0625], {"temperature": 0.07}, [0.2905205655, 0.7094794345], 14286.950366),
        (np.float32([1, 1]), {"bias": np.float32([1e-9, 0])}, [0.5, 0.5], 1 + LOG2),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")  # NumPy 1.26, on mpmath's NaN
def test_values_and_edge_rules(x, options, probabilities, logsumexp):
    np.testing.assert_allclose(exact(x, **options).astype(float), probabilities, rtol=1e-9)
    np.testing.assert_allclose(float(exact(x, function="logsumexp", **options)), logsumexp, rtol=1e-9)
    logs = exact(x, function="log_softmax", **options).astype(float)
    np.testing.assert_allclose(np.exp(logs), probabilities, rtol=1e-9)


def test_every_digit_is_right_also_where_the_formula_cancels():
    small = exact([0, -500], function="log_softmax", digits=80)[0]
    far = exact([0, -(2.0**200)], temperature=3, digits=80)[1]
    with mp.workdps(400):
        assert abs(small / -mp.log(1 + mp.exp(-500)) - 1) < 1e-79
        assert abs(far / mp.exp(-(mp.mpf(2) ** 200) / 3) - 1) < 1e-79
    assert mp.dps == 15


@pytest.mark.parametrize("axis", [0, 1, -1, (0, 2), None])
def test_axes(axis):
    x = np.random.default_rng(0).normal(size=(2, 3, 4))
    np.testing.assert_allclose(exact(x, axis).astype(float), naive(x, axis), rtol=1e-14)
    total = np.array(exact(x, axis, function="logsumexp"), float)
    np.testing.assert_allclose(total, np.log(np.exp(x).sum(axis)), rtol=1e-13)


def test_refusals():
    with pytest.raises(ValueError, match="at most 100,000"):
        exact(np.broadcast_to(0.0, 10**12))
    with pytest.raises(ValueError, match="digits"):
        exact([1], digits=10**9)
    with pytest.raises(ValueError, match="function must be one of"):
        exact([1], function="softmin")


def test_naive_overflows_in_the_input_type():
    y = naive(np.float16([12, 0]))
    assert y.dtype == np.float16
    np.testing.assert_array_equal(y, [nan, 0])
    np.testing.assert_array_equal(naive([2, 2], theta=3), [0.5, 0.5])
