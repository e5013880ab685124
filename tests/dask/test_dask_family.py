"""The family on Dask arrays gives what it gives on NumPy's, whose own tests have the references."""

import dask
import dask.array as da
import numpy as np
import pytest
import reference
from edge_table import CASES
from every_call import ACROSS_CHUNKS, CALLS, expected, listed, operands

import idealmax
from idealmax import special

PORTABLE = np.longdouble  # needs no kernel compiled, where only the lining up of blocks is at stake


def lazy_operands(axis, dtype, positions, eager=()):
    """Only x has the chunks that count; the other operands have chunks of their own."""

    def convert(name, array, names):
        sizes = {"slice": 2, "position": positions} if name in ("x", "probabilities") else {}
        return array if name in eager else da.from_array(array, [sizes.get(n, 3) for n in names])

    return operands(convert, axis, dtype)


def compare(results, wanted, tolerance):
    assert all(isinstance(result, da.Array) for result in results)
    for lazy, got, right in zip(results, dask.compute(*results, scheduler="sync"), wanted, strict=True):
        assert (lazy.shape, lazy.dtype) == (got.shape, got.dtype) == (right.shape, right.dtype)
        np.testing.assert_allclose(got, right, rtol=tolerance)


def run(name, a, axis):
    return listed(CALLS[name](a, axis, theta=np.expand_dims(a.theta, axis), where=a.where, bias=a.bias))


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(
    ("axis", "eager"), [(1, ()), (0, ("index", "weight", "ids", "theta", "p", "y", "dy"))]
)
def test_slices_in_one_chunk(name, axis, eager):
    compare(run(name, lazy_operands(axis, PORTABLE, -1, eager), axis), expected(name, axis, PORTABLE), 1e-15)


@pytest.mark.parametrize("name", ACROSS_CHUNKS)
@pytest.mark.parametrize(("axis", "dtype", "tolerance"), [(1, "float32", 2e-6), (0, PORTABLE, 1e-15)])
def test_slices_across_chunks(name, axis, dtype, tolerance):
    a = lazy_operands(axis, dtype, (5, 0, 5, 2), ("index", "weight") if axis else ())
    compare(run(name, a, axis), expected(name, axis, dtype), tolerance)


@pytest.mark.parametrize("name", [name for name in CALLS if name not in ACROSS_CHUNKS])
def test_the_others_say_how_to_rechunk(name):
    with pytest.raises(ValueError, match=r"3 along axis 1; pass it as x.rechunk\({0: 'auto', 1: -1}\)"):
        run(name, lazy_operands(1, "float32", 4), 1)


EDGE_CALLS = {
    "entropy": lambda x, y, **o: idealmax.entropy(x, **o),
    "kl_divergence": lambda x, y, **o: idealmax.kl_divergence(x, y, **o),
    "kl_divergence, reversed": lambda x, y, **o: idealmax.kl_divergence(y, x, **o),
    "top_k": lambda x, y, **o: idealmax.top_k(x, 4, **o),
    "log_prob": lambda x, y, **o: idealmax.log_prob(x, 1, **o),
    "cross_entropy": lambda x, y, **o: idealmax.cross_entropy(
        x, np.arange(len(x)) % 3, ignore_index=2, label_smoothing=0.5, reduction="none", **o
    ),
    "cross_entropy, soft": lambda x, y, **o: idealmax.cross_entropy(
        x, np.broadcast_to([0.25, 0, 0.75, 0, 0], x.shape), reduction="none", **o
    ),
}


