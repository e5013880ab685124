"""Each way of grouping entries, on each side of its limits: sorted vectors, neighbouring slices, tables."""

import tracemalloc

import numpy as np
import pytest
import reference
from edge_table import CASES

import idealmax
from idealmax import grad
from idealmax.adapters.numpy import unwrap
from idealmax.cpu.calls import grouping, segments
from idealmax.ops.segments import SEGMENT_LOGSUMEXP

LEAST = segments.LEAST_RAGGED
LENGTHS = [0, 1, 0, 0, 2, 3, 7, 8, 9, 15, 16, 17, 33, 64, 65, 81, 130, 2100, *[5] * 40, 33_000, 0]


def check(name, got, x, ids, count, **options):
    """For segments along the first axis."""
    for segment in range(count):
        inside = ids == segment
        own = {key: v[inside] if np.shape(v) == x.shape else v for key, v in options.items()}
        reference.check(name, got[segment if name == "logsumexp" else inside], x[inside], 0, **own)


def check_gradient(name, x, ids, count, theta=1.0):
    """Against the textbook's formulas in float64, for float32 or narrower."""

    def total(terms):
        sums = np.zeros((count, *x.shape[1:]))
        np.add.at(sums, ids, terms)
        return sums[ids]

    dy = np.random.default_rng(2).standard_normal((count if name == "logsumexp" else len(x), *x.shape[1:]))
    dy, e = dy.astype(x.dtype), np.exp(theta * np.float64(x))
    p = e / total(e)
    g = p * dy if name == "softmax" else np.float64(dy)
    right = theta * (p * g[ids] if name == "logsumexp" else g - p * total(g))
    dx = getattr(grad, f"segment_{name}")(dy, x, ids, num_segments=count, theta=theta)
    assert dx.dtype == x.dtype
    scale = theta * (abs(right) if name == "logsumexp" else abs(g) + p * total(abs(g)))
    assert (abs(dx - right) <= 32 * np.finfo(x.dtype).eps * scale + np.finfo(x.dtype).tiny).all()


@pytest.fixture
def kernels(monkeypatch):
    """The names of the modules whose kernels Python launches."""
    seen, launch = set(), segments.launch
    for module in (segments, grouping):
        monkeypatch.setattr(
            module,
            "launch",
            lambda kernel, *a, **k: seen.add(kernel.__module__.split(".")[-1]) or launch(kernel, *a, **k),
        )
    return seen


