"""The family's kernels on each side of their thresholds, against the portable path in float64."""

import numpy as np
import pytest

import idealmax
from idealmax import cpu, grad, portable
from idealmax.arrays.ndarray import unwrap
from idealmax.cpu.calls import segments, selection
from idealmax.cpu.kernels import sample
from idealmax.rules.scores import Options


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


def both(name, x, *arguments, axis=-1, **options):
    ours, theirs = (unwrap(values, axis, Options(**options)) for values in (x, x.astype(np.float64)))
    return getattr(cpu, name)(ours, *arguments), getattr(portable, name)(theirs, *arguments)


@pytest.mark.parametrize(
    ("n", "k"),
    [
        (32, 32),
        (33, 33),
        (selection.MOST_PASSED // 4, 4),
        (selection.MOST_PASSED // 4 + 1, 4),
        (700, 700),
        (40_000, 1),
        (40_000, 900),
    ],
)
def test_top_k(n, k):
    (values, indices), (right, order) = both("top_k", rows(n), k, False)
    np.testing.assert_array_equal(indices, order)
    np.testing.assert_allclose(values, right, 5e-7, 1.2e-38)


@pytest.mark.parametrize("n", [sample.SHORT, sample.SHORT + 1, 2049, 70_000])
@pytest.mark.parametrize(
    "filters",
    [
        (None, None, None),
        (7, None, None),
        (5000, None, None),
        (None, 0.77, None),
        (None, None, 0.03),
        (20, 0.77, 0.3),
        (None, 0.97, 0.03),
    ],
)
def test_draws_are_those_of_the_running_sum(n, filters):
    x = rows(n)
    uniforms = np.random.default_rng(0).random((len(x), 20))
    ours, right = both("sample", x, uniforms, *(f and np.full(len(x), f) for f in filters))
    # Rounding may move a cut by an entry, and every draw from a long flat row with it, though not far.
    assert (ours == right).mean() > 0.8
    assert abs(ours - right).max() <= 8


def test_a_row_with_more_candidates_than_room():
    x = rows(selection.MOST_CANDIDATE_BYTES // 4 + 999)[:3]
    uniforms = np.random.default_rng(0).random((len(x), 20))
    ours, right = both("sample", x, uniforms, None, np.full(len(x), 0.999), None)
    assert abs(ours - right).max() <= 8


@pytest.mark.parametrize("n", [2 * segments.LEAST_PART - 1, 2 * segments.LEAST_PART, 100_003])
@pytest.mark.parametrize(("count", "ordered"), [(3, True), (1000, True), (1000, False)])
def test_segments_in_parts(n, count, ordered, set_threads):
    rng = np.random.default_rng(0)
    ids, x, dy = rng.integers(count - 1, size=n), rows(n)[0], rng.standard_normal(n, np.float32)
    ids = np.sort(ids) if ordered else ids
    x[ids == 0], x[ids == 1] = -np.inf, x[ids == 1] + 1000
    for name in ("segment_softmax", "segment_log_softmax", "segment_logsumexp"):
        ours, right = both(name, x, ids, count)
        np.testing.assert_allclose(ours, right, 5e-7, 1.2e-38)
    np.testing.assert_allclose(*both("grad_segment_softmax", x, dy, ids, count), 1e-5, 1e-6)
    results = [(set_threads(threads), idealmax.segment_softmax(x, ids))[1] for threads in (1, 3)]
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("n", [20, 3000])
@pytest.mark.parametrize("slope", [0.01, 1, 5, 50, 1000])
def test_logcumsumexp_of_a_rising_row(n, slope):
    x = (rows(n)[:2] + slope * np.arange(n)).astype(np.float32)
    ours, right = both("logcumsumexp", x)
    scale = np.maximum(abs(right), abs(np.maximum.accumulate(x, -1))).astype(np.float32)
    assert (abs(ours - right) <= 16 * np.spacing(scale)).all()


@pytest.mark.parametrize("name", ["sparsemax", "entmax15"])
def test_the_sparse_functions_on_long_flat_rows(name):
    ours, right = both(name, np.concatenate([rows(300_000)[:3], np.zeros((1, 300_000), np.float32)]))
    assert (abs(ours - right).max(1) <= 16 * np.spacing(ours.max(1))).all()


@pytest.mark.parametrize("n", [10, 300, 40_000])
def test_an_infinite_dy_at_a_dead_entry_does_not_spoil_the_others(n):
    y, dy = idealmax.softmax(rows(n)[5]), rows(n)[0]
    np.testing.assert_array_equal(grad.softmax(np.where(y == 0, np.inf, dy), y), grad.softmax(dy, y))
