"""The reference against mpmath and the edge table, and the ULP measure against known distances."""

import mpmath
import numpy as np
import pytest
import reference
from edge_table import CASES, LONG_CASES
from reference import FUNCTIONS, WIDE


def to_mpf(value):
    numerator, denominator = value.as_integer_ratio()
    return mpmath.mpf(numerator) / denominator


@pytest.mark.parametrize("options", [{}, {"theta": 0.37}, {"theta": -1.3}, {"temperature": 0.7}], ids=str)
@pytest.mark.parametrize(("spread", "offset"), [(1, 0), (200, 0), (200, -300), (30, 1e9)])
def test_the_reference_is_within_a_hundredth_of_an_ulp_of_mpmath(spread, offset, options):
    x = np.random.default_rng(0).standard_normal(200) * spread + offset
    got = reference.answers(x, **options)
    with mpmath.workdps(400):
        theta = mpmath.mpf(options.get("theta", 1)) / options.get("temperature", 1)
        scores = [theta * mpmath.mpf(float(v)) for v in x]
        total = mpmath.log(mpmath.fsum(map(mpmath.exp, scores)))
        pairs = [(got.logsumexp[()], total)]
        pairs += [(value, s - total) for value, s in zip(got.log_softmax, scores, strict=True)]
        pairs += [(value, mpmath.exp(s - total)) for value, s in zip(got.softmax, scores, strict=True)]
        assert max(abs(to_mpf(value) / exact - 1) for value, exact in pairs) < 2**-53 / 100


@pytest.mark.parametrize("case", CASES + LONG_CASES, ids=lambda case: case.name)
def test_the_reference_agrees_with_the_edge_table(case):
    for dtype in case.dtypes if len(case.x) < 100 else ["float64"]:
        got = reference.answers(np.array(case.x, dtype), **case.options)
        for name in FUNCTIONS:
            with np.errstate(over="ignore"):
                rounded = getattr(got, name).astype(np.float64)
            reference.check_digits(rounded, getattr(case, name))


def test_the_reference_takes_any_axes_and_a_theta_per_slice():
    rng = np.random.default_rng(0)
    x, theta = rng.standard_normal((3, 4, 5)), rng.standard_normal((4, 1))
    terms = np.exp(theta * x)
    got = reference.answers(x, (2, 0), theta=theta)
    np.testing.assert_allclose(got.softmax, terms / terms.sum((0, 2), keepdims=True), rtol=1e-13)
    np.testing.assert_allclose(got.logsumexp, np.log(terms.sum((0, 2))), rtol=1e-13)


@pytest.mark.parametrize(
    ("dtype", "got", "exact", "scale", "distance"),
    [
        ("float16", 1 + 2**-10, 1, 0, 1),
        ("bfloat16", 1 + 2**-6, 1, 0, 2),
        ("float32", 1 - 2**-24, 1, 0, 0.5),
        ("float64", 1, 1 - 2**-53, 0, 1),
        ("float32", 2**-20, 0, -8, 1),
        ("float32", 0, 1e-39, 0, 0),
        ("float32", 0, 2**-126, 0, 2**23),
        ("float16", 0, 2**-22, 0, 4),
        ("float32", 2**-149, 0, 0, np.inf),
        ("float16", np.inf, 1e5, 0, 0),
        ("float16", np.inf, 65472, 0, 2),
        ("float16", 65504, np.inf, 0, np.inf),
        ("float32", np.inf, -np.inf, 0, np.inf),
        ("float32", np.nan, 1, 0, np.inf),
        ("float32", 0, np.nan, 0, np.inf),
        ("float32", np.nan, np.nan, 0, 0),
    ],
)
def test_ulps(dtype, got, exact, scale, distance):
    assert reference.ulps(np.array(got, dtype), WIDE(exact), scale) == distance


def test_check_refuses_a_result_five_ulps_off():
    with pytest.raises(AssertionError, match="5 ULP off"):
        reference.check("softmax", np.float32([0.5, 0.5 + 5 * 2**-24]), [3.0, 3.0])