@pytest.mark.parametrize("name", EDGE_CALLS)
@pytest.mark.parametrize("width", [1, 2])
def test_the_edge_table_across_chunks(name, width):
    cases = [case for case in CASES if "float32" in case.dtypes and set(case.options) <= {"theta"}]
    x = np.float32([case.x + [-np.inf] * (5 - len(case.x)) for case in cases])
    y = np.where(np.arange(len(x))[:, None] % 2, x[:, [1, 0, 2, 3, 4]], np.float32([1, 0, 3, 3, 2]))
    theta = np.array([[case.options.get("theta", 1.0)] for case in cases])
    results = EDGE_CALLS[name](da.from_array(x, (-1, width)), da.from_array(y, (-1, width)), theta=theta)
    wanted = listed(EDGE_CALLS[name](x, y, theta=theta))
    for got, right in zip(dask.compute(*listed(results), scheduler="sync"), wanted, strict=True):
        close = np.isclose(got, right, 1e-5, 1e-7 if "kl" in name else 1e-37, equal_nan=True)
        close |= (right == np.inf) & (got > 1e37)  # a logp beyond float32 may count for less than 1
        assert close.all(), [(cases[i].name, got[i], right[i]) for i in np.nonzero(~close)[0]]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_log_prob_and_top_k_keep_the_bound(dtype):
    x = np.random.default_rng(0).normal(0, 9, (50, 200)).astype(dtype)
    lazy, right, best = da.from_array(x, (-1, 3)), reference.answers(x), x.argmax(1)
    logs, top = dask.compute(idealmax.log_prob(lazy, best), idealmax.top_k(lazy, 5), scheduler="sync")
    assert reference.ulps(logs, right.log_softmax[np.arange(50), best]).max() <= 4
    np.testing.assert_array_equal(top.indices, np.argsort(-x)[:, :5])
    assert reference.ulps(top.values, np.take_along_axis(right.softmax, top.indices, 1)).max() <= 4


@pytest.mark.parametrize("width", [2, 4])
def test_one_slice_and_the_mean_of_none(width):
    x = da.from_array(np.array([2, -np.inf, 0, -np.inf], PORTABLE), width)
    losses = [idealmax.cross_entropy(x, target) for target in (0, -100, [0.75, 0, 0.25, 0])]
    np.testing.assert_allclose(dask.compute(*losses, scheduler="sync"), [0.126928011, 0, 0.626928011])


def test_draws_repeat_and_differ_between_chunks():
    draws = idealmax.sample(da.zeros((2, 1000), chunks=(1, -1), dtype=PORTABLE), size=20)
    first, again = (draws.compute(scheduler="sync") for _ in range(2))
    np.testing.assert_array_equal(first, again)
    assert (first[0] != first[1]).any()


@pytest.mark.parametrize("width", [2, 4])
@pytest.mark.parametrize("function", [idealmax.log_prob, idealmax.cross_entropy])
@pytest.mark.parametrize("bad", [-1, 4])
def test_an_index_out_of_range(width, function, bad):
    x = da.zeros((2, 4), chunks=(1, width), dtype=PORTABLE)
    with pytest.raises(IndexError, match=f"holds {bad}"):
        function(x, [0, bad])
    result = function(x, da.from_array([0, bad]))
    with pytest.raises(IndexError, match=f"holds {bad}"):
        result.compute(scheduler="sync")


def test_a_call_takes_no_memory_per_slice():
    x, target = da.zeros((10**12, 4), chunks=(10**11, 4)), da.zeros(10**12, chunks=10**11, dtype=int)
    assert idealmax.cross_entropy(x, target, weight=np.ones(4), ignore_index=0).shape == ()
    assert idealmax.sample(x, size=3, top_p=0.5, temperature=x[:, :1]).shape == (10**12, 3)


def test_scipys_signatures():
    a, b = np.array([[1, 2, 3], [0, 5, 1]], float), np.array([3.0, -4, 1])
    lazy = da.from_array(a, (1, 2))
    compare(
        [special.softmax(lazy), special.logsumexp(lazy)], [special.softmax(a), special.logsumexp(a)], 1e-15
    )
    compare(special.logsumexp(lazy, 1, b, True, True), special.logsumexp(a, 1, b, True, True), 1e-13)


def test_lazy_ids_need_a_count():
    with pytest.raises(ValueError, match="num_segments is needed"):
        idealmax.segment_logsumexp(da.ones(3), da.zeros(3, dtype=int))
    assert idealmax.segment_logsumexp(da.ones(3), [0, 4, 1]).shape == (5,)
