"""Seeded draws against the distribution that each filter should leave."""

import os
import subprocess
import sys
from math import inf, nan

import numpy as np
import pytest
import reference
from scipy.stats import chisquare

import idealmax

FILTERS = [
    {},
    {"top_k": 2},
    {"top_k": 40},
    {"top_p": 0.83},
    {"min_p": 0.2},
    {"top_k": 7, "top_p": 0.7, "min_p": 0.3},
]


def filtered(x, top_k=None, top_p=1.0, min_p=0.0, **options):
    p = reference.softmax(x, **options)
    kept = np.argsort(-p, kind="stable")[:top_k]
    kept = kept[: np.searchsorted(np.cumsum(p[kept]) / p[kept].sum(), top_p) + 1]
    kept = kept[p[kept] >= min_p * p.max()]
    result = np.zeros(len(x))
    result[kept] = p[kept] / p[kept].sum()
    return result


def check_fit(drawn, p):
    """A chi-squared test on bins of at least 50 expected draws, by position and by probability."""
    counts = np.bincount(drawn, minlength=len(p))
    assert not counts[p == 0].any()
    for order in (np.arange(len(p)), np.argsort(p)):
        expected = p[order] * len(drawn)
        bins = np.unique((np.cumsum(expected) - expected / 2) // 100, return_inverse=True)[1]
        wanted, seen = np.bincount(bins, expected), np.bincount(bins, counts[order])
        if (wanted > 0).sum() > 1:
            assert chisquare(seen[wanted > 0], wanted[wanted > 0]).pvalue > 1e-5


def logits(n, spread):
    return (np.random.default_rng(n).normal(size=n) * spread).astype(np.float32)


def support(x, **filters):
    return sorted(set(idealmax.sample(np.array(x, np.float32), size=2000, rng=1, **filters).tolist()))


@pytest.mark.parametrize("filters", FILTERS, ids=str)
@pytest.mark.parametrize("spread", [0.01, 3.0])
@pytest.mark.parametrize("n", [3, 10, 333, 50_000])
def test_many_draws_from_a_row(n, spread, filters):
    x = logits(n, spread)
    check_fit(idealmax.sample(x, size=20_000, rng=0, **filters), filtered(x, **filters))


@pytest.mark.parametrize("filters", FILTERS, ids=str)
@pytest.mark.parametrize(("n", "axis"), [(10, 1), (200, 1), (10, 0)])
def test_one_draw_from_many_slices(n, axis, filters):
    x = logits(n, 2.0)
    batch = np.repeat(np.expand_dims(x, 1 - axis), 3000, 1 - axis)
    check_fit(idealmax.sample(batch, axis, rng=0, **filters), filtered(x, **filters))


@pytest.mark.parametrize("scale", [{"temperature": 0.7}, {"theta": -1.5}, {"theta": 0.0}], ids=str)
def test_score_options(scale):
    x = logits(333, 2.0).astype(np.float64)
    options = {"where": np.arange(333) % 3 > 0, "bias": logits(334, 1.0)[1:], **scale}
    check_fit(
        idealmax.sample(x, size=20_000, top_p=0.83, rng=0, **options), filtered(x, top_p=0.83, **options)
    )


def test_filters_per_slice():
    x = logits(10, 1.0)
    filters = {"top_k": [3, 99, 99], "top_p": [1.0, 0.6, 1.0], "min_p": [0.0, 0.0, 0.4]}
    drawn = idealmax.sample(np.tile(x, (3, 1)), size=5000, rng=0, **filters)
    for row in range(3):
        check_fit(drawn[row], filtered(x, **{name: values[row] for name, values in filters.items()}))


def test_rare_classes_get_their_share():
    x = np.log(np.r_[1, np.full(199_999, 2e-8)]).astype(np.float32)
    assert abs(np.count_nonzero(idealmax.sample(x, size=100_000, rng=0)) - 398) < 80


def test_bfloat16_reaches_the_upper_half():
    drawn = idealmax.sample(np.zeros(1000, "bfloat16"), size=20_000, rng=0)
    check_fit(drawn, np.full(1000, 1e-3))


@pytest.mark.parametrize("padding", [0, 400])
def test_cuts(padding):
    dead = [-inf] * padding
    assert support([4, 1, 4, 4, *dead], top_k=2) == [0, 2]
    assert support([0, 0, 0, 0, *dead], top_p=0.5) == [0, 1]
    assert support([0, 0, 0, 0, *dead], top_p=0.51) == [0, 1, 2]
    assert support([1, 2, 2, *dead], top_p=0) == [1]
    assert support([1, 2, -inf, 2, *dead], top_k=10**30, top_p=1, min_p=0) == [0, 1, 3]
    assert support([1, 2, 2, *dead], min_p=1) == [1, 2]
    assert support([0, 0, 0, 0, *dead], top_k=2, top_p=0.5) == [0]  # renormalised after top_k
    assert support([1, 2, 2, *dead], temperature=0) == [1]


def test_shapes_and_seeds():
    x = logits(24, 1.0).reshape(2, 3, 4)
    assert isinstance(idealmax.sample(x[0, 0]), np.int64)
    assert idealmax.sample(x, 1).shape == (2, 4)
    assert idealmax.sample(x, 1, size=5).shape == (2, 4, 5)
    assert idealmax.sample(x, size=0).shape == (2, 3, 0)
    generator = np.random.default_rng(3)
    first, second = (idealmax.sample(x, size=9, rng=generator) for _ in range(2))
    np.testing.assert_array_equal(first, idealmax.sample(x, size=9, rng=3))
    assert (first != second).any()


def test_draws_do_not_depend_on_the_thread_count():
    x, before = logits(16 * 20_000, 2.0).reshape(16, -1), idealmax.get_num_threads()
    draws = []
    try:
        for threads in (1, 3):
            idealmax.set_num_threads(threads)
            draws.append(idealmax.sample(x, size=20, top_p=0.9, rng=0))
    finally:
        idealmax.set_num_threads(before)
    np.testing.assert_array_equal(*draws)


@pytest.mark.parametrize("filler", [-inf, nan])
def test_a_hopeless_slice_is_named(filler):
    x = np.zeros((2, 3, 4), np.float32)
    x[1, :, 2] = filler
    with pytest.raises(ValueError, match=r"x\[1, :, 2\]"):
        idealmax.sample(x, 1)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_unseeded_draws_of_its_own():
    script = """if True:
        import os, numpy, idealmax
        x = numpy.zeros(333, numpy.float32)
        idealmax.sample(x, size=12)
        child = os.fork()
        os.write(1, f"{idealmax.sample(x, size=12).tolist()}\\n".encode())
        os.waitpid(child, 0) if child else os._exit(0)
    """
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, timeout=120)
    assert len(set(run.stdout.splitlines())) == 2