@pytest.mark.parametrize("name", reference.FUNCTIONS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sorted_segments_of_every_length(name, dtype, kernels, set_threads):
    ids, function = np.repeat(np.arange(len(LENGTHS)), LENGTHS), getattr(idealmax, f"segment_{name}")
    x = (5 * np.random.default_rng(0).standard_normal(len(ids))).astype(dtype)
    one, many = [(set_threads(n), function(x, ids, num_segments=len(LENGTHS)))[1] for n in (1, 3)]
    np.testing.assert_array_equal(one, many)
    check(name, one, x, ids, len(LENGTHS))
    if dtype == "float32":
        check_gradient(name, x, ids, len(LENGTHS))
    assert kernels == {"ragged"}


def test_sorted_segments_with_options_strides_and_a_narrow_type():
    rng, ids = np.random.default_rng(0), np.repeat(np.arange(len(LENGTHS), dtype=np.int32), LENGTHS)
    x = rng.standard_normal(2 * len(ids)).astype(np.float16)[::-2]
    options = {"where": rng.random(len(x)) < 0.8, "bias": np.float16(3), "theta": -2.5}
    check("softmax", idealmax.segment_softmax(x, ids, **options), x, ids, len(LENGTHS), **options)
    check_gradient("softmax", x, ids, len(LENGTHS), 0.5)


@pytest.mark.parametrize("place", [1, 63, 64, 65, 19_999, 20_000, 20_001, 39_999])
def test_one_id_out_of_order_is_noticed(place):
    ids = 1 + np.arange(40_000) // 7
    np.testing.assert_array_equal(grouping.offsets_of(ids, 6000), ids.searchsorted(np.arange(6001)))
    ids[place] = 0
    assert grouping.offsets_of(ids, 6000) is None


@pytest.mark.parametrize(("n", "route"), [(LEAST - 1, set()), (LEAST, {"ragged"})])
def test_few_ids_take_the_binding(n, route, kernels):
    x, ids = np.float32(np.sin(np.arange(n))), np.arange(n) // 100
    check("softmax", idealmax.segment_softmax(x, ids), x, ids, ids[-1] + 1)
    assert kernels == route


@pytest.mark.parametrize(
    ("shape", "axis", "route"),
    [
        ((1024, 3), 0, {"ragged"}),
        ((1025, 3), 0, {"segments"}),
        ((1025, 4), 0, {"ragged"}),
        ((4, 2048), 1, {"ragged"}),
        ((4, 2049), 1, {"segments"}),
    ],
)
def test_which_slices_go_together(shape, axis, route, kernels):
    x, ids = np.random.default_rng(0).standard_normal(shape, np.float32), np.arange(shape[axis]) % 3
    y = idealmax.segment_softmax(x, ids.tolist(), axis)  # a list, so that Python launches it
    check("softmax", y.swapaxes(0, axis), x.swapaxes(0, axis), ids, 3)
    assert kernels == route


def test_the_edge_table_on_every_route():
    for case in (case for case in CASES if "float32" in case.dtypes and len(case.x) and not case.options):
        x, n = np.float32(case.x), len(case.x)
        repeats = LEAST // n + 1
        vector, columns = np.tile(x, repeats), np.tile(x[:, None], (1, 5))
        for name in reference.FUNCTIONS:
            function, right = getattr(idealmax, f"segment_{name}"), getattr(case, name)
            reference.check_digits(
                function(vector, np.arange(repeats).repeat(n))[-np.size(right) :], np.ravel(right)
            )
            reference.check_digits(function(columns, np.zeros(n, np.int64))[:, -1], np.ravel(right))


@pytest.mark.parametrize("name", reference.FUNCTIONS)
@pytest.mark.parametrize("shape", [(70, 5), (LEAST + 99, 4), (30, 37), (5000, 21)], ids=str)
def test_neighbouring_slices(name, shape, set_threads):
    rng, function = np.random.default_rng(0), getattr(idealmax, f"segment_{name}")
    x = 5 * rng.standard_normal(shape, np.float32)
    ids = np.minimum(rng.geometric(0.5, len(x)), 11) // 2 * 2  # the odd ones are unused
    one, many = [(set_threads(n), function(x, ids, num_segments=13))[1] for n in (1, 3)]
    np.testing.assert_array_equal(one, many)
    check(name, one, x, ids, 13)
    check_gradient(name, x, ids, 13)
    if len(x) <= grouping.LONGEST_SCATTERED:
        np.testing.assert_array_equal(function(x.T.copy(), ids, 1, num_segments=13).T, one)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_neighbouring_slices_with_options_and_any_strides(axis):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3, 8, 4))[::-1, ::2].transpose(1, 2, 0)
    ids, theta = rng.integers(2, size=x.shape[axis]), 3 * rng.standard_normal(np.delete(x.shape, axis))
    where, bias = rng.random(x.shape) < 0.8, rng.standard_normal(x.shape[-1])
    y = idealmax.segment_log_softmax(x, ids, axis, where=where, bias=bias, theta=theta)
    y, x, where, bias = (np.moveaxis(np.broadcast_to(a, x.shape), axis, 0) for a in (y, x, where, bias))
    check("log_softmax", y, x, ids, 2, where=where, bias=bias, theta=theta[None])


def test_duties_along_the_wrong_axis_leave_each_slice_to_itself(monkeypatch):
    x, ids = np.random.default_rng(0).standard_normal((5000, 7, 5), np.float32), np.arange(5000) % 3
    right, wrong = idealmax.segment_softmax(x, ids), grouping.together(x.shape, (140, 4, 28), 0, True)
    monkeypatch.setattr(grouping, "together", lambda *_: wrong)
    np.testing.assert_array_equal(idealmax.segment_softmax(x, ids), right)


def test_columns_a_power_of_two_apart():
    x, ids = (
        np.random.default_rng(0).standard_normal((2100, 128), np.float32),
        np.arange(2100, dtype=np.int32) % 3,
    )
    check("logsumexp", idealmax.segment_logsumexp(x, ids), x, ids, 3)


@pytest.mark.parametrize("library", ["numpy", "array_api_strict"])
def test_the_formula_of_logsumexp_takes_memory_only_for_its_result(library):
    xp, count = pytest.importorskip(library), 2_000_000
    x, ids = np.arange(6, dtype=np.float32), np.array([count - 1, 3, 8192, 8191, 0, 3])
    scores = unwrap(x, 0, (None,) * 5)._replace(x=xp.asarray(x))
    SEGMENT_LOGSUMEXP.formula(scores, xp.asarray(ids % 9), 9)  # imports take memory too
    tracemalloc.start()
    try:
        totals = np.from_dlpack(SEGMENT_LOGSUMEXP.formula(scores, xp.asarray(ids), count))
        assert tracemalloc.get_traced_memory()[1] < totals.nbytes + 2**20
    finally:
        tracemalloc.stop()
    assert (totals > -np.inf).sum() == 5
    np.testing.assert_allclose(totals[ids], [0, np.logaddexp(1, 5), 2, 3, 4, np.logaddexp(1, 5)], rtol=2e-7)
