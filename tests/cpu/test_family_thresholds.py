"""The family on each side of its thresholds: the expected kernel runs, and agrees with the portable path."""

import numpy as np
import pytest

import idealmax
from idealmax import grad
from idealmax.cpu.calls import sampling, segments, top_k
from idealmax.cpu.kernels import sample


def rows(n, count=1):
    """Rows that are peaked, flat, tied, ascending, descending, mostly dead and far from 0."""
    x = np.random.default_rng(n).standard_normal((count, n))
    kinds = [
        x * 5,
        x * 0.01,
        x.round(),
        np.sort(x),
        -np.sort(x * 30),
        np.where(x > min(1.5, x.max(1).min() - 0.1), x, -np.inf),
        x + 1e4,
    ]
    return np.concatenate(kinds).astype(np.float32)


@pytest.fixture
def both(variants_of):
    """A call's result, that of the portable path in long double, and the variants that the first ran."""

    def run(call, x):
        variants = variants_of(lambda: call(x))
        return call(x), call(x.astype(np.longdouble)), variants

    return run


LONGEST_PANEL = sample.ManyDraws.longest_panel


def operands(variant):
    return {operand.name for operand in variant.operands}


@pytest.mark.parametrize(
    ("n", "k", "kernel"),
    [
        (32, 32, "TopK"),
        (top_k.LONGEST_PASSED // 4, 46, "TopK"),
        (top_k.LONGEST_PASSED // 4 + 1, 46, "TopKByHeap"),
        (top_k.MOST_PASSED // 4, 4, "TopK"),
        (top_k.MOST_PASSED // 4 + 1, 4, "TopKByHeap"),
        (700, 700, "TopKByHeap"),
        (40_000, 1, "TopKByHeap"),
        (40_000, 900, "TopKByHeap"),
    ],
)
def test_top_k(both, n, k, kernel):
    (values, indices), (right, order), (variant,) = both(lambda x: idealmax.top_k(x, k), rows(n))
    assert variant.kernel.__name__ == kernel
    np.testing.assert_array_equal(indices, order)
    np.testing.assert_allclose(values, right, 5e-7, 1.2e-38)


@pytest.mark.parametrize("n", [LONGEST_PANEL, LONGEST_PANEL + 1, 2049, 70_000])
@pytest.mark.parametrize(
    "filters",
    [
        {},
        {"top_k": 7},
        {"top_k": 5000},
        {"top_p": 0.77},
        {"min_p": 0.03},
        {"top_k": 20, "top_p": 0.77, "min_p": 0.3},
        {"top_p": 0.97, "min_p": 0.03},
    ],
    ids=str,
)
def test_draws_are_those_of_the_running_sum(both, n, filters):
    ours, right, (variant,) = both(lambda x: idealmax.sample(x, size=20, rng=0, **filters), rows(n))
    assert variant.layout == ("short" if n <= LONGEST_PANEL else "rows")
    assert ("capacity" in operands(variant)) == (
        n > max(LONGEST_PANEL, filters.get("top_k", 0)) and bool(filters)
    )
    # Rounding may move a cut by an entry, and every draw from a long flat row with it, though not far.
    assert (ours == right).mean() > 0.8
    assert abs(ours - right).max() <= 8


def test_a_row_with_more_candidates_than_room(both):
    x = rows(sampling.MOST_CANDIDATE_BYTES // 4 + 999)[:3]
    ours, right, variants = both(lambda x: idealmax.sample(x, size=20, rng=0, top_p=0.999), x)
    assert [variant.flags for variant in variants] == [("long",)]
    assert abs(ours - right).max() <= 8


@pytest.mark.parametrize("n", [2 * segments.LEAST_PART - 1, 2 * segments.LEAST_PART, 100_003])
@pytest.mark.parametrize(("count", "ordered"), [(3, True), (1000, True), (1000, False)])
def test_segments_in_parts(both, n, count, ordered, set_threads):
    rng = np.random.default_rng(0)
    ids, x, dy = rng.integers(count - 1, size=n), rows(n)[0], rng.standard_normal(n, np.float32)
    ids = np.sort(ids)[::-1] if ordered else ids  # rising ids would need no tables
    x[ids == 0], x[ids == 1] = -np.inf, x[ids == 1] + 1000
    for function in (idealmax.segment_softmax, idealmax.segment_log_softmax, idealmax.segment_logsumexp):
        ours, right, variants = both(lambda x, f=function: f(x, ids, num_segments=count), x)
        assert {"parts" in operands(variant) for variant in variants} == {n >= 2 * segments.LEAST_PART}
        np.testing.assert_allclose(ours, right, 5e-7, 1.2e-38)
    np.testing.assert_allclose(*both(lambda x: grad.segment_softmax(dy, x, ids), x)[:2], 1e-5, 1e-6)
    results = [(set_threads(threads), idealmax.segment_softmax(x, ids))[1] for threads in (1, 3)]
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("n", [20, 3000])
@pytest.mark.parametrize("slope", [0.01, 1, 5, 50, 1000])
def test_logcumsumexp_of_a_rising_row(both, n, slope):
    x = (rows(n)[:2] + slope * np.arange(n)).astype(np.float32)
    ours, right, (variant,) = both(idealmax.logcumsumexp, x)
    assert variant.layout == ("short" if n == 20 else "rows")
    scale = np.maximum(abs(right), abs(np.maximum.accumulate(x, -1))).astype(np.float32)
    assert (abs(ours - right) <= 16 * np.spacing(scale)).all()


@pytest.mark.parametrize("name", ["sparsemax", "entmax15"])
def test_the_sparse_functions_on_long_flat_rows(both, name):
    x = np.concatenate([rows(300_000)[:3], np.zeros((1, 300_000), np.float32)])
    ours, right, (variant,) = both(getattr(idealmax, name), x)
    assert not variant.split
    assert (abs(ours - right).max(1) <= 16 * np.spacing(ours.max(1))).all()


@pytest.mark.parametrize("n", [10, 300, 40_000])
def test_an_infinite_dy_at_a_dead_entry_does_not_spoil_the_others(n):
    y, dy = idealmax.softmax(rows(n)[5]), rows(n)[0]
    np.testing.assert_array_equal(grad.softmax(np.where(y == 0, np.inf, dy), y), grad.softmax(dy, y))


@pytest.mark.parametrize("n", [4097, 8193, 40_000, 2**17])
def test_long_columns_stay_in_panels(n, variants_of):
    x = np.random.default_rng(0).standard_normal((n, 19), np.float32)
    wanted = idealmax.sparsemax(np.ascontiguousarray(x.T)).T
    np.testing.assert_allclose(idealmax.sparsemax(x, axis=0), wanted, rtol=0, atol=1e-6)
    assert [variant.layout for variant in variants_of(lambda: idealmax.sparsemax(x, axis=0))] == ["columns"]
