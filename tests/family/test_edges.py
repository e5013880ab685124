"""The edge rules through the family: the core's table, and the cases where other libraries go wrong."""

from math import inf, log, nan

import numpy as np
import pytest
from edge_table import RUNS
from reference import check_digits

import idealmax
from idealmax import grad


def f32(values):
    return np.array(values, np.float32)


@pytest.fixture(
    params=[run for run in RUNS if run[1] == "float32" or run[0].dtypes == ("float64",)],
    ids=lambda run: f"{run[0].name}-{run[1]}",
)
def edge(request):
    """A case, its slice, and options of all three kinds, so that few kernels serve the whole table."""
    case, dtype = request.param
    x = np.array(case.x, dtype)
    options = {
        "where": np.array(case.options.get("where", [True] * len(x)), bool),
        "bias": np.array(case.options.get("bias", np.zeros(len(x))), np.float32),
    }
    scale = "temperature" if "temperature" in case.options else "theta"
    return case, x, options | {scale: case.options.get(scale, 1.0)}


def test_table_top_k_and_log_prob(edge):
    case, x, options = edge
    values, indices = idealmax.top_k(x, len(x), **options)
    assert sorted(indices) == list(range(len(x)))
    check_digits(values, np.array(case.softmax)[indices])
    assert not (np.diff(values) > 0).any()
    for index, wanted in enumerate(case.log_softmax):
        check_digits(idealmax.log_prob(x, index, **options), wanted)


def test_table_entropy(edge):
    case, x, options = edge
    wanted = -sum(p * logp for p, logp in zip(case.softmax, case.log_softmax, strict=True) if p != 0)
    check_digits(idealmax.entropy(x, **options), wanted, 80)


def test_table_segments(edge):
    case, x, options = edge
    ids = np.ones(len(x), int)
    check_digits(idealmax.segment_softmax(x, ids, **options), case.softmax)
    check_digits(idealmax.segment_log_softmax(x, ids, **options), case.log_softmax)
    check_digits(idealmax.segment_logsumexp(x, ids, num_segments=2, **options), [-inf, case.logsumexp])


def test_table_logcumsumexp(edge):
    case, x, options = edge
    check_digits(idealmax.logcumsumexp(x, **options)[-1:], [case.logsumexp][: len(x)], 16)


@pytest.mark.parametrize("name", ["sparsemax", "entmax15"])
def test_table_sparse(edge, name):
    case, x, options = edge
    y, p = getattr(idealmax, name)(x, **options), np.array(case.softmax)
    if len(set(p[p > 0])) <= 1:  # dead, NaN, or shared equally
        check_digits(y, p, 16)
    else:
        assert y.sum() == pytest.approx(1, 1e-6)
        assert (y[p == 0] == 0).all()


def test_table_sample(edge):
    case, x, options = edge
    p = np.array(case.softmax)
    if not p.sum() > 0:
        with pytest.raises(ValueError, match=r"slice x\[:\]"):
            idealmax.sample(x, **options)
        return
    drawn = set(idealmax.sample(x, size=200, rng=0, **options).tolist())
    if abs(options.get("theta", 1)) == inf or options.get("temperature") == 0:
        assert drawn == {p.argmax()}
    else:
        assert set(np.flatnonzero(p > 0.1)) <= drawn <= set(np.flatnonzero(p > 1e-6))


def test_large_ties():
    x = f32([3e8] * 3)
    check_digits(idealmax.entropy(x), log(3))
    check_digits(idealmax.cross_entropy(x, 1), log(3))
    check_digits(grad.logsumexp(1.0, x), [1 / 3] * 3)


def test_cross_entropy_with_dead_entries():
    x = f32([2, -inf, 0])
    check_digits(idealmax.cross_entropy(x, f32([0.75, 0, 0.25])), 0.626928011)
    check_digits(idealmax.cross_entropy(x, 0, label_smoothing=0.5), 0.626928011)
    assert idealmax.cross_entropy(x, 1) == inf
    assert idealmax.cross_entropy(x, f32([0.5, 0.5, 0])) == inf
    assert idealmax.cross_entropy(x, 1, weight=[1, 0, 1], reduction="sum") == 0
    check_digits(grad.cross_entropy(x, 1)[1], [0.880797078, 0, 0.119202922])


@pytest.mark.parametrize("filler", [-inf, nan])
def test_an_ignored_slice_counts_for_nothing(filler):
    x = f32([[2, 0], [filler, filler]])
    loss, dx = grad.cross_entropy(x, [0, -100])
    assert idealmax.cross_entropy(x, [0, -100]) == loss
    check_digits(loss, 0.126928011)
    check_digits(dx, [[-0.119202922, 0.119202922], [0, 0]])


def test_a_mean_over_no_targets_is_zero():
    loss, dx = grad.cross_entropy(f32([[2, 0]]), [-100])
    assert (loss, dx.tolist()) == (0, [[0, 0]])
    assert idealmax.cross_entropy(f32([[2, 0]]), [0], weight=[0, 1]) == 0
    assert idealmax.cross_entropy(np.zeros((0, 3), np.float32), []) == 0
    assert idealmax.cross_entropy(np.zeros((2, 0), np.float32), [-100, -100], weight=[]) == 0


