"""The core on SciPy's sparse arrays, against the reference on a dense array with `where`."""

import tracemalloc

import numpy as np
import pytest
import reference
from edge_table import CASES

import idealmax

sp = pytest.importorskip("scipy.sparse")

FORMATS = ("csr", "csc", "coo", "bsr", "lil", "dok", "dia")


def example(shape=(6, 40), dtype=np.float32):
    """Dense logits, which of them are stored, and those as COO. There are empty slices and a stored zero."""
    rng = np.random.default_rng(0)
    x, stored = (9 * rng.standard_normal(shape)).astype(dtype), rng.random(shape) < 0.6
    stored[1], stored[..., 2] = False, False
    x.flat[0], stored.flat[0] = 0, True
    return x, stored, sp.coo_array((x[stored], stored.nonzero()), shape)


def check(name, y, x, stored, axis, where=True, **options):
    if name != "logsumexp":
        y = np.where(stored, y.toarray(), 0 if name == "softmax" else -np.inf).astype(y.dtype)
    reference.check(name, y, x, axis, where=stored & where, **options)


@pytest.mark.parametrize("axis", [0, -1, None])
@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("kind", ["array", "matrix"])
def test_every_format_keeps_its_pattern(kind, form, axis):
    x, stored, coo = example()
    sparse = getattr(sp, f"{form}_{kind}")(coo, **({"blocksize": (2, 4)} if form == "bsr" else {}))
    if form in ("bsr", "dia"):  # they store whole blocks or diagonals, filled with zeros
        ones = sparse.copy()
        ones.data[...] = 1
        x, stored = sparse.toarray(), ones.toarray() > 0
    for name in reference.FUNCTIONS:
        y = getattr(idealmax, name)(sparse, axis)
        check(name, y, x, stored, axis)
        if name == "logsumexp":
            assert type(y) is (np.float32 if axis is None else np.ndarray)
        else:
            assert (type(y), y.nnz, y.dtype) == (type(sparse), sparse.nnz, np.float32)


@pytest.mark.parametrize(("form", "axis"), [("csr", 1), ("csr", 0), ("coo", 1)])
@pytest.mark.parametrize("name", reference.FUNCTIONS)
def test_score_options(name, form, axis):
    x, stored, coo = example(dtype=np.float64)
    rng, function = np.random.default_rng(1), getattr(idealmax, name)
    where, bias = rng.random(x.shape) < 0.8, rng.standard_normal(x.shape[1])
    theta = np.resize([0.3, 2, -1, 0, np.inf, 7], x.shape[1 - axis])
    y = function(coo.asformat(form), axis, where=where, bias=bias, temperature=0.7)
    check(name, y, x, stored, axis, where, bias=bias, temperature=0.7)
    y = function(coo.asformat(form), axis, where=where, bias=bias, theta=theta)
    check(name, y, x, stored, axis, where, bias=bias, theta=np.expand_dims(theta, axis))


@pytest.mark.parametrize("length", [3, 20])
def test_the_bound_holds_on_many_short_rows(length):
    rng = np.random.default_rng(0)
    x = np.float32(rng.standard_normal((30_000, length)) * 10 ** rng.uniform(-2, 2, (30_000, 1)))
    stored = rng.random(x.shape) < 0.7
    csr, right = sp.csr_array((x[stored], stored.nonzero()), x.shape), reference.answers(x, where=stored)
    for name in ("softmax", "log_softmax"):
        assert reference.ulps(getattr(idealmax, name)(csr).data, getattr(right, name)[stored]).max() <= 4
    right.check("logsumexp", idealmax.logsumexp(csr))


def test_sparse_and_masked_options():
    x, stored, coo = example(dtype=np.float64)
    csr, other = coo.tocsr(), np.triu(x[::-1])
    for bias, dense in ((csr, x), (sp.csc_array(other), other), (sp.csr_array(x.shape), 0.0)):
        y = idealmax.softmax(csr, where=csr > 0, bias=bias, temperature=2)
        check("softmax", y, x, stored, 1, x > 0, bias=dense, temperature=2)
    y = idealmax.softmax(csr, bias=np.ma.masked_less(x, 0))
    check("softmax", y, x, stored, 1, x >= 0, bias=x)


def test_the_edge_table():
    for case in (case for case in CASES if "float64" in case.dtypes and len(case.x)):
        n = len(case.x)
        x = sp.csr_array((np.float64(case.x), np.arange(n), [0, 0, n]), (2, n))
        y, totals = idealmax.softmax(x, return_logsumexp=True, **case.options)
        reference.check_digits(y.data, case.softmax)
        reference.check_digits(idealmax.log_softmax(x, **case.options).data, case.log_softmax)
        reference.check_digits(totals, [-np.inf, case.logsumexp])


