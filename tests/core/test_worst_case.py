"""The bound holds on the worst inputs that a search can find."""

import numpy as np
import pytest
import reference
import search
from core.layouts import assert_same_bits
from core.worst_rows import BOUND, worst_error
from reference import FUNCTIONS

import idealmax

WIDE_TYPES = ("float32", "float64")


@pytest.mark.parametrize("dtype", WIDE_TYPES)
@pytest.mark.parametrize(("name", "n"), [("softmax", 4), ("log_softmax", 4), ("logsumexp", 6)])
def test_a_search_stays_within_the_bound(name, n, dtype):
    found = search.worst(name, getattr(idealmax, name), dtype, n=n, batch=4096, rounds=60)
    assert 1.25 < found.error <= BOUND[dtype], found


@pytest.mark.parametrize("layout", search.LAYOUTS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_search_in_each_layout(name, layout):
    found = search.worst_in_layout(name, "float32", layout, rounds=10, temperature=0.7)
    assert found.error <= BOUND["float32"], found


def test_the_search_finds_a_rare_fault():
    """Only results within a few ULPs of a power of two are wrong."""

    def faulty(x):
        y = idealmax.softmax(x)
        return np.where(np.frexp(y)[0] > 1 - 2.0**-21, y * np.float32(1 + 2.0**-21), y)

    assert search.worst("softmax", faulty, "float32", rounds=5).error > 4


@pytest.mark.parametrize("name", ["softmax", "logsumexp"])
def test_rows_whose_roundings_all_fall_one_way(name):
    """Without the guards of the last rounding, these reach 3 ULP or pass it."""
    assert 2.4 < worst_error(name) <= 2.9


@pytest.mark.parametrize("dtype", WIDE_TYPES)
def test_the_guard_leaves_an_exact_sum_alone(dtype):
    n = np.arange(1, 400, dtype=dtype)
    uniform = idealmax.softmax(np.zeros((len(n), len(n)), dtype), where=np.tri(len(n), dtype=bool))
    assert_same_bits(uniform[:, 0], 1 / n)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_terms_below_the_sums_last_place_keep_their_digits(name):
    """Equal terms round the same way each time. The pieces of this row are too long for an anchor."""
    for level in (-16.7, -17.1, -17.6, -18.3):
        x = np.full(2**24, level, np.float32)
        x[0] = 0
        rest = (len(x) - 1) * np.exp(reference.WIDE(x[1]))
        exact = 1 / (1 + rest) if name == "softmax" else -np.log1p(rest)
        assert reference.ulps(getattr(idealmax, name)(x)[0], exact) <= BOUND["float32"]
