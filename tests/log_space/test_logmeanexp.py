"""logmeanexp against mpmath. Long slices repeat a few values, which keeps the reference quick."""

from math import inf, log, nan

import dask.array as da
import mpmath
import numpy as np
import pytest

from idealmax import grad, logmeanexp
from idealmax.core.scores import Scores
from idealmax.ops.mean import LOGMEANEXP


def ulps(y, row, theta):
    with mpmath.workdps(40):
        values, counts = np.unique(row, return_counts=True)
        scores = [mpmath.mpf(float(value)) * theta for value in values]
        exact = mpmath.log(mpmath.fdot(map(mpmath.exp, scores), counts.tolist()) / len(row))
        return abs(float(y) - exact) / np.spacing(y.dtype.type(max(1, abs(exact), abs(max(scores)))))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [3, 500, 40_000])
def test_bound(n, dtype):
    rng = np.random.default_rng(n)
    values = rng.standard_normal((24, 9)) * np.geomspace(1e-6, 50, 24)[:, None]
    x = values[:, rng.integers(8, size=n)].astype(dtype)
    x[::2, 0], where = np.log(n), rng.random(x.shape) < 0.7  # a peak that the mean takes back
    where[:, 0] = True
    formula = LOGMEANEXP.formula(Scores(x, (1,), 0.7, False, where, None, dtype, dtype), False)
    for y in (logmeanexp(x, theta=0.7, where=where), formula):
        assert max(ulps(*each, 0.7) for each in zip(y, map(np.extract, where, x), strict=True)) <= 4


def test_what_counts():
    x = np.array([[0, -inf, 5], [-inf, -inf, 5], [inf, 0, 5], [nan, 0, 5], [0, 0, nan]])
    wanted = [-log(2), -inf, inf, nan, 0]
    masked = np.ma.array(x, mask=np.broadcast_to([False, False, True], x.shape))
    for y in (
        logmeanexp(x, where=[True, True, False]),
        logmeanexp(masked),
        logmeanexp(masked, where=np.ones(3, bool)),
        logmeanexp(da.from_array(x, 1), where=[True, True, False]).compute(),
    ):
        np.testing.assert_allclose(y, wanted, 1e-15)
    assert logmeanexp([1.0], where=[False]) == logmeanexp([]) == -inf
    assert logmeanexp(np.zeros((2, 3, 4)), (0, 2), keepdims=True).tolist() == [[[0], [0], [0]]]


def test_limits_of_theta():
    y = logmeanexp(np.tile([-1.0, -2.0, -inf, -1.0], (3, 1)), theta=[0, inf, -1])
    np.testing.assert_allclose(y, [log(3 / 4), -inf, log((2 * np.e + np.e**2) / 4)], 1e-15)


def test_equal_entries_give_themselves():
    x = np.float32([0, 1e-20, -3.3, 1e30])
    assert logmeanexp(x[:, None].repeat(777, 1)).tolist() == x.tolist()


def test_gradient():
    assert grad.logmeanexp(3.0, [1.0, 1.0, -inf, 9.0], where=np.zeros(4) < [1, 1, 1, 0]).tolist() == [
        1.5,
        1.5,
        0,
        0,
    ]
