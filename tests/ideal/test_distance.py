"""`distance` and its double-double reference, against ULPs counted from `exact`."""

import ml_dtypes
import numpy as np
import pytest
from mpmath import mp

from idealmax.ideal import distance, exact

inf, nan = np.inf, np.nan
FUNCTIONS = ["softmax", "log_softmax", "logsumexp"]
OPTIONS = [
    {},
    {"theta": 2.7},
    {"theta": -0.3},
    {"temperature": 0.07},
    {"theta": 1e-308},
    {"theta": 1e300},
    {"temperature": 1e-310},
    {"temperature": 1.7e308},
    {"theta": 0},
    {"theta": -inf},
    {"temperature": 0},
    {"where": np.array([True, False, True, True, False]), "bias": np.arange(5) / 7},
]


def inputs(dtype):
    rng = np.random.default_rng(0)
    info = ml_dtypes.finfo(dtype)
    top, tiny, reach = float(info.max), float(info.tiny), -np.log(float(info.tiny))
    rows = [
        *rng.normal(0, 1, (4, 5)),
        *rng.normal(1000, 3, (3, 5)),
        *rng.uniform(-reach, 5, (4, 5)),
        *(np.r_[0, -gap - rng.random(4)] for gap in (0.1, 5, 9, 20, reach / 2, reach - 1, reach + 5)),
        [tiny * 3.3, -reach, -inf, -inf, -inf],
        [top, -top, 0, top / 3, 1],
        [3, 3, 3, 1, -inf],
        [-3, inf, 4, inf, -inf],
        [2, nan, -inf, 1, 0],
        [-inf] * 5,
    ]
    return np.array(rows).astype(dtype)


def counted(y, right, at_least, info):
    """The error of one entry, in arbitrary precision."""
    if mp.isnan(right):
        return 0 if np.isnan(y) else inf
    if np.isinf(y):
        return 0 if abs(right) > float(info.max) and (right > 0) == (y > 0) else inf
    if y == 0 and abs(right) < float(info.tiny) and info.dtype != np.float16:
        return 0
    size = min(max(abs(right), at_least, float(info.tiny)), float(info.max))
    return float(abs(y - right) / mp.ldexp(1, mp.frexp(size)[1] - 1 - info.nmant))


def highest_scores(x, options):
    scale = options.get("theta", options.get("temperature", 1))
    if scale == 0 or np.isinf(scale):
        return np.zeros(len(x))
    theta = 1 / mp.mpf(scale) if "temperature" in options else mp.mpf(scale)
    work = np.float64 if x.dtype == np.float64 else np.float32
    x = np.where(options.get("where", True), x.astype(work) + work(options.get("bias", 0)), -inf)
    return [abs(max((theta * float(v) for v in row if np.isfinite(v)), default=0)) for row in x]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.filterwarnings("ignore:.* encountered in cast")  # NumPy 1.26, on mpmath's NaN and huge numbers
def test_agrees_with_exact_to_a_hundredth_of_an_ulp(dtype, function, options):
    x = inputs(dtype)
    right = exact(x, function=function, **options)
    with np.errstate(all="ignore"), mp.workdps(60):
        y = (right.astype(float) * (1 - 3 * float(ml_dtypes.finfo(dtype).eps))).astype(dtype)
        floors = highest_scores(x, options) if function == "logsumexp" else np.zeros(y.size)
        wanted = [
            counted(float(value), ideal, floor, ml_dtypes.finfo(dtype))
            for value, ideal, floor in zip(y.flat, right.flat, floors, strict=True)
        ]
    measured = distance(y, x, function=function, **options).ravel()
    # Nearer to a power of two than the reference's own width, either binade's spacing is fair.
    power = np.abs(np.frexp(right.astype(float).ravel())[0]) == 0.5
    halved = np.isclose(measured / 2, wanted, atol=0.01) | np.isclose(
        measured, np.divide(wanted, 2), atol=0.01
    )
    measured = np.where(power & halved, wanted, measured)
    np.testing.assert_allclose(measured, wanted, atol=0.01, rtol=0)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_slices_longer_than_a_tile(function):
    x = np.random.default_rng(1).normal(0, 3, 17_001)
    x[:9000] = -inf
    y = np.array(exact(x, function=function, digits=25), float)
    assert distance(y, x, function=function).max() <= 0.505


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(("axis", "per_slice"), [(0, (3, 4)), (1, (2, 1, 4)), ((0, 2), (3, 1)), (None, ())])
def test_axes_and_a_theta_per_slice(function, axis, per_slice):
    rng = np.random.default_rng(2)
    x, theta = rng.normal(size=(2, 3, 4)), rng.normal(size=per_slice)
    y = np.array(exact(x, axis, function=function, theta=theta), float)
    errors = distance(y, x, axis, function=function, theta=theta)
    assert errors.shape == y.shape
    assert errors.max() <= 0.505


def test_a_value_that_should_not_be_there_is_infinitely_far():
    np.testing.assert_array_equal(distance([nan, inf], [0, 0]), [inf, inf])
    np.testing.assert_array_equal(distance([0.0, nan], [0, nan]), [inf, 0])
    np.testing.assert_array_equal(distance([0, -1e308], [0, -inf], function="log_softmax"), [0, inf])
    assert np.isfinite(distance([0.5, 0.5], [0, -inf])).all()


def test_only_float16_must_keep_its_subnormals():
    assert distance(np.float32([1, 0]), [0, -90])[1] == 0
    assert distance(np.float16([1, 0]), [0, -12])[1] == pytest.approx(np.exp(-12) * 2**24, rel=1e-4)


def test_a_result_just_below_one_has_the_finer_spacing():
    assert distance([1 - 2.0**-53, 0], [0, -50])[0] == pytest.approx(1, abs=0.001)


def test_long_double():
    third = np.full(3, np.longdouble(1) / 3)
    assert distance(third, np.zeros(3, np.longdouble)) == pytest.approx(1 / 3, abs=0.001)
    total = np.log(np.longdouble(2)) + 5
    assert distance(total, np.longdouble([5, 5, -inf]), function="logsumexp") < 1


def test_empty_slices():
    assert distance(np.zeros((2, 0)), np.zeros((2, 0))).shape == (2, 0)
    np.testing.assert_array_equal(distance([-inf, 0], np.zeros((2, 0)), function="logsumexp"), [0, inf])


def test_refusals():
    with pytest.raises(ValueError, match=r"y has shape \(3,\)"):
        distance(np.ones(3), np.ones(4))
    with pytest.raises(TypeError, match="y has type int"):
        distance([1], [1.0])
