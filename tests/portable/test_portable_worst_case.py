"""The portable path at its hardest: compiled by XLA, which flushes subnormals, and without float64."""

from functools import partial

import numpy as np
import pytest
import reference
import search
from family import searches

import idealmax
from idealmax.adapters.jax.library import with_64_bits

jax = pytest.importorskip("jax")
pytestmark = pytest.mark.usefixtures("in_xla")


def compiled(name, **options):
    return jax.jit(partial(getattr(idealmax, name), **options))


@pytest.mark.parametrize("options", [{}, {"temperature": 0.71}], ids=str)
@pytest.mark.parametrize("name", reference.FUNCTIONS)
def test_a_search_stays_within_the_bound(name, options):
    found = search.worst(name, compiled(name, **options), "float32", seed=6, **options)
    assert found.error <= 8, found


@pytest.mark.parametrize(
    "row",
    [
        [-1.490957, -9.869983, -4.3668437, -9.264853, -0.20795709, -1.5934708],
        [1.1754942e-38, -87.33655, *[-np.inf] * 4],
        [-2e-38, -86.2, -88, *[-np.inf] * 3],
    ],
)
def test_a_logsumexp_that_cancels_or_nearly_underflows(row):
    x = np.float32(row)
    reference.check("logsumexp", compiled("logsumexp")(x), x, bound=8)


def test_a_probability_just_above_the_smallest_normal_is_not_flushed():
    x = np.float32([19.912466, 27.80812, -33.421486, -32.726948, 29.186829, -31.276297])
    reference.check("softmax", compiled("softmax", temperature=0.71)(x), x, temperature=0.71, bound=8)


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("entmax15", [-1.2649264, *[-1.2843286] * 5]),
        ("entropy", [-0.5633574, *[-64.31266] * 5]),
        ("segment_logsumexp", [-64.72471, -1.428329e-38, -64.800865, -64.802414, -64.72471, -68.58863]),
        ("logcumsumexp", [-63.749317, -1.6355345e-38, -63.809402, -65.60175, -65.71211, -63.800667]),
    ],
)
def test_the_family_on_rows_that_a_search_found(name, row):
    """A product fused into one rounding of two, and terms that are subnormal where their sum is not."""

    def call(name, *arrays, **settings):
        return compiled(name, **settings)(*arrays)

    assert searches.ERRORS[name](call, np.float32([row] * 512), theta=1.37).max() <= 1


def test_a_subnormal_outranks_zero():
    assert compiled("softmax", temperature=0)(np.float32([1e-40, 0])).tolist() == [1, 0]


@pytest.mark.parametrize(("dtype", "x64"), [("float32", False), ("float32", True), ("float64", True)])
def test_subnormal_entries_under_any_theta(dtype, x64):
    tiny, lowest = float(np.finfo(dtype).tiny), np.finfo(dtype).min
    rows = [
        [tiny / 99, 0, -np.inf],
        [-tiny / 7, -tiny / 9, lowest],
        [tiny / 3, tiny * 1.5, -1],
        [1, 2, lowest],
    ]
    theta = np.repeat([np.inf, -np.inf, 0.9 / tiny, -0.9 / tiny, 1e20, 1e10, 2, 0], len(rows))[:, None]
    x = np.array(rows * (len(theta) // len(rows)), dtype)
    with with_64_bits(x64):
        y, total = compiled("softmax", theta=theta, return_logsumexp=True)(x)
    reference.check("softmax", y, x, theta=theta, bound=8)
    reference.check("logsumexp", total, x, theta=theta, bound=8)
