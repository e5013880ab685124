"""The core on Dask arrays, above all where slices span chunks."""

import dask
import dask.array as da
import numpy as np
import pytest
import reference
from edge_table import CASES, LONG_CASES
from reference import FUNCTIONS

import idealmax
from idealmax.adapters.numpy import NUMPY
from idealmax.core import thread_count


def computed(*arrays):
    results = dask.compute(*arrays, scheduler="sync")
    for lazy, result in zip(arrays, results, strict=True):
        assert (lazy.shape, lazy.dtype) == (result.shape, result.dtype)
    return results


def check(x, pieces, axis=-1, **options):
    lazy, answers = da.from_array(x, pieces), reference.answers(x, axis, **options)
    results = [getattr(idealmax, name)(lazy, axis, **options) for name in FUNCTIONS]
    assert results[0].chunks == results[1].chunks == lazy.chunks
    for name, result in zip(FUNCTIONS, computed(*results), strict=True):
        answers.check(name, result)
    return results


@pytest.mark.parametrize(
    ("dtype", "scale", "width"),
    [(dtype, "theta", 2) for dtype in reference.DTYPES]
    + [("float32", "temperature", 2), ("float64", "temperature", 2), ("float32", "theta", 6)],
)
def test_the_edge_table(dtype, scale, width):
    """The cases are the rows of one batch. They share the kernels, and each has its own scale."""
    cases = [c for c in CASES if dtype in c.dtypes and ("temperature" in c.options) == (scale != "theta")]
    x, bias = np.full((len(cases), 6), -np.inf, dtype), np.zeros((len(cases), 6), dtype)
    where = np.ones(x.shape, bool)
    for row, case in enumerate(cases):
        x[row, : len(case.x)] = case.x
        bias[row, : len(case.x)] = case.options.get("bias", 0)
        where[row, : len(case.x)] = case.options.get("where", True)
    options = {scale: np.array([[case.options.get(scale, 1.0)] for case in cases])}
    softmax, log_softmax, _ = computed(*check(x, (-1, width), where=where, bias=bias, **options))
    for row, case in enumerate(cases):
        reference.check_digits(softmax[row, : len(case.x)], case.softmax)
        reference.check_digits(log_softmax[row, : len(case.x)], case.log_softmax)


@pytest.mark.parametrize("case", LONG_CASES, ids=lambda case: case.name)
def test_the_long_cases(case):
    check(np.float32(case.x), len(case.x) // 7)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_bound_holds_over_a_tree_of_chunks(dtype):
    x = np.random.default_rng(0).normal(0, [[0.01], [1], [9], [30]] * 5, (20, 1100 * 3)).astype(dtype)
    lazy = da.from_array(x, (-1, 3))
    reference.check("softmax", *computed(idealmax.softmax(lazy, temperature=0.7)), x, temperature=0.7)


@pytest.mark.parametrize("axis", [0, -1, (0, 2), None, ()])
@pytest.mark.parametrize("pieces", [(2, 3, 4), (-1, 2, -1), ((1, 0, 4), (6,), (0, 7))])
def test_axes_and_uneven_chunks(axis, pieces):
    """Long double needs no kernel for each of the many layouts."""
    x = np.random.default_rng(1).normal(1000, 9, (5, 6, 7)).astype(np.longdouble)
    check(x, pieces, axis, dtype="float64")


@pytest.mark.parametrize("shape", [(), (2, 0), (0, 2)])
def test_tiny_arrays(shape):
    check(np.ones(shape), 1)


def test_integers_masks_and_dtype():
    x = np.ma.array(np.uint8([3, 5, 200, 4]), mask=[0, 0, 1, 0])
    (y,) = computed(idealmax.softmax(da.from_array(x, 2), dtype="float32"))
    assert (type(y), y.dtype) == (np.ndarray, "float32")
    reference.check("softmax", y, x)


def test_no_task_gathers_a_slice_or_takes_a_second_thread(monkeypatch):
    seen, kernel = set(), NUMPY.kernel

    def recording(op, scores, own):
        seen.add((scores.x.shape, thread_count.CAP.get()))
        return kernel(op, scores, own)

    monkeypatch.setattr(NUMPY, "kernel", recording)
    computed(idealmax.softmax(da.ones(40, chunks=4, dtype="f4")))
    assert seen == {((4,), 1)}


def test_calls_that_differ_do_not_share_tasks():
    x = da.from_array(np.float32([1, 2, 3, 4]), 2)
    cold, warm = computed(idealmax.softmax(x, temperature=0.5), idealmax.softmax(x, temperature=2))
    assert cold[-1] > warm[-1]
    assert idealmax.softmax(x).name == idealmax.softmax(x).name


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"axis": 2}, np.exceptions.AxisError, "out of bounds"),
        ({"theta": da.ones(4)}, ValueError, "cannot vary along axis"),
        ({"temperature": -1}, ValueError, "must not be negative"),
        ({"where": da.ones(4)}, TypeError, "where must be boolean"),
        ({"bias": da.ones(5)}, ValueError, r"x's shape \(3, 4\)"),
        ({"out": np.empty((3, 4))}, TypeError, "dask.array.store"),
        ({"bias": dask.delayed(1)}, TypeError, "not a Dask array"),
    ],
)
def test_errors_come_at_the_call(options, error, message):
    with pytest.raises(error, match=message):
        idealmax.softmax(da.ones((3, 4), chunks=2), **options)


def test_unknown_sizes_and_lazy_values():
    x = da.ones(4, chunks=2)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        idealmax.softmax(x[x > 0])
    y = idealmax.softmax(x, temperature=-x.sum())
    with pytest.raises(ValueError, match="temperature must not be negative"):
        computed(y)


@pytest.mark.parametrize("name", ["theta", "where", "bias", "y"])
def test_a_lazy_argument_beside_a_numpy_x_is_not_computed(name):
    with pytest.raises(TypeError, match="is lazy where"):
        idealmax.kl_divergence(np.ones(1), **{"y": np.ones(1), name: da.ones(1, dtype=bool)})