def test_a_mean_is_finite_where_the_sum_is_not():
    check_digits(idealmax.cross_entropy(np.zeros((20000, 64), np.float16), np.zeros(20000, int)), log(64))
    assert idealmax.cross_entropy([[0, -1e308]] * 2, [1, 1]) == 1e308


def test_entropy_with_a_dead_entry():
    x = f32([2, -inf, 0])
    check_digits(idealmax.entropy(x), 0.3653338551)
    check_digits(grad.entropy(1.0, x), [-0.209987171, 0, 0.209987171], 32)


def test_tiny_entropy_keeps_its_digits():
    assert idealmax.entropy(f32([50, 0])) == pytest.approx(51 * np.exp(-50), rel=1e-5, abs=0)


def test_kl_divergence_edges():
    x = f32([[0, 0], [0, -inf], [-inf, -inf], [0, 0], [0, -1000], [-inf, -inf], [nan, 0], [inf, 0], [0, 0]])
    y = f32([[0, -inf], [0, 0], [0, 0], [-inf, -inf], [0, -inf], [nan, 0], [0, 0], [0, 0], [inf, 0]])
    check_digits(idealmax.kl_divergence(x, y), [inf, log(2), 0, inf, inf, nan, nan, log(2), inf], 80)
    check_digits(grad.kl_divergence(1.0, x, y)[:, 0], [0, 0, 0, 0, 0, nan, nan, 0, 0])


def test_top_k_ties_and_order():
    assert idealmax.top_k(f32([4, 1, 4, 4]), 2).indices.tolist() == [0, 2]
    assert idealmax.top_k(f32([-inf, -900, 0, -800, -inf]), 5).indices.tolist() == [2, 3, 1, 0, 4]
    assert idealmax.top_k(f32([-0.0, 0.0, -0.0]), 3).indices.tolist() == [0, 1, 2]
    assert idealmax.top_k(f32([1, nan, 3]), 2).indices.tolist() == [0, 1]
    assert idealmax.top_k(f32([1, -inf, 3, 2]), 4, theta=0).indices.tolist() == [0, 2, 3, 1]
    assert idealmax.top_k(f32([1, -inf, 3, 2]), 4, theta=inf).indices.tolist() == [2, 3, 0, 1]
    assert idealmax.top_k(np.zeros(50_000, np.float32), 3).indices.tolist() == [0, 1, 2]


def test_sparsemax_of_dead_and_large_slices():
    assert idealmax.sparsemax(f32([-inf] * 4)).tolist() == [0] * 4
    assert idealmax.sparsemax(f32([4e8, 4e8, 1e8])).tolist() == [0.5, 0.5, 0]
    assert idealmax.sparsemax(f32([1, 0])).tolist() == [1, 0]
    assert idealmax.entmax15(f32([2, 0])).tolist() == [1, 0]


def test_each_segment_has_its_own_edge():
    x, ids = f32([nan, 1, -inf, 5000, inf, 2, 5001, 0]), [0, 0, 1, 2, 3, 3, 2, 4]
    check_digits(idealmax.segment_softmax(x, ids), [nan, nan, 0, 0.2689414214, 1, 0, 0.7310585786, 1])
    check_digits(idealmax.segment_logsumexp(x, ids), [nan, -inf, 5001.313262, inf, 0])


def test_logcumsumexp_edges():
    got = idealmax.logcumsumexp(f32([-inf, -3e4, 0, -inf, 0, 3e4, inf, 1, nan, 1]))
    check_digits(got, [-inf, -3e4, 0, 0, log(2), 3e4, inf, inf, nan, nan], 16)


def test_logsumexp_gradient_at_infinity():
    check_digits(grad.logsumexp(1.0, f32([inf, 1, inf, -inf]), theta=3), [1.5, 0, 1.5, 0])


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "sparsemax", "entmax15"])
def test_dy_at_a_dead_entry_is_unused(name):
    y = getattr(idealmax, name)(f32([[0, -inf, 0], [-inf] * 3, [nan, 0, -inf]]))
    wild, tame = (getattr(grad, name)(f32([[1, dy, 0]] * 3), y) for dy in (nan, 0))
    np.testing.assert_array_equal(wild, tame)
    assert wild[0, 0] == -wild[0, 2] > 0
    assert wild[0, 1] == 0
    assert (wild[1] == 0).all()
    assert np.isnan(wild[2]).all()


@pytest.mark.parametrize("shape", [(0, 3), (2, 0)])
def test_empty_arrays(shape):
    x, ids = np.zeros(shape, np.float32), np.zeros(shape[1], int)
    for y in (idealmax.sparsemax(x), idealmax.logcumsumexp(x), idealmax.segment_softmax(x, ids, 1)):
        assert (y.shape, y.dtype) == (shape, np.float32)
    for dx in (grad.softmax(x, x), grad.logcumsumexp(x, x), grad.entropy(1.0, x), grad.top_k(1.0, x, 0)):
        assert (dx.shape, dx.dtype) == (shape, np.float32)
    assert idealmax.entropy(x).tolist() == idealmax.kl_divergence(x, x).tolist() == [0] * shape[0]
    assert idealmax.top_k(x, 0).values.shape == (shape[0], 0)