@pytest.mark.parametrize("columns", [3, 10**12])
def test_duplicates_are_summed_and_x_is_left_alone(columns):
    data, places = np.array([1.0, 5, -1, 5]), np.array([2, 0, 2, 1])
    coo = sp.coo_array((data, (places, [0] * 4)), (columns, 1))
    for x, axis in ((coo, 0), (sp.csr_array((data, places, [0, 4]), (1, columns)), 1)):
        y = idealmax.softmax(x, axis)
        assert y.format == x.format
        reference.check("softmax", y.data, np.array([5.0, 5, 0]))
        assert x.data.tolist() == [1, 5, -1, 5]


def test_the_result_lines_up_with_x_and_shares_nothing():
    for x in (
        sp.coo_array(([1, 1, 7], ([1, 1, 0], [2, 0, 1]))),
        sp.csr_array(([1, 1, 7], [2, 0, 1], [0, 2, 3])),
    ):
        before, y = x.toarray(), idealmax.softmax(x)
        assert y.data.tolist() == [0.5, 0.5, 1]
        y.data[0] = 0
        y.sum_duplicates(), y.eliminate_zeros()
        np.testing.assert_array_equal(x.toarray(), before)


@pytest.mark.parametrize(("shape", "axis"), [((9,), 0), ((3, 4, 5), 1), ((3, 4, 5), (0, 2))])
def test_other_numbers_of_dimensions(shape, axis):
    pytest.importorskip("scipy", "1.15")
    x, stored, coo = example(shape)
    check("softmax", idealmax.softmax(coo.tocsr() if len(shape) == 1 else coo, axis), x, stored, axis)
    check("logsumexp", idealmax.logsumexp(coo, axis, keepdims=True), x, stored, axis, keepdims=True)


@pytest.mark.parametrize("shape", [(3, 2), (0, 2), (2, 0)])
@pytest.mark.parametrize("per_slice", [False, True])
def test_no_entries(shape, per_slice):
    for axis in (0, 1):
        theta = np.ones(shape[1 - axis]) if per_slice else None
        y, totals = idealmax.softmax(sp.csr_array(shape), axis, theta=theta, return_logsumexp=True)
        assert (y.shape, y.nnz, totals.tolist()) == (shape, 0, [-np.inf] * shape[1 - axis])


@pytest.mark.parametrize("axis", [0, 1])
def test_memory_follows_the_stored_entries(axis):
    places = np.arange(1000) // 2 * 10**9, np.arange(1000) % 500 * 10**9
    x = sp.coo_array((np.ones(1000, np.float32), places), (10**12, 10**12))
    idealmax.softmax(x, axis)
    tracemalloc.start()
    try:
        assert (idealmax.softmax(x, axis).data == 0.5).all()
        assert tracemalloc.get_traced_memory()[1] < 2**19
    finally:
        tracemalloc.stop()


def test_which():
    x = example()[2].tocsr()
    for options in ({}, {"axis": 0}, {"theta": np.ones(6)}):
        method = idealmax.which(idealmax.softmax, x, **options)
        assert method[1:] == ("scipy.sparse", *idealmax.which(idealmax.softmax, x.data)[2:])


X = sp.csr_array(np.eye(2))


def with_offsets(offsets):
    x = X.copy()
    x.indptr, x.has_canonical_format = np.int32(offsets), True
    return x


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (TypeError, "sparse csr_array, which entropy does not", lambda: idealmax.entropy(X)),
        (TypeError, "which grad.softmax does not", lambda: idealmax.grad.softmax(X, X)),
        (TypeError, "out cannot", lambda: idealmax.softmax(X, out=X)),
        (TypeError, "float16, which SciPy", lambda: idealmax.softmax(X, dtype="float16")),
        (TypeError, "complex128", lambda: idealmax.softmax(X * 1j)),
        (TypeError, "where must be boolean", lambda: idealmax.softmax(X, where=X)),
        (ValueError, r"bias has shape \(3,\)", lambda: idealmax.softmax(X, bias=np.ones(3))),
        (ValueError, "a sparse one must have x's", lambda: idealmax.softmax(X, bias=X[:1])),
        (ValueError, "one value per slice", lambda: idealmax.softmax(X, theta=np.ones((2, 2)))),
        (ValueError, "must not be negative", lambda: idealmax.softmax(X, temperature=[1, -1])),
        (ValueError, "were both given", lambda: idealmax.softmax(X, theta=1, temperature=1)),
        (ValueError, "not a valid sparse array", lambda: idealmax.softmax(with_offsets([0, 9, 2]))),
    ],
)
def test_errors(error, message, call):
    with pytest.raises(error, match=message):
        call()
